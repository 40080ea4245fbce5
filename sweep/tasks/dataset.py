"""What a task gives the engine."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sweep.settings.registry import CLASSIFICATION, REGRESSION
from sweep.settings.values import Settings

if TYPE_CHECKING:
    from jaxtyping import Float, Int

    Rows = Float[np.ndarray, "row column"]


class DataShape(NamedTuple):
    """What is known of a task's data before any of it is made."""

    n_inputs: int
    n_outputs: int
    splits: tuple[tuple[str, int], ...]  # the row count of each split that has rows, training first
    classes: tuple[int, ...] = ()

    @property
    def problem(self) -> str:
        return CLASSIFICATION if self.classes else REGRESSION

    @property
    def n_train(self) -> int:
        return self.splits[0][1]

    @property
    def n_rows(self) -> int:
        return sum(count for _, count in self.splits)

    def widths(self, hidden: tuple[int, ...]) -> tuple[int, ...]:
        """Of a network for this data: its inputs, these hidden layers and its outputs."""
        return (self.n_inputs, *hidden, self.n_outputs)


class Scaler(NamedTuple):
    center: Float[np.ndarray, "column"]
    spread: Float[np.ndarray, "column"]

    @classmethod
    def fit(cls, scale: str, rows: Rows) -> Scaler:
        if scale == "none":
            return cls(np.zeros(rows.shape[1]), np.ones(rows.shape[1]))
        extent = np.ptp(rows, axis=0)
        center, spread = (rows.min(0), extent) if scale == "minmax" else (rows.mean(0), rows.std(0))
        return cls(center, np.where(extent > 0, spread, 1.0))

    def apply(self, rows: Rows) -> Rows:
        """Scales in float64, so that a large offset costs no precision, then casts to float32."""
        with np.errstate(over="ignore"):  # rows too large for float32 make their runs diverge
            return ((rows - self.center) / self.spread).astype(np.float32)

    def undo(self, rows: Rows) -> Rows:
        return rows * self.spread + self.center


class Dataset(NamedTuple):
    inputs: Rows
    targets: Rows  # one-hot for classes
    splits: dict[str, Int[np.ndarray, "row"]]
    input_scaler: Scaler
    target_scaler: Scaler


class Task(NamedTuple):
    """A generated task. Its rows come in random order, so runs need no shuffle of their own."""

    shape: Callable[[Settings], DataShape]
    draw: Callable[[Settings, int, str, int], tuple[Rows, Rows]]  # settings, seed, split, row count

    def generate(self, settings: Settings, seed: int) -> Dataset:
        shape = self.shape(settings)
        inputs, targets = zip(*(self.draw(settings, seed, *split) for split in shape.splits), strict=True)
        names, counts = zip(*shape.splits, strict=True)
        return Dataset(
            np.concatenate(inputs),
            np.concatenate(targets),
            dict(
                zip(names, np.split(np.arange(shape.n_rows), np.cumsum(counts[:-1], dtype=int)), strict=True)
            ),
            Scaler.fit(settings["scale"], inputs[0]),
            Scaler.fit("none" if shape.classes else settings["scale"], targets[0]),
        )


def generated_splits(settings: Settings) -> tuple[tuple[str, int], ...]:
    return tuple((split, settings[f"n_{split}"]) for split in ("train", "test") if settings[f"n_{split}"])
