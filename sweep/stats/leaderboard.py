"""Puts groups in order, and tests which of them are worse than the best.

Groups are compared in *trials*, such as one seed on one fold. A *family* is the groups that are ranked
against each other, usually because they were scored on the same data.
"""

import numpy as np
import pandas as pd

from sweep.stats.design import combine_codes, count_distinct, first_rows
from sweep.stats.inference import differs_by_factors, estimate_differences
from sweep.stats.intervals import ALPHA, benjamini_hochberg, estimate, quantiles
from sweep.stats.metric_info import direction, error_size, is_unbounded_score
from sweep.stats.samples import Sample
from sweep.stats.uncertainty import Scope, Uncertainty

_BLOWN_UP = 10  # times the best error
_MANY_TRIALS = 10  # losing all of so many is no chance
_FEW_TRIALS = 3  # losing all of so many counts only with the next
_CLEAR_FACTOR = 1.5  # times the best error


class Leaderboard:
    """The results of each group in each trial."""

    def __init__(self, metric: str, sample: Sample, trial: np.ndarray, family: np.ndarray) -> None:
        """Averages each group's entries by trial.

        `trial` is a number for each of the sample's entries, and `family` one for each group.
        """
        self._metric = metric
        self._family = family
        self._n_groups = len(family)
        self._sample = sample
        entry = combine_codes(sample.group, trial)
        self._trial = trial[first_rows(entry)]
        self._entries = sample.average(entry)
        self._is_logarithmic = differs_by_factors(metric, sample)
        if self._is_logarithmic:
            self._entries = self._entries.log()

    @property
    def is_complete(self) -> bool:
        """Whether each group takes part in every trial of its family."""
        group = self._entries.group
        if not len(group):
            return True
        trials_of_family = count_distinct(self._family[group], self._trial)
        return bool((np.bincount(group) == trials_of_family[self._family]).all())

    def order(self, mean: np.ndarray, diverged_share: np.ndarray) -> np.ndarray:
        """Sorts the groups by family, and then best first.

        A group that lacks some trials may have only the easy ones. So it is placed by how it does against
        a reference, the best of the most complete groups, in the trials that they share.
        """
        sign = -direction(self._metric)  # makes lower better
        median = quantiles(self._sample.group, self._sample.scores.values(), 0.5)
        by_result = (sign * median, diverged_share, sign * mean)  # `lexsort` takes its last key first
        n_trials = np.bincount(self._entries.group, minlength=self._n_groups)
        most_complete_first = np.lexsort((*by_result, -n_trials, np.isinf(mean), self._family))
        reference = find_leaders(most_complete_first, self._family)

        entries, references = self._entries.pair_with(reference, self._trial)
        differences = entries.scores.minus(references.scores)
        differences = np.where(np.isnan(differences), 0, differences)  # NaN where both diverged
        gap = estimate(entries.group, differences, self._n_groups)
        with np.errstate(all="ignore"):
            if self._is_logarithmic:
                adjusted = mean[reference] * np.exp(gap.mean)
            else:
                adjusted = mean[reference] + gap.mean

        has_same_trials = (gap.n == n_trials) & (n_trials == n_trials[reference])
        is_reference = reference == np.arange(self._n_groups)
        comparable_mean = np.where(has_same_trials | is_reference | np.isinf(mean), mean, adjusted)
        return np.lexsort((*by_result, sign * comparable_mean, self._family))

    def is_tied_with(
        self, best: np.ndarray, uncertainty: Uncertainty, mean: np.ndarray, diverged_share: np.ndarray
    ) -> pd.arrays.BooleanArray:
        """Tells whether each group may be as good as its `best`. It is null where there is no test."""
        size = self._n_groups
        sign = direction(self._metric)
        entries, bests = self._entries.pair_with(best, self._trial)
        result = estimate_differences(uncertainty, entries, bests, size, are_relative=self._is_logarithmic)
        # Holm's correction would leave nearly all of some hundred cells open, even those that learnt nothing.
        p_value = benjamini_hochberg(result.p_value, self._family)
        p_of_rows = benjamini_hochberg(result.p_of_rows, self._family)
        is_worse = (sign * result.interval.mean < 0) & (p_value < ALPHA)

        # A few seeds that fail by very different amounts vary too much for a t test.
        factor = self._error_factor(mean, best)
        n_trials = np.bincount(entries.group, minlength=size)
        n_lost = np.bincount(entries.group, sign * entries.scores.minus(bests.scores) < 0, size)
        has_enough = (n_trials >= _MANY_TRIALS) | ((n_trials >= _FEW_TRIALS) & (factor >= _CLEAR_FACTOR))
        holds_on_new_rows = (p_of_rows < ALPHA) | (result.interval.scope == Scope.SEEDS)
        is_worse |= (n_lost == n_trials) & has_enough & holds_on_new_rows

        is_worse |= (diverged_share > diverged_share[best]) | (diverged_share == 1)
        if self._is_logarithmic or is_unbounded_score(self._metric):
            is_worse |= factor > _BLOWN_UP
        is_untested = np.isnan(p_value) & ~is_worse & (best != np.arange(size))
        return pd.arrays.BooleanArray(~is_worse, mask=is_untested)

    def _error_factor(self, mean: np.ndarray, best: np.ndarray) -> np.ndarray:
        """Computes how many times the best group's error each group has."""
        errors = error_size(self._metric, mean)
        with np.errstate(all="ignore"):
            return errors / errors[best]


def find_leaders(order: np.ndarray, family: np.ndarray) -> np.ndarray:
    """Gives each group the first of its family in this order."""
    leader_of_family = order[first_rows(family[order])]
    return leader_of_family[family]
