"""Blocks of a table's validation and test rows, from which intervals learn how much rows matter.

Each row belongs to one block, the same for every run. A run stores a *deviation* for each metric and
block: how far that block's rows pull the metric. Their squares add up to the metric's variance over
samples of rows (a jackknife), and two runs' deviations can be subtracted, which keeps comparisons paired.

Evaluation gives some *terms* for each row. The first is its loss. With classes, the next is whether it was
a hit, and the last its score for the AUC, if there is one. Otherwise the rest are each target's error.
"""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sweep.data.dataset import DataShape
from sweep.data.scoring.auc import auc, placements_by_block
from sweep.data.scoring.measures import TargetFacts, compute_measures
from sweep.settings.columns import class_measures
from sweep.settings.metrics import AUC, metrics_of

if TYPE_CHECKING:
    from jaxtyping import Float, Int

N_BLOCKS = 24  # part of the output format
LOSS_TERM, HIT_TERM, AUC_TERM = range(3)

_ROUNDING_ERROR = 1e-12  # a share of the variance of all rows


class Jackknife(NamedTuple):
    """One measure of several runs on one split, with its deviations."""

    values: Float[np.ndarray, "run"]
    n_rows: float  # that it rests on: for a class's accuracy, the rows of that class
    deviations: Float[np.ndarray, "run block"]  # NaN for a block without rows

    def to_stored(self) -> Float[np.ndarray, "run entry"]:
        """Returns what a part holds for each run: the number of rows, and then the deviations."""
        n_rows = np.full(len(self.values), self.n_rows)
        with np.errstate(over="ignore"):
            return np.column_stack([n_rows, self.deviations]).astype(np.float32)


def split_in_halves(blocks: Int[np.ndarray, "row"]) -> Int[np.ndarray, "row"]:
    """Divides rows into the halves 0 and 1, with whole blocks in each."""
    used = np.unique(blocks)
    return (blocks >= used[len(used) // 2]).astype(np.int8)


class SplitScorer:
    """Scores runs on the rows of one split, from the terms that evaluation gives for each row.

    A *sample* axis has all rows first, and then the rows that remain without each block in turn.
    """

    def __init__(
        self,
        data: DataShape,
        blocks: Int[np.ndarray, "row"],
        targets: Float[np.ndarray, "output row"],
        spread: Float[np.ndarray, "output"],
    ) -> None:
        """Summarises the split's targets, which are scaled. `spread` is what they were divided by."""
        self._data = data
        self._blocks = blocks.astype(np.intp)
        self._block_sizes = np.bincount(self._blocks, minlength=N_BLOCKS)
        self._sample_sizes = _leave_one_block_out(self._block_sizes)
        if data.classes:
            self._classes = targets.argmax(0)
            class_rows_by_block = self._sum_by_block_and_class(np.ones((1, len(blocks))))[:, 0]
            totals = _leave_one_block_out(class_rows_by_block)
            variance = np.zeros_like(totals)
            self._effective_rows = _count_effective_rows(data, totals[0])
        else:
            centred = targets.astype(np.float64) - targets[:, :1]  # a constant becomes exactly 0
            totals = _leave_one_block_out(self._sum_by_block(centred))
            squares = _leave_one_block_out(self._sum_by_block(centred**2))
            counts = np.maximum(self._sample_sizes, 1)[:, None]
            variance = (squares / counts - (totals / counts) ** 2) * spread**2
            variance[variance < _ROUNDING_ERROR * variance[0]] = 0  # the rest of the rows is constant
            self._effective_rows = {}
        self._facts = TargetFacts(totals[:, None], variance[:, None], spread)

    def score(self, terms: Float[np.ndarray, "run term row"]) -> dict[str, Jackknife]:
        """Computes every measure, on all rows and with each block left out."""
        sums = _leave_one_block_out(self._sum_terms(terms))
        measures = compute_measures(self._data, self._facts, self._sample_sizes[:, None], sums)
        with np.errstate(invalid="ignore"):
            results = {
                name: self._jackknife(name, values[0], pulls=values[0] - values[1:])
                for name, values in measures.items()
            }
        if self._data.has_auc:
            results[AUC] = self._score_auc(terms[:, AUC_TERM])
        return results

    def auc(self, scores: Float[np.ndarray, "run row"]) -> Float[np.ndarray, "run"]:
        """Computes the AUC alone, without deviations."""
        return auc(scores, self._classes == 1)

    def _score_auc(self, scores: Float[np.ndarray, "run row"]) -> Jackknife:
        """Computes the AUC, with each block's pull from its rows' placements, as in DeLong's variance."""
        values = self.auc(scores)
        class_rows = self._facts.total[:, 0]
        with np.errstate(all="ignore"):
            shares = (1 - class_rows[1:] / class_rows[0]).sum(1)  # that a block has of each class's rows
            placements = placements_by_block(scores, self._classes == 1, self._blocks, N_BLOCKS)
            pulls = placements - values * shares[:, None]
            pulls /= (self._sample_sizes[1:] / len(self._blocks))[:, None]
        return self._jackknife(AUC, values, pulls)

    def _jackknife(
        self, measure: str, values: Float[np.ndarray, "run"], pulls: Float[np.ndarray, "block run"]
    ) -> Jackknife:
        """Turns pulls into deviations, with the jackknife's factor for blocks of unequal size."""
        n_rows = len(self._blocks)
        factor = np.where(self._block_sizes > 0, np.sqrt(1 - self._block_sizes / n_rows), np.nan)
        return Jackknife(values, self._effective_rows.get(measure, n_rows), pulls.T * factor)

    def _sum_terms(self, terms: Float[np.ndarray, "run term row"]) -> Float[np.ndarray, "block run sum"]:
        """Computes for each block the sums that evaluation computes for a whole split."""
        if self._data.classes:
            losses = self._sum_by_block(terms[:, LOSS_TERM])
            hits = self._sum_by_block_and_class(terms[:, HIT_TERM])
            return np.concatenate([losses[..., None], hits], -1)
        with np.errstate(over="ignore"):
            errors = terms[:, 1:].astype(np.float64)
            return self._sum_by_block(np.concatenate([terms[:, :1], errors**2, abs(errors)], 1))

    def _sum_by_block(self, values: Float[np.ndarray, "*item row"]) -> Float[np.ndarray, "block *item"]:
        return np.moveaxis(_sum_by_bin(values, self._blocks, N_BLOCKS), -1, 0)

    def _sum_by_block_and_class(
        self, values: Float[np.ndarray, "run row"]
    ) -> Float[np.ndarray, "block run class"]:
        n_classes = self._data.n_outputs
        sums = _sum_by_bin(values, self._blocks * n_classes + self._classes, N_BLOCKS * n_classes)
        return sums.reshape(len(values), N_BLOCKS, n_classes).swapaxes(0, 1)


def _count_effective_rows(data: DataShape, class_rows: Float[np.ndarray, "class"]) -> dict[str, float]:
    """Counts the rows that each measure rests on, for those measures that do not weigh all rows alike."""
    counts = dict(zip(class_measures(data.classes), itertools.cycle(class_rows)))
    for name, metric in metrics_of(data.problem).items():
        if metric.effective_rows and (name != AUC or data.has_auc):
            counts[name] = metric.effective_rows(class_rows)
    return counts


def _sum_by_bin(
    values: Float[np.ndarray, "*item row"], bin_of_row: Int[np.ndarray, "row"], n_bins: int
) -> Float[np.ndarray, "*item bin"]:
    """Sums each item's rows bin by bin, in one call of `bincount` for all items."""
    items = values.reshape(-1, len(bin_of_row))
    bins = n_bins * np.arange(len(items))[:, None] + bin_of_row
    sums = np.bincount(bins.ravel(), items.ravel(), n_bins * len(items))
    return sums.reshape(*values.shape[:-1], n_bins)


def _leave_one_block_out(sums: Float[np.ndarray, "block *item"]) -> Float[np.ndarray, "sample *item"]:
    """Returns the sum over all blocks, and then the sum without each block in turn."""
    # Subtracting a block from the whole would lose small sums beside a huge one.
    is_included = 1 - np.eye(1 + N_BLOCKS, N_BLOCKS, -1)
    with np.errstate(invalid="ignore"):
        return np.tensordot(is_included, sums, 1)
