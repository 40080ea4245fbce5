"""Choosing each value's best setting of other axes, without the test rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from sweep._util.text import ROWS, assignments, label, listed
from sweep.errors import InputError
from sweep.stats.cautions import edge_notes
from sweep.stats.design import (
    Names,
    axes_of,
    cells_of,
    codes,
    column_names,
    data_columns,
    decides,
    first_rows,
    nesting,
    repeats_of,
    splits_of,
    varying,
)
from sweep.stats.intervals import Scores, means
from sweep.stats.metric_info import UserMetric, on_split, split_of
from sweep.stats.samples import Sample
from sweep.stats.sampling import sampled_axes
from sweep.stats.scores import has_metric, is_diverged, scored, values_of
from sweep.stats.standings import Contests, leaders


class Tuned(NamedTuple):
    runs: pd.DataFrame  # those at the chosen settings
    axes: list[str]
    metric: str | None  # that chose them
    notes: list[str]

    def settings(self, group: np.ndarray) -> np.ndarray:
        """Words each group's choice, as in "learning_rate = 0.01 or 0.1" where data sets or cases differ."""
        chosen: list[dict[str, str]] = [{} for _ in range(group.max(initial=-1) + 1)]
        survived = ~is_diverged(self.runs)
        for name in self.axes:
            values = self.runs[name].set_axis(group)[survived].dropna()
            for index, distinct in values.groupby(level=0).unique().items():
                chosen[index][name] = " or ".join(map(label, distinct))
        return np.array([*map(assignments, chosen)], object)


def tuned(runs: pd.DataFrame, keys: Sequence[str], tune: Names, metric: str) -> Tuned:
    """Keeps the runs at the best setting of `tune` for each group of `keys`, in each data set and split."""
    axes = column_names(runs, tune, "tune")
    if not axes or runs.empty:
        return Tuned(runs, axes, None, [])
    for name in axes:
        if name in keys:
            raise InputError(f"tune: {label(name)} cannot be both tuned and compared or grouped by.")
        if name in repeats_of(runs):
            raise InputError(f"tune: {name} repeats a cell, and is no setting to choose.")
    tuned_on, cells = _tuning_metric(runs, metric), cells_of(runs)
    data = [*data_columns(runs, tuned_on), *data_columns(runs, on_split("test", tuned_on)), *splits_of(runs)]
    for name in varying(cells, axes):
        if decides(cells, data, name):
            raise InputError(
                f"tune: {label(name)} changes the data, so its values cannot be ranked. Put it in by."
            )
    cases = [name for name in tuned_within(runs, axes) if name not in keys]
    chooser = codes(runs, [*keys, *cases, *data])
    choice = codes(runs, [*keys, *cases, *data, *axes])
    kept = np.flatnonzero(np.isin(choice, _best_choices(runs, chooser, choice, axes, tuned_on)))
    chosen = runs.iloc[kept[np.argsort(chooser[kept], kind="stable")]]  # groups keep the grid's order
    return Tuned(
        chosen, axes, tuned_on, [_note(keys, axes, tuned_on, cases), *edge_notes(runs, chosen, axes)]
    )


def untuned_axes(runs: pd.DataFrame, tune: Sequence[str]) -> list[str]:
    """Lists the axes that still tell cells apart once these are tuned."""
    cells, sampled = cells_of(runs), sampled_axes(runs)
    along = sampled if {*tune} & {*sampled} else []  # a sampled point gives all of its values at once
    above = tuned_within(runs, tune)
    return [
        name for name in axes_of(runs) if name in above or not (name in along or decides(cells, tune, name))
    ]


def tuned_within(runs: pd.DataFrame, tune: Sequence[str]) -> list[str]:
    """The other axes whose cases decide which values the tuned ones have, or whether they apply."""
    cells, nested = cells_of(runs), nesting(runs)
    above = [axis for name in tune for axis in nested.get(name, [])]
    for name in tune:
        if name not in nested and cells[name].isna().any():
            applies = cells.assign(status=cells[name].notna())  # no label can have this name
            above += [
                axis for axis in axes_of(cells) if axis not in tune and decides(applies, [axis], "status")
            ][:1]
    return [axis for axis in varying(cells, dict.fromkeys(above)) if axis not in tune]


def _best_choices(
    runs: pd.DataFrame, chooser: np.ndarray, choice: np.ndarray, axes: Sequence[str], metric: str
) -> np.ndarray:
    """Settings meet on each seed and fold, at each value of the axes that are crossed with theirs."""
    nested, values = nesting(runs), values_of(runs, metric)
    crossed = [name for name in untuned_axes(runs, axes) if not {*axes} & {*nested.get(name, [])}]
    sample = Sample(choice, chooser, np.arange(len(runs)), Scores.of(values), np.empty((len(runs), 0)))
    league = chooser[first_rows(choice)]
    contests = Contests(metric, sample, codes(runs, [*repeats_of(runs), *crossed]), league)
    return leaders(contests.order(means(choice, values), means(choice, is_diverged(runs))), league)


def _tuning_metric(runs: pd.DataFrame, metric: str) -> str:
    """Picks the same measure on validation rows, or else on training rows."""
    if isinstance(metric, UserMetric):
        name = on_split("val", metric)
        if split_of(metric) and name in runs:
            return scored(runs, name, "max" if metric.sign > 0 else "min")[1]
        metric = scored(runs, None)[1]
    for split in ("val", "train"):
        if has_metric(runs, name := on_split(split, metric)).all():
            return name
    raise InputError(
        f"tune: these runs lack {on_split('val', metric)} and {on_split('train', metric)}, and test rows "
        "may choose nothing."
    )


def _note(keys: Sequence[str], axes: Sequence[str], metric: str, cases: Sequence[str]) -> str:
    who = f"Each {label(keys[0])} has" if len(keys) == 1 else "Each row has"
    apart = f" for each {listed(map(label, cases))}" if cases else ""
    reason = ", as there are no validation rows" if split_of(metric) == "train" else ""
    return (
        f"{who} its own best {listed(map(label, axes))}{apart}, chosen on {ROWS[split_of(metric)]}{reason}."
    )
