"""The area under the ROC curve, for many runs at once.

Each row's label is packed into the low bits of its sort key, so one sort of integers does all the work.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int

AUC_OF_CHANCE = 0.5

_BLOCK_BITS = 8  # of a sort key, which hold the row's block
_BLOCK_MASK = (1 << _BLOCK_BITS) - 1


def auc(
    scores: Float[np.ndarray, "run row"], is_positive: Bool[np.ndarray, "row"]
) -> Float[np.ndarray, "run"]:
    """Computes each run's chance that a positive row scores above a negative one. A tie counts half."""
    n_pairs = int(is_positive.sum()) * int((~is_positive).sum())
    if not n_pairs:
        return np.full(len(scores), np.nan)
    ranks = _as_integers(scores)
    lead = _count_wins(ranks, is_positive) - _count_wins(ranks, ~is_positive)
    return np.where(np.isnan(scores).any(1), np.nan, (n_pairs + lead) / (2 * n_pairs))


def placements_by_block(
    scores: Float[np.ndarray, "run row"],
    is_positive: Bool[np.ndarray, "row"],
    blocks: Int[np.ndarray, "row"],
    n_blocks: int,
) -> Float[np.ndarray, "block run"]:
    """Sums, over each block, the share of all pairs that its rows have in the right order."""
    ranks = _as_integers(scores)
    n_positive = is_positive.sum()
    n_negative = len(blocks) - n_positive
    first_bin_of_run = n_blocks * np.arange(len(scores))[:, None]
    counts = np.zeros(len(scores) * n_blocks)
    for flip in (0, 1):  # ties go to the positive row, and then to the negative one
        # From high bits to low, a key holds the rank, the label and the block.
        keys = np.sort(ranks << (_BLOCK_BITS + 1) | (is_positive ^ flip) << _BLOCK_BITS | blocks)
        positive = (keys >> _BLOCK_BITS & 1) ^ flip
        positives_so_far = positive.cumsum(1)
        negatives_so_far = np.arange(1, len(blocks) + 1) - positives_so_far
        in_order = np.where(positive, negatives_so_far, n_positive - positives_so_far)
        bins = first_bin_of_run + (keys & _BLOCK_MASK)
        counts += np.bincount(bins.ravel(), in_order.ravel(), len(counts))
    return counts.reshape(-1, n_blocks).T / (2 * n_positive * n_negative)


def _count_wins(
    ranks: Int[np.ndarray, "run row"], is_chosen: Bool[np.ndarray, "row"]
) -> Int[np.ndarray, "run"]:
    """Counts the pairs of a chosen row and an unchosen one in which the chosen one ranks no lower."""
    keys = np.sort(ranks << 1 | is_chosen)  # the label travels with its row, and breaks ties
    rows_below_chosen = (keys & 1) @ np.arange(keys.shape[1])
    n_chosen = int(is_chosen.sum())
    pairs_of_chosen = n_chosen * (n_chosen - 1) // 2
    return rows_below_chosen - pairs_of_chosen


def _as_integers(scores: Float[np.ndarray, "run row"]) -> Int[np.ndarray, "run row"]:
    """Maps float32 scores to integers in the same order, with bits to spare."""
    bits = (scores + np.float32(0)).view(np.int32)  # adding 0 makes -0 equal to 0
    # A negative float's bits rise as it falls, so all but its sign are flipped.
    return (bits ^ (bits >> 31 & 0x7FFFFFFF)).astype(np.int64)
