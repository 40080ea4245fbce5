"""Reads a folder's runs, and picks those that meet a condition."""

import pandas as pd
from pandas.api.types import is_numeric_dtype

from sweep._util.text import label
from sweep.errors import InputError
from sweep.settings.columns import DIVERGED_CAUSE
from sweep.stats.conditions import evaluate, quote_condition
from sweep.stats.design import is_measured
from sweep.stats.function_names import remember_short_names
from sweep.store import Folder, StoredGrid, runs_table, to_frame

_EXAMPLE = "Write a condition such as \"n_params < 500 and activation == 'relu'\"."
_MAX_LISTED_VALUES = 12
_RESULT_COLUMNS = (
    "status",
    "diverged_epoch",
    DIVERGED_CAUSE,
    "best_epoch",
    "late_loss_ratio",
)  # beside the metrics


def finished_runs(folder: Folder, grid: StoredGrid) -> pd.DataFrame:
    """Reads a grid's finished runs, and raises an error if there are none."""
    runs = to_frame(runs_table(folder, [grid]))
    if runs.empty:
        raise InputError(
            f"No run of {label(grid.name)} has finished in {folder.path}. Wait, or run it again."
        )
    return runs


def select(runs: pd.DataFrame, where: str | None) -> tuple[pd.DataFrame, str]:
    """Returns the runs that meet a condition, and a note if more came with them.

    A condition on results picks whole cells, which would otherwise look better without their bad seeds.
    """
    runs = remember_short_names(runs, among=runs)  # so that no selection makes a name mean another function
    if where is None or where == "":
        return runs, ""
    if not isinstance(where, str):
        raise InputError(f"where: expected text. {_EXAMPLE}")
    option = f"--where {quote_condition(where)}"
    try:
        meets, used_columns = evaluate(runs, where)
    except ValueError as error:
        raise InputError(f"{option}: {error} {_EXAMPLE}") from None
    if not meets.any():
        hints = [_describe_values(runs[name]) for name in runs if name in used_columns]
        raise InputError(" ".join([f"{option}: no run matches.", *hints]))
    is_on_results = any(is_measured(runs, name) or name in _RESULT_COLUMNS for name in used_columns)
    if not is_on_results:
        return runs[meets], ""
    note = "A condition on results picks each cell in which some run meets it, with all its runs."
    return runs[runs["cell_id"].isin(runs["cell_id"][meets])], note


def _describe_values(column: pd.Series) -> str:
    """Says what a column holds, as a condition would write it."""
    values = column.dropna().unique().tolist()
    has_many = len(values) > _MAX_LISTED_VALUES
    if has_many and is_numeric_dtype(column):
        return f"{label(column.name)} goes from {label(min(values))} to {label(max(values))}."
    shown = ", ".join(map(repr, values[:_MAX_LISTED_VALUES])) or "no value"
    ending = ", ..." if has_many else "."
    return f"{label(column.name)} has {shown}{ending}"
