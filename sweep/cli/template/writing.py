"""The text of the grid that `sweep init` writes."""

import contextlib
import json
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from sweep._util.locations import locate, relative, replacing
from sweep.cli.template.guessing import Guesses
from sweep.data.tables.table import Table
from sweep.errors import InputError
from sweep.grid import read_grid
from sweep.grid.overrides import alternatives
from sweep.runtime.data_summary import cautions, describe, line
from sweep.runtime.workers.opening import open_backend
from sweep.settings.declared import DATA_SETTINGS, GRID_KEYS, NAMES, PATHS
from sweep.settings.ranges import is_range
from sweep.settings.registry import HOW_TO_READ
from sweep.settings.values import Settings

Notes = Mapping[str, str]

_TOP = "# `sweep plan FILE` checks this grid, and `sweep run FILE` trains it."
_TABLE = "# The table. Its test rows, a fifth by default, choose nothing."
_SHARED = "# Settings that every run shares. All of them are listed at the end."
_AXES = "# Every combination of the axes is a cell. Any setting can be an axis.\n[axes]"
_CASES = """\
# Named cases: settings that move together. This axis adds the column "size".
[axes.size]
small = { hidden = 8 }
deep = { hidden = "8x8x8", init = "he" }"""

_EXAMPLE = {"task": "multifrequency", "noise": 0.2, "epochs": 100, "seeds": 8}
_EXAMPLE_AXES = {"activation": ["relu", "tanh", "gaussian"], "learning_rate": "geomspace(1e-3, 1e-1, 3)"}
_EXAMPLE_NOTES = {
    "seeds": "each cell runs with the seeds 0 to 7",
    "learning_rate": "also range(a, b) and linspace(a, b, n), as in NumPy",
}
_UNEVEN = 0.8  # the commonest class's share of the rows
_WHY_LOSS = "the classes are uneven, so accuracy would hardly tell cells apart"
_TABLE_NOTES = {
    "keep": "each run keeps its epoch with the lowest validation loss",
    "hidden": "0 is a linear model",
}


def write_starter(
    name: str, data: str | None = None, target: str | None = None, overrides: Mapping[str, str] | None = None
) -> tuple[Path, str]:
    """Writes a grid, with the overrides in place of guesses. Returns its file, and what was understood."""
    path = Path(name if name.endswith(".toml") else f"{name}.toml").expanduser()
    if path.exists():
        raise InputError(f"{path} exists already. Choose another name.")
    settings, axes = _spelt(overrides or {})
    is_customised = bool(settings.keys() - {*HOW_TO_READ} or axes)
    if data is not None:
        settings["data"] = data
    if target is not None:
        settings["target"] = [*filter(None, target.split(","))]
    if settings.keys() & {"data", "target"}:
        sections, findings = _for_table(path.parent, settings, axes, is_customised)
    else:
        sections, findings = _example(settings, axes), ""
    with replacing(path) as file:
        file.write("\n\n".join([_TOP, *sections, _settings_comment()]).encode())
    return path, findings


def _spelt(overrides: Mapping[str, str]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Turns overrides into settings and axes, with their values as a grid file would have them."""
    settings, axes = {}, {}
    for key, text in overrides.items():
        values = [_typed(key, value) for value in alternatives(key, text, f"override {key}")]
        if key == "seeds":
            settings[key] = values if len(values) > 1 else values[0]
        elif len(values) > 1 or (is_range(values[0]) and key not in NAMES):
            axes[key] = values
        else:
            settings[key] = values[0]
    return settings, axes


def _typed(key: str, value: Any) -> Any:
    """Gives "20" as 20 and "true" as true, except where a setting takes any text."""
    if isinstance(value, str) and key not in NAMES:
        with contextlib.suppress(ValueError):
            return json.loads(value.lower())
    return value


def _example(given: Settings, given_axes: Settings) -> list[str]:
    own = given.keys() | given_axes.keys()
    unwanted = own | {"noise"} if "task" in own else own
    settings, axes = (
        _without(_EXAMPLE, unwanted) | dict(given),
        _without(_EXAMPLE_AXES, own) | dict(given_axes),
    )
    if own:
        _check(settings, axes)
    notes = _without(_EXAMPLE_NOTES, own)
    sections = [_section(_SHARED, settings, notes), _section(_AXES, axes, notes)]
    return sections if own & {"hidden", "depth", "init", "activation"} else [*sections, _CASES]


def _for_table(folder: Path, given: Settings, given_axes: Settings, check: bool) -> tuple[list[str], str]:
    if not (given.get("data") and given.get("target")):
        raise InputError("A grid for a table needs both --data FILE and --target COLUMN.")
    first_values = {key: values[0] for key, values in given_axes.items() if not is_range(values[0])}
    guesses = Guesses(
        {key: value for key, value in {**given, **first_values}.items() if key in DATA_SETTINGS}
    )
    table, own = guesses.table, given.keys() | given_axes.keys()
    found: dict[str, Any] = guesses.settings | {"problem": table.problem, "target": [*table.targets]}
    of_table = {
        key: found[key] for key in DATA_SETTINGS if found.get(key, []) != [] and key not in given_axes
    }
    if len(table.targets) == 1:
        [of_table["target"]] = table.targets
    training, axes = _search(table, found.get("val_fraction") != 0)
    training = _without(training, own) | _without(given, DATA_SETTINGS)
    axes = _without(axes, own) | dict(given_axes)
    if check:
        _check(of_table | training, axes)
    for key in of_table.keys() & PATHS:
        of_table[key] = _seen_from(folder, of_table[key])
    decided: dict[str, str] = {}
    for key, _, reason in guesses.decisions:
        if reason:
            decided[key] = f"{decided[key]}; {reason}" if key in decided else reason
    if "rank_by" in training.keys() - own:
        decided["rank_by"] = _WHY_LOSS
    notes = _without(_TABLE_NOTES, own) | decided
    sections = [
        _section(_TABLE, of_table, notes),
        _section(_SHARED, training, notes),
        _section(_AXES, axes, notes),
    ]
    findings = [
        *describe(table),
        *(f"  Set {_toml(key, (found | training)[key])}: {note}.\n" for key, note in decided.items()),
        *(line("Warning", text) for text in [*guesses.warnings, *cautions(table)]),
    ]
    return sections, "".join(findings)


def _search(table: Table, has_validation: bool) -> tuple[dict[str, Any], dict[str, Any]]:
    """Gives settings and axes that suit a table's size."""
    size = len(table)
    training: dict[str, Any] = {
        "seeds": 3 if size <= 200_000 else 2,
        "batch_size": 32 if size <= 5_000 else 128 if size <= 100_000 else 512,
        "epochs": 100 if size <= 20_000 else 30 if size <= 200_000 else 10,
    }
    axes = {
        "hidden": [0, 32, "32x32"],
        "learning_rate": [0.001, 0.01],
        "weight_decay": [0, 0.001, 0.01] if size <= 20_000 else [0, 0.0001],
    }
    if not has_validation:
        return training, axes
    is_uneven = table.labels and np.bincount(table.labels.codes).max() > _UNEVEN * size
    return training | {"keep": "best"} | ({"rank_by": "val_loss"} if is_uneven else {}), axes


def _check(settings: Settings, axes: Settings) -> None:
    """Refuses a grid that could not run."""
    with open_backend("cpu", 1, None) as backend:
        read_grid({**settings, "axes": axes}, None, backend.examine)


def _without[Value](values: Mapping[str, Value], keys: Any) -> dict[str, Value]:
    return {key: value for key, value in values.items() if key not in keys}


def _seen_from(folder: Path, name: str) -> str:
    """Gives a path as the grid's folder sees it. A relative path stays relative."""
    if not isinstance(file := locate(name), Path):
        return name
    return file.as_posix() if file.is_absolute() else relative(file, folder)


def _section(heading: str, settings: Settings, notes: Notes) -> str:
    lines = (
        _toml(key, value) + (f"  # {notes[key]}" if key in notes else "") for key, value in settings.items()
    )
    return "\n".join([heading, *lines])


def _toml(key: str, value: Any) -> str:
    """These values are spelt alike in JSON and TOML, which also forbids a bare DEL."""
    return f"{key} = {json.dumps(value, ensure_ascii=False)}".replace("\x7f", r"\u007f")


def _settings_comment() -> str:
    lines = []
    for name, setting in GRID_KEYS.items():
        text = setting.help + (f" Applies to {setting.applies}." if setting.applies else "")
        lines += textwrap.wrap(
            text.replace("`", ""), 100, initial_indent=f"# {name:<19}", subsequent_indent="#" + " " * 20
        )
    return "\n".join(lines) + "\n"
