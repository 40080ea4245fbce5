"""Errors that rest on a guess about a table. Each carries the settings with which `sweep init` fixes it."""

from typing import Any, NamedTuple

from sweep.errors import InputError


class Decision(NamedTuple):
    """A value for a setting that would resolve an ambiguity, and the reason to show the user."""

    setting: str
    value: Any  # a list adds to the setting's list
    reason: str


class AmbiguousTable(InputError):
    """Raised for a table that cannot be read until the grid says more about it."""

    def __init__(self, message: str, *decisions: Decision) -> None:
        super().__init__(message)
        self.decisions = decisions
