"""The runs that share a program, held as arrays so that cutting a tile needs no Python work per run."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sweep.data.dataset import DataShape
from sweep.grid import Cell
from sweep.settings.model import ModelSpec
from sweep.settings.registry import SCHEDULES
from sweep.settings.values import Settings
from sweep.spec.program import SHAREABLE, Program, StepSpec
from sweep.spec.results import NEVER, RunNames
from sweep.spec.tile import Tile, Timeline

if TYPE_CHECKING:
    from jaxtyping import Int


_PER_RUN = ("learning_rate", "weight_decay", "clip_norm", "dropout", "warmup", "init_scale", "bias_scale")


class Lot(NamedTuple):
    """A cell's runs on one fold: all of them, or a shard's."""

    cell: Cell
    fold: int  # 0 where there are no folds
    first_run: int  # its position in the whole grid
    seeds: tuple[int, ...]

    @property
    def positions(self) -> slice:
        stride = len(self.cell.data.shapes)
        return slice(self.first_run, self.first_run + len(self.seeds) * stride, stride)

    def some(self, start: int, stop: int) -> Lot:
        return self._replace(
            first_run=self.first_run + start * self.positions.step, seeds=self.seeds[start:stop]
        )

    @property
    def shape(self) -> DataShape:
        return self.cell.data.shapes[self.fold]

    @property
    def timeline(self) -> Timeline:
        settings = self.cell.training
        return Timeline(
            settings["epochs"],
            settings["record"],
            settings["save_weights"],
            settings["keep"] == "best",
            DataShape(0, *self.shape[1:]),
        )


def lots_of(cells: Iterable[Cell]) -> list[Lot]:
    lots, first_run = [], 0
    for cell in cells:
        lots += [Lot(cell, fold, first_run + fold, cell.seeds) for fold in range(len(cell.data.shapes))]
        first_run += cell.n_runs
    return lots


class Group:
    """Runs are ordered by timeline and then by data set, so that a tile needs few data sets."""

    def __init__(self, spec: StepSpec, lots: Sequence[Lot]) -> None:
        settings = [lot.cell.training for lot in lots]
        self._ids = np.array([lot.cell.id for lot in lots], object)
        self._folds = np.array([lot.fold if "folds" in lot.cell.settings else NEVER for lot in lots])
        self._numbers = _numbers(settings)
        traced = sorted({name for plugin in spec.plugins for name in plugin.traced})
        self._options = {name: _values(settings, name) for name in traced}
        self._blueprints, self._blueprint_of_lot = _factorize(
            ModelSpec.of(lot.cell.training, lot.shape.n_inputs, lot.shape.n_outputs) for lot in lots
        )
        self._data, data_of_lot = _factorize((lot.cell.data, lot.fold) for lot in lots)
        timelines, timeline_of_lot = _factorize(lot.timeline for lot in lots)

        counts, strides, first_runs = np.array(
            [(len(lot.seeds), len(lot.cell.data.shapes), lot.first_run) for lot in lots]
        ).T
        self._lot = np.repeat(np.arange(len(lots)), counts)
        self._seed = np.concatenate([np.array(lot.seeds, np.int64) for lot in lots])
        self.source = data_of_lot[self._lot] << 32 | (0 if spec.compile_key.is_table else self._seed)
        place = np.arange(len(self._lot)) - (counts.cumsum() - counts)[self._lot]
        self.position = first_runs[self._lot] + place * strides[self._lot]
        timeline = timeline_of_lot[self._lot]
        order = np.lexsort((self.source, timeline))
        self.runs = dict(zip(timelines, np.split(order, np.bincount(timeline).cumsum()[:-1]), strict=True))

    def tile(self, program: Program, timeline: Timeline, runs: Int[np.ndarray, "run"], span: int) -> Tile:
        lots = self._lot[runs]
        blueprints, blueprint_of_run = np.unique(self._blueprint_of_lot[lots], return_inverse=True)
        sources, source_of_run = np.unique(self.source[runs], return_inverse=True)
        places = ((*self._data[source >> 32], source & 0xFFFFFFFF) for source in sources.tolist())
        return Tile(
            program,
            timeline,
            RunNames(self._ids[lots].tolist(), self._seed[runs], self._folds[lots]),
            {name: values[lots] if values.ndim else values for name, values in self._numbers.items()},
            {name: values[lots] for name, values in self._options.items()},
            [self._blueprints[index] for index in blueprints],
            blueprint_of_run,
            tuple(data.reference(fold, seed) for data, fold, seed in places),
            source_of_run,
            span,
        )


def _values(settings: Sequence[Settings], name: str) -> np.ndarray:
    """0 where it is no number: an option can be text to another plug-in."""
    return np.array([value if isinstance(value := each.get(name), float) else 0.0 for each in settings])


def _numbers(settings: Sequence[Settings]) -> dict[str, np.ndarray]:
    numbers = {name: _values(settings, name) for name in _PER_RUN + SHAREABLE}
    numbers["schedule"] = np.array([SCHEDULES.index(each["schedule"]) for each in settings])
    numbers["is_balanced"] = np.array([each.get("class_weight") == "balanced" for each in settings])
    return numbers | {name: np.array(numbers[name][0]) for name in SHAREABLE if np.ptp(numbers[name]) == 0}


def _factorize[Key: Hashable](keys: Iterable[Key]) -> tuple[list[Key], Int[np.ndarray, "lot"]]:
    index: dict[Key, int] = {}
    codes = [index.setdefault(key, len(index)) for key in keys]
    return list(index), np.array(codes, np.int64)
