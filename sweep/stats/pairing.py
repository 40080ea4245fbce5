"""Which runs of two values of an axis are each other's counterparts."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from sweep.stats.design import (
    axes_of,
    cells_of,
    codes,
    combine_codes,
    decides,
    nesting,
    other_axes,
    repeats_of,
)
from sweep.stats.model_shape import is_shape
from sweep.stats.samples import Sample
from sweep.stats.sampling import sampled_axes
from sweep.stats.tuning import axes_above

_NULL = 0  # the code of a setting that does not apply


class AveragedAxes(NamedTuple):
    """The axes that a comparison averages over."""

    shared: list[str]  # counterparts agree in these
    per_side: list[str]  # nested in what is compared or tuned, so each side has values of its own
    are_recorded: bool  # known from the grid, and not guessed from the runs at hand

    @classmethod
    def of(cls, runs: pd.DataFrame, axis: str, by: Sequence[str], tune: Sequence[str]) -> AveragedAxes:
        cells = cells_of(runs)
        keys = (axis, *by)
        above = [name for name in axes_above(runs, tune) if name not in keys]
        are_recorded = axis in runs.attrs.get("axes", [])
        if are_recorded:
            fixed = [*tune, axis] if is_shape(axis) else tune  # a shape also fixes a width and a depth
            names = [name for name in axes_of(cells) if name not in keys and not decides(cells, fixed, name)]
        else:
            names = other_axes(cells, [*keys, *above, *tune], prefer_settings=True)
        names = list(dict.fromkeys([*above, *names]))

        sampled = sampled_axes(runs)
        nested = nesting(runs) | dict.fromkeys(sampled, sampled)  # a sampled point gives them all at once
        per_side = [name for name in names if {axis, *tune}.intersection(nested.get(name, []))]
        shared = [name for name in names if name not in per_side]
        return cls(shared, per_side, are_recorded)


class Match(NamedTuple):
    """The runs of two sides that have a counterpart. The first two fields have an array for each side."""

    rows: list[np.ndarray]
    pairs: list[np.ndarray]  # for each of those runs, a number from 0 that its counterparts share
    n_unpaired: int  # runs without a counterpart
    averaged: set[str]  # the axes that vary among the paired runs of a side
    narrowed: set[str]  # those with values that only one side has


class Matcher:
    """Pairs the runs that agree in their seed, fold and split, and in the shared axes."""

    def __init__(self, runs: pd.DataFrame, axes: AveragedAxes) -> None:
        self._axes = axes
        self._repeat = codes(runs, repeats_of(runs))
        # `factorize` gives a null the code -1.
        self._columns = {name: pd.factorize(runs[name])[0] + 1 for name in [*axes.shared, *axes.per_side]}

    def match(self, value_rows: np.ndarray, baseline_rows: np.ndarray) -> Match:
        """Pairs two sides, each given by the places of its runs."""
        keys, narrowed = self._pairing_keys(value_rows, baseline_rows)
        common = np.intersect1d(keys[0], keys[1])
        rows = []
        pairs = []
        for side_rows, key in zip((value_rows, baseline_rows), keys, strict=True):
            is_paired = np.isin(key, common)
            rows.append(side_rows[is_paired])
            pairs.append(np.searchsorted(common, key[is_paired]))
        averaged = {
            name
            for name, column in self._columns.items()
            if any(np.diff(column[side_rows]).any() for side_rows in rows)
        }
        n_unpaired = len(value_rows) + len(baseline_rows) - sum(map(len, rows))
        return Match(rows, pairs, n_unpaired, averaged, narrowed)

    def _pairing_keys(
        self, value_rows: np.ndarray, baseline_rows: np.ndarray
    ) -> tuple[list[np.ndarray], set[str]]:
        """Numbers the runs of each side so that counterparts are equal, and finds the narrowed axes."""
        rows = np.concatenate([value_rows, baseline_rows])
        key = self._repeat[rows]
        narrowed = set()
        for name in self._axes.shared:
            column = self._columns[name]
            of_value = set(np.unique(column[value_rows]))
            of_baseline = set(np.unique(column[baseline_rows]))
            applies_to_both = {_NULL} not in (of_value, of_baseline)
            if applies_to_both and (self._axes.are_recorded or of_value & of_baseline):
                key = combine_codes(key, column[rows])
                if of_value != of_baseline:
                    narrowed.add(name)
        return np.split(key, [len(value_rows)]), narrowed


def paired_samples(runs: Sample, matches: list[Match]) -> tuple[Sample, Sample]:
    """Gives the values and the baselines, with an entry for each pair and a group for each match."""
    n_pairs = np.array([match.pairs[0].max(initial=-1) + 1 for match in matches])
    starts = n_pairs.cumsum() - n_pairs
    match_of_pair = np.repeat(np.arange(len(matches)), n_pairs)

    def sample_of(side: int) -> Sample:
        rows = np.concatenate([match.rows[side] for match in matches])
        pairs = [start + match.pairs[side] for start, match in zip(starts, matches, strict=True)]
        return runs.take(rows).average(np.concatenate(pairs))._replace(group=match_of_pair)

    return sample_of(0), sample_of(1)
