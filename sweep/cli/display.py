"""What the commands print."""

import itertools
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import pandas as pd

from sweep._util.text import as_csv, counted, label
from sweep.planning.planner import Plan
from sweep.reporting import comparisons, formats, rankings
from sweep.reporting.census import runs_outside
from sweep.reporting.table import Table
from sweep.runtime.data_summary import understood
from sweep.runtime.progress import duration
from sweep.stats import compare, variance_shares
from sweep.stats.design import column_names, data_axes, decides
from sweep.stats.ranking import Ranking
from sweep.stats.scores import by_metric, divergence_notes
from sweep.store import Folder

if TYPE_CHECKING:
    from sweep.predict.exporting import Export

_ROWS_IN_ALL = 48
_MOST_DATA_SETS = 24


def print_plan(plan: Plan, folder: Folder) -> None:
    print(*understood(plan.grid), sep="", end="")
    axes = f"over {', '.join(map(label, plan.grid.axes))}" if plan.grid.axes else ""
    lines = {
        "Grid": label(plan.grid.name),
        "Cells": f"{plan.n_cells:,} {axes}",
        "Runs": f"{plan.n_runs:,}: {plan.n_done:,} done, {plan.n_runs - plan.n_done:,} to train",
        "Shard": f"{plan.shard} has {plan.n_share:,} of them, {plan.n_missing:,} to train"
        if plan.shard
        else "",
        "Resumed": f"{plan.n_resumed:,} go on from a checkpoint" if plan.n_resumed else "",
        "Output": str(folder.path),
    }
    if outside := runs_outside(folder, plan.n_done):
        lines["Output"] += f", which also keeps {outside}"
    if plan.jobs:
        lines |= {
            "Device": str(plan.used),
            "Compiles": f"{counted(plan.n_compiles, 'program')} for {counted(len(plan.jobs), 'tile')}",
            "Memory": f"about {plan.memory / 1e9:.1f} GB",
            "Time": f"about {duration(plan.seconds)}",
        }
    for name, value in lines.items():
        if value:
            print(f"{name:<10}{value}".rstrip())


def print_export(export: "Export") -> None:
    if export.reason:
        print(export.reason)
    print(
        f"Wrote {'its median run' if export.reason else 'run'} {export.run_id} to {export.path}. ONNX "
        "Runtime reproduces it."
    )
    for name, columns in export.inputs.items():
        kind = export.number_type if name == "X" else "strings"
        print(f'Its input "{name}" takes {kind}, with the columns {", ".join(map(label, columns))}.')


def print_summary(
    runs: pd.DataFrame,
    axes: Sequence[str],
    by: Sequence[str] = (),
    metric: str | None = None,
    top: int | None = None,
    form: str = "text",
    tune: Sequence[str] = (),
    best: str | None = None,
) -> None:
    """Prints a table for each data set, best first. With `by`, they are of its groups, and one pools them."""
    keys, tune = column_names(runs, by, "--by"), column_names(runs, tune, "--tune")
    ranked, notes = [], []
    for some, name in by_metric(runs, metric, best):
        if not keys:
            ranked.append(Ranking.of_cells(some, axes, name, tune))
            notes += rankings.notes_on(ranked[-1])
            continue
        pooled = Ranking.of_groups(some, keys, name, tune)
        data = [axis for axis in data_axes(some, axes, name) if not decides(some, pooled.keys, axis)]
        tables = [Ranking.of_groups(some, keys, name, tune, data), pooled] if data else [pooled]
        ranked += tables
        notes += rankings.notes_on(tables[0])
        if data:
            notes += pooled.summary.attrs["interval_notes"]
    frames = (each.summary[each.summary["rank"] <= (top or len(runs))] for each in ranked)
    _print(
        form,
        (frame.assign(metric=each.metric) for frame, each in zip(frames, ranked, strict=True)),
        (
            table
            for each in ranked
            for table in _boards(each, bool(keys) and not each.data, top, form == "text" and not top)
        ),
        notes,
    )


def _boards(ranking: Ranking, is_grouped: bool, top: int | None, is_brief: bool) -> list[Table]:
    if is_grouped:
        name = f"by {', '.join(map(label, ranking.shown))}{rankings.pooling(ranking)}"
        rows = ranking.summary
        if top and len(ranking.leaders) > 1:
            rows, top = rows[rows["rank"] <= top], None
        return [rankings.board(ranking, name, rows, _ROWS_IN_ALL if is_brief else top)]
    n_data_sets = len(ranking.leaders)
    limit = max(1, min(16, _ROWS_IN_ALL // n_data_sets)) if is_brief else top
    boards = itertools.islice(ranking.boards(), _MOST_DATA_SETS if is_brief else None)
    tables = [rankings.board(ranking, name and f"for {name}", rows, limit) for name, rows in boards]
    if left := n_data_sets - len(tables):
        more = f"Not shown: {counted(left, 'more data set')}. Pick some with --where."
        tables[-1] = tables[-1]._replace(notes=[*tables[-1].notes, "", more])
    return tables


def print_variance(
    runs: pd.DataFrame,
    axes: Sequence[str],
    metric: str | None,
    form: str,
    tune: Sequence[str] = (),
    best: str | None = None,
) -> None:
    shares = [variance_shares(some, axes, name, tune=tune) for some, name in by_metric(runs, metric, best)]
    frames = (each.assign(within=each["within"].map(", ".join), of=each.attrs["of"]) for each in shares)
    _print(form, frames, map(comparisons.variance_table, shares), divergence_notes(runs))


def print_comparison(
    runs: pd.DataFrame,
    axis: str,
    baseline: str | None,
    tune: Sequence[str],
    by: Sequence[str],
    metric: str | None,
    form: str,
    best: str | None = None,
) -> None:
    kinds = [runs] if metric else [some for _, some in runs.groupby("problem", sort=False)]
    column_names(runs, [axis], "axis")
    kinds = [some for some in kinds if some[axis].nunique() > 1] or kinds
    tables = [compare(some, axis, baseline, tune, by, metric, best=best) for some in kinds]
    _print(
        form,
        (table.assign(metric=table.attrs["metric"]) for table in tables),
        map(comparisons.comparison_table, tables),
        [note for table in tables for note in comparisons.comparison_notes(table)],
    )


def _print(form: str, frames: Iterable[pd.DataFrame], tables: Iterable[Table], notes: list[str]) -> None:
    """A table for a paper carries the notes. Beside CSV they go to standard error."""
    notes = [*dict.fromkeys(notes)]
    if form == "text":
        for table in tables:
            formats.print_terminal(table)
    elif form == "csv":
        formats.print_utf8(as_csv(pd.concat(frames)))
    else:
        written = formats.markdown if form == "markdown" else formats.latex
        for table in tables:
            formats.print_utf8(written(table._replace(notes=[*table.notes, *notes])) + "\n")
        return
    for note in notes:
        print(note, file=sys.stderr if form == "csv" else sys.stdout)
