"""What the commands print. Users' text always goes through `Text`, so it is never read as markup."""

import math
import shutil
import sys
from collections.abc import Sequence

import pandas as pd
import pyarrow.compute as pc
from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from sweep.errors import InputError
from sweep.planning.planner import Plan
from sweep.progress import counted, duration
from sweep.stats import data_columns, default_metric, require_columns, scored_by, summarize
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
    if outside := _outside(folder, plan.n_done):
        lines["Output"] += f", which also keeps {outside}"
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
    outside = _outside(folder, len(runs))
    text = f"{grid.name}: {len(runs):,} of {counted(n_runs, 'run')} finished, "
    text += f"{(runs['status'] == 'diverged').sum():,} diverged."
    return text + (f" The folder also keeps {outside}." if outside else "")


def _outside(folder: Folder, n_inside: int) -> str:
    count = len(pc.unique(stored_ids(folder))) - n_inside
    return f"{counted(count, 'run')} of other grids" if count > 0 else ""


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
        raise InputError(f"--where {where}: no run matches. Text needs quotes, as in \"hidden == '8'\".")
    return chosen


def print_summary(
    runs: pd.DataFrame, axes: Sequence[str], by: Sequence[str] | None, metric: str | None, top: int | None
) -> None:
    """A table for each data set, best first. With `by`, one table of its groups."""
    require_columns(runs, by or (), "--by")
    if metric is None:
        alike = runs.groupby(["problem", runs["n_test"].eq(0).fillna(False)], sort=False)
        kinds = [(default_metric(some), some) for _, some in alike]
    else:
        kinds = [(metric, scored_by(runs, metric))]
    for name, some in kinds:
        if some.empty:
            raise InputError(f"--metric: none of these runs has {name}.")
        if by:
            _print_groups(some, by, name, top)
        else:
            _print_cells(some, axes, name, top)
    splits = " and ".join(sorted({name.partition("_")[0] for name, _ in kinds}))
    reason = "" if "val_loss" in runs else ", as there are no validation rows"
    print(f"Ranked on {splits} rows{reason}. Intervals are over seeds.")
    if (runs["status"] == "diverged").any():
        print("A diverged run counts with the metric's worst value.")


def _print_groups(runs: pd.DataFrame, by: Sequence[str], metric: str, top: int | None) -> None:
    n_data_sets = runs.groupby(data_columns(runs, metric), dropna=False).ngroups
    note = f", pooled over {n_data_sets} data sets" if n_data_sets > 1 else ""
    if not _all_have_the_same(runs, by, data_columns(runs, metric)):
        note = " (scored on different data or scales, so not a ranking)"
    _print_table(f"{metric} by {', '.join(by)}{note}", runs, by, metric, top or _ROWS_IN_ALL)


def _print_cells(runs: pd.DataFrame, axes: Sequence[str], metric: str, top: int | None) -> None:
    data_sets = runs.groupby(data_columns(runs, metric), dropna=False, sort=False)
    varying = [axis for axis in axes if runs[axis].nunique(dropna=False) > 1]
    shared = [axis for axis in varying if data_sets[axis].nunique(dropna=False).max() == 1]
    columns = [axis for axis in varying if axis not in shared]
    if data_sets.ngroups > runs.groupby(shared or ["problem"], dropna=False).ngroups:
        shared += [
            name for name in data_columns(runs, metric) if name not in shared and runs[name].nunique() > 1
        ]
    limit = top or max(1, min(16, _ROWS_IN_ALL // data_sets.ngroups))
    for index, (_, some) in enumerate(data_sets):
        if top is None and index == _MOST_DATA_SETS:
            print(f"... and {data_sets.ngroups - index:,} more data sets. Pick some with --where.\n")
            break
        named = some[shared].head(1).dropna(axis=1).to_dict("list")
        where = ", ".join(f"{_cell(name)} = {_cell(value)}" for name, [value] in named.items())
        _print_table(
            f"{metric} for {where}" if where else metric, some, columns, metric, limit, per_cell=True
        )


def _all_have_the_same(runs: pd.DataFrame, keys: Sequence[str], columns: Sequence[str]) -> bool:
    """Whether every group has every combination of these columns that any has."""

    def count(names: Sequence[str]) -> int:
        return runs.groupby([*dict.fromkeys(names)], dropna=False).ngroups

    return count([*keys, *columns]) == count(keys) * count(columns)


def _print_table(
    title: str, runs: pd.DataFrame, keys: Sequence[str], metric: str, limit: int, *, per_cell: bool = False
) -> None:
    groups = [*keys, "cell_id"] if per_cell else keys
    summary = summarize(runs, groups, metric)
    rows = summary.head(limit)
    labels = [[_cell(key), *map(_cell, rows[key])] for key in keys]
    numbers = [
        ["runs", *map("{:,}".format, rows["n"])],
        diverged := ["diverged", *map("{:,}".format, rows["n_diverged"])],
        ["mean", *map(_number, rows["mean"])],
        ["95% interval", *map(_interval, rows["ci_low"], rows["ci_high"])],
        median := ["median", *map(_number, rows["median"])],
    ]
    room = shutil.get_terminal_size().columns if sys.stdout.isatty() else math.inf
    for spare in [median] if rows["n_diverged"].any() else [diverged, median]:
        if sum(2 + max(map(cell_len, column)) for column in labels + numbers) - 2 > room:
            numbers.remove(spare)
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for column in labels + numbers:
        table.add_column(Text(column[0]), justify="right" if column in numbers else "left")
    for row in zip(*(column[1:] for column in labels + numbers), strict=True):
        table.add_row(*map(Text, row))
    Console(width=10_000).print(Text(title, style="bold"), table, sep="\n")  # a value is never folded
    if len(summary) > limit:
        print(f"... and {len(summary) - limit:,} more")
    if not _all_have_the_same(runs, groups, ["seed"]):
        print("These rows do not all have the same seeds, and each seed has its own data.")
    print()


def _interval(low: float, high: float) -> str:
    return f"{_number(low)} to {_number(high)}" if math.isfinite(low) else "-"


def _number(value: float) -> str:
    return f"{value:#.4g}".removesuffix(".")


def _cell(value: object) -> str:
    if pd.isna(value):
        return "-"
    text = f"{value:g}" if isinstance(value, float) else str(value)
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)
