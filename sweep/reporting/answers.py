"""The first two parts of a report: the answer in words, and the leaderboard behind it."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from sweep._util.text import assignments, counted, interval, label, listed, number, percent
from sweep.reporting import rankings
from sweep.reporting.blocks import Block, Collapsible, Lead, Note
from sweep.reporting.table import Column, Table, count_column, label_columns
from sweep.settings.declared import MLP_SETTINGS, SETTINGS
from sweep.settings.model import DEPTH
from sweep.stats.causes import cause_notes, has_known_cause
from sweep.stats.design import cells_of, data_axes, decides, is_label, loss_columns, varying
from sweep.stats.effects import divergence
from sweep.stats.metric_info import on_split
from sweep.stats.ranking import Ranking, are_all_tied, has_survivors
from sweep.stats.scores import explain_divergence, is_diverged
from sweep.stats.variance import shares_within_data, source_names

_MAX_LEADERS = 512
_MAX_BOARDS = 24
_MAX_ROWS = 2000  # in all the leaderboards of one metric
_MAX_AXES_NAMED = 3


def best_cell(ranking: Ranking, scope: str) -> Iterator[Block]:
    """Says which cell is best, or which is on each data set.

    `scope` names the runs, where they are not all of the page's.
    """
    if is_diverged(ranking.runs).all():
        yield Lead(f"No best cell{scope}.", f"Every run diverged. {explain_divergence(ranking.runs)}")
        return
    if len(ranking.leaders) == 1:
        yield _answer_for_one_data_set(ranking, scope)
    else:
        yield _answer_for_several_data_sets(ranking, scope)
        yield _leaders_table(ranking)
    causes = cause_notes(ranking.runs)  # which get a paragraph of their own
    yield Note(" ".join(note for note in rankings.ranking_notes(ranking) if note not in causes))


def _answer_for_one_data_set(ranking: Ranking, scope: str) -> Lead:
    if are_all_tied(ranking.summary):
        topic = "No best cell"
        mean = number(ranking.leaders["mean"].iloc[0])
        text = f"Every cell has the same mean {label(ranking.metric)}, {mean}."
    else:
        topic = "Best cell" if len(ranking.summary) > 1 else "One cell"
        text = _describe_best_cell(ranking)
    trivial = rankings.trivial_predictor_note(ranking, ranking.leaders)
    return Lead(f"{topic}{scope}.", f"{text} {trivial}".strip())


def _answer_for_several_data_sets(ranking: Ranking, scope: str) -> Lead:
    leaders = ranking.leaders
    metric = label(ranking.metric)
    if len(leaders) == len(ranking.summary):
        return Lead(f"No best cell{scope}.", f"Each cell has its own data, so {metric} does not rank them.")
    noun = "splits" if ranking.chooses_by_split else "data sets"
    if any(name in ranking.data for name in loss_columns(ranking.runs)):
        noun = "data sets or objectives"
    text = f"Each of {len(leaders):,} {noun} has its own, by mean {metric}"
    n_all_diverged = (~has_survivors(leaders)).sum()
    if n_all_diverged:
        text += f", except for {n_all_diverged:,} on which every run diverged"
    return Lead(f"Best cells{scope}.", f"{text}.")


def _cell_names(ranking: Ranking, rows: pd.DataFrame) -> list[str]:
    """Names each row by its values on the axes, and adds in brackets what its named cases set."""
    cells = cells_of(ranking.runs)
    case_axes = [name for name in ranking.shown if is_label(cells, name)]
    setting_axes = [name for name in ranking.shown if name not in case_axes]
    unnamed = [name for name in SETTINGS if name in cells and name not in (*ranking.keys, DEPTH)]
    # A case with a user's model lacks the MLP's settings, which does not mean that the others set them.
    unnamed = [name for name in unnamed if name not in MLP_SETTINGS or cells[name].nunique() > 1]
    set_by_cases = [name for name in varying(cells, unnamed) if case_axes and decides(cells, case_axes, name)]
    if set_by_cases:
        rows = rows.merge(cells[[*case_axes, *set_by_cases]].drop_duplicates(), how="left")
    names = []
    for row in rows.to_dict("records"):
        on_the_axes = assignments({name: row[name] for name in setting_axes + case_axes})
        implied = assignments({name: row[name] for name in set_by_cases})
        names.append(f"{on_the_axes} ({implied})" if implied else on_the_axes)
    return names


def _describe_best_cell(ranking: Ranking) -> str:
    """Gives the name and scores of the best cell of a single data set, and says how sure its lead is."""
    [top] = ranking.summary.head(1).to_dict("records")
    scores = f"Its mean {label(ranking.metric)} is {number(top['mean'])}"
    if np.isfinite(top["ci_low"]):
        scores += f" (95% interval {interval(top['ci_low'], top['ci_high'])}, over {top['ci_over']})"
    test_metric = on_split("test", ranking.metric)
    if test_metric in top:
        scores += f", and its mean {label(test_metric)} {number(top[test_metric])}"
    if top["n_diverged"]:
        scores += f"; {top['n_diverged']:,} of its {counted(top['n'], 'run')} diverged"

    [name] = _cell_names(ranking, ranking.leaders)
    text = f"{name}. {scores}." if name else f"{scores}."
    others = ranking.summary.iloc[1:]
    return text if others.empty else f"{text} {_describe_lead_over(others)}"


def _describe_lead_over(others: pd.DataFrame) -> str:
    is_tied = others["tied_with_best"]
    if is_tied.isna().any():
        return "These runs allow no test of whether its lead is real."
    if is_tied.all():
        return "These runs cannot show that any other cell is worse."
    if is_tied.any():
        return (
            f"Against {is_tied.sum():,} of the {counted(len(others), 'other cell')}, its lead is undecided."
        )
    return f"It is clearly ahead of {'the' if len(others) == 1 else 'every'} other cell."


def _leaders_table(ranking: Ranking) -> Table:
    """Builds a table with a row for each data set: its best cell, and that cell's scores."""
    rows = ranking.leaders.head(_MAX_LEADERS)
    columns = label_columns(rows, ranking.data)
    if ranking.shown:
        names = np.where(has_survivors(rows), _cell_names(ranking, rows), "none: all runs diverged")
        columns.append(Column("best cell", names.tolist(), "prose"))
    columns += rankings.score_columns(ranking, rows)
    if rows["n_diverged"].any():
        columns.append(count_column("diverged", rows["n_diverged"]))

    is_tied = ranking.summary["tied_with_best"]
    if ranking.shown and is_tied.notna().all():
        data_set = (ranking.summary["rank"] == 1).cumsum()
        n_tied = is_tied.groupby(data_set).sum().head(len(rows))
        n_undecided = (n_tied - 1).clip(lower=0)  # the best is tied with itself
        columns.append(count_column("undecided", n_undecided))

    n_omitted = len(ranking.leaders) - len(rows)
    notes = [f"Not shown: {counted(n_omitted, 'more data set')}."] if n_omitted else []
    return Table("", columns, notes)


def what_matters(runs: pd.DataFrame, axes: Sequence[str], shares: pd.DataFrame) -> Iterator[Block]:
    """Says which axes explain most of the variance.

    Where data sets and seeds explain more than half, it also says which axes matter within them.
    """
    top_axes = _describe_top_axes(shares)
    if not top_axes:
        return
    text = f"Of the variance in {label(shares.attrs['of'])}, {top_axes}."
    other_sources = shares[shares["kind"] != "axis"].dropna()
    if len(other_sources):
        parts = [f"{percent(row.share)} for {row.source}" for row in other_sources.itertuples()]
        text += f" Compare {listed(parts)}."
    metric = shares.attrs["metric"]
    is_data_or_seed = shares["source"].isin(data_axes(runs, axes, metric)) | (shares["kind"] == "seeds")
    if shares.loc[is_data_or_seed, "share"].sum() > 0.5:
        top_axes_within = _describe_top_axes(shares_within_data(runs, axes, metric))
        if top_axes_within:
            text += f" With runs ranked within each data set and seed, {top_axes_within}."
    yield Lead("What matters.", text)


def _describe_top_axes(shares: pd.DataFrame) -> str:
    """Returns a phrase such as "momentum explains 40% and init 12%", or "" if no axis has a share."""
    top = shares[shares["kind"] == "axis"].dropna().head(_MAX_AXES_NAMED)
    if top.empty:
        return ""
    names = source_names(top)
    names[0] += " explains"
    return listed(f"{name} {percent(share)}" for name, share in zip(names, top["share"], strict=True))


def divergence_summary(runs: pd.DataFrame, axes: Sequence[str]) -> Iterator[Block]:
    """Says how many runs diverged, if any did, with their known causes, and where the rest did most often."""
    n_diverged = is_diverged(runs).sum()
    if not n_diverged:
        return
    text = f"{n_diverged:,} of {counted(len(runs), 'run')} diverged"
    causes = cause_notes(runs) if n_diverged < len(runs) else []  # or else the answer has given them
    if causes:
        text = " ".join([f"{text}.", *causes]).removesuffix(".")
    others = runs[~has_known_cause(runs)]
    cases = divergence(others, varying(others, axes))
    if n_diverged < len(runs) and len(cases):
        worst = next(cases.itertuples())
        how_often = "always" if worst.share == 1 else "most often"
        text += ". In other cells, runs diverged" if causes else ","
        text += f" {how_often} with {worst.case} ({worst.n_diverged:,} of {worst.n:,})"
    yield Lead("Divergence.", f"{text}.")


def leaderboard(ranking: Ranking) -> Iterator[Block]:
    """Yields a table of cells for each data set, and a note if some did not fit."""
    n_boards = min(len(ranking.leaders), _MAX_BOARDS)
    max_rows = _MAX_ROWS // n_boards
    for index, (data_set, rows) in enumerate(itertools.islice(ranking.boards(), n_boards)):
        table = rankings.leaderboard_table(ranking, f"for {data_set}" if data_set else "", rows, max_rows)
        if n_boards == 1:
            yield table
        else:
            yield Collapsible(table.title, [table._replace(title="")], is_open=index == 0)
    advice = "For every cell, use: sweep show DIR --format csv"
    n_omitted = len(ranking.leaders) - n_boards
    if n_omitted:
        yield Note(f"{counted(n_omitted, 'more data set')} and their cells are not shown. {advice}")
    elif ranking.summary["rank"].max() > max_rows:
        yield Note(advice)
