"""The first two parts of a report: the answer in words, and the leaderboard behind it."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from sweep._util.text import assignments, counted, interval, label, listed, number, percent
from sweep.reporting import rankings
from sweep.reporting.blocks import Block, Fold, Lead, Note
from sweep.reporting.table import Column, Table, counts, labels
from sweep.settings.declared import SETTINGS
from sweep.stats.design import cells_of, data_axes, decides, varying
from sweep.stats.effects import divergence
from sweep.stats.ranking import Ranking, has_survivors, is_level
from sweep.stats.scores import AGAINST_DIVERGENCE, is_diverged, on_split
from sweep.stats.variance import shares_within_data, source_names

_MOST_LEADERS = 512
_MOST_BOARDS = 24
_MOST_ROWS = 2000  # in all the boards of one metric


def best(ranking: Ranking, scope: str) -> Iterator[Block]:
    """`scope` names the runs, where they are not all of the page's."""
    leaders, metric = ranking.leaders, label(ranking.metric)
    if is_diverged(ranking.runs).all():
        yield Lead(f"No best cell{scope}.", f"Every run diverged. {AGAINST_DIVERGENCE}")
        return
    if len(leaders) == 1 and is_level(ranking.summary):
        text = f"Every cell has the same mean {metric}, {number(leaders['mean'].iloc[0])}."
        yield Lead(f"No best cell{scope}.", f"{text} {rankings.trivial(ranking, leaders)}".strip())
    elif len(leaders) == 1:
        yield Lead(
            f"{'Best' if len(ranking.summary) > 1 else 'One'} cell{scope}.",
            f"{_about_the_best(ranking)} {rankings.trivial(ranking, leaders)}".strip(),
        )
    elif len(leaders) == len(ranking.summary):
        yield Lead(f"No best cell{scope}.", f"Each cell has its own data, so {metric} does not rank them.")
        yield _leaders(ranking)
    else:
        choosers = "splits" if ranking.chooses_by_split else "data sets"
        text = f"Each of {len(leaders):,} {choosers} has its own, by mean {metric}"
        n_lost = (~has_survivors(leaders)).sum()
        text += f", except for {n_lost:,} on which every run diverged." if n_lost else "."
        yield Lead(f"Best cells{scope}.", text)
        yield _leaders(ranking)
    yield Note(" ".join(rankings.notes_on(ranking)))


def _cell_names(ranking: Ranking, rows: pd.DataFrame) -> list[str]:
    """Each row's values on the axes, and in brackets what its named cases set."""
    cells, cases = cells_of(ranking.runs), [name for name in ranking.shown if name not in SETTINGS]
    settings = varying(
        cells, [name for name in SETTINGS if name in cells and name not in (*ranking.keys, "depth")]
    )
    meant = [name for name in settings if cases and decides(cells, cases, name)]
    if meant:
        rows = rows.merge(cells[[*cases, *meant]].drop_duplicates(), how="left")
    return [
        assignments({name: row[name] for name in sorted(ranking.shown, key=cases.__contains__)})
        + (f" ({text})" if (text := assignments({name: row[name] for name in meant})) else "")
        for row in rows.to_dict("records")
    ]


def _about_the_best(ranking: Ranking) -> str:
    top, others = ranking.summary.head(1).to_dict("records")[0], ranking.summary.iloc[1:]
    [name] = _cell_names(ranking, ranking.leaders)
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
        return f"{text}. These runs allow no test of whether its lead is real."
    if others["tied_with_best"].all():
        return f"{text}. These runs cannot show that any other cell is worse."
    if n_open := others["tied_with_best"].sum():
        return (
            f"{text}. Against {n_open:,} of the {counted(len(others), 'other cell')}, its lead is undecided."
        )
    return f"{text}. It is clearly ahead of {'the' if len(others) == 1 else 'every'} other cell."


def _leaders(ranking: Ranking) -> Table:
    leaders, summary = ranking.leaders, ranking.summary
    tied = summary["tied_with_best"].groupby((summary["rank"] == 1).cumsum()).agg(["sum", "count", "size"])
    rows = leaders.head(_MOST_LEADERS)
    columns = labels(rows, ranking.data)
    if ranking.shown:
        names = np.where(has_survivors(rows), _cell_names(ranking, rows), "none: all runs diverged")
        columns.append(Column("best cell", names.tolist(), "prose"))
    columns += rankings.scores(ranking, rows)
    if rows["n_diverged"].any():
        columns.append(counts("diverged", rows["n_diverged"]))
    if ranking.shown and (tied["count"] == tied["size"]).all():
        columns.append(counts("undecided", (tied["sum"].head(len(rows)) - 1).clip(lower=0)))
    left = len(leaders) - len(rows)
    return Table("", columns, [f"Not shown: {counted(left, 'more data set')}."] if left else [])


def what_matters(runs: pd.DataFrame, axes: Sequence[str], shares: pd.DataFrame) -> Iterator[Block]:
    if not (leading := _leading(shares)):
        return
    metric, text = shares.attrs["metric"], f"Of the variance in {label(shares.attrs['of'])}, {leading}."
    if len(rest := shares[shares["kind"] != "axis"].dropna()):
        text += f" Compare {listed(f'{percent(row.share)} for {row.source}' for row in rest.itertuples())}."
    of_data = shares["source"].isin(data_axes(runs, axes, metric)) | (shares["kind"] == "seeds")
    if shares.loc[of_data, "share"].sum() > 0.5 and (
        leading := _leading(shares_within_data(runs, axes, metric))
    ):
        text += f" With runs ranked within each data set and seed, {leading}."
    yield Lead("What matters.", text)


def _leading(shares: pd.DataFrame) -> str:
    axes = shares[shares["kind"] == "axis"].dropna().head(3)
    parts = zip(source_names(axes), map(percent, axes["share"]), strict=True)
    named = [f"{name} {'explains ' * (index == 0)}{share}" for index, (name, share) in enumerate(parts)]
    return listed(named) if named else ""


def failures(runs: pd.DataFrame, axes: Sequence[str]) -> Iterator[Block]:
    if not (n_diverged := is_diverged(runs).sum()):
        return
    text = f"{n_diverged:,} of {counted(len(runs), 'run')} diverged"
    for worst in divergence(runs, axes).head(1 if n_diverged < len(runs) else 0).itertuples():
        often = "always" if worst.share == 1 else "most often"
        text += f", {often} with {worst.case} ({worst.n_diverged:,} of {worst.n:,})"
    yield Lead("Divergence.", f"{text}.")


def leaderboard(ranking: Ranking) -> Iterator[Block]:
    n_boards = min(len(ranking.leaders), _MOST_BOARDS)
    limit = _MOST_ROWS // n_boards
    for index, (name, rows) in enumerate(itertools.islice(ranking.boards(), n_boards)):
        table = rankings.board(ranking, name and f"for {name}", rows, limit)
        yield table if n_boards == 1 else Fold(table.title, [table._replace(title="")], is_open=index == 0)
    left = len(ranking.leaders) - n_boards
    if left or ranking.summary["rank"].max() > limit:
        more = f"{counted(left, 'more data set')} and their cells are not shown. " if left else ""
        yield Note(f"{more}For every cell, use: sweep show DIR --format csv")
