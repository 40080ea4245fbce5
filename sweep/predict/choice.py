"""Which runs are meant when none is named: those of the best cell."""

import shlex
from typing import NamedTuple

import numpy as np
import pandas as pd

from sweep._util.text import ROWS, assignments, counted, label, number
from sweep.errors import InputError
from sweep.stats.conditions import condition_for
from sweep.stats.design import data_axes
from sweep.stats.ranking import Ranking, has_survivors, is_level
from sweep.stats.scores import AGAINST_DIVERGENCE, by_metric, direction, is_diverged, split_of, values_of
from sweep.stats.selection import finished_runs, select
from sweep.store import Folder

_MOST_NAMED = 8


class Choice(NamedTuple):
    run_ids: list[str]  # of the runs that did not diverge, best first
    reason: str


def best_cell(folder: Folder, where: str | None, metric: str | None) -> Choice:
    grid = folder.current_grid()
    finished = finished_runs(folder, grid)
    chosen = select(finished, where)[0]
    rankings = [Ranking.of_cells(some, grid.axes, name) for some, name in by_metric(chosen, metric)]
    if not any(has_survivors(each.leaders).any() for each in rankings):
        which = "run that was picked" if where else "run"
        raise InputError(f"Every {which} diverged, so there is no network. {AGAINST_DIVERGENCE}")
    if sum(1 if each.chooses_by_split else len(each.leaders) for each in rankings) > 1:
        raise _which(finished, rankings)
    [ranking] = rankings
    runs = ranking.runs_of(ranking.leaders)
    ok = runs[~is_diverged(runs)]
    order = np.argsort(-direction(ranking.metric) * values_of(ok, ranking.metric), kind="stable")
    top = ranking.leaders.to_dict("records")[0]
    name = assignments({key: top[key] for key in ranking.shown})
    reason = f"The best cell on {ROWS[split_of(ranking.metric)]} is {name}," if name else "There is one cell,"
    if is_level(ranking.summary):
        reason = f"Every cell has the same result. The first is {name},"
    if ranking.chooses_by_split:
        reason = f"Each of {counted(len(ranking.leaders), 'split')} has its own best cell on validation rows,"
    reason += f" with a mean {label(ranking.metric)} of {number(ranking.leaders['mean'].mean())}."
    if len(ok) < len(runs):
        reason += f" {len(runs) - len(ok):,} of its {counted(len(runs), 'run')} diverged and are left out."
    if len(finished) < grid.n_runs:
        reason += f" Only {len(finished):,} of {grid.n_runs:,} runs have finished."
    return Choice(ok["run_id"].iloc[order].tolist(), reason)


def _which(runs: pd.DataFrame, rankings: list[Ranking]) -> InputError:
    """Asks for a data set, with the condition that picks each."""
    every = pd.concat([each.runs for each in rankings])
    names = data_axes(every, runs.attrs.get("axes", []), rankings[0].metric)
    usable = every[~is_diverged(every)][names or ["cell_id"]].drop_duplicates()
    conditions = map(condition_for, usable.head(_MOST_NAMED).to_dict("records"))
    choices = "".join(f"\n  --where {_argument(condition)}" for condition in conditions)
    count = sum(has_survivors(each.leaders).sum() for each in rankings)
    lost = sum(len(each.leaders) for each in rankings) - count
    found = f"There are {count:,} best cells, one for each data set"
    if lost:
        found = (
            f"Every run diverged on {lost:,} of {count + lost:,} data sets, and each other has its best cell"
        )
    return InputError(
        f"{found}. Say which, with --where (where= in Python) or a run's id:{choices}"
        + "\n  ..." * int(count > _MOST_NAMED)
    )


def _argument(text: str) -> str:
    """In double quotes, which every shell takes, unless a shell would act on what is inside them."""
    return shlex.quote(text) if {*text} & {*'"$`\\!'} else f'"{text}"'
