"""Hara and Nakayama's task: tell sums of sines apart by their frequencies."""

from __future__ import annotations

import json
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
    """Noise has its own stream, so clean and noisy runs of one seed share their signals."""
    frequencies = json.loads(settings["frequencies"])
    n_classes, n_sines = len(frequencies), max(map(len, frequencies))
    # Each group of `n_classes` rows holds every class once, in an order that differs between seeds.
    ranks = stream(f"{split} classes", seed).random_sample((-(-count // n_classes), n_classes))
    labels = ranks.argsort(axis=1).ravel()[:count]
    uniform = stream(f"{split} signals", seed).random_sample((count, n_sines, 2))
    amplitude, phase = 1 - uniform[..., 0], 2 * np.pi * uniform[..., 1]
    sine_part, cosine_part = amplitude * np.cos(phase), amplitude * np.sin(phase)
    times = settings["sample_period"] * np.arange(1, settings["samples"] + 1)
    signals = np.empty((count, len(times)))
    for label, hertz in enumerate(frequencies):
        angles, part = 2 * np.pi * np.outer(hertz, times), np.s_[labels == label, : len(hertz)]
        signals[part[0]] = sine_part[part] @ np.sin(angles) + cosine_part[part] @ np.cos(angles)
    if noise := settings["noise" if split == "train" else "test_noise"]:
        signals += noise * stream(f"{split} noise", seed).uniform(-1, 1, signals.shape)
    return signals, np.eye(n_classes)[labels]
