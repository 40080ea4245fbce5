"""Turns the outputs of a classifier that was not trained on logits into probabilities."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from jaxtyping import Float


def nearest_probabilities(outputs: Float[np.ndarray, "row class"]) -> Float[np.ndarray, "row class"]:
    """Projects each row onto the probability simplex.

    All of a row's outputs are lowered by the same amount, such that those which stay positive sum to 1.
    The ONNX export traces this function too, so it may only use what `onnx_numpy` has rules for.
    """
    descending = -np.sort(-outputs, axis=1)
    # For each k, the amount that would make the k largest outputs sum to 1. The greatest is the right one.
    shifts = (np.cumsum(descending, axis=1) - 1) / np.arange(1, outputs.shape[1] + 1)
    return np.maximum(outputs - np.max(shifts, axis=1, keepdims=True), 0)
