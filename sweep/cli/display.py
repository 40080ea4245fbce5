"""What the commands print."""

import itertools
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import pandas as pd

from sweep._util.text import as_csv, counted, first_few, label
from sweep.planning.planner import Plan
from sweep.reporting import comparisons, formats, rankings
from sweep.reporting.census import runs_outside
from sweep.reporting.table import Table
from sweep.runtime.data_summary import summarize_data
from sweep.runtime.progress import duration
from sweep.stats import compare, variance_shares
from sweep.stats.design import column_names, data_axes, decides, extra_metrics
from sweep.stats.metric_info import direction
from sweep.stats.ranking import Ranking
from sweep.stats.scores import divergence_notes, group_by_metric
from sweep.store import Folder

if TYPE_CHECKING:
    from sweep.predict.exporting import Export

# The limits of a brief summary, which is what a terminal gets without `--top`.
_MAX_ROWS = 48
_MAX_ROWS_PER_DATA_SET = 16
_MAX_DATA_SETS = 24
_MAX_METRICS_NAMED = 8


def print_plan(plan: Plan, folder: Folder) -> None:
    """Prints the summary of a grid's data, and then what its sweep would take."""
    print(*summarize_data(plan.grid), sep="", end="")
    axes = f"over {', '.join(map(label, plan.grid.axes))}" if plan.grid.axes else ""
    lines = {
        "Grid": label(plan.grid.name),
        "Cells": f"{plan.n_cells:,} {axes}",
        "Runs": f"{plan.n_runs:,}: {plan.n_done:,} done, {plan.n_runs - plan.n_done:,} to train",
    }
    if plan.shard:
        lines["Shard"] = f"{plan.shard} has {plan.n_share:,} of them, {plan.n_missing:,} to train"
    if plan.n_resumed:
        lines["Resumed"] = f"{plan.n_resumed:,} go on from a checkpoint"
    lines["Output"] = str(folder.path)
    other_runs = runs_outside(folder, plan.n_done)
    if other_runs:
        lines["Output"] += f", which also keeps {other_runs}"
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
    """Prints which run was exported, and what its inputs take."""
    if export.reason:
        print(export.reason)
    which = "its median run" if export.reason else "run"
    print(f"Wrote {which} {export.run_id} to {export.path}. ONNX Runtime reproduces it.")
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
    """Prints a leaderboard of cells for each data set.

    With `by`, the leaderboards are of its groups, and one more pools the data sets.
    """
    keys = column_names(runs, by, "--by")
    tune = column_names(runs, tune, "--tune")
    ranked: list[Ranking] = []
    notes: list[str] = []
    for subset, metric_name in group_by_metric(runs, metric, best, ranks=top is not None):
        if not keys:
            of_cells = Ranking.of_cells(subset, axes, metric_name, tune)
            ranked.append(of_cells)
            notes += rankings.ranking_notes(of_cells)
            continue
        pooled = Ranking.of_groups(subset, keys, metric_name, tune)
        pooled_axes = [
            axis for axis in data_axes(subset, axes, metric_name) if not decides(subset, pooled.keys, axis)
        ]
        if pooled_axes:
            per_data_set = Ranking.of_groups(subset, keys, metric_name, tune, pooled_axes)
            ranked += [per_data_set, pooled]
            notes += rankings.ranking_notes(per_data_set)
            notes += pooled.summary.attrs["interval_notes"]
        else:
            ranked.append(pooled)
            notes += rankings.ranking_notes(pooled)

    is_brief = form == "text" and not top
    if form == "text" and not metric and extra_metrics(runs):
        names = first_few(list(map(label, extra_metrics(runs))), _MAX_METRICS_NAMED)
        notes.append(f"Also measured: {names}. See one with: sweep show DIR --metric NAME")

    def frames() -> Iterator[pd.DataFrame]:
        for ranking in ranked:
            rows = ranking.summary[ranking.summary["rank"] <= top] if top else ranking.summary
            yield rows.assign(metric=ranking.metric)

    def tables() -> Iterator[Table]:
        for ranking in ranked:
            if not direction(ranking.metric):
                yield rankings.unranked_table(ranking, _MAX_ROWS if is_brief else None)
            elif keys and not ranking.data:
                yield _pooled_leaderboard(ranking, top, is_brief)
            else:
                yield from _leaderboards_by_data_set(ranking, top, is_brief)

    _print_tables(form, frames(), tables(), notes)


def _pooled_leaderboard(ranking: Ranking, top: int | None, is_brief: bool) -> Table:
    title = f"by {', '.join(map(label, ranking.shown))}{rankings.pooling_suffix(ranking)}"
    rows = ranking.summary
    max_rows = _MAX_ROWS if is_brief else top
    if top and len(ranking.leaders) > 1:  # the ranks restart, and `top` applies to each series of them
        rows = rows[rows["rank"] <= top]
        max_rows = None
    return rankings.leaderboard_table(ranking, title, rows, max_rows)


def _leaderboards_by_data_set(ranking: Ranking, top: int | None, is_brief: bool) -> list[Table]:
    n_data_sets = len(ranking.leaders)
    max_rows = max(1, min(_MAX_ROWS_PER_DATA_SET, _MAX_ROWS // n_data_sets)) if is_brief else top
    tables = []
    for name, rows in itertools.islice(ranking.boards(), _MAX_DATA_SETS if is_brief else None):
        title = f"for {name}" if name else ""
        tables.append(rankings.leaderboard_table(ranking, title, rows, max_rows))
    n_hidden = n_data_sets - len(tables)
    if n_hidden:
        note = f"Not shown: {counted(n_hidden, 'more data set')}. Pick some with --where."
        last = tables[-1]
        tables[-1] = last._replace(notes=[*last.notes, "", note])
    return tables


def print_variance(
    runs: pd.DataFrame,
    axes: Sequence[str],
    metric: str | None,
    form: str,
    tune: Sequence[str] = (),
    best: str | None = None,
) -> None:
    """Prints each axis's share of the variance, in a table for each metric."""
    results = [
        variance_shares(subset, axes, metric_name, tune=tune)
        for subset, metric_name in group_by_metric(runs, metric, best, ranks=False)
    ]
    frames = (
        shares.assign(within=shares["within"].map(", ".join), of=shares.attrs["of"]) for shares in results
    )
    notes = divergence_notes(runs, results[0].attrs["metric"])
    _print_tables(form, frames, map(comparisons.variance_table, results), notes)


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
    """Prints the paired differences between an axis's values.

    Without a metric, classification and regression get a table each.
    """
    subsets = [runs] if metric else [subset for _, subset in runs.groupby("problem", sort=False)]
    column_names(runs, [axis], "axis")  # raises for an unknown column
    varying = [subset for subset in subsets if subset[axis].nunique() > 1]
    results = [compare(subset, axis, baseline, tune, by, metric, best=best) for subset in varying or subsets]
    frames = (result.assign(metric=result.attrs["metric"]) for result in results)
    notes = [note for result in results for note in comparisons.comparison_notes(result)]
    _print_tables(form, frames, map(comparisons.comparison_table, results), notes)


def _print_tables(
    form: str, frames: Iterable[pd.DataFrame], tables: Iterable[Table], notes: list[str]
) -> None:
    """Prints the frames as CSV, or the tables in any other format. Both are lazy, since only one is used.

    A table for a paper carries the notes. Beside CSV they go to standard error.
    """
    notes = list(dict.fromkeys(notes))
    if form == "text":
        for table in tables:
            formats.print_terminal(table)
        for note in notes:
            print(note)
    elif form == "csv":
        formats.print_utf8(as_csv(pd.concat(frames)))
        for note in notes:
            print(note, file=sys.stderr)
    else:
        render = formats.markdown if form == "markdown" else formats.latex
        for table in tables:
            with_notes = table._replace(notes=[*table.notes, *notes])
            formats.print_utf8(render(with_notes) + "\n")
