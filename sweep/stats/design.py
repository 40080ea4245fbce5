"""What a table of runs shows of its grid: its axes, how they nest, and which cells share their data."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
from pandas.api.types import is_bool_dtype, is_numeric_dtype

from sweep._util.text import label
from sweep.errors import InputError, suggest
from sweep.settings.columns import CELL_COLUMNS, RUN_COLUMNS, STATISTICS, is_metric
from sweep.settings.declared import SETTINGS
from sweep.settings.registry import OPTIMIZERS, OVERRULING, REGRESSION, TASKS

SPLIT = "split_seed"  # cells that differ only in it are repeats of one cell

Names = str | Iterable[str] | None


def column_names(runs: pd.DataFrame, names: Names, argument: str) -> list[str]:
    """The columns that an argument names, each once."""
    given = [] if names is None else [names] if isinstance(names, str) or not np.iterable(names) else [*names]
    for name in given:
        if not isinstance(name, str) or name not in runs:
            fix = suggest(str(name), map(label, runs.columns))
            raise InputError(f'{argument}: there is no column "{label(str(name))}". {fix}')
        if name in STATISTICS:
            raise InputError(f'{argument}: "{name}" is also the name of a statistic. Rename that column.')
    return [*dict.fromkeys(given)]


def as_numbers(values: pd.Series) -> pd.Series | None:
    """The values of a numeric axis, or of `hidden` where all are single widths. None for categories."""
    if values.name == "hidden" and values.astype(str).str.isdecimal().all():
        return values.astype(float)
    return values.astype(float) if is_numeric_dtype(values) and not is_bool_dtype(values) else None


def has_value(runs: pd.DataFrame, name: str) -> np.ndarray:
    """Tells the runs that have this column, and no null in it."""
    return runs[name].notna().to_numpy() if name in runs else np.zeros(len(runs), bool)


def numbers_of(runs: pd.DataFrame, name: str, default: float | np.ndarray) -> np.ndarray:
    """Returns a column as floats, with the default for the runs that lack it."""
    values = runs[name].to_numpy(float, na_value=np.nan) if name in runs else np.full(len(runs), np.nan)
    return np.where(np.isnan(values), default, values)


def codes(runs: pd.DataFrame, names: Iterable[str]) -> np.ndarray:
    """Each row's combination of these columns, numbered in order of appearance. Null is a value too."""
    keys = [*dict.fromkeys(names)]
    if not keys:
        return np.zeros(len(runs), np.int64)
    return runs.groupby(keys, dropna=False, sort=False, observed=True).ngroup().to_numpy(np.int64)


def combined(*keys: np.ndarray) -> np.ndarray:
    """Numbers the combinations of these numbers from 0, in order of appearance."""
    found = np.zeros(len(keys[0]), np.int64)
    for key in keys:
        found = pd.factorize(found << 32 | key)[0]
    return found


def count(runs: pd.DataFrame, names: Iterable[str]) -> int:
    return int(codes(runs, names).max(initial=-1)) + 1


def first_rows(group: np.ndarray) -> np.ndarray:
    return np.unique(group, return_index=True)[1]


def n_distinct(group: np.ndarray, values: np.ndarray) -> np.ndarray:
    """How many different values each group has."""
    return np.bincount(group[first_rows(group << 32 | values)])


def cells_of(runs: pd.DataFrame) -> pd.DataFrame:
    return runs.drop_duplicates("cell_id")


def varying(runs: pd.DataFrame, names: Iterable[str] | None = None) -> list[str]:
    """Those of these columns, by default the labels and settings, in which cells differ."""
    if names is None:
        names = _grid_columns(runs)
    cells = cells_of(runs)
    return [name for name in names if name != SPLIT and cells[name].nunique(dropna=False) > 1]


def _grid_columns(runs: pd.DataFrame) -> list[str]:
    """Lists the labels and settings, and none of the columns that the user has added.

    In a table that has lost its `attrs`, a label is a column before `seed` that is constant in each cell.
    """
    names = [name for name in runs if isinstance(name, str) and name not in CELL_COLUMNS + RUN_COLUMNS]
    names = [name for name in names if not is_metric(name)]
    if "columns" in runs.attrs:
        return [name for name in names if name in runs.attrs["columns"]]
    leading = runs.columns[: runs.columns.get_loc("seed")]
    return [
        name for name in names if name in SETTINGS or (name in leading and decides(runs, ["cell_id"], name))
    ]


def cell_keys(runs: pd.DataFrame) -> list[str]:
    """The columns that make a cell, with all its splits."""
    return varying(runs) if SPLIT in runs and runs[SPLIT].nunique() > 1 else ["cell_id"]


def axes_of(runs: pd.DataFrame, axes: Names = None) -> list[str]:
    """The axes along which these runs vary, a conditional one after those that it may depend on."""
    cells = cells_of(runs)
    recorded = [name for name in runs.attrs.get("axes", []) if name in runs]
    if axes is None and recorded and count(cells, [*recorded, *splits_of(cells)]) == len(cells):
        names = recorded
    elif axes is None:
        names = other_axes(cells, [])
        has_depth = "depth" in cells and "width" in cells and len(varying(cells, ["width", "depth"])) == 2
        if "hidden" in names and has_depth and is_crossed(cells, ["width"], ["depth"]):
            names.insert(names.index("hidden") + 1, "depth")
    else:
        names = column_names(runs, axes, "axes")
    if {"hidden", "depth"} <= {*names} and count(cells, ["width", "depth"]) == count(cells, ["hidden"]):
        names[names.index("hidden")] = "width"  # the column `hidden` holds the depth too
    return _conditional_last(cells, varying(cells, dict.fromkeys(names)))


def other_axes(runs: pd.DataFrame, known: Sequence[str], *, prefer_settings: bool = False) -> list[str]:
    """The columns that, with the known ones, tell all cells apart, but none that follows from others."""
    cells, found = cells_of(runs), []
    names = _conditional_last(cells, varying(runs))
    group = codes(cells, [name for name in known if name not in RUN_COLUMNS])
    for name in sorted(names, key=lambda name: prefer_settings and name not in SETTINGS):
        finer = combined(group, codes(cells, [name]))
        if finer.max() > group.max():
            group = finer
            found.append(name)
    return found


def _conditional_last(cells: pd.DataFrame, names: list[str]) -> list[str]:
    nested = nesting(cells)
    return sorted(names, key=lambda name: (cells[name].isna().sum(), len(nested.get(name, []))))


def nesting(runs: pd.DataFrame) -> dict[str, list[str]]:
    """The axes that each column is nested in: as the grid recorded, or else as the optimizers suggest."""
    if "nested" in runs.attrs:
        nested = {
            name: [axis for axis in above if axis in runs] for name, above in runs.attrs["nested"].items()
        }
        return nested | {"width": nested.get("hidden", [])}
    cells = cells_of(runs)
    options = {
        name
        for entry in OPTIMIZERS.values()
        for name in entry.defaults
        if name in runs and "optimizer" in runs
    }
    return {name: ["optimizer"] for name in options if not is_crossed(cells, [name], ["optimizer"])}


def decides(runs: pd.DataFrame, names: Sequence[str], other: str) -> bool:
    """Whether runs that agree in these columns agree in the other too."""
    return count(runs, [*names, other]) == count(runs, names)


def is_crossed(
    runs: pd.DataFrame, these: Sequence[str], those: Sequence[str], within: Sequence[str] = ()
) -> bool:
    """Whether each combination of `these` occurs with each of `those`, in every group of `within`."""
    group = codes(runs, within)
    n_these, n_those, n_both = (
        n_distinct(group, codes(runs, names)) for names in (these, those, [*these, *those])
    )
    return bool((n_both == n_these * n_those).all())


def parents(cells: pd.DataFrame, axis: str, candidates: Iterable[str]) -> list[str]:
    """The candidates that decide which values an axis takes, as `optimizer` does for `momentum`."""
    found: list[str] = []
    for name in candidates:
        if not is_crossed(cells, [axis], [name], found):
            found.append(name)
    return found


def data_columns(runs: pd.DataFrame, metric: str) -> list[str]:
    """Cells can be ranked against each other only if they agree in these."""
    names = dict.fromkeys(["task", *(name for defaults in TASKS.values() for name in defaults), "data_id"])
    for name in ("header", "drop", "categorical", *OVERRULING):
        del names[name]  # if they change the rows or the target, `data_id` shows it
    is_scaled = metric.endswith("_loss") and (runs["problem"] == REGRESSION).any()  # by the training rows
    if not (metric.startswith("train_") or is_scaled):
        del names["n_train"]  # the other rows are the same whatever it is
    if metric.endswith("_loss"):
        names |= dict.fromkeys(["loss", "class_weight", *runs.attrs.get("loss_options", [])])
    else:
        del names["scale"]  # only a loss is on scaled targets
    return ["problem", *(name for name in names if name in runs and name not in (SPLIT, "problem"))]


def data_axes(runs: pd.DataFrame, axes: Sequence[str], metric: str) -> list[str]:
    """The axes that name a data set, and more columns if those do not tell all data sets apart."""
    cells = cells_of(runs)
    columns = varying(cells, data_columns(cells, metric))
    named = [axis for axis in varying(cells, axes) if decides(cells, columns, axis)]
    for name in columns:
        if not decides(cells, named, name):
            named.append(name)
    return named


def redraws_test_rows(runs: pd.DataFrame) -> bool:
    """Tells whether one value of `split_seed` validates on rows that another tests on."""
    if SPLIT not in runs or "test_fraction" not in runs:
        return False
    return bool(runs.loc[runs["test_fraction"] > 0, SPLIT].nunique() > 1)


def splits_of(runs: pd.DataFrame) -> list[str]:
    return [SPLIT] if SPLIT in runs else []


def repeats_of(runs: pd.DataFrame) -> list[str]:
    """The columns that tell a cell's runs apart."""
    return [name for name in ("seed", "fold", SPLIT) if name in runs]
