"""Refusals that rest on a guess. Each carries the settings with which `sweep init` settles it."""

from typing import Any, NamedTuple

from sweep.errors import InputError


class Decision(NamedTuple):
    setting: str
    value: Any  # a list adds to the setting's list
    reason: str


class AmbiguousTable(InputError):
    """A table that a grid must say more about."""

    def __init__(self, message: str, *decisions: Decision) -> None:
        super().__init__(message)
        self.decisions = decisions
