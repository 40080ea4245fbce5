"""Hara and Nakayama's task: tell sums of sines apart by their frequencies."""

from __future__ import annotations

import json
import math
from typing import TYPE_CHECKING

import numpy as np

from sweep._util.randomness import stream
from sweep.data.dataset import DataShape, generated_splits
from sweep.settings.values import Settings

if TYPE_CHECKING:
    from sweep.data.dataset import Rows


def shape(settings: Settings) -> DataShape:
    n_classes = len(json.loads(settings["frequencies"]))
    classes = tuple(range(1, n_classes + 1))
    return DataShape(settings["samples"], n_classes, generated_splits(settings), classes)


def draw(settings: Settings, seed: int, split: str, count: int) -> tuple[Rows, Rows]:
    """Draws the signals of one split, and their one-hot classes.

    Noise has its own stream, so clean and noisy runs of one seed share their signals.
    """
    frequencies = json.loads(settings["frequencies"])  # a list for each class, in hertz
    n_classes = len(frequencies)
    max_sines = max(map(len, frequencies))

    # Each group of `n_classes` rows holds every class once, in an order that differs between seeds.
    n_groups = math.ceil(count / n_classes)
    sort_keys = stream(f"{split} classes", seed).random_sample((n_groups, n_classes))
    labels = sort_keys.argsort(axis=1).ravel()[:count]

    uniform = stream(f"{split} signals", seed).random_sample((count, max_sines, 2))
    amplitude = 1 - uniform[..., 0]
    phase = 2 * np.pi * uniform[..., 1]
    # a sin(x + p) = a cos(p) sin(x) + a sin(p) cos(x), so a class's signals are two matrix products.
    sine_weights = amplitude * np.cos(phase)
    cosine_weights = amplitude * np.sin(phase)

    times = settings["sample_period"] * np.arange(1, settings["samples"] + 1)
    signals = np.empty((count, len(times)))
    for label, hertz in enumerate(frequencies):
        in_class = labels == label
        angles = 2 * np.pi * np.outer(hertz, times)
        sines = sine_weights[in_class, : len(hertz)] @ np.sin(angles)
        cosines = cosine_weights[in_class, : len(hertz)] @ np.cos(angles)
        signals[in_class] = sines + cosines

    noise = settings["noise" if split == "train" else "test_noise"]
    if noise:
        signals += noise * stream(f"{split} noise", seed).uniform(-1, 1, signals.shape)
    return signals, np.eye(n_classes)[labels]
