"""Chooses the runs that are meant when none is named: those of the best cell."""

import shlex
from typing import NamedTuple

import numpy as np
import pandas as pd

from sweep._util.text import ROWS, assignments, counted, label, number
from sweep.errors import InputError
from sweep.stats.conditions import condition_for
from sweep.stats.design import data_axes
from sweep.stats.function_names import shorten_sentence
from sweep.stats.metric_info import direction, split_of
from sweep.stats.ranking import Ranking, are_all_tied, has_survivors
from sweep.stats.scores import explain_divergence, group_by_metric, is_diverged, values_of
from sweep.stats.selection import finished_runs, select
from sweep.store import Folder

_MAX_SUGGESTIONS = 8
_SPECIAL_IN_DOUBLE_QUOTES = frozenset('"$`\\!')


class Choice(NamedTuple):
    """Some runs, and a few sentences on why they were chosen."""

    run_ids: list[str]  # of the runs that did not diverge, best first
    reason: str


def choose_best_cell(folder: Folder, where: str | None, metric: str | None) -> Choice:
    """Chooses the runs of the current grid's best cell, among those that meet the condition `where`."""
    grid = folder.current_grid()
    finished = finished_runs(folder, grid)
    selected = select(finished, where)[0]
    rankings = [Ranking.of_cells(runs, grid.axes, name) for runs, name in group_by_metric(selected, metric)]
    if not any(has_survivors(ranking.leaders).any() for ranking in rankings):
        which = "run that was picked" if where else "run"
        raise InputError(f"Every {which} diverged, so there is no network. {explain_divergence(selected)}")
    n_data_sets = sum(1 if ranking.chooses_by_split else len(ranking.leaders) for ranking in rankings)
    if n_data_sets > 1:
        raise _several_data_sets_error(finished, rankings)

    [ranking] = rankings
    runs = ranking.runs_of(ranking.leaders)
    usable = runs[~is_diverged(runs)]
    scores = direction(ranking.metric) * values_of(usable, ranking.metric)
    best_first = np.argsort(-scores, kind="stable")

    mean = number(ranking.leaders["mean"].mean())
    best = shorten_sentence(_describe_best(ranking), finished)
    reason = f"{best}, with a mean {label(ranking.metric)} of {mean}."
    if len(usable) < len(runs):
        reason += (
            f" {len(runs) - len(usable):,} of its {counted(len(runs), 'run')} diverged and are left out."
        )
    if len(finished) < grid.n_runs:
        reason += f" Only {len(finished):,} of {grid.n_runs:,} runs have finished."
    return Choice(usable["run_id"].iloc[best_first].tolist(), reason)


def _describe_best(ranking: Ranking) -> str:
    """Begins a sentence that says which cell is the best."""
    if ranking.chooses_by_split:
        return f"Each of {counted(len(ranking.leaders), 'split')} has its own best cell on validation rows"
    best = ranking.leaders.to_dict("records")[0]
    name = assignments({key: best[key] for key in ranking.shown})
    if are_all_tied(ranking.summary):
        return f"Every cell has the same result. The first is {name}"
    if not name:
        return "There is one cell"
    return f"The best cell on {ROWS[split_of(ranking.metric)]} is {name}"


def _several_data_sets_error(runs: pd.DataFrame, rankings: list[Ranking]) -> InputError:
    """Returns an error that asks for one data set, and lists the condition that picks each."""
    n_data_sets = sum(len(ranking.leaders) for ranking in rankings)
    n_usable = sum(has_survivors(ranking.leaders).sum() for ranking in rankings)
    n_diverged = n_data_sets - n_usable
    if n_diverged:
        problem = (
            f"Every run diverged on {n_diverged:,} of {n_data_sets:,} data sets, "
            "and each other has its best cell"
        )
    else:
        problem = f"There are {n_usable:,} best cells, one for each data set"
    lines = [f"{problem}. Say which, with --where (where= in Python) or a run's id:"]

    ranked = pd.concat([ranking.runs for ranking in rankings])
    columns = data_axes(ranked, runs.attrs.get("axes", []), rankings[0].metric) or ["cell_id"]
    data_sets = ranked[~is_diverged(ranked)][columns].drop_duplicates()
    for data_set in data_sets.head(_MAX_SUGGESTIONS).to_dict("records"):
        lines.append(f"  --where {_quote_for_shell(condition_for(data_set))}")
    if n_usable > _MAX_SUGGESTIONS:
        lines.append("  ...")
    return InputError("\n".join(lines))


def _quote_for_shell(text: str) -> str:
    """Quotes text in double quotes, which every shell takes, unless a shell would act on what is inside."""
    return f'"{text}"' if _SPECIAL_IN_DOUBLE_QUOTES.isdisjoint(text) else shlex.quote(text)
