"""Applies the formulas of `settings/metrics.py` to the evaluation's sums, in float64 on the host."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sweep.data.dataset import DataShape
from sweep.data.scoring.auc import AUC_OF_CHANCE
from sweep.settings.columns import class_measures, target_measures
from sweep.settings.metrics import AUC, Sums, metrics_of

if TYPE_CHECKING:
    from jaxtyping import Float


class TargetFacts(NamedTuple):
    """What metrics need to know of a data set's targets, in their own units."""

    total: Float[np.ndarray, "*run split output"]  # for classes, the rows of each
    variance: Float[np.ndarray, "*run split output"]
    spread: Float[np.ndarray, "*run 1 output"]  # what they were divided by

    @classmethod
    def of(cls, targets: Float[np.ndarray, "output row"], data: DataShape, spread: np.ndarray) -> TargetFacts:
        """Summarises unscaled targets, split by split."""
        splits = [targets[:, rows] for rows in data.slices().values()]
        totals = np.stack([split.sum(1, dtype=np.float64) for split in splits])
        if data.classes:
            return cls(totals, np.zeros_like(totals), spread[None])
        # Rounding could give a constant target a tiny variance.
        variances = [np.where(np.ptp(split, axis=1) > 0, split.var(1), 0) for split in splits]
        return cls(totals, np.stack(variances), spread[None])


def measure(
    data: DataShape, facts: TargetFacts, sums: Float[np.ndarray, "epoch run split sum"]
) -> dict[str, Float[np.ndarray, "epoch run"]]:
    """Computes every metric column that follows from the sums.

    A metric that is undefined, such as the accuracy of an absent class, is NaN.
    """
    # Splits and sums are short axes, and NumPy is slow along those unless they are outermost in memory.
    sums = np.asfortranarray(sums)
    facts = TargetFacts(*map(np.asfortranarray, facts))
    n_rows = np.array([count for _, count in data.splits])
    measures = compute_measures(data, facts, n_rows, sums)
    return {
        f"{split}_{name}": values[..., index]
        for index, (split, _) in enumerate(data.splits)
        for name, values in measures.items()
    }


def compute_measures(
    data: DataShape, facts: TargetFacts, n_rows: np.ndarray, terms: Float[np.ndarray, "*sample sum"]
) -> dict[str, Float[np.ndarray, "*sample"]]:
    """Computes each measure for any samples of rows. `facts` and `n_rows` broadcast against the sums."""
    sums = Sums(terms, n_rows, facts.total, facts.variance, facts.spread)
    metrics = metrics_of(data.problem)
    output_names = class_measures(data.classes) if data.classes else target_measures(range(data.n_outputs))
    with np.errstate(all="ignore"):
        measures = {name: metric.compute(sums) for name, metric in metrics.items() if metric.compute}
        if output_names:
            by_output: list[np.ndarray] = []
            for metric in metrics.values():
                if metric.per_output:
                    by_output.extend(np.moveaxis(metric.per_output(sums), -1, 0))
            measures.update(zip(output_names, by_output, strict=True))
    return measures


def late_loss_ratio(losses: Float[np.ndarray, "epoch run"], epochs: np.ndarray) -> Float[np.ndarray, "run"]:
    """Divides the lowest loss of the last third of the epochs by the lowest before it, if there is one."""
    is_early = 3 * epochs <= 2 * epochs[-1]
    if not epochs[-1] or not is_early.any():
        return np.full(losses.shape[1], np.nan)
    early = losses[is_early].min(0)
    late = losses[~is_early].min(0)
    with np.errstate(all="ignore"):
        return np.where(early == 0, 1, 1 + (late - early) / abs(early))  # a plugged loss can be negative


def trivial_metrics(targets: Float[np.ndarray, "output row"], data: DataShape) -> dict[str, float]:
    """Scores a model that always predicts the commonest class of the training rows, or their mean."""
    facts = TargetFacts.of(targets, data, np.ones(data.n_outputs))
    if data.classes:
        is_commonest = np.arange(data.n_outputs) == facts.total[0].argmax()
        sums = np.where(is_commonest, facts.total, 0)
    else:
        training_mean = facts.total[0, :, None] / data.n_train
        by_split = []
        for rows in data.slices().values():
            errors = targets[:, rows] - training_mean
            by_split.append(np.concatenate([(errors**2).sum(1), abs(errors).sum(1)]))
        sums = np.stack(by_split)
    sums = np.pad(sums, [(0, 0), (1, 0)], constant_values=np.nan)  # such a model has no loss
    metrics = measure(data, facts, sums)
    if data.has_auc:
        metrics |= {f"{split}_{AUC}": np.array(AUC_OF_CHANCE) for split, _ in data.splits}
    return {name: float(value) for name, value in metrics.items() if np.isfinite(value)}
