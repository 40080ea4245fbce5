"""A tile's training rows on its device. There are a few ways to hold them, and a step reads all alike."""

from __future__ import annotations

import abc
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import jax
import numpy as np
from jax import Array

from sweep.engine.state import Run

if TYPE_CHECKING:
    from jaxtyping import Float, Int


def read(array: Array, *index: Any) -> Array:
    """Indexes an array without checking the bounds."""
    return array.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


@dataclass(frozen=True)
class TrainingRows(abc.ABC):
    inputs: Array
    targets: Array

    is_per_run: ClassVar[bool] = False  # whether a tile's arrays have an axis of runs

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_dataclass(cls, ["inputs", "targets"], [])

    def take(self, run: Run, rows: Any) -> tuple[Float[Array, "row unit"], Float[Array, "row unit"]]:
        """Returns one run's inputs and targets at some indices, or in a `jax.ds` slice."""
        return self._take(self.inputs, run, rows), self._take(self.targets, run, rows)

    @staticmethod
    def arrange(
        values: Float[np.ndarray, "source unit row"], source_of_run: Int[np.ndarray, "run"]
    ) -> np.ndarray:
        """Puts inputs or targets into this class's form."""
        return values.swapaxes(1, 2)

    @staticmethod
    @abc.abstractmethod
    def _take(values: Array, run: Run, rows: Any) -> Array: ...


class SourcesFirst(TrainingRows):
    """Holds the axes "source row unit"."""

    @staticmethod
    def _take(values: Array, run: Run, rows: Any) -> Array:
        return read(values, run.source, rows)


class Shuffled(TrainingRows):
    """Holds a table with the axes "source *row unit". Each run reads it through its own permutation."""

    @staticmethod
    def _take(values: Array, run: Run, rows: Any) -> Array:
        assert run.order is not None
        rows_per_source = math.prod(values.shape[1:-1])
        all_rows = values.reshape(-1, values.shape[-1])
        return read(all_rows, run.source * rows_per_source + read(run.order, rows))


class SourcesLast(TrainingRows):
    """Holds the axes "row unit source", so that one read of a batch serves all runs of a tile."""

    @staticmethod
    def arrange(
        values: Float[np.ndarray, "source unit row"], source_of_run: Int[np.ndarray, "run"]
    ) -> np.ndarray:
        return values.T

    @staticmethod
    def _take(values: Array, run: Run, rows: Any) -> Array:
        return read(read(values, rows), ..., run.source[None])[..., 0]


class CopyPerRun(TrainingRows):
    """Holds the axes "row unit run". It takes the most memory, and spares each step a gather."""

    is_per_run = True

    @staticmethod
    def arrange(
        values: Float[np.ndarray, "source unit row"], source_of_run: Int[np.ndarray, "run"]
    ) -> np.ndarray:
        return values.T.take(source_of_run, axis=-1)

    @staticmethod
    def _take(values: Array, run: Run, rows: Any) -> Array:
        return read(values, rows)
