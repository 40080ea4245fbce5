"""The order of groups that compete, and which of them are worse than their best."""

import numpy as np
import pandas as pd

from sweep.stats.chance import Chance, Over
from sweep.stats.design import combined, first_rows, n_distinct
from sweep.stats.inference import difference_of, differs_by_factors
from sweep.stats.intervals import ALPHA, benjamini_hochberg, estimate, quantiles
from sweep.stats.metric_info import direction, error_size, is_r2
from sweep.stats.samples import Sample

_BLOWN_UP = 10  # times the best error
# Losing all of so many runs is no chance. Losing all of a few counts if the error is so many times the best.
_MANY_RUNS, _FEW_RUNS, _CLEAR_FACTOR = 10, 3, 1.5


class Contests:
    """Groups meet in contests, such as a seed on a fold. Those of one league compete."""

    def __init__(self, metric: str, sample: Sample, contest: np.ndarray, league: np.ndarray) -> None:
        """`contest` is a number for each of the sample's entries, and `league` one for each group."""
        self._metric, self._league, self._size = metric, league, len(league)
        self._values, self._group = sample.scores.values(), sample.group
        entry = combined(sample.group, contest)
        self._contest, self._entries = contest[first_rows(entry)], sample.averaged(entry)
        self._is_logarithmic = differs_by_factors(metric, sample)
        if self._is_logarithmic:
            self._entries = self._entries.logarithms()

    @property
    def are_complete(self) -> bool:
        """Whether each group takes part in every contest of its league."""
        group = self._entries.group
        if not len(group):
            return True
        return bool(
            (np.bincount(group) == n_distinct(self._league[group], self._contest)[self._league]).all()
        )

    def order(self, mean: np.ndarray, failures: np.ndarray) -> np.ndarray:
        """Sorts the groups by league, and then best first.

        A group that lacks some contests may have only the easy ones. So it is placed by how it does against
        the best of the most complete groups, in the contests that they share.
        """
        worse, league = -direction(self._metric), self._league
        ties = worse * quantiles(self._group, self._values, 0.5), failures
        n_contests = np.bincount(self._entries.group, minlength=self._size)
        yardstick = leaders(np.lexsort((*ties, worse * mean, -n_contests, np.isinf(mean), league)), league)
        own, theirs = self._entries.against(yardstick, self._contest)
        gaps = own.scores.minus(theirs.scores)
        gap = estimate(own.group, np.where(np.isnan(gaps), 0, gaps), self._size)  # NaN where both diverged
        is_alike = (gap.n == n_contests) & (n_contests == n_contests[yardstick])
        is_alike |= (yardstick == np.arange(self._size)) | np.isinf(mean)
        with np.errstate(all="ignore"):
            moved = mean[yardstick] * np.exp(gap.mean) if self._is_logarithmic else mean[yardstick] + gap.mean
        return np.lexsort((*ties, worse * mean, worse * np.where(is_alike, mean, moved), league))

    def undecided(
        self, chance: Chance, best: np.ndarray, mean: np.ndarray, failures: np.ndarray
    ) -> pd.arrays.BooleanArray:
        """Tells whether each group may be as good as its `best`. It is null where there is no test."""
        own, theirs = self._entries.against(best, self._contest)
        found = difference_of(chance, own, theirs, self._size, are_relative=self._is_logarithmic)
        # Holm's correction would leave nearly all of some hundred cells open, even those that learnt nothing.
        p_value, p_of_rows = (benjamini_hochberg(p, self._league) for p in (found.p_value, found.p_of_rows))
        is_behind = direction(self._metric) * found.gap.mean < 0
        # A few seeds that fail by very different amounts vary too much for a t test.
        factor = self._error_factor(mean, best)
        is_lost = direction(self._metric) * own.scores.minus(theirs.scores) < 0
        n_pairs = np.bincount(own.group, minlength=self._size)
        n_lost = np.bincount(own.group, is_lost, self._size)
        is_telling = (n_pairs >= _MANY_RUNS) | ((n_pairs >= _FEW_RUNS) & (factor >= _CLEAR_FACTOR))
        holds_on_new_rows = (p_of_rows < ALPHA) | (found.gap.over == Over.SEEDS)
        is_worse = (is_behind & (p_value < ALPHA)) | ((n_lost == n_pairs) & is_telling & holds_on_new_rows)
        is_worse |= (failures > failures[best]) | (failures == 1)
        if self._is_logarithmic or is_r2(self._metric):
            is_worse |= factor > _BLOWN_UP
        is_open = np.isnan(p_value) & ~is_worse & (best != np.arange(self._size))
        return pd.arrays.BooleanArray(~is_worse, is_open)

    def _error_factor(self, mean: np.ndarray, best: np.ndarray) -> np.ndarray:
        """Computes how many times the best group's error each group has."""
        errors = error_size(self._metric, mean)
        with np.errstate(all="ignore"):
            return errors / errors[best]


def leaders(order: np.ndarray, league: np.ndarray) -> np.ndarray:
    """Gives each group the first of its league in this order."""
    return order[first_rows(league[order])][league]
