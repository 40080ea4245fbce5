"""What passes between the parent and a worker: a tile of runs out, their results back."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from sweep.planning.program import Program
from sweep.settings.architecture import hidden_widths
from sweep.settings.values import Settings
from sweep.tasks.dataset import DataShape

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
        return max(1, min(self.record, self.epochs))

    def recorded_epochs(self) -> list[int]:
        """Consecutive at first, then further apart, up to about three times the mean gap."""
        count = self.n_recorded
        return [k + (self.epochs - count) * k**3 // count**3 for k in range(1, count + 1)]


class Blueprint(NamedTuple):
    """A network as its cell describes it, unpadded."""

    widths: tuple[int, ...]
    activation: str
    output_activation: str
    init: str

    @classmethod
    def of(cls, settings: Settings, n_inputs: int, n_outputs: int) -> Blueprint:
        widths = (n_inputs, *hidden_widths(settings["hidden"]), n_outputs)
        return cls(widths, settings.get("activation", ""), settings["output_activation"], settings["init"])


@dataclass(frozen=True)
class Tile:
    """Runs that train in lockstep."""

    program: Program
    timeline: Timeline
    cell_ids: list[str]
    seeds: Int[np.ndarray, "run"]
    folds: Int[np.ndarray, "run"]
    numbers: dict[str, Float[np.ndarray, "*run"]]  # hyperparameters; a scalar holds for every run
    options: dict[str, Float[np.ndarray, "run"]]  # those of plug-ins
    blueprints: list[Blueprint]
    blueprint_of_run: Int[np.ndarray, "run"]
    sources: tuple[Hashable, ...]  # references, never the rows
    source_of_run: Int[np.ndarray, "run"]
    span: int  # the most steps to take between two looks at the clock


class Paused(NamedTuple):
    """A long tile hands back its state now and then. Sent out again, it goes on as if never paused."""

    step: int
    progress: float  # 0 to 1
    state: Any  # weights and optimizer state, as NumPy arrays
    records: list[Any]
    best: Any  # the weights to keep so far
