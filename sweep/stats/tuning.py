"""Chooses each group's best setting of some axes, without the test rows."""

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
    has_value,
    nesting,
    repeats_of,
    splits_of,
    varying,
)
from sweep.stats.intervals import Scores, means
from sweep.stats.leaderboard import Leaderboard, find_leaders
from sweep.stats.metric_info import (
    EPOCH,
    ExtraMetric,
    FirstEpoch,
    UserMetric,
    as_first_epoch,
    needs_no_rows,
    on_split,
    split_of,
)
from sweep.stats.samples import Sample
from sweep.stats.sampling import sampled_axes
from sweep.stats.scores import has_metric, is_diverged, require_direction, resolve_metric, values_of


class Tuning(NamedTuple):
    """The outcome of choosing the best settings of some axes."""

    runs: pd.DataFrame  # those at the chosen settings
    axes: list[str]
    metric: str | None  # that chose them
    notes: list[str]

    def describe_choices(self, group: np.ndarray) -> np.ndarray:
        """Words each group's choice, as in "learning_rate = 0.01 or 0.1" where data sets or cases differ."""
        choices: list[dict[str, str]] = [{} for _ in range(group.max(initial=-1) + 1)]
        survived = ~is_diverged(self.runs)
        for axis in self.axes:
            values = self.runs[axis].set_axis(group)[survived].dropna()
            for index, distinct in values.groupby(level=0).unique().items():
                choices[index][axis] = " or ".join(map(label, distinct))
        return np.array([assignments(choice) for choice in choices], object)


def keep_best_settings(runs: pd.DataFrame, keys: Sequence[str], tune: Names, metric: str) -> Tuning:
    """Keeps the runs at the best setting of `tune` for each group of `keys`, in each data set and split."""
    axes = column_names(runs, tune, "tune")
    if not axes or runs.empty:
        return Tuning(runs, axes, None, [])
    for name in axes:
        if name in keys:
            raise InputError(f"tune: {label(name)} cannot be both tuned and compared or grouped by.")
        if name in repeats_of(runs):
            raise InputError(f"tune: {name} repeats a cell, and is no setting to choose.")
    require_direction(metric)
    criterion = _tuning_metric(runs, metric)
    data = [
        *data_columns(runs, criterion),
        *data_columns(runs, on_split("test", criterion)),
        *splits_of(runs),
    ]
    cells = cells_of(runs)
    for name in varying(cells, axes):
        if decides(cells, data, name):
            raise InputError(
                f"tune: {label(name)} changes the data, so its values cannot be ranked. Put it in by."
            )

    # There is one search for each group, case and data set. Its candidates are its settings of the axes.
    cases = [name for name in axes_above(runs, axes) if name not in keys]
    search = codes(runs, [*keys, *cases, *data])
    candidate = codes(runs, [*keys, *cases, *data, *axes])
    kept = np.flatnonzero(np.isin(candidate, _best_candidates(runs, search, candidate, axes, criterion)))
    chosen = runs.iloc[kept[np.argsort(search[kept], kind="stable")]]  # groups keep the grid's order
    notes = [_tuning_note(keys, axes, criterion, cases), *edge_notes(runs, chosen, axes)]
    return Tuning(chosen, axes, criterion, notes)


def untuned_axes(runs: pd.DataFrame, tune: Sequence[str]) -> list[str]:
    """Lists the axes that still tell cells apart once the best setting of `tune` is chosen."""
    cells = cells_of(runs)
    sampled = sampled_axes(runs)
    # A sampled point gives all of its values at once.
    chosen_along = sampled if set(tune) & set(sampled) else []
    above = axes_above(runs, tune)
    return [
        name
        for name in axes_of(runs)
        if name in above or not (name in chosen_along or decides(cells, tune, name))
    ]


def axes_above(runs: pd.DataFrame, tune: Sequence[str]) -> list[str]:
    """Lists the other axes whose cases decide which values those of `tune` have, or whether they apply."""
    cells = cells_of(runs)
    nested = nesting(runs)
    above = [axis for name in tune for axis in nested.get(name, [])]
    for name in tune:
        if name in nested or cells[name].notna().all():
            continue
        marked = cells.assign(status=cells[name].notna())  # where it applies. No label can have this name
        for axis in axes_of(cells):
            if axis not in tune and decides(marked, [axis], "status"):
                above.append(axis)
                break
    return [axis for axis in varying(cells, dict.fromkeys(above)) if axis not in tune]


def _best_candidates(
    runs: pd.DataFrame, search: np.ndarray, candidate: np.ndarray, axes: Sequence[str], metric: str
) -> np.ndarray:
    """Finds the best candidate of each search.

    Candidates are compared on each seed and fold, at each value of the axes that are crossed with theirs.
    """
    nested = nesting(runs)
    crossed = [name for name in untuned_axes(runs, axes) if set(axes).isdisjoint(nested.get(name, []))]
    trial = codes(runs, [*repeats_of(runs), *crossed])
    values = values_of(runs, metric)
    sample = Sample(
        group=candidate,
        data=search,
        run=np.arange(len(runs)),
        scores=Scores.of(values),
        deviations=np.empty((len(runs), 0)),
    )
    family = search[first_rows(candidate)]
    leaderboard = Leaderboard(metric, sample, trial, family)
    order = leaderboard.order(means(candidate, values), means(candidate, is_diverged(runs)))
    return find_leaders(order, family)


def _tuning_metric(runs: pd.DataFrame, metric: str) -> str:
    """Picks the same measure on validation rows, or else on training rows.

    A column that the user has added gives way to the default metric, unless it has a validation version.
    """
    if isinstance(metric, FirstEpoch):
        return _tuning_epoch(runs, metric)
    if needs_no_rows(metric):
        return metric
    if isinstance(metric, UserMetric):
        for split in ("val", "train") if isinstance(metric, ExtraMetric) else ("val",):
            if split_of(metric) and has_value(runs, on_split(split, metric)).any():
                return resolve_metric(runs, on_split(split, metric), "max" if metric.sign > 0 else "min")[1]
        _, metric = resolve_metric(runs, None)
    for split in ("val", "train"):
        if has_metric(runs, on_split(split, metric)).all():
            return on_split(split, metric)
    raise InputError(
        f"tune: these runs lack {on_split('val', metric)} and {on_split('train', metric)}, and test rows "
        "may choose nothing."
    )


def _tuning_epoch(runs: pd.DataFrame, metric: FirstEpoch) -> str:
    """Picks a column of first epochs whose condition reads no test rows."""
    if metric.rows in ("val", "train"):
        return metric
    for split in ("val", "train"):
        if f"{split}_{EPOCH}" in runs:
            return as_first_epoch(f"{split}_{EPOCH}", metric.sign, split=split)
    raise InputError(
        "tune: these epochs may depend on test rows, which may choose nothing. Give first_epoch a condition "
        "on a val_ or train_ column."
    )


def _tuning_note(keys: Sequence[str], axes: Sequence[str], metric: str, cases: Sequence[str]) -> str:
    """Says who chose which axes, and on which rows."""
    who = label(keys[0]) if len(keys) == 1 else "row"
    what = listed(map(label, axes))
    apart = f" for each {listed(map(label, cases))}" if cases else ""
    split = split_of(metric)
    how = f"on {ROWS[split]}" if split else f"by {label(metric)}"
    if split == "train" and metric != EPOCH:  # whose rows the user has named
        how += ", as there are no validation rows"
    return f"Each {who} has its own best {what}{apart}, chosen {how}."
