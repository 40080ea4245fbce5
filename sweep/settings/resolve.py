"""From the settings that a grid gives to all the settings of one cell."""

from typing import Any

from sweep.errors import suggest
from sweep.settings.architecture import hidden_widths
from sweep.settings.declared import SETTINGS
from sweep.settings.registry import TASKS
from sweep.settings.values import Settings


def resolve(given: Settings) -> tuple[dict[str, Any], dict[str, bool]]:
    """Every setting that applies, with defaults filled in, and whether each given one applied."""
    if "task" not in given:
        raise ValueError(f"task: it is missing. {suggest('', TASKS)}")
    given, applied = dict(given), dict.fromkeys(given, True)
    if "depth" in given:
        depth, widths = given.pop("depth"), hidden_widths(given.get("hidden", SETTINGS["hidden"].default))
        if len(widths) == 1:
            given["hidden"] = SETTINGS["hidden"].parse(widths * depth)
        elif len(widths) == depth:
            del applied["depth"]  # it only says what `hidden` does
        else:
            applied["depth"] = False
    cell: dict[str, Any] = {}
    for name, setting in SETTINGS.items():
        default = setting.default(cell) if callable(setting.default) else setting.default
        if default is not None:
            try:
                cell[name] = setting.fit(given.get(name, default), cell)
            except ValueError as error:
                raise ValueError(f"{name}: {error}") from None
        elif name in given:
            applied[name] = False
    return cell, applied
