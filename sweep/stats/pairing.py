"""Which runs of two values of an axis are each other's counterparts."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from sweep.stats.design import (
    axes_of,
    cells_of,
    codes,
    combined,
    decides,
    nesting,
    other_axes,
    repeats_of,
)
from sweep.stats.samples import Sample
from sweep.stats.sampling import sampled_axes
from sweep.stats.tuning import tuned_within


class Others(NamedTuple):
    """The axes that a comparison averages over."""

    shared: list[str]  # counterparts agree in these
    own: list[str]  # nested in what is compared or tuned, so each side has values of its own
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
        return cls([name for name in names if name not in own], own, are_recorded)


class Match(NamedTuple):
    """The runs of two sides that have a counterpart. The first two fields have an array for each side."""

    rows: list[np.ndarray]
    pairs: list[np.ndarray]  # for each of those runs, a number from 0 that its counterparts share
    n_unpaired: int  # runs without a counterpart
    averaged: set[str]  # the axes that vary among the paired runs of a side
    narrowed: set[str]  # those with values that only one side has


class Matcher:
    def __init__(self, runs: pd.DataFrame, others: Others) -> None:
        self._others, self._repeat = others, codes(runs, repeats_of(runs))
        self._columns = {name: pd.factorize(runs[name])[0] + 1 for name in [*others.shared, *others.own]}

    def match(self, these: np.ndarray, those: np.ndarray) -> Match:
        keys, narrowed = self._keys(these, those)
        common = np.intersect1d(keys[0], keys[1])
        rows, pairs = [], []
        for some, key in zip((these, those), keys, strict=True):
            is_paired = np.isin(key, common)
            rows.append(some[is_paired])
            pairs.append(np.searchsorted(common, key[is_paired]))
        averaged = {
            name for name, column in self._columns.items() for some in rows if np.diff(column[some]).any()
        }
        return Match(rows, pairs, len(these) + len(those) - sum(map(len, rows)), averaged, narrowed)

    def _keys(self, these: np.ndarray, those: np.ndarray) -> tuple[list[np.ndarray], set[str]]:
        """A number per run of each side, equal for counterparts."""
        rows, narrowed = np.concatenate([these, those]), set()
        key = self._repeat[rows]
        for name in self._others.shared:
            column = self._columns[name]
            here, there = ({*np.unique(column[some])} for some in (these, those))
            applies_to_both = {0} not in (here, there)
            if applies_to_both and (self._others.are_recorded or here & there):
                key = combined(key, column[rows])
                narrowed |= {name} if here != there else set()
        return np.split(key, [len(these)]), narrowed


def paired_samples(runs: Sample, matches: list[Match]) -> tuple[Sample, Sample]:
    """Gives the values and the baselines, with an entry for each pair and a group for each match."""
    counts = np.array([match.pairs[0].max(initial=-1) + 1 for match in matches])
    starts = counts.cumsum() - counts

    def side(index: int) -> Sample:
        rows = np.concatenate([match.rows[index] for match in matches])
        pair = np.concatenate(
            [start + match.pairs[index] for start, match in zip(starts, matches, strict=True)]
        )
        return runs.take(rows).averaged(pair)._replace(group=np.repeat(np.arange(len(matches)), counts))

    return side(0), side(1)
