"""Which runs of two values of an axis are each other's counterparts."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from sweep.stats.design import (
    axes_of,
    cells_of,
    codes,
    data_columns,
    decides,
    first_rows,
    nesting,
    other_axes,
    repeats_of,
)
from sweep.stats.intervals import Replicates, Scores
from sweep.stats.sampling import sampled_axes
from sweep.stats.scores import values_of
from sweep.stats.tuning import tuned_within


class Others(NamedTuple):
    """The axes that a comparison averages over."""

    shared: list[str]  # counterparts agree in these
    own: list[str]  # nested in what is compared or tuned, so each side has values of its own
    tuned_within: list[str]  # those that tune for themselves
    are_recorded: bool  # known from the grid, and not guessed from the runs at hand

    @classmethod
    def of(cls, runs: pd.DataFrame, axis: str, by: Sequence[str], tune: Sequence[str]) -> Others:
        cells, nested = cells_of(runs), nesting(runs)
        above = [name for name in tuned_within(runs, tune) if name not in (axis, *by)]
        if are_recorded := axis in runs.attrs.get("axes", []):
            decided = [*tune, axis] if axis == "hidden" else tune  # a layout also gives a width and a depth
            names = [
                name
                for name in axes_of(cells)
                if name not in (axis, *by) and not decides(cells, decided, name)
            ]
        else:
            names = other_axes(cells, [axis, *by, *above, *tune], prefer_settings=True)
        names = [*dict.fromkeys([*above, *names])]
        nested |= dict.fromkeys(sampled_axes(runs), sampled_axes(runs))  # a point gives them all at once
        own = [name for name in names if {axis, *tune} & {*nested.get(name, [])}]
        return cls([name for name in names if name not in own], own, above, are_recorded)


class Match(NamedTuple):
    """Two values' scores on each unit that both have."""

    value: Scores
    baseline: Scores
    n_unpaired: int  # runs without a counterpart
    averaged: set[str]  # the axes that vary among the paired runs of a side
    narrowed: set[str]  # those with values that only one side has
    changes_data: bool


class Matcher:
    def __init__(self, runs: pd.DataFrame, others: Others, metric: str, unit: np.ndarray) -> None:
        self._others, self._unit = others, unit
        self._columns = {name: pd.factorize(runs[name])[0] + 1 for name in [*others.shared, *others.own]}
        self._data, self._repeat = codes(runs, data_columns(runs, metric)), codes(runs, repeats_of(runs))
        self._scores = Scores.of(values_of(runs, metric))

    def match(self, these: np.ndarray, those: np.ndarray) -> Match:
        keys, narrowed = self._keys(these, those)
        common = np.intersect1d(keys[0], keys[1])
        scores, rows = [], []
        for some, key in zip((these, those), keys, strict=True):
            is_paired = np.isin(key, common)
            paired, pair = some[is_paired], np.searchsorted(common, key[is_paired])
            unit = self._unit[paired[first_rows(pair)]]
            scores.append(Replicates.of(0 * unit, unit, self._scores.take(paired).averaged(pair)).scores)
            rows.append(paired)
        return Match(
            scores[0],
            scores[1],
            n_unpaired=len(these) + len(those) - sum(map(len, rows)),
            averaged={
                name for name, column in self._columns.items() for some in rows if np.diff(column[some]).any()
            },
            narrowed=narrowed,
            changes_data=len(np.setxor1d(self._data[rows[0]], self._data[rows[1]])) > 0,
        )

    def _keys(self, these: np.ndarray, those: np.ndarray) -> tuple[list[np.ndarray], set[str]]:
        """A number per run of each side, equal for counterparts."""
        rows, narrowed = np.concatenate([these, those]), set()
        key = self._repeat[rows]
        for name in self._others.shared:
            column = self._columns[name]
            here, there = ({*np.unique(column[some])} for some in (these, those))
            applies_to_both = {0} not in (here, there)
            if applies_to_both and (self._others.are_recorded or here & there):
                key = pd.factorize(key << 32 | column[rows])[0]
                narrowed |= {name} if here != there else set()
        return np.split(key, [len(these)]), narrowed
