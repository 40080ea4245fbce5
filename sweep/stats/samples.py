"""A metric's values as statistics see them: by group and data set, each with its blocks of rows."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from sweep.stats.design import first_rows, pack_codes
from sweep.stats.intervals import Scores, means

TINY = np.finfo(np.float32).tiny  # stands for an error of 0 in a logarithm


class Sample(NamedTuple):
    """Scores in groups. Each entry is a run, or the mean of some runs with one seed and one split."""

    group: np.ndarray
    data: np.ndarray  # a number for its data set
    run: np.ndarray  # the place of one of its runs in the table of runs
    scores: Scores
    deviations: np.ndarray  # a column for each block of rows (`data/scoring/blocks.py`). NaN where unknown

    def take(self, entries: np.ndarray) -> Sample:
        group, data, run, scores, deviations = self
        return Sample(group[entries], data[entries], run[entries], scores.take(entries), deviations[entries])

    def average(self, key: np.ndarray) -> Sample:
        """Merges the entries that have the same number in `key`, which counts from 0 without gaps."""
        first = first_rows(key)
        scores = self.scores.average(key)
        deviations = means(key, self.deviations)
        return Sample(self.group[first], self.data[first], self.run[first], scores, deviations)

    def divide(self, scale: np.ndarray) -> Sample:
        """Divides each entry's score and deviations by its scale."""
        scores = self.scores._replace(finite=self.scores.finite / scale)
        return self._replace(scores=scores, deviations=self.deviations / scale[:, None])

    def log(self) -> Sample:
        """Takes the logarithm of each score, and converts its deviations to first order."""
        values = np.maximum(self.scores.finite, TINY)
        all_diverged = abs(self.scores.infinite) == 1
        scores = self.scores._replace(finite=np.where(all_diverged, 0, np.log(values)))
        return self._replace(scores=scores, deviations=self.deviations / values[:, None])

    def pair_with(self, baseline: np.ndarray, trial: np.ndarray) -> tuple[Sample, Sample]:
        """Pairs each entry with the one of equal `trial` in the group that `baseline` names for its own.

        Entries without such a partner are left out, as are those of a group that is its own baseline.
        """
        baseline_group = baseline[self.group]
        partner = pd.Index(pack_codes(self.group, trial)).get_indexer(pack_codes(baseline_group, trial))
        paired = np.flatnonzero((partner >= 0) & (baseline_group != self.group))
        return self.take(paired), self.take(partner[paired])
