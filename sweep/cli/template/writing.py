"""Puts together the grid that `sweep init` writes: an example, or one that suits a table."""

import contextlib
import json
from collections.abc import Container, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from sweep._util.locations import locate, relative, replacing
from sweep.cli.template.guessing import Guesses
from sweep.cli.template.toml_text import format_section, format_setting, settings_reference
from sweep.data.tables.ambiguity import Decision
from sweep.data.tables.table import Table
from sweep.errors import InputError
from sweep.grid import read_grid
from sweep.grid.overrides import alternatives
from sweep.runtime.data_summary import describe_table, summary_line, table_warnings
from sweep.runtime.workers.opening import open_backend
from sweep.settings.declared import DATA_SETTINGS, NAMES, PATHS
from sweep.settings.ranges import is_range
from sweep.settings.registry import READING_SETTINGS
from sweep.settings.values import Settings

_FILE_HEADING = "# `sweep plan FILE` checks this grid, and `sweep run FILE` trains it."
_TABLE_HEADING = "# The table. Its test rows, a fifth by default, choose nothing."
_SHARED_HEADING = "# Settings that every run shares. All of them are listed at the end."
_AXES_HEADING = "# Every combination of the axes is a cell. Any setting can be an axis.\n[axes]"

_EXAMPLE_SETTINGS = {"task": "multifrequency", "noise": 0.2, "epochs": 100, "seeds": 8}
_EXAMPLE_AXES = {"activation": ["relu", "tanh", "gaussian"], "learning_rate": "geomspace(1e-3, 1e-1, 3)"}
_EXAMPLE_COMMENTS = {
    "seeds": "each cell runs with the seeds 0 to 7",
    "learning_rate": "also range(a, b) and linspace(a, b, n), as in NumPy",
}
_EXAMPLE_CASES = """\
# Named cases: settings that move together. This axis adds the column "size".
[axes.size]
small = { hidden = 8 }
deep = { hidden = "8x8x8", init = "he" }"""
_CLASH_WITH_CASES = {"hidden", "depth", "init", "activation"}

_TABLE_COMMENTS = {
    "keep": "each run keeps its epoch with the lowest validation loss",
    "hidden": "0 is a linear model",
}
_IMBALANCED = 0.8  # the commonest class's share of the rows
_IMBALANCE_REASON = "the classes are uneven, so accuracy would hardly tell cells apart"


def write_template(
    name: str, data: str | None = None, target: str | None = None, overrides: Mapping[str, str] | None = None
) -> tuple[Path, str]:
    """Writes a grid, with the overrides in place of guesses. Returns its file, and a summary of its table."""
    path = Path(name if name.endswith(".toml") else f"{name}.toml").expanduser()
    if path.exists():
        raise InputError(f"{path} exists already. Choose another name.")
    settings, axes = _parse_overrides(overrides or {})
    is_customised = bool(settings.keys() - set(READING_SETTINGS) or axes)
    if data is not None:
        settings["data"] = data
    if target is not None:
        settings["target"] = [column for column in target.split(",") if column]
    if "data" in settings or "target" in settings:
        sections, summary = _table_grid(path.parent, settings, axes, validate=is_customised)
    else:
        sections = _example_grid(settings, axes)
        summary = ""
    with replacing(path) as file:
        file.write("\n\n".join([_FILE_HEADING, *sections, settings_reference()]).encode())
    return path, summary


def _parse_overrides(overrides: Mapping[str, str]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Turns overrides into settings and axes, with their values as a grid file would have them."""
    settings = {}
    axes = {}
    for key, text in overrides.items():
        values = [_parse_literal(key, value) for value in alternatives(key, text, f"override {key}")]
        if key == "seeds":
            settings[key] = values if len(values) > 1 else values[0]
        elif len(values) > 1 or (is_range(values[0]) and key not in NAMES):
            axes[key] = values
        else:
            settings[key] = values[0]
    return settings, axes


def _parse_literal(key: str, value: Any) -> Any:
    """Reads "20" as 20 and "true" as true, except where a setting takes any text."""
    if isinstance(value, str) and key not in NAMES:
        with contextlib.suppress(ValueError):
            return json.loads(value.lower())
    return value


def _example_grid(given: Settings, given_axes: Settings) -> list[str]:
    """Returns the sections of a grid for a generated task."""
    given_keys = given.keys() | given_axes.keys()
    replaced = given_keys | {"noise"} if "task" in given_keys else given_keys
    settings = _without(_EXAMPLE_SETTINGS, replaced) | dict(given)
    axes = _without(_EXAMPLE_AXES, given_keys) | dict(given_axes)
    if given_keys:
        _validate(settings, axes)
    comments = _without(_EXAMPLE_COMMENTS, given_keys)
    sections = [
        format_section(_SHARED_HEADING, settings, comments),
        format_section(_AXES_HEADING, axes, comments),
    ]
    if given_keys.isdisjoint(_CLASH_WITH_CASES):
        sections.append(_EXAMPLE_CASES)
    return sections


def _table_grid(folder: Path, given: Settings, given_axes: Settings, validate: bool) -> tuple[list[str], str]:
    """Returns the sections of a grid for a table, and a summary of the table and the guesses."""
    if not (given.get("data") and given.get("target")):
        raise InputError("A grid for a table needs both --data FILE and --target COLUMN.")
    given_keys = given.keys() | given_axes.keys()
    guesses = _guess(given, given_axes)
    table = guesses.table
    guessed: dict[str, Any] = guesses.settings | {"problem": table.problem, "target": list(table.targets)}

    data_settings = {key: guessed[key] for key in DATA_SETTINGS if guessed.get(key, []) != []}
    data_settings = _without(data_settings, given_axes)
    if len(table.targets) == 1:
        [data_settings["target"]] = table.targets
    training = _default_training(table, has_validation=guessed.get("val_fraction") != 0)
    training = _without(training, given_keys) | _without(given, DATA_SETTINGS)
    axes = _without(_default_axes(table), given_keys) | dict(given_axes)
    if validate:
        _validate(data_settings | training, axes)
    for key in data_settings.keys() & PATHS:
        data_settings[key] = _path_from(folder, data_settings[key])

    reasons = _reasons_by_setting(guesses.decisions)
    if "rank_by" in training and "rank_by" not in given_keys:
        reasons["rank_by"] = _IMBALANCE_REASON
    comments = _without(_TABLE_COMMENTS, given_keys) | reasons
    sections = [
        format_section(_TABLE_HEADING, data_settings, comments),
        format_section(_SHARED_HEADING, training, comments),
        format_section(_AXES_HEADING, axes, comments),
    ]
    return sections, _summarize(guesses, guessed | training, reasons)


def _guess(given: Settings, given_axes: Settings) -> Guesses:
    """Reads the table with the user's data settings. An axis counts as its first value."""
    first_values = {key: values[0] for key, values in given_axes.items() if not is_range(values[0])}
    settings = {**given, **first_values}
    return Guesses({key: value for key, value in settings.items() if key in DATA_SETTINGS})


def _default_training(table: Table, has_validation: bool) -> dict[str, Any]:
    """Returns training settings that suit a table's size and classes."""
    n_rows = len(table)
    training: dict[str, Any] = {
        "seeds": _by_size(n_rows, {200_000: 3}, otherwise=2),
        "batch_size": _by_size(n_rows, {5_000: 32, 100_000: 128}, otherwise=512),
        "epochs": _by_size(n_rows, {20_000: 100, 200_000: 30}, otherwise=10),
    }
    if has_validation:
        training["keep"] = "best"
        if table.labels and np.bincount(table.labels.codes).max() > _IMBALANCED * n_rows:
            training["rank_by"] = "val_loss"
    return training


def _default_axes(table: Table) -> dict[str, Any]:
    return {
        "hidden": [0, 32, "32x32"],
        "learning_rate": [0.001, 0.01],
        "weight_decay": _by_size(len(table), {20_000: [0, 0.001, 0.01]}, otherwise=[0, 0.0001]),
    }


def _by_size[Value](n_rows: int, up_to: Mapping[int, Value], otherwise: Value) -> Value:
    """Picks the value for the first limit that the number of rows does not exceed."""
    for max_rows, value in up_to.items():
        if n_rows <= max_rows:
            return value
    return otherwise


def _reasons_by_setting(decisions: Iterable[Decision]) -> dict[str, str]:
    reasons: dict[str, str] = {}
    for key, _, reason in decisions:
        if reason:
            reasons[key] = f"{reasons[key]}; {reason}" if key in reasons else reason
    return reasons


def _summarize(guesses: Guesses, settings: Settings, reasons: Mapping[str, str]) -> str:
    """Describes the table, each guess with its reason, and any warnings."""
    lines = list(describe_table(guesses.table))
    for key, reason in reasons.items():
        lines.append(f"  Set {format_setting(key, settings[key])}: {reason}.\n")
    for warning in [*guesses.warnings, *table_warnings(guesses.table)]:
        lines.append(summary_line("Warning", warning))
    return "".join(lines)


def _validate(settings: Settings, axes: Settings) -> None:
    """Refuses a grid that could not run."""
    with open_backend("cpu", 1, None) as backend:
        read_grid({**settings, "axes": axes}, None, backend.validate)


def _without[Value](values: Mapping[str, Value], keys: Container[str]) -> dict[str, Value]:
    return {key: value for key, value in values.items() if key not in keys}


def _path_from(folder: Path, name: str) -> str:
    """Returns a file's path as the grid's folder sees it. A relative path stays relative."""
    file = locate(name)
    if not isinstance(file, Path):  # it is in a bucket
        return name
    return file.as_posix() if file.is_absolute() else relative(file, folder)
