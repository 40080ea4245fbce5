"""An expanded grid and its cells, as the planner and the store receive them."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sweep.data.tasks.source import Data
from sweep.plugins.packing import Bound
from sweep.settings.model import ModelSpec
from sweep.settings.values import Settings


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

    @property
    def model(self) -> ModelSpec:
        """The cell's model. Folds can differ in their inputs, and the largest counts."""
        shape = max(self.data.shapes)
        return ModelSpec.of(self.settings, shape.n_inputs, shape.n_outputs)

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
    probes: dict[str, list[Any]]  # each plug-in activation's values at fixed points
    functions: dict[str, str]  # a hash of the code of each plug-in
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
