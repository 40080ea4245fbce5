"""The commented grid that `sweep init` writes."""

import json
import textwrap
from pathlib import Path
from typing import Any

import numpy as np

from sweep.errors import InputError
from sweep.locations import Location, locate, relative, replacing
from sweep.settings.declared import GRID_KEYS
from sweep.settings.registry import CLASSIFICATION, REGRESSION, TABLE, TASKS
from sweep.tables.kinds import DoubtfulInputs
from sweep.tables.layout import NoHeader
from sweep.tables.opening import read_file
from sweep.tables.splits import Splitter
from sweep.tables.table import Roles, Table, UnclearProblem, read_table
from sweep.text import label, listed
from sweep.understanding import describe

_GRID = """\
# `sweep plan FILE` checks this grid, and `sweep run FILE` trains it.

# Settings that every run shares. All of them are listed at the end.
task = "multifrequency"
noise = 0.2
epochs = 100
seeds = 8  # each cell runs with the seeds 0 to 7

# Every combination of the axes is a cell. Any setting can be an axis.
[axes]
activation = ["relu", "tanh", "gaussian"]
learning_rate = "geomspace(1e-3, 1e-1, 3)"  # also range(a, b) and linspace(a, b, n), as in NumPy

# Named cases: settings that move together. This axis adds the column "size".
[axes.size]
small = { hidden = 8 }
deep = { hidden = "8x8x8", init = "he" }

"""
_FOR_A_TABLE = """\
# `sweep plan FILE` checks this grid, and `sweep run FILE` trains it.

# The table. A fifth of its rows are test rows, which choose nothing.
{table}

# Settings that every run shares. All of them are listed at the end.
{training}
keep = "best"  # each run keeps its epoch with the lowest validation loss

# Every combination of the axes is a cell. Any setting can be an axis.
[axes]
hidden = [0, 32, "32x32"]  # 0 is a linear model
learning_rate = [0.001, 0.01]
weight_decay = {decays}

"""
_MOST_GUESSED_CLASSES = 20
_SPLITS = ("split", "test_fraction", "val_fraction")


def write_starter(name: str, data: str | None = None, target: str | None = None) -> tuple[Path, str]:
    """The grid's file, and what was understood of the table."""
    path = Path(name if name.endswith(".toml") else f"{name}.toml").expanduser()
    if path.exists():
        raise InputError(f"{path} exists already. Choose another name.")
    if (data, target) != (None, None) and not (data and target):
        raise InputError("A grid for a table needs both --data FILE and --target COLUMN.")
    grid, findings = _for_table(path.parent, data, target) if data and target else (_GRID, "")
    with replacing(path) as file:
        file.write((grid + _settings_comment()).encode())
    return path, findings


def _for_table(folder: Path, data: str, target: str) -> tuple[str, str]:
    table, roles, notes = _read(file := locate(data), data, target)
    lines = {
        "data": _seen_from(folder, file) if isinstance(file, Path) else data,
        "header": None if table.has_names else False,
        "target": [*table.targets] if len(table.targets) > 1 else next(iter(table.targets)),
        "problem": table.problem,
        "drop": [*roles.drop] or None,
        "categorical": [*roles.categorical] or None,
    }
    training = _training(table)
    if "class_weight" in training:
        notes["class_weight"] = "the classes are uneven, so cells are ranked by their balanced accuracy"
    decays = [0, 0.001, 0.01] if len(table) <= 20_000 else [0, 0.0001]
    grid = _FOR_A_TABLE.format(table=_toml(lines, notes), training=_toml(training, notes), decays=decays)
    decisions = (f"  Set {key}: {note}.\n" for key, note in notes.items())
    return grid, "".join([*describe(table), *decisions])


def _seen_from(folder: Path, file: Path) -> str:
    """A relative path stays relative."""
    return file.as_posix() if file.is_absolute() else relative(file, folder)


def _training(table: Table) -> dict[str, Any]:
    """Settings that suit its size and its classes."""
    size, counts = len(table), np.bincount(table.labels.codes) if table.labels else np.array([len(table)])
    folds = min(5, int(0.8 * counts.min() - 1))
    training: dict[str, Any] = {"folds": folds} if size <= 20_000 and folds > 1 else {}
    Splitter(table, {name: TASKS[TABLE][name] for name in _SPLITS} | training).rows(0)  # it may refuse them
    training["seeds"] = 3 if size <= 200_000 else 2
    training["batch_size"] = 32 if size <= 5_000 else 128 if size <= 100_000 else 512
    training["epochs"] = 100 if size <= 20_000 else 30 if size <= 200_000 else 10
    return training | ({"class_weight": "balanced"} if counts.max() > 4 * counts.min() else {})


def _read(file: Location, name: str, target: str) -> tuple[Table, Roles, dict[str, str]]:
    """Where a grid would be asked to decide, this decides, with a note for each setting."""
    sheet, notes = read_file(file, name), dict[str, str]()
    roles = Roles(tuple(sheet.listed(target)))
    while True:  # the header, the problem and the inputs are each settled in one turn
        try:
            return read_table(sheet, roles), roles, notes
        except NoHeader as error:
            if not all(map(str.isdecimal, roles.target)):
                raise
            sheet, notes["header"] = read_file(file, name, header=False), f"the first row holds {error.sign}"
        except UnclearProblem as error:
            is_coded = len(error.values) <= _MOST_GUESSED_CLASSES and np.ptp(error.values) < len(error.values)
            roles = roles._replace(problem=CLASSIFICATION if is_coded else REGRESSION)
            notes["problem"] = (
                f"{roles.problem} is a guess from {len(error.values)} whole numbers, so check it"
            )
        except DoubtfulInputs as error:
            drop, categorical = (tuple(each.column for each in some) for some in (error.unfit, error.mixed))
            roles = roles._replace(drop=roles.drop + drop, categorical=roles.categorical + categorical)
            if drop:
                notes["drop"] = "; ".join(f"{label(each.column)} {each.reason}" for each in error.unfit)
            if categorical:
                notes["categorical"] = (
                    f"a few numbers and words are mixed in {listed(map(label, categorical))}"
                )


def _toml(settings: dict[str, Any], notes: dict[str, str]) -> str:
    """These values are spelt alike in JSON and TOML, which also forbids a bare DEL."""
    text = "\n".join(
        f"{key} = {json.dumps(value, ensure_ascii=False)}" + (f"  # {notes[key]}" if key in notes else "")
        for key, value in settings.items()
        if value is not None
    )
    return text.replace("\x7f", r"\u007f")


def _settings_comment() -> str:
    lines = []
    for name, setting in GRID_KEYS.items():
        text = setting.help + (f" Applies to {setting.applies}." if setting.applies else "")
        lines += textwrap.wrap(
            text.replace("`", ""), 100, initial_indent=f"# {name:<19}", subsequent_indent="#" + " " * 20
        )
    return "\n".join(lines) + "\n"
