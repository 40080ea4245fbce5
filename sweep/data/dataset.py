"""The shape of a task's data, its rows before they are scaled, and their scaling."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sweep.settings import metrics
from sweep.settings.registry import CLASSIFICATION, REGRESSION
from sweep.settings.values import Settings

if TYPE_CHECKING:
    from jaxtyping import Float

    Rows = Float[np.ndarray, "row column"]


class DataShape(NamedTuple):
    """What is known of a task's data before any of it is made."""

    n_inputs: int
    n_outputs: int
    splits: tuple[tuple[str, int], ...]  # the row count of each split that has rows, training first
    classes: tuple[int | str, ...] = ()  # as the parts name them
    is_table: bool = False  # all seeds share its rows

    @property
    def problem(self) -> str:
        return CLASSIFICATION if self.classes else REGRESSION

    @property
    def n_train(self) -> int:
        return self.splits[0][1]

    @property
    def n_rows(self) -> int:
        return sum(count for _, count in self.splits)

    @property
    def has_auc(self) -> bool:
        return metrics.has_auc(self.is_table, len(self.classes))

    def slices(self) -> dict[str, slice]:
        """Returns where each split lies when all of them are laid end to end."""
        slices = {}
        start = 0
        for split, count in self.splits:
            slices[split] = slice(start, start + count)
            start += count
        return slices


class Scaler(NamedTuple):
    """Shifts and scales each column."""

    center: Float[np.ndarray, "column"]
    spread: Float[np.ndarray, "column"]

    @classmethod
    def fit(cls, scale: str, rows: Rows) -> Scaler:
        """Fits the scaling that the setting `scale` names to these rows.

        Under "robust", the rows have been clipped already, and are then scaled as under "standard".
        """
        if scale == "none":
            return cls(np.zeros(rows.shape[1]), np.ones(rows.shape[1]))
        extent = np.ptp(rows, axis=0)
        if scale == "minmax":
            center = rows.min(0)
            spread = extent
        else:
            center = rows.mean(0)
            spread = rows.std(0)
        varies = (extent > 0) & (spread > 0)  # tiny squares underflow
        return cls(center, np.where(varies, spread, 1.0))

    def apply(self, rows: Rows) -> Rows:
        """Scales in float64, so that a large offset costs no precision, then casts to float32."""
        with np.errstate(over="ignore"):  # rows too large for float32 make their runs diverge
            return ((rows - self.center) / self.spread).astype(np.float32)

    def undo(self, rows: Rows) -> Rows:
        """Returns scaled rows to their own units."""
        return rows * self.spread + self.center


class Dataset(NamedTuple):
    """The rows of a generated task, with their scalers.

    They come in random order, so runs need no shuffle of their own.
    """

    inputs: Rows
    targets: Rows  # one-hot for classes
    splits: dict[str, slice]
    input_scaler: Scaler
    target_scaler: Scaler

    @classmethod
    def of(cls, inputs: Rows, targets: Rows, shape: DataShape, scale: str) -> Dataset:
        """Fits the scalers to the training rows. Classes are not scaled."""
        input_scaler = Scaler.fit(scale, inputs[: shape.n_train])
        target_scaler = Scaler.fit("none" if shape.classes else scale, targets[: shape.n_train])
        return cls(inputs, targets, shape.slices(), input_scaler, target_scaler)


def generated_splits(settings: Settings) -> tuple[tuple[str, int], ...]:
    """Returns `DataShape.splits` for a generated task, which has no validation rows."""
    return tuple((split, settings[f"n_{split}"]) for split in ("train", "test") if settings[f"n_{split}"])
