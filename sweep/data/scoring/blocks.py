"""Blocks of a table's validation and test rows, from which intervals learn how much rows matter.

Each row belongs to one block, the same for every run. A run stores a *deviation* for each metric and
block: how far that block's rows pull the metric. Their squares add up to the metric's variance over
samples of rows (a jackknife), and two runs' deviations can be subtracted, which keeps comparisons paired.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sweep.data.dataset import DataShape
from sweep.data.scoring.measures import TargetFacts, auc, measures_of, placements_by_block
from sweep.settings.columns import class_measures

if TYPE_CHECKING:
    from jaxtyping import Float, Int

N_BLOCKS = 24  # part of the output format


class Scored(NamedTuple):
    """One measure of several runs on one split."""

    values: Float[np.ndarray, "run"]
    n_rows: float  # that it rests on: for a class's accuracy, the rows of that class
    deviations: Float[np.ndarray, "run block"]  # NaN for a block without rows

    def stored(self) -> Float[np.ndarray, "run entry"]:
        """Returns what a part holds for each run: the number of rows, and then the deviations."""
        with np.errstate(over="ignore"):
            return np.column_stack([np.full(len(self.values), self.n_rows), self.deviations]).astype(
                np.float32
            )


def halves_of(blocks: Int[np.ndarray, "row"]) -> Int[np.ndarray, "row"]:
    """Divides rows into the halves 0 and 1, with whole blocks in each."""
    used = np.unique(blocks)
    return (blocks >= used[len(used) // 2]).astype(np.int8)


class SplitScorer:
    """Scores runs on the rows of one split, from the terms that evaluation gives for each row."""

    def __init__(
        self,
        data: DataShape,
        blocks: Int[np.ndarray, "row"],
        targets: Float[np.ndarray, "output row"],
        spread: Float[np.ndarray, "output"],
    ) -> None:
        """`targets` are scaled, and `spread` is what they were divided by."""
        self._data, self.blocks = data, blocks.astype(np.intp)
        self._sizes = np.bincount(self.blocks, minlength=N_BLOCKS)
        self._n_rows = _whole_and_rests(self._sizes)
        if data.classes:
            self._classes = targets.argmax(0)
            totals = _whole_and_rests(self._by_class(np.ones((1, len(blocks))))[:, 0])
            variance = np.zeros_like(totals)
        else:
            centred = targets.astype(np.float64) - targets[:, :1]  # a constant becomes exactly 0
            totals, squares = (_whole_and_rests(self._by_block(each)) for each in (centred, centred**2))
            counts = np.maximum(self._n_rows, 1)[:, None]
            variance = (squares / counts - (totals / counts) ** 2) * spread**2
            variance[variance < 1e-12 * variance[0]] = 0  # the rest of the rows is constant
        self._facts = TargetFacts(totals[:, None], variance[:, None], spread)

    def score(self, terms: Float[np.ndarray, "run term row"]) -> dict[str, Scored]:
        """Computes every measure, on all rows and with each block left out."""
        if self._data.classes:
            sums = np.concatenate([self._by_block(terms[:, 0])[..., None], self._by_class(terms[:, 1])], -1)
        else:
            with np.errstate(over="ignore"):
                errors = terms[:, 1:].astype(np.float64)
                sums = self._by_block(np.concatenate([terms[:, :1], errors**2, abs(errors)], 1))
        found = measures_of(self._data, self._facts, self._n_rows[:, None], _whole_and_rests(sums))
        counts = self._row_counts()
        with np.errstate(invalid="ignore"):
            scored = {
                name: Scored(
                    values[0], counts.get(name, len(self.blocks)), self._scaled(values[0] - values[1:])
                )
                for name, values in found.items()
            }
        return scored | ({"auc": self._scored_auc(terms[:, 2])} if self._data.has_auc else {})

    def auc(self, scores: Float[np.ndarray, "run row"]) -> Float[np.ndarray, "run"]:
        return auc(scores, self._classes == 1)

    def _scored_auc(self, scores: Float[np.ndarray, "run row"]) -> Scored:
        """Takes each block's pull from its rows' placements, as DeLong's variance does."""
        is_positive, totals = self._classes == 1, self._facts.total[:, 0]
        values = self.auc(scores)
        with np.errstate(all="ignore"):
            shares = (1 - totals[1:] / totals[0]).sum(1)  # of each class's rows
            pulls = placements_by_block(scores, is_positive, self.blocks, N_BLOCKS) - values * shares[:, None]
            pulls /= (self._n_rows[1:] / len(self.blocks))[:, None]
        return Scored(values, 3 * totals[0].prod() / len(self.blocks), self._scaled(pulls))

    def _row_counts(self) -> dict[str, float]:
        """For measures by class: so many independent rows would give an accuracy the same variance."""
        counts = self._facts.total[0, 0]
        if not self._data.classes:
            return {}
        present = counts[counts > 0]
        by_class = dict(zip(class_measures(self._data.classes), counts, strict=False))
        return by_class | {"balanced_accuracy": len(present) ** 2 / (1 / present).sum()}

    def _scaled(self, pulls: Float[np.ndarray, "block run"]) -> Float[np.ndarray, "run block"]:
        """Applies the jackknife's factor for blocks of unequal size."""
        factor = np.where(self._sizes > 0, np.sqrt(1 - self._sizes / len(self.blocks)), np.nan)
        return pulls.T * factor

    def _by_block(self, values: Float[np.ndarray, "*item row"]) -> Float[np.ndarray, "block *item"]:
        return np.moveaxis(_sums(values, self.blocks, N_BLOCKS), -1, 0)

    def _by_class(self, values: Float[np.ndarray, "run row"]) -> Float[np.ndarray, "block run class"]:
        n_classes = self._data.n_outputs
        sums = _sums(values, self.blocks * n_classes + self._classes, N_BLOCKS * n_classes)
        return sums.reshape(len(values), N_BLOCKS, n_classes).swapaxes(0, 1)


def _sums(
    values: Float[np.ndarray, "*item row"], bins: np.ndarray, size: int
) -> Float[np.ndarray, "*item bin"]:
    flat = values.reshape(-1, len(bins))
    places = size * np.arange(len(flat))[:, None] + bins
    return np.bincount(places.ravel(), flat.ravel(), size * len(flat)).reshape(*values.shape[:-1], size)


def _whole_and_rests(sums: Float[np.ndarray, "block *item"]) -> Float[np.ndarray, "sample *item"]:
    """Returns the sum over all blocks, and then the sum without each block in turn."""
    # Subtracting a block from the whole would lose small sums beside a huge one.
    is_included = 1 - np.eye(1 + N_BLOCKS, N_BLOCKS, -1)
    with np.errstate(invalid="ignore"):
        return np.tensordot(is_included, sums, 1)
