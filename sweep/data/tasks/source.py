"""The interfaces of a task: `Data` describes it to the planner, and a `Source` is its rows for the engine."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from sweep.data.dataset import DataShape, Scaler
from sweep.data.scoring.measures import TargetFacts
from sweep.settings.values import Settings

if TYPE_CHECKING:
    from jaxtyping import Float, Int

_OVERHEAD_BYTES = 2000  # of a source, besides its rows


class Source(NamedTuple):
    """One data set, scaled, with the rows of its splits end to end on the last axis."""

    inputs: Float[np.ndarray, "unit row"]
    targets: Float[np.ndarray, "unit row"]
    facts: TargetFacts
    input_scaler: Scaler
    target_scaler: Scaler
    blocks: Int[np.ndarray, "row"] | None = None  # of a table. Those of training rows are not used

    @classmethod
    def of(
        cls,
        inputs: np.ndarray,
        input_scaler: Scaler,
        targets: np.ndarray,
        target_scaler: Scaler,
        shape: DataShape,
    ) -> Source:
        """Makes a source from inputs that are scaled already and targets that are not."""
        scaled = targets.astype(np.float32) if shape.classes else target_scaler.apply(targets.T).T
        facts = TargetFacts.of(targets, shape, target_scaler.spread)
        return cls(inputs, scaled, facts, input_scaler, target_scaler)

    @property
    def nbytes(self) -> int:
        return self.inputs.nbytes + self.targets.nbytes + _OVERHEAD_BYTES


class Data(Hashable, Protocol):
    """What the cells with the same data settings train on."""

    @property
    def settings(self) -> Settings:
        """The data settings, as results show them."""

    @property
    def content(self) -> Settings:
        """The data settings, as ids hash them: with digests in place of paths and names."""

    @property
    def facts(self) -> Settings:
        """The properties of the data that other settings may depend on."""

    @property
    def id(self) -> str | None:
        """A hash, equal where the same rows and targets are scored. None if the settings say it all."""

    @property
    def shapes(self) -> tuple[DataShape, ...]:
        """The shape of each fold, or the only shape if there are no folds."""

    @property
    def classes(self) -> tuple[Any, ...]: ...

    def reference(self, fold: int, seed: int) -> Hashable:
        """Returns a key that stands for a run's source in its tile."""


def data_facts(shape: DataShape, full_batch: int) -> Settings:
    """Builds `Data.facts`. `full_batch` is the batch size that takes all the training rows."""
    return {"problem": shape.problem, "full_batch": full_batch, "has_validation": "val" in dict(shape.splits)}


class CacheMiss(NamedTuple):
    """A worker's answer to a tile whose data or plug-ins it lacks. The tile comes again, with them."""

    wanted: list[str]
