"""Pomerat, Segev and Datta's task: fit a random polynomial of one variable."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from sweep._util.randomness import stream
from sweep.data.dataset import DataShape, generated_splits
from sweep.settings.values import Settings

if TYPE_CHECKING:
    from sweep.data.dataset import Rows


def shape(settings: Settings) -> DataShape:
    return DataShape(1, 1, generated_splits(settings))


def draw(settings: Settings, seed: int, split: str, count: int) -> tuple[Rows, Rows]:
    """Draws the x and the noisy y of one split.

    One seed keeps its x, its noise and its lower coefficients at every degree.
    """
    coefficients = stream("coefficients", seed).standard_normal(settings["degree"] + 1)
    normal = stream(f"{split} points", seed).standard_normal((count, 2))
    x = settings["x_std"] * normal[:, :1]
    noise = settings["noise"] * normal[:, 1:]
    return x, np.polyval(coefficients[::-1], x) + noise
