"""Metrics from the evaluation's sums, in float64 on the host."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sweep.data.dataset import DataShape
from sweep.settings.columns import class_measures, target_measures

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int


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
    measures = measures_of(data, facts, np.array([count for _, count in data.splits]), sums)
    return {
        f"{split}_{name}": values[..., index]
        for index, (split, _) in enumerate(data.splits)
        for name, values in measures.items()
    }


def measures_of(
    data: DataShape, facts: TargetFacts, n_rows: np.ndarray, sums: Float[np.ndarray, "*sample sum"]
) -> dict[str, Float[np.ndarray, "*sample"]]:
    """Computes each measure for any samples of rows. `facts` and `n_rows` broadcast against the sums."""
    with np.errstate(all="ignore"):
        measures = {"loss": sums[..., 0] / n_rows}
        if data.classes:
            hits = sums[..., 1:]
            by_class = hits / facts.total
            measures["accuracy"] = hits.sum(-1) / n_rows
            measures["balanced_accuracy"] = np.nansum(by_class, axis=-1) / (facts.total > 0).sum(-1)
            measures.update(zip(class_measures(data.classes), np.moveaxis(by_class, -1, 0), strict=False))
            return measures
        squared, absolute = np.split(sums[..., 1:] / n_rows[..., None], 2, axis=-1)
        squared, absolute, varies = squared * facts.spread**2, absolute * facts.spread, facts.variance > 0
        r2 = np.where(varies, 1 - squared / facts.variance, np.nan)
        measures["rmse"] = np.sqrt(squared.mean(-1))
        measures["mae"] = absolute.mean(-1)
        measures["r2"] = np.where(varies, r2, 0).sum(-1) / varies.sum(-1)
        if names := target_measures(range(data.n_outputs)):
            by_target = np.concatenate([np.sqrt(squared), absolute, r2], axis=-1)
            measures.update(zip(names, np.moveaxis(by_target, -1, 0), strict=True))
    return measures


def auc(
    scores: Float[np.ndarray, "run row"], is_positive: Bool[np.ndarray, "row"]
) -> Float[np.ndarray, "run"]:
    """Computes each run's chance that a positive row scores above a negative one. A tie counts half."""
    n_pairs, ranks = int(is_positive.sum()) * int((~is_positive).sum()), _as_integers(scores)
    if not n_pairs:
        return np.full(len(scores), np.nan)
    lead = _count_wins(ranks, is_positive) - _count_wins(ranks, ~is_positive)
    return np.where(np.isnan(scores).any(1), np.nan, (n_pairs + lead) / (2 * n_pairs))


def _count_wins(
    ranks: Int[np.ndarray, "run row"], is_chosen: Bool[np.ndarray, "row"]
) -> Int[np.ndarray, "run"]:
    """Counts the pairs of a chosen row and an unchosen one in which the chosen one ranks no lower."""
    keys = np.sort(ranks << 1 | is_chosen)  # the label travels with its row, and breaks ties
    n_chosen = int(is_chosen.sum())
    return (keys & 1) @ np.arange(keys.shape[1]) - n_chosen * (n_chosen - 1) // 2


def placements_by_block(
    scores: Float[np.ndarray, "run row"], is_positive: Bool[np.ndarray, "row"], blocks: np.ndarray, size: int
) -> Float[np.ndarray, "block run"]:
    """Sums, over each of `size` blocks, the share of all pairs that its rows have in the right order."""
    ranks, n_positive = _as_integers(scores), is_positive.sum()
    counts = np.zeros(len(scores) * size)
    for flip in (0, 1):  # ties go to the positive row, and then to the negative one
        keys = np.sort(ranks << 9 | (is_positive ^ flip) << 8 | blocks)
        positive = (keys >> 8 & 1) ^ flip
        positives_so_far = positive.cumsum(1)
        negatives_so_far = np.arange(1, len(blocks) + 1) - positives_so_far
        in_order = np.where(positive, negatives_so_far, n_positive - positives_so_far)
        places = size * np.arange(len(scores))[:, None] + (keys & 0xFF)
        counts += np.bincount(places.ravel(), in_order.ravel(), len(counts))
    return counts.reshape(-1, size).T / (2 * n_positive * (len(blocks) - n_positive))


def _as_integers(scores: Float[np.ndarray, "run row"]) -> Int[np.ndarray, "run row"]:
    """Maps float32 scores to integers in the same order, with bits to spare."""
    bits = (scores + np.float32(0)).view(np.int32)  # adding 0 makes -0 equal to 0
    return (bits ^ (bits >> 31 & 0x7FFFFFFF)).astype(np.int64)


def late_loss_ratio(losses: Float[np.ndarray, "epoch run"], epochs: np.ndarray) -> Float[np.ndarray, "run"]:
    """Divides the lowest loss of the last third of the epochs by the lowest before it, if there is one."""
    is_early = 3 * epochs <= 2 * epochs[-1]
    if not epochs[-1] or not is_early.any():
        return np.full(losses.shape[1], np.nan)
    before = losses[is_early].min(0)
    with np.errstate(all="ignore"):
        return np.where(before == 0, 1, 1 + (losses[~is_early].min(0) - before) / abs(before))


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
