"""Which runs are meant when none is named: those of the best cell."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from sweep.errors import InputError
from sweep.reporting.rankings import Ranking
from sweep.stats.design import data_axes
from sweep.stats.scores import by_metric, direction, is_diverged, split_of, values_of
from sweep.stats.selection import select
from sweep.store import Folder, runs_table, to_frame
from sweep.text import ROWS, assignments, counted, label, number

_MOST_NAMED = 8


class Choice(NamedTuple):
    run_ids: list[str]  # of the runs that did not diverge, best first
    reason: str


def best_cell(folder: Folder, where: str | None, metric: str | None) -> Choice:
    grid = folder.current_grid()
    finished = to_frame(runs_table(folder, [grid]))
    if finished.empty:
        raise InputError(f"No run of {grid.name} has finished in {folder.path}.")
    rankings = [
        Ranking.of_cells(some, grid.axes, name)
        for some, name in by_metric(select(finished, where)[0], metric)
    ]
    if sum(len(each.leaders) for each in rankings) > 1:
        raise _which(finished, rankings)
    [ranking] = rankings
    runs = ranking.runs.merge(ranking.leaders[ranking.keys]) if ranking.keys else ranking.runs
    ok = runs[~is_diverged(runs)]
    if ok.empty:
        raise InputError("Every run of the best cell diverged, so there is no network.")
    order = np.argsort(-direction(ranking.metric) * values_of(ok, ranking.metric), kind="stable")
    top = ranking.leaders.to_dict("records")[0]
    name = assignments({key: top[key] for key in ranking.shown})
    reason = f"The best cell on {ROWS[split_of(ranking.metric)]} is {name}," if name else "There is one cell,"
    reason += f" with a mean {label(ranking.metric)} of {number(top['mean'])}."
    if len(ok) < len(runs):
        reason += f" {len(runs) - len(ok):,} of its {counted(len(runs), 'run')} diverged and are left out."
    if len(finished) < grid.n_runs:
        reason += f" Only {len(finished):,} of {grid.n_runs:,} runs have finished."
    return Choice(ok["run_id"].iloc[order].tolist(), reason)


def _which(runs: pd.DataFrame, rankings: list[Ranking]) -> InputError:
    """Asks for a data set, with the condition that picks each."""
    every = pd.concat([each.runs for each in rankings])
    names = data_axes(every, runs.attrs.get("axes", []), rankings[0].metric)
    conditions = [
        " and ".join(
            f"{name if name.isidentifier() else f'`{name}`'} == {value!r}"
            for name, value in row.items()
            if pd.notna(value)
        )
        for row in every[names or ["cell_id"]].drop_duplicates().head(_MOST_NAMED).to_dict("records")
    ]
    count = sum(len(each.leaders) for each in rankings)
    choices = "".join(f'\n  --where "{condition}"' for condition in conditions)
    return InputError(
        f"There are {count:,} best cells, one for each data set. Say which, with --where (where= in Python) "
        f"or a run's id:{choices}" + "\n  ..." * (count > _MOST_NAMED)
    )
