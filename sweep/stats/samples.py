"""A metric's values as statistics see them: by group and data set, each with its blocks of rows."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from sweep.stats.design import first_rows
from sweep.stats.intervals import Scores, means

TINY = np.finfo(np.float32).tiny  # stands for an error of 0 in a logarithm


class Sample(NamedTuple):
    """Each entry is a run, or the mean of some runs with one seed and one split."""

    group: np.ndarray
    data: np.ndarray  # a number for its data set
    run: np.ndarray  # the place of one of its runs in the table of runs
    scores: Scores
    deviations: np.ndarray  # a column for each block of rows: see `sweep.blocks`. NaN where they are unknown

    def take(self, entries: np.ndarray) -> Sample:
        group, data, run, scores, deviations = self
        return Sample(group[entries], data[entries], run[entries], scores.take(entries), deviations[entries])

    def averaged(self, key: np.ndarray) -> Sample:
        """Merges the entries that have the same number in `key`, which counts from 0 without gaps."""
        first = first_rows(key)
        merged = self.scores.averaged(key), means(key, self.deviations)
        return Sample(self.group[first], self.data[first], self.run[first], *merged)

    def divided(self, scale: np.ndarray) -> Sample:
        scores = self.scores._replace(finite=self.scores.finite / scale)
        return self._replace(scores=scores, deviations=self.deviations / scale[:, None])

    def logarithms(self) -> Sample:
        values = np.maximum(self.scores.finite, TINY)
        logs = np.where(abs(self.scores.infinite) == 1, 0, np.log(values))
        return self._replace(
            scores=self.scores._replace(finite=logs), deviations=self.deviations / values[:, None]
        )

    def against(self, baseline: np.ndarray, contest: np.ndarray) -> tuple[Sample, Sample]:
        """Pairs each entry with the one of equal `contest` in the group that `baseline` names for its own."""
        partner = pd.Index(self.group << 32 | contest).get_indexer(baseline[self.group] << 32 | contest)
        paired = np.flatnonzero((partner >= 0) & (baseline[self.group] != self.group))
        return self.take(paired), self.take(partner[paired])
