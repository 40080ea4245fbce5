"""An expanded grid and its cells, as the planner and the store receive them."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from sweep.data.dataset import DataShape
from sweep.data.tasks.source import Data
from sweep.plugins.packing import Bound
from sweep.settings.model import CellModel
from sweep.settings.values import Settings


class ExtraMetric(NamedTuple):
    """A metric that a grid's `metrics` asks for. It is no part of any id."""

    name: str  # of its column, after the split's if it needs rows
    needs_rows: bool
    plugin: Bound | None = None  # None for a built-in one


@dataclass(slots=True)
class Cell:
    """One combination of settings. It is trained once for each seed and fold."""

    id: str
    data: Data
    settings: Settings  # as results show them
    training: Settings  # the network's and its training's settings as ids hash them: plug-ins by fingerprint
    plugins: tuple[Bound, ...]
    labels: dict[str, str]  # its case on each axis that only names its cases
    seeds: tuple[int, ...]
    models: tuple[CellModel, ...]  # for each fold, since folds can differ in their inputs
    metrics: tuple[ExtraMetric, ...]

    @property
    def model(self) -> CellModel:
        """The cell's model, on the fold with the most inputs."""
        return max(self.models, key=lambda model: model.n_inputs)

    def model_on(self, shape: DataShape) -> CellModel:
        """Returns the cell's model on a fold of this shape."""
        return next(model for model in self.models if model.n_inputs == shape.n_inputs)

    @property
    def n_runs(self) -> int:
        return len(self.seeds) * len(self.data.shapes)


@dataclass(frozen=True)
class Grid:
    """All the cells of a sweep, and what is needed to label their results and to run them again."""

    name: str
    axes: list[str]  # settings and labels, in the order written, and then the sampled settings
    cells: list[Cell]
    nested: dict[str, list[str]]  # for each column that a nested axis decides, the axes that enclose it
    labels: list[str]  # the axes that only name their cases
    sampled: list[str]  # the settings that [sample] draws
    options: dict[str, str]  # the settings that its plug-ins add, each with its plug-in's role
    probes: dict[str, list[Any]]  # each plugged activation's and model's values at fixed points
    functions: dict[str, str]  # a hash of the code of each plug-in
    sources: dict[str, str]  # and its source text, with that of its helpers
    folders: list[Path]  # where its plug-ins were looked for first
    n_merged: int  # combinations that differ from an earlier one only in the name of a file or function
    recipe: dict[str, Any] = field(default_factory=dict)  # the grid and overrides as the user gave them

    @property
    def n_runs(self) -> int:
        return sum(cell.n_runs for cell in self.cells)

    @property
    def data(self) -> list[Data]:
        """The distinct data sets of its cells, in order of first use."""
        return list(dict.fromkeys(cell.data for cell in self.cells))
