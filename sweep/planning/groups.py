"""The runs that share a program, held as arrays so that cutting a tile needs no Python work per run."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from sweep.grid import Cell
from sweep.planning.program import SHAREABLE, Program, Recipe
from sweep.planning.tile import Blueprint, Tile, Timeline
from sweep.settings.architecture import hidden_widths
from sweep.settings.registry import SCHEDULES
from sweep.settings.values import Settings
from sweep.tasks import DataShape, data_key

if TYPE_CHECKING:
    from jaxtyping import Int

Key = TypeVar("Key", bound=Hashable)

_PER_RUN = ("learning_rate", "weight_decay", "clip_norm", "dropout", "warmup", "init_scale", "bias_scale")


def blueprint_of(settings: Settings, data: DataShape) -> Blueprint:
    widths = data.widths(hidden_widths(settings["hidden"]))
    return Blueprint(widths, settings.get("activation", ""), settings["output_activation"], settings["init"])


def timeline_of(settings: Settings) -> Timeline:
    return Timeline(settings["epochs"], settings["record"], settings["save_weights"])


class Group:
    """Runs are ordered by timeline and then by data set, so that a tile needs few data sets."""

    def __init__(self, recipe: Recipe, cells: Sequence[Cell], first_runs: Int[np.ndarray, "cell"]) -> None:
        """`first_runs` gives the position of each cell's first run in the whole grid."""
        settings = [cell.settings for cell in cells]
        self._ids = np.array([cell.id for cell in cells], object)
        self._numbers = _numbers(settings)
        self._blueprints, self._blueprint_of_cell = _factorize(
            blueprint_of(each, recipe.family.data) for each in settings
        )
        self._data_keys, data_of_cell = _factorize(map(data_key, settings))
        timelines, timeline_of_cell = _factorize(map(timeline_of, settings))

        counts = np.array([len(cell.seeds) for cell in cells])
        self._cell = np.repeat(np.arange(len(cells)), counts)
        self._seed = np.concatenate([np.array(cell.seeds, np.int64) for cell in cells])
        self.source = data_of_cell[self._cell] << 32 | self._seed
        self.position = np.arange(len(self._cell)) + np.repeat(
            first_runs - (counts.cumsum() - counts), counts
        )
        timeline = timeline_of_cell[self._cell]
        order = np.lexsort((self.source, timeline))
        self.runs = dict(zip(timelines, np.split(order, np.bincount(timeline).cumsum()[:-1]), strict=True))

    def tile(self, program: Program, timeline: Timeline, runs: Int[np.ndarray, "run"], span: int) -> Tile:
        cells = self._cell[runs]
        blueprints, blueprint_of_run = np.unique(self._blueprint_of_cell[cells], return_inverse=True)
        sources, source_of_run = np.unique(self.source[runs], return_inverse=True)
        return Tile(
            program,
            timeline,
            self._ids[cells].tolist(),
            self._seed[runs],
            {name: values[cells] if values.ndim else values for name, values in self._numbers.items()},
            [self._blueprints[index] for index in blueprints],
            blueprint_of_run,
            [(self._data_keys[source >> 32], source & 0xFFFFFFFF) for source in sources.tolist()],
            source_of_run,
            span,
        )


def _numbers(settings: Sequence[Settings]) -> dict[str, np.ndarray]:
    numbers = {name: np.array([each.get(name, 0.0) for each in settings]) for name in _PER_RUN + SHAREABLE}
    numbers["schedule"] = np.array([SCHEDULES.index(each["schedule"]) for each in settings])
    return numbers | {name: np.array(numbers[name][0]) for name in SHAREABLE if np.ptp(numbers[name]) == 0}


def _factorize(keys: Iterable[Key]) -> tuple[list[Key], Int[np.ndarray, "cell"]]:
    index: dict[Key, int] = {}
    codes = [index.setdefault(key, len(index)) for key in keys]
    return list(index), np.array(codes, np.int64)
