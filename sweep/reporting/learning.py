"""Learning curves in a report: per data set, the best cell at each value of the axis that matters most."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from sweep import plot
from sweep._util.text import counted, label
from sweep.reporting.blocks import Block, Fold, Gallery, Note, Picture, on_axes
from sweep.reporting.rankings import board
from sweep.stats.design import cells_of, codes, count, data_columns, first_rows
from sweep.stats.ranking import Ranking, has_survivors
from sweep.stats.scores import has_metric, split_of
from sweep.store import Folder, StoredGrid, curves_table, to_frame

_MOST_LINES, _MOST_DATA_SETS, _MOST_SEEDS = 6, 8, 256


def learning_curves(
    folder: Folder, grid: StoredGrid, ranking: Ranking, leading: Sequence[str], prefix: str
) -> Iterator[Block]:
    written = ("hidden" if name == "width" else name for name in leading)
    # Cells that differ only in their length have the same curve.
    by = sorted((name for name in written if name in ranking.shown), key=lambda name: name == "epochs")[:1]
    boards = [(name, _spread(rows, by)) for name, rows in itertools.islice(ranking.boards(), _MOST_DATA_SETS)]
    ids = [ranking.runs_of(rows)["cell_id"] for _, rows in boards]
    runs = ranking.runs[ranking.runs["cell_id"].isin(pd.concat(ids))].groupby("cell_id").head(_MOST_SEEDS)
    curves = to_frame(curves_table(folder, [grid], runs["run_id"]))

    for index, ((name, rows), wanted) in enumerate(zip(boards, ids, strict=True), 1):
        some = curves[curves["cell_id"].isin(wanted)]
        if some.empty:
            continue
        pictures = []
        for part, metric in zip("ab", _metrics(grid, some, ranking.metric), strict=False):
            which = "the best cell" if has_survivors(rows).any() else "one cell"
            caption = f"{metric} of {which} at each {label(by[0])} shown." if by else f"{metric}."
            if count(cells_of(some), data_columns(some, metric)) > 1:
                caption += " They differ in their rows or scales, so their levels cannot be compared."
            draw = on_axes(plot.curves, some, by, metric)
            pictures.append(Picture(f"{prefix}curves-{index}-{part}", caption, draw))
        blocks: list[Block] = [Gallery(pictures)]
        if len(ranking.shown) > 1:
            blocks.append(board(ranking, "", rows, None)._replace(title="", notes=()))
        yield from [Fold(f"For {name}", blocks, is_open=index == 1)] if name else blocks
    if left := len(ranking.leaders) - len(boards):
        yield Note(f"Not shown: {counted(left, 'more data set')}. Pick some with --where.")
    if ranking.summary["n"].max() > _MOST_SEEDS:
        yield Note(f"Curves are of the first {_MOST_SEEDS} runs of each cell.")


def _spread(rows: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """The best row at each value. Of many values, the best and others evenly down the ranking."""
    best = rows.iloc[first_rows(codes(rows, by))]
    return best.iloc[np.unique(np.linspace(0, len(best) - 1, _MOST_LINES).round().astype(int))]


def _metrics(grid: StoredGrid, curves: pd.DataFrame, ranked_by: str) -> list[str]:
    """The training loss, and the ranking's metric or else the score that was recorded on its rows."""
    alike = [
        name
        for name in grid.curves
        if split_of(name) == (split_of(ranked_by) or "train") and has_metric(curves, name).any()
    ]
    return [*dict.fromkeys(["train_loss", ranked_by if ranked_by in alike else alike[-1]])]
