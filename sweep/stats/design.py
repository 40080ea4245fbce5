"""What a table of runs shows of its grid: its axes, how they nest, and which cells share their data."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
from pandas.api.types import is_bool_dtype, is_numeric_dtype

from sweep._util.text import label
from sweep.errors import InputError, suggest
from sweep.settings.columns import CELL_COLUMNS, RUN_COLUMNS, STATISTICS, is_metric
from sweep.settings.declared import SETTINGS
from sweep.settings.metrics import LOSS
from sweep.settings.model import WIDTH
from sweep.settings.registry import GUESSED_SETTINGS, OPTIMIZERS, REGRESSION, TASKS, YIELDING_SETTINGS
from sweep.stats import model_shape
from sweep.stats.metric_info import ExtraMetric, measure_of, split_of

SPLIT = "split_seed"  # cells that differ only in it are repeats of one cell

Names = str | Iterable[str] | None

_MEASURES_OF_THE_LOSS = (LOSS, "grad_norm", "sharpness")


def column_names(runs: pd.DataFrame, names: Names, argument: str) -> list[str]:
    """Checks the columns that an argument names, and lists each once."""
    if names is None:
        return []
    given = [names] if isinstance(names, str) or not np.iterable(names) else list(names)
    for name in given:
        if not isinstance(name, str) or name not in runs:
            fix = suggest(str(name), map(label, runs.columns))
            raise InputError(f'{argument}: there is no column "{label(str(name))}". {fix}')
        if name in STATISTICS:
            raise InputError(f'{argument}: "{name}" is also the name of a statistic. Rename that column.')
    return list(dict.fromkeys(given))


def is_label(runs: pd.DataFrame, name: str) -> bool:
    """Tells whether a column names a grid's cases. Labels stand before `task`, the first setting."""
    if name in SETTINGS and name not in YIELDING_SETTINGS:
        return False
    columns = runs.attrs.get("columns", list(runs.columns))
    return "task" in columns and name in columns[: columns.index("task")]


def is_setting(runs: pd.DataFrame, name: str) -> bool:
    """Tells whether a column holds a built-in setting, and not a label of that name."""
    return name in SETTINGS and not is_label(runs, name)


def extra_metrics(runs: pd.DataFrame) -> list[str]:
    """Lists the columns that come from the grid's `metrics`."""
    return [name for name in runs.attrs.get("metrics", []) if name in runs]


def is_measured(runs: pd.DataFrame, name: str) -> bool:
    """Tells whether a column holds a metric, built in or extra."""
    return is_metric(name) or name in runs.attrs.get("metrics", [])


def as_numbers(values: pd.Series) -> pd.Series | None:
    """Returns the values of an axis as floats, or None if they are categories."""
    is_numeric = is_numeric_dtype(values) and not is_bool_dtype(values)
    return values.astype(float) if is_numeric or model_shape.are_single_widths(values) else None


def has_value(runs: pd.DataFrame, name: str) -> np.ndarray:
    """Tells the runs that have this column, and no null in it."""
    return runs[name].notna().to_numpy() if name in runs else np.zeros(len(runs), bool)


def numbers_of(runs: pd.DataFrame, name: str, default: float | np.ndarray) -> np.ndarray:
    """Returns a column as floats, with the default for the runs that lack it."""
    values = runs[name].to_numpy(float, na_value=np.nan) if name in runs else np.full(len(runs), np.nan)
    return np.where(np.isnan(values), default, values)


def codes(runs: pd.DataFrame, names: Iterable[str]) -> np.ndarray:
    """Numbers each row's combination of these columns, in order of appearance. Null is a value too."""
    keys = list(dict.fromkeys(names))
    if not keys:
        return np.zeros(len(runs), np.int64)
    return runs.groupby(keys, dropna=False, sort=False, observed=True).ngroup().to_numpy(np.int64)


def pack_codes(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Packs each pair of codes into one 64-bit key. Unlike codes, keys have gaps."""
    return first << 32 | second


def combine_codes(*arrays: np.ndarray) -> np.ndarray:
    """Numbers the combinations of several arrays of codes from 0, in order of appearance."""
    combined = np.zeros(len(arrays[0]), np.int64)
    for array in arrays:
        combined = pd.factorize(pack_codes(combined, array))[0]
    return combined


def count(runs: pd.DataFrame, names: Iterable[str]) -> int:
    """Counts the distinct combinations of these columns."""
    return int(codes(runs, names).max(initial=-1)) + 1


def first_rows(group: np.ndarray) -> np.ndarray:
    """Finds the first row of each group."""
    return np.unique(group, return_index=True)[1]


def count_distinct(group: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Counts the different values, which are codes, in each group."""
    return np.bincount(group[first_rows(pack_codes(group, values))])


def decides(runs: pd.DataFrame, names: Sequence[str], other: str) -> bool:
    """Tells whether runs that agree in these columns agree in the other too."""
    return count(runs, [*names, other]) == count(runs, names)


def is_crossed(
    runs: pd.DataFrame, first: Sequence[str], second: Sequence[str], within: Sequence[str] = ()
) -> bool:
    """Tells whether each combination of `first` occurs with each of `second`, in every group of `within`."""
    group = codes(runs, within)
    n_first = count_distinct(group, codes(runs, first))
    n_second = count_distinct(group, codes(runs, second))
    n_both = count_distinct(group, codes(runs, [*first, *second]))
    return bool((n_both == n_first * n_second).all())


def cells_of(runs: pd.DataFrame) -> pd.DataFrame:
    """Returns the first run of each cell."""
    return runs.drop_duplicates("cell_id")


def varying(runs: pd.DataFrame, names: Iterable[str] | None = None) -> list[str]:
    """Lists those of these columns, by default the labels and settings, in which cells differ."""
    if names is None:
        names = _grid_columns(runs)
    cells = cells_of(runs)
    return [name for name in names if name != SPLIT and cells[name].nunique(dropna=False) > 1]


def _grid_columns(runs: pd.DataFrame) -> list[str]:
    """Lists the labels and settings, and none of the columns that the user has added.

    In a table that has lost its `attrs`, a label is a column before `seed` that is constant in each cell.
    """
    results = {*CELL_COLUMNS, *RUN_COLUMNS}
    if model_shape.is_width_an_option(runs):
        results.discard(WIDTH)
    names = [name for name in runs if isinstance(name, str) and name not in results]
    names = [name for name in names if not is_measured(runs, name)]
    if "columns" in runs.attrs:
        return [name for name in names if name in runs.attrs["columns"]]
    leading = runs.columns[: runs.columns.get_loc("seed")]
    return [
        name for name in names if name in SETTINGS or (name in leading and decides(runs, ["cell_id"], name))
    ]


def cell_keys(runs: pd.DataFrame) -> list[str]:
    """Lists the columns that identify a cell, with all its splits counted as one."""
    has_several_splits = SPLIT in runs and runs[SPLIT].nunique() > 1
    return varying(runs) if has_several_splits else ["cell_id"]


def axes_of(runs: pd.DataFrame, axes: Names = None) -> list[str]:
    """Lists the axes along which these runs vary, a conditional one after those that it may depend on.

    By default they are those that the grid recorded, or else they are inferred from the runs.
    """
    cells = cells_of(runs)
    recorded = [name for name in runs.attrs.get("axes", []) if name in runs]
    if axes is not None:
        names = column_names(runs, axes, "axes")
    elif recorded and count(cells, [*recorded, *splits_of(cells)]) == len(cells):
        names = recorded
    else:
        names = model_shape.add_depth_axis(cells, other_axes(cells, []))
    names = model_shape.replace_shape_with_width(cells, names)
    return _sort_conditional_last(cells, varying(cells, dict.fromkeys(names)))


def other_axes(runs: pd.DataFrame, known: Sequence[str], *, prefer_settings: bool = False) -> list[str]:
    """Finds columns that, with the known ones, tell all cells apart, but none that follows from others."""
    cells = cells_of(runs)
    candidates = _sort_conditional_last(cells, varying(runs))
    if prefer_settings:
        candidates.sort(key=lambda name: not is_setting(runs, name))
    group = codes(cells, [name for name in known if name not in RUN_COLUMNS])
    axes = []
    for name in candidates:
        finer = combine_codes(group, codes(cells, [name]))
        if finer.max() > group.max():
            group = finer
            axes.append(name)
    return axes


def _sort_conditional_last(cells: pd.DataFrame, names: list[str]) -> list[str]:
    """Sorts axes by how many cells they do not apply to, and then by how deeply they are nested."""
    nested = nesting(cells)
    return sorted(names, key=lambda name: (cells[name].isna().sum(), len(nested.get(name, []))))


def nesting(runs: pd.DataFrame) -> dict[str, list[str]]:
    """Maps columns to the axes that they are nested in, as the grid recorded or the optimizers suggest."""
    if "nested" in runs.attrs:
        nested = {}
        for name, outer in runs.attrs["nested"].items():
            nested[name] = [axis for axis in outer if axis in runs]
        return model_shape.nest_width_like_shape(runs, nested)
    if "optimizer" not in runs:
        return {}
    cells = cells_of(runs)
    options = {name for optimizer in OPTIMIZERS.values() for name in optimizer.defaults if name in runs}
    return {name: ["optimizer"] for name in options if not is_crossed(cells, [name], ["optimizer"])}


def parent_axes(cells: pd.DataFrame, axis: str, candidates: Iterable[str]) -> list[str]:
    """Picks the candidates that decide which values an axis takes, as `optimizer` does for `momentum`."""
    parents: list[str] = []
    for name in candidates:
        if not is_crossed(cells, [axis], [name], within=parents):
            parents.append(name)
    return parents


def data_columns(runs: pd.DataFrame, metric: str) -> list[str]:
    """Lists the columns in which cells must agree to be ranked against each other by this metric."""
    task_settings = [name for defaults in TASKS.values() for name in defaults]
    names = dict.fromkeys(["task", *task_settings, "data_id"])
    for name in ("header", "drop", "categorical", *GUESSED_SETTINGS):
        del names[name]  # if they change the rows or the target, `data_id` shows it
    is_extra = isinstance(metric, ExtraMetric)
    is_loss = measure_of(metric) in _MEASURES_OF_THE_LOSS if is_extra else metric.endswith(f"_{LOSS}")
    is_scaled = is_loss and (runs["problem"] == REGRESSION).any()  # by the training rows
    if not (split_of(metric) == "train" or is_scaled):
        del names["n_train"]  # the other rows are the same whatever it is
    if is_loss:
        names |= dict.fromkeys([*loss_columns(runs), "class_weight", *runs.attrs.get("loss_options", [])])
    elif not (is_extra and split_of(metric)):
        del names["scale"]  # only losses and extra metrics see scaled rows
    return ["problem", *(name for name in names if name in runs and name not in (SPLIT, "problem"))]


def loss_columns(runs: pd.DataFrame) -> list[str]:
    """Lists the columns that name what training minimises."""
    return [name for name in ("loss", "objective") if name in runs and is_setting(runs, name)]


def data_axes(runs: pd.DataFrame, axes: Sequence[str], metric: str) -> list[str]:
    """Lists the axes that name a data set, and more columns if those do not tell all data sets apart."""
    cells = cells_of(runs)
    columns = varying(cells, data_columns(cells, metric))
    names = [axis for axis in varying(cells, axes) if decides(cells, columns, axis)]
    for column in columns:
        if not decides(cells, names, column):
            names.append(column)
    return names


def redraws_test_rows(runs: pd.DataFrame) -> bool:
    """Tells whether one value of `split_seed` validates on rows that another tests on."""
    if SPLIT not in runs or "test_fraction" not in runs:
        return False
    return bool(runs.loc[runs["test_fraction"] > 0, SPLIT].nunique() > 1)


def splits_of(runs: pd.DataFrame) -> list[str]:
    """Lists the column that tells splits apart, if these runs have it."""
    return [SPLIT] if SPLIT in runs else []


def repeats_of(runs: pd.DataFrame) -> list[str]:
    """Lists the columns that tell a cell's runs apart."""
    return [name for name in ("seed", "fold", SPLIT) if name in runs]
