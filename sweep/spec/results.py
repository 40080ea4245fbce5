"""The runs of one tile, finished or paused, as they pass between the engine and the store."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from jaxtyping import Float, Int, Shaped

NEVER = -1


class Ragged(NamedTuple):
    """A vector per run, end to end."""

    values: np.ndarray
    lengths: Int[np.ndarray, "run"]

    @classmethod
    def of(cls, padded: np.ndarray, lengths: Int[np.ndarray, "run"]) -> Ragged:
        """Takes the first `lengths` entries of each row."""
        return cls(padded[np.arange(padded.shape[1]) < lengths[:, None]], lengths)


class RunNames(NamedTuple):
    """The parts of each run's id."""

    cell_ids: list[str]
    seeds: Int[np.ndarray, "run"]
    folds: Int[np.ndarray, "run"]  # NEVER where a run has none

    @property
    def key(self) -> Hashable:
        """Tells the tiles of one sweep apart, and a tile from its halves."""
        return self.cell_ids[0], int(self.seeds[0]), int(self.folds[0]), len(self.seeds)


class ExtraResults(NamedTuple):
    """The extra metrics of a finished tile."""

    versions: dict[str, Shaped[np.ndarray, "run"]]  # as in `RunMetrics`
    values: dict[str, Float[np.ndarray, "run"]]  # this and the next are by column
    curves: dict[str, Float[np.ndarray, "run epoch"]]


class Results(NamedTuple):
    """What a finished tile hands back. NaN marks a value that a run does not have."""

    names: RunNames
    diverged_epoch: Int[np.ndarray, "run"]  # this and the next are NEVER where a run has none
    best_epoch: Int[np.ndarray, "run"]
    metrics: dict[str, Float[np.ndarray, "run"]]
    blocks: dict[str, Float[np.ndarray, "run entry"]]  # of a table's validation and test metrics
    epochs: list[int]
    curves: dict[str, Float[np.ndarray, "run epoch"]]
    model: dict[str, Ragged]  # weights and scalers; empty unless they are to be saved
    extras: ExtraResults
    layout: str  # that trained them, from `Program.rounding`
    causes: Shaped[np.ndarray, "run"] | None = None  # of divergence, in UTF-8. Empty where none is known

    @property
    def nbytes(self) -> int:
        arrays = [
            *self.metrics.values(),
            *self.blocks.values(),
            *self.curves.values(),
            *self.extras.curves.values(),
            *(ragged.values for ragged in self.model.values()),
        ]
        return sum(array.nbytes for array in arrays)


class Paused(NamedTuple):
    """The state that a long tile hands back now and then. Its runs can go on anywhere, as if never paused."""

    step: int
    progress: float  # 0 to 1
    arrays: dict[str, np.ndarray]  # runs first: weights, the optimizer's state, and the records so far

    def of_runs(self, runs: slice) -> Paused:
        return self._replace(arrays={name: values[runs] for name, values in self.arrays.items()})


class Checkpoint(NamedTuple):
    """A stored `Paused`, which is read only when its runs are sent out."""

    progress: float
    load: Callable[[Int[np.ndarray, "run"]], Paused | None]  # those of its rows


class Saved(NamedTuple):
    """Where the runs of a grid were left."""

    checkpoints: list[Checkpoint]
    checkpoint: Int[np.ndarray, "run"]  # an index into those, or NEVER
    row: Int[np.ndarray, "run"]
