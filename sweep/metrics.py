"""Metrics from the evaluation's sums, in float64 on the host."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sweep.columns import class_measures
from sweep.dataset import DataShape

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Float32, Int


class TargetFacts(NamedTuple):
    """What metrics need to know of a data set's targets, in their own units."""

    total: Float[np.ndarray, "*run split output"]  # for classes, the rows of each
    variance: Float[np.ndarray, "*run split output"]
    spread: Float[np.ndarray, "*run 1 output"]  # what they were divided by

    @classmethod
    def of(cls, targets: Float[np.ndarray, "output row"], data: DataShape, spread: np.ndarray) -> TargetFacts:
        splits = [targets[:, rows] for rows in data.slices().values()]
        totals = np.stack([each.sum(1, dtype=np.float64) for each in splits])
        if data.classes:
            return cls(totals, np.zeros_like(totals), spread[None])
        return cls(
            totals, np.stack([each.var(1) * (np.ptp(each, axis=1) > 0) for each in splits]), spread[None]
        )


def measure(
    data: DataShape, facts: TargetFacts, sums: Float[np.ndarray, "epoch run split sum"]
) -> dict[str, Float[np.ndarray, "epoch run"]]:
    """Every metric column. A metric that is undefined, such as the accuracy of an absent class, is NaN."""
    # Splits and sums are short axes, and NumPy is slow along those unless they are outermost in memory.
    sums, facts = np.asfortranarray(sums), TargetFacts(*map(np.asfortranarray, facts))
    n_rows = np.array([count for _, count in data.splits])
    measures = {"loss": sums[..., 0] / n_rows}
    with np.errstate(all="ignore"):
        if data.classes:
            hits = sums[..., 1:]
            by_class = hits / facts.total
            measures["accuracy"] = hits.sum(-1) / n_rows
            measures["balanced_accuracy"] = np.nansum(by_class, axis=-1) / (facts.total > 0).sum(-1)
            measures.update(zip(class_measures(data.classes), np.moveaxis(by_class, -1, 0), strict=False))
        else:
            squared, absolute = np.split(sums[..., 1:] / n_rows[:, None], 2, axis=-1)
            squared = squared * facts.spread**2
            measures["rmse"] = np.sqrt(squared.mean(-1))
            measures["mae"] = (absolute * facts.spread).mean(-1)
            measures["r2"] = np.where(facts.variance > 0, 1 - squared / facts.variance, np.nan).mean(-1)
    return {
        f"{split}_{name}": values[..., index]
        for index, (split, _) in enumerate(data.splits)
        for name, values in measures.items()
    }


def auc(
    scores: Float32[np.ndarray, "run row"], is_positive: Bool[np.ndarray, "run row"]
) -> Float[np.ndarray, "run"]:
    """Computes each run's chance that a positive row scores above a negative one. A tie counts half."""
    bits = (scores + np.float32(0)).view(np.int32)  # adding 0 makes -0 equal to 0
    ranks = bits ^ (bits >> 31 & 0x7FFFFFFF)  # integers in the order of the scores
    lead = _count_wins(ranks, is_positive) - _count_wins(ranks, ~is_positive)
    n_pairs = is_positive.sum(1) * (~is_positive).sum(1)
    is_defined = (n_pairs > 0) & ~np.isnan(scores).any(1)
    return np.where(is_defined, (n_pairs + lead) / np.maximum(2 * n_pairs, 1), np.nan)


def _count_wins(
    ranks: Int[np.ndarray, "run row"], is_chosen: Bool[np.ndarray, "run row"]
) -> Int[np.ndarray, "run"]:
    """Counts the pairs of a chosen row and an unchosen one in which the chosen one ranks no lower."""
    keys = ranks.astype(np.int64) << 1 | is_chosen  # the label travels with its row, and breaks ties
    keys.sort()
    n_chosen = is_chosen.sum(1)
    return (keys & 1) @ np.arange(keys.shape[1]) - n_chosen * (n_chosen - 1) // 2


def trivial_metrics(targets: Float[np.ndarray, "output row"], data: DataShape) -> dict[str, float]:
    """Of always predicting the commonest class of the training rows, or their mean."""
    facts = TargetFacts.of(targets, data, np.ones(data.n_outputs))
    if data.classes:
        sums = facts.total * (np.arange(data.n_outputs) == facts.total[0].argmax())
    else:
        errors = [
            targets[:, rows] - facts.total[0, :, None] / data.n_train for rows in data.slices().values()
        ]
        sums = np.stack([np.concatenate([(each**2).sum(1), abs(each).sum(1)]) for each in errors])
    found = measure(data, facts, np.pad(sums, [(0, 0), (1, 0)], constant_values=np.nan))
    found |= {f"{split}_auc": np.array(0.5) for split, _ in data.splits if data.has_auc}
    return {name: float(value) for name, value in found.items() if np.isfinite(value)}
