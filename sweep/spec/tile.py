"""What the parent sends a worker: a tile of runs."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from sweep.data.dataset import DataShape
from sweep.settings.resolve import count_records
from sweep.spec.model import RunModels, RunSettings
from sweep.spec.program import Program
from sweep.spec.results import RunNames

if TYPE_CHECKING:
    import numpy as np
    from jaxtyping import Float, Int


class Timeline(NamedTuple):
    """What the runs of a tile share although no program depends on it."""

    epochs: int
    record: int
    save_weights: bool
    keeps_best: bool
    data: DataShape  # but for its inputs, in which runs may differ

    @property
    def n_recorded(self) -> int:
        return max(1, count_records(self.record, self.epochs))

    def recorded_epochs(self) -> list[int]:
        """Lists the epochs at which runs are evaluated.

        They are consecutive at first, and then further apart, up to about three times the mean gap.
        """
        count = self.n_recorded
        n_skipped = self.epochs - count  # by record k, the share (k / count)³ of them has been skipped
        return [k + n_skipped * k**3 // count**3 for k in range(1, count + 1)]


@dataclass(frozen=True)
class Tile:
    """Runs that train in lockstep."""

    program: Program
    timeline: Timeline
    names: RunNames
    hyperparams: dict[str, Float[np.ndarray, "*run"]]  # a scalar holds for every run
    options: dict[str, Float[np.ndarray, "run"]]  # those of plug-ins
    models: RunModels
    sources: tuple[Hashable, ...]  # references, never the rows
    source_of_run: Int[np.ndarray, "run"]
    max_span: int  # the most steps to take between two looks at the clock

    @property
    def run_settings(self) -> RunSettings:
        return RunSettings(self.models, self.seeds, self.hyperparams, self.options)

    @property
    def seeds(self) -> Int[np.ndarray, "run"]:
        return self.names.seeds
