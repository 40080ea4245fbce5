"""Metrics from the evaluation's sums, in float64 on the host."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sweep.columns import class_measures
from sweep.dataset import DataShape

if TYPE_CHECKING:
    from jaxtyping import Bool, Float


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


def auc(scores: Float[np.ndarray, "row"], is_positive: Bool[np.ndarray, "row"]) -> float:
    """The chance that a positive row scores above a negative one. A tie counts half."""
    positive, negative = np.sort(scores[is_positive]), np.sort(scores[~is_positive])
    if not (len(positive) and len(negative)) or np.isnan([positive[-1], negative[-1]]).any():
        return np.nan
    below = sum(negative.searchsorted(positive, side).sum() for side in ("left", "right"))
    return below / (2 * len(positive) * len(negative))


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
