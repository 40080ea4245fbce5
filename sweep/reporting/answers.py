"""The first two parts of a report: the answer in words, and the leaderboard behind it."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from sweep.reporting.blocks import Block, Fold, Lead, Note
from sweep.reporting.rankings import Ranking
from sweep.reporting.table import Table, counts, labels
from sweep.stats.effects import divergence
from sweep.stats.scores import is_diverged, on_split
from sweep.stats.variance import source_names
from sweep.text import assignments, counted, interval, label, listed, number, percent

_MOST_LEADERS = 512
_MOST_BOARDS = 24
_MOST_ROWS = 2000  # in all the boards of one metric


def best(ranking: Ranking) -> Iterator[Block]:
    leaders, metric = ranking.leaders, label(ranking.metric)
    if is_diverged(ranking.runs).all():
        yield Lead("No best cell.", f"Every run that {metric} would score has diverged.")
    elif len(leaders) == 1:
        yield Lead("Best cell." if len(ranking.summary) > 1 else "One cell.", _about_the_best(ranking))
    elif len(leaders) == len(ranking.summary):
        yield Lead("No best cell.", f"Each cell has its own data, so {metric} does not rank them.")
        yield _leaders(ranking)
    else:
        text = f"The grid has {len(leaders):,} data sets, and each has its own best cell by mean {metric}."
        yield Lead("Best cells.", text)
        yield _leaders(ranking)
    yield Note(" ".join(ranking.notes()))


def _about_the_best(ranking: Ranking) -> str:
    top, others = ranking.summary.head(1).to_dict("records")[0], ranking.summary.iloc[1:]
    name = assignments({axis: top[axis] for axis in ranking.shown})
    text = f"{name}. " * bool(name) + f"Its mean {label(ranking.metric)} is {number(top['mean'])}"
    if np.isfinite(top["ci_low"]):
        text += f" (95% interval {interval(top['ci_low'], top['ci_high'])}, over {top['ci_over']})"
    if (test := on_split("test", ranking.metric)) in top:
        text += f", and its mean {label(test)} {number(top[test])}"
    if top["n_diverged"]:
        text += f"; {top['n_diverged']:,} of its {counted(top['n'], 'run')} diverged"
    if others.empty:
        return f"{text}."
    if others["tied_with_best"].isna().any():
        return f"{text}. There are too few seeds to tell whether its lead is real."
    if n_tied := others["tied_with_best"].sum():
        return (
            f"{text}. Of the {counted(len(others), 'other cell')}, {n_tied:,} cannot be told apart from it."
        )
    return f"{text}. It is clearly ahead of {'the' if len(others) == 1 else 'every'} other cell."


def _leaders(ranking: Ranking) -> Table:
    leaders, summary = ranking.leaders, ranking.summary
    tied = summary["tied_with_best"].groupby((summary["rank"] == 1).cumsum()).agg(["sum", "count", "size"])
    rows = leaders.head(_MOST_LEADERS).copy()
    rows.loc[rows["n_diverged"] == rows["n"], ranking.shown] = None  # no cell is best there
    columns = [*labels(rows, [*ranking.data, *ranking.shown]), *ranking.scores(rows)]
    if rows["n_diverged"].any():
        columns.append(counts("diverged", rows["n_diverged"]))
    if ranking.shown and (tied["count"] == tied["size"]).all():
        columns.append(counts("tied with it", tied["sum"].head(len(rows)) - 1))
    left = len(leaders) - len(rows)
    return Table("", columns, [f"... and {counted(left, 'more data set')}."] if left else [])


def what_matters(shares: pd.DataFrame) -> Iterator[Block]:
    shares = shares.assign(name=source_names(shares))
    axes, rest = shares[shares["kind"] == "axis"].head(3), shares[shares["kind"] != "axis"].dropna()
    if axes.empty or axes["share"].isna().all():
        return
    first, *others = zip(axes["name"], map(percent, axes["share"]), strict=True)
    text = f"Of the variance in {label(shares.attrs['of'])}, "
    text += listed([" explains ".join(first), *map(" ".join, others)]) + "."
    if len(rest):
        text += f" Compare {listed(f'{percent(row.share)} for {row.name}' for row in rest.itertuples())}."
    yield Lead("What matters.", text)


def failures(runs: pd.DataFrame, axes: Sequence[str]) -> Iterator[Block]:
    if not (n_diverged := is_diverged(runs).sum()):
        return
    text = f"{n_diverged:,} of {counted(len(runs), 'run')} diverged"
    for worst in divergence(runs, axes).head(1 if n_diverged < len(runs) else 0).itertuples():
        text += f", most often with {worst.case} ({worst.n_diverged:,} of {worst.n:,})"
    yield Lead("Divergence.", f"{text}.")


def leaderboard(ranking: Ranking) -> Iterator[Block]:
    n_boards = min(len(ranking.leaders), _MOST_BOARDS)
    limit = _MOST_ROWS // n_boards
    for index, (name, rows) in enumerate(itertools.islice(ranking.boards(), n_boards)):
        table = ranking.board(name and f"for {name}", rows, limit)
        yield table if n_boards == 1 else Fold(table.title, [table._replace(title="")], is_open=index == 0)
    left = len(ranking.leaders) - n_boards
    if left or ranking.summary["rank"].max() > limit:
        more = f"{counted(left, 'more data set')} and their cells are not shown. " if left else ""
        yield Note(f"{more}For every cell, use: sweep show DIR --format csv")
