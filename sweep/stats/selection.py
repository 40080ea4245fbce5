"""Picking a folder's runs by a condition."""

import textwrap

import pandas as pd

from sweep._util.text import label
from sweep.errors import InputError
from sweep.settings.columns import is_metric
from sweep.stats.conditions import evaluate
from sweep.store import Folder, StoredGrid, runs_table, to_frame

_EXAMPLE = "Write a condition such as \"n_params < 500 and activation == 'relu'\"."
_MOST_VALUES = 12


def finished_runs(folder: Folder, grid: StoredGrid) -> pd.DataFrame:
    """For a reader that needs at least one."""
    if (runs := to_frame(runs_table(folder, [grid]))).empty:
        raise InputError(
            f"No run of {label(grid.name)} has finished in {folder.path}. Wait, or run it again."
        )
    return runs


def select(runs: pd.DataFrame, where: str | None) -> tuple[pd.DataFrame, str]:
    """The runs that meet a condition, and a note if more came with them.

    A condition on results picks whole cells, which would otherwise look better without their bad seeds.
    """
    if where is None or where == "":
        return runs, ""
    if not isinstance(where, str):
        raise InputError(f"where: expected text. {_EXAMPLE}")
    option = f"--where {textwrap.shorten(label(where[:400]), 200)}"
    try:
        meets, named = evaluate(runs, where)
    except ValueError as error:
        raise InputError(f"{option}: {error} {_EXAMPLE}") from None
    if not meets.any():
        values = (_values(runs[name]) for name in runs if name in named)
        raise InputError(" ".join([f"{option}: no run matches.", *values]))
    if not any(
        is_metric(name) or name in ("status", "diverged_epoch", "best_epoch", "late_loss_ratio")
        for name in named
    ):
        return runs[meets], ""
    note = "A condition on results picks each cell in which some run meets it, with all its runs."
    return runs[runs["cell_id"].isin(runs["cell_id"][meets])], note


def _values(column: pd.Series) -> str:
    """What a column holds, as a condition would write it."""
    values = column.dropna().unique().tolist()
    if len(values) > _MOST_VALUES and pd.api.types.is_numeric_dtype(column):
        return f"{label(column.name)} goes from {label(min(values))} to {label(max(values))}."
    shown = ", ".join(map(repr, values[:_MOST_VALUES])) or "no value"
    return f"{label(column.name)} has {shown}{', ..' * (len(values) > _MOST_VALUES)}."
