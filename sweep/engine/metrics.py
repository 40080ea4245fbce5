"""Metrics from the evaluation's sums, in float64 on the host."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sweep.columns import class_measures
from sweep.tasks import Dataset, DataShape

if TYPE_CHECKING:
    from jaxtyping import Float


class TargetFacts(NamedTuple):
    """What metrics need to know of a data set's targets, in their own units."""

    total: Float[np.ndarray, "*run split output"]  # for classes, the rows of each
    variance: Float[np.ndarray, "*run split output"]
    spread: Float[np.ndarray, "*run 1 output"]  # what they were divided by

    @classmethod
    def of(cls, dataset: Dataset) -> TargetFacts:
        splits = [np.ascontiguousarray(dataset.targets[rows].T) for rows in dataset.splits.values()]
        return cls(
            np.stack([targets.sum(1) for targets in splits]),
            np.stack([targets.var(1) * (np.ptp(targets, axis=1) > 0) for targets in splits]),
            dataset.target_scaler.spread[None],
        )


def measure(
    data: DataShape, facts: TargetFacts, sums: Float[np.ndarray, "epoch run split sum"]
) -> dict[str, Float[np.ndarray, "epoch run"]]:
    """Every metric column. A metric that is undefined, such as the accuracy of an absent class, is NaN."""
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
