"""Learning curves in a report: per data set, the best cell at each value of the axis that matters most."""

import itertools
import string
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from sweep import plot
from sweep._util.text import counted, first_few, label
from sweep.reporting.blocks import Block, Collapsible, Gallery, Note, Picture, on_axes
from sweep.reporting.rankings import leaderboard_table
from sweep.settings.model import SHAPE_SETTING, WIDTH
from sweep.stats.design import cells_of, codes, count, data_columns, extra_metrics, first_rows
from sweep.stats.function_names import remember_short_names
from sweep.stats.metric_info import split_of
from sweep.stats.ranking import Ranking, has_survivors
from sweep.stats.scores import has_metric, resolve_metric
from sweep.store import Folder, StoredGrid, curves_table, to_frame

_MAX_LINES = 6
_MAX_DATA_SETS = 8
_MAX_RUNS_PER_CELL = 256
_MAX_FIGURES = 14  # of one data set


def learning_curves(
    folder: Folder, grid: StoredGrid, ranking: Ranking, axes_by_share: Sequence[str], prefix: str
) -> Iterator[Block]:
    """Shows the curves of a few cells of each data set. Only those cells' curves are read.

    `axes_by_share` starts with the axis that matters most, and `prefix` starts the figures' file names.
    """
    by = _pick_line_axis(ranking, axes_by_share)
    boards = itertools.islice(ranking.boards(), _MAX_DATA_SETS)
    picked = [(data_set, _pick_rows(rows, by)) for data_set, rows in boards]
    cell_ids_by_data_set = [ranking.runs_of(rows)["cell_id"] for _, rows in picked]
    runs = ranking.runs[ranking.runs["cell_id"].isin(pd.concat(cell_ids_by_data_set))]
    runs = runs.groupby("cell_id").head(_MAX_RUNS_PER_CELL)
    all_curves = to_frame(curves_table(folder, [grid], runs["run_id"]))
    all_curves = remember_short_names(all_curves, among=runs)

    for index, (data_set, rows) in enumerate(picked):
        curves = all_curves[all_curves["cell_id"].isin(cell_ids_by_data_set[index])]
        if curves.empty:
            continue
        pictures = []
        metrics = _pick_metrics(grid, curves, ranking.metric)
        for letter, metric in zip(string.ascii_lowercase, metrics[:_MAX_FIGURES], strict=False):
            file_name = f"{prefix}curves-{index + 1}-{letter}"
            draw = on_axes(plot.curves, curves, by, metric)
            pictures.append(Picture(file_name, _caption(curves, rows, by, metric), draw))
        blocks: list[Block] = [Gallery(pictures)]
        if len(metrics) > _MAX_FIGURES:
            blocks.append(Note(f"Not shown: {first_few(list(map(label, metrics[_MAX_FIGURES:])))}."))
        if len(ranking.shown) > 1:
            blocks.append(leaderboard_table(ranking, "", rows, None)._replace(title="", notes=()))
        if data_set:
            yield Collapsible(f"For {data_set}", blocks, is_open=index == 0)
        else:
            yield from blocks

    n_omitted = len(ranking.leaders) - len(picked)
    if n_omitted:
        yield Note(f"Not shown: {counted(n_omitted, 'more data set')}. Pick some with --where.")
    if ranking.summary["n"].max() > _MAX_RUNS_PER_CELL:
        yield Note(f"Curves are of the first {_MAX_RUNS_PER_CELL} runs of each cell.")


def _pick_line_axis(ranking: Ranking, axes_by_share: Sequence[str]) -> list[str]:
    """Picks the axis whose values get a line each. The list holds that axis, or is empty."""
    width_axis = WIDTH if WIDTH in ranking.shown else SHAPE_SETTING
    as_in_grid = [width_axis if name == WIDTH else name for name in axes_by_share]
    candidates = [name for name in as_in_grid if name in ranking.shown]
    # Cells that differ only in their length have the same curve, so `epochs` is the last resort.
    candidates.sort(key=lambda name: name == "epochs")
    return candidates[:1]


def _pick_rows(rows: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """Picks a ranking's best row at each value of `by`.

    Of many values, it keeps the best and others that are evenly spaced down the ranking.
    """
    best_rows = rows.iloc[first_rows(codes(rows, by))]
    evenly_spaced = np.linspace(0, len(best_rows) - 1, _MAX_LINES).round().astype(int)
    return best_rows.iloc[np.unique(evenly_spaced)]


def _pick_metrics(grid: StoredGrid, curves: pd.DataFrame, ranked_by: str) -> list[str]:
    """Picks the training loss, a score, and the extra metrics that these curves have.

    The score is the ranking's metric, or else the one that was recorded on its rows.
    """
    extras = extra_metrics(curves)
    measured = [resolve_metric(curves, name, ranks=False)[1] for name in extras if curves[name].notna().any()]
    split = split_of(ranked_by) or "train"
    recorded = [name for name in grid.curves if split_of(name) == split and has_metric(curves, name).any()]
    score = ranked_by if ranked_by in (*recorded, *measured) else recorded[-1]
    return list(dict.fromkeys(["train_loss", score, *measured]))


def _caption(curves: pd.DataFrame, rows: pd.DataFrame, by: list[str], metric: str) -> str:
    if by:
        which = "the best cell" if has_survivors(rows).any() else "one cell"
        caption = f"{label(metric)} of {which} at each {label(by[0])} shown."
    else:
        caption = f"{label(metric)}."
    if count(cells_of(curves), data_columns(curves, metric)) > 1:
        caption += " They differ in their rows, scales or objectives, so their levels cannot be compared."
    return caption
