"""What the commands print. Users' text always goes through `Text`, so it is never read as markup."""

import math
from collections.abc import Sequence

import pandas as pd
import pyarrow.compute as pc
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from sweep.errors import InputError, suggest
from sweep.planning.planner import Plan
from sweep.progress import counted, duration
from sweep.stats import data_columns, default_metric, scored_by, summarize
from sweep.store import Folder, StoredGrid, stored_ids

_ROWS_IN_ALL = 48
_MOST_DATA_SETS = 24


def print_plan(plan: Plan, folder: Folder) -> None:
    axes = f"over {', '.join(plan.grid.axes)}" if plan.grid.axes else ""
    lines = {
        "Grid": plan.grid.name,
        "Cells": f"{plan.n_cells:,} {axes}",
        "Runs": f"{plan.n_runs:,}: {plan.n_done:,} done, {plan.n_missing:,} to train",
        "Output": str(folder.path),
    }
    if plan.jobs:
        lines |= {
            "Device": str(plan.hardware._replace(workers=plan.workers)),
            "Compiles": f"{counted(plan.n_compiles, 'program')} for {counted(len(plan.jobs), 'tile')}",
            "Memory": f"about {plan.memory / 1e9:.1f} GB",
            "Time": f"about {duration(plan.seconds)}",
        }
    for name, value in lines.items():
        print(f"{name:<10}{value}".rstrip())


def describe_folder(folder: Folder, grid: StoredGrid, runs: pd.DataFrame) -> str:
    """Names the grid, and counts its runs and those outside it."""
    n_runs = pc.sum(pc.list_value_length(grid.cells["seeds"])).as_py()
    outside = len(pc.unique(stored_ids(folder))) - len(runs)
    text = f"{grid.name}: {len(runs):,} of {counted(n_runs, 'run')} finished, "
    text += f"{(runs['status'] == 'diverged').sum():,} diverged."
    return text + (
        f" The folder also keeps {counted(outside, 'run')} of earlier grids." if outside > 0 else ""
    )


def select(runs: pd.DataFrame, where: str) -> pd.DataFrame:
    try:
        mask = runs.eval(where, engine="python", local_dict={}, global_dict={})
        if not (isinstance(mask, pd.Series) and pd.api.types.is_bool_dtype(mask)):
            raise ValueError("it is not a condition")
    except Exception as error:  # pandas raises nearly every kind for a bad expression
        example = "Write a condition such as \"n_params < 500 and activation == 'relu'\"."
        raise InputError(f"--where {where}: {error}. {example}") from None
    chosen = runs[mask.fillna(False).astype(bool)]
    if chosen.empty:
        raise InputError(f"--where {where}: no run matches.")
    return chosen


def print_summary(
    runs: pd.DataFrame, axes: Sequence[str], by: Sequence[str] | None, metric: str | None, top: int | None
) -> None:
    """A table for each data set, best first. With `by`, one table of its groups."""
    for name in by or ():
        if name not in runs:
            raise InputError(f'--by: there is no column "{name}". {suggest(name, runs.columns)}')
    if metric is None:
        kinds = [(default_metric(some), some) for _, some in runs.groupby("problem", sort=False)]
    else:
        kinds = [(metric, scored_by(runs, metric))]
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = 10_000  # a log is not wrapped
    for name, some in kinds:
        _print_tables(console, some, axes, by, name, top)
    splits = " and ".join(sorted({name.partition("_")[0] for name, _ in kinds}))
    reason = "" if "val_loss" in runs else ", as there are no validation rows"
    console.print(f"Ranked on {splits} rows{reason}. Intervals are over seeds.")
    if (runs["status"] == "diverged").any():
        console.print("A diverged run counts with the metric's worst value.")


def _print_tables(
    console: Console,
    runs: pd.DataFrame,
    axes: Sequence[str],
    by: Sequence[str] | None,
    metric: str,
    top: int | None,
) -> None:
    data_sets = runs.groupby(data_columns(runs, metric), dropna=False, sort=False)
    varying = [axis for axis in axes if runs[axis].nunique(dropna=False) > 1]
    if by:
        summary = summarize(runs, by, metric)
        is_pooled = len(summary) < len(summarize(runs, [*by, *data_columns(runs, metric)], metric))
        note = f", pooled over {data_sets.ngroups} data sets" if is_pooled else ""
        _print_table(console, f"{metric} by {', '.join(by)}{note}", summary, by, top or _ROWS_IN_ALL)
        return
    shared = [axis for axis in varying if data_sets[axis].nunique(dropna=False).max() == 1]
    columns = [axis for axis in varying if axis not in shared]
    if data_sets.ngroups > runs.groupby(shared or ["problem"], dropna=False).ngroups:
        shared += [
            name for name in data_columns(runs, metric) if name not in shared and runs[name].nunique() > 1
        ]
    for index, (_, some) in enumerate(data_sets):
        if top is None and index == _MOST_DATA_SETS:
            console.print(f"... and {data_sets.ngroups - index:,} more data sets. Pick some with --where.\n")
            break
        where = ", ".join(f"{name} = {_cell(value)}" for name, value in some[shared].iloc[0].dropna().items())
        summary = summarize(some, [*columns, "cell_id"], metric)
        limit = top or max(1, min(16, _ROWS_IN_ALL // data_sets.ngroups))
        _print_table(console, f"{metric} for {where}" if where else metric, summary, columns, limit)


def _print_table(
    console: Console, title: str, summary: pd.DataFrame, keys: Sequence[str], limit: int
) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for key in keys:
        table.add_column(Text(_cell(key)), overflow="fold")
    for name in ("runs", "diverged", "mean", "95% interval", "median"):
        table.add_column(name, justify="right", no_wrap=True)
    for row in summary.head(limit).to_dict("records"):
        interval = (
            f"{_number(row['ci_low'])} to {_number(row['ci_high'])}" if math.isfinite(row["ci_low"]) else "-"
        )
        numbers = (
            f"{row['n']:,}",
            f"{row['n_diverged']:,}",
            _number(row["mean"]),
            interval,
            _number(row["median"]),
        )
        table.add_row(*(Text(_cell(row[key])) for key in keys), *numbers)
    console.print(Text(title, style="bold"), table, sep="\n")
    if len(summary) > limit:
        console.print(f"... and {len(summary) - limit:,} more", style="dim")
    console.print()


def _number(value: float) -> str:
    return f"{value:#.4g}".removesuffix(".")


def _cell(value: object) -> str:
    if pd.isna(value):
        return "-"
    text = f"{value:g}" if isinstance(value, float) else str(value)
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)
