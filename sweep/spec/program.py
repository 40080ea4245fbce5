"""The static side of training: all that costs a compile when it changes."""

from __future__ import annotations

import functools
import json
from collections.abc import Hashable
from typing import TYPE_CHECKING, Literal, NamedTuple

from sweep._util.integers import ceil_div
from sweep.data.dataset import DataShape
from sweep.plugins.packing import Bound
from sweep.settings.hyperparams import features_of
from sweep.settings.model import CellModel, OwnModel
from sweep.settings.registry import OPTIMIZERS, SCHEDULES, optimizer_entry
from sweep.spec.model import PaddedModel, ProgramModel

if TYPE_CHECKING:
    from sweep.grid import Cell

FULL = 0  # the batch size of runs that read all their training rows at every step

LayoutName = Literal["lanes", "vmap", "serial", "kernel"]

_MOST_VALUES_TWICE = 4 << 20


class CompileKey(NamedTuple):
    """What cells must agree on to share a program."""

    n_outputs: int
    has_classes: bool
    is_table: bool
    depth: int
    model: Hashable  # a user's model, or the kinds of arrays that the MLP has
    loss: str  # or the objective
    optimizer: str
    own_schedule: str  # empty for the built-in ones, which share a program
    nesterov: bool
    is_clipped: bool
    batch_size: int
    exact_widths: tuple[int, ...]  # where padding would show, as to a user's optimizer or objective

    @property
    def is_shuffled(self) -> bool:
        """Whether each run reads shared rows in an order of its own."""
        return self.is_table and self.batch_size != FULL


class LayoutConfig(NamedTuple):
    """What a cost model chooses of a program. None of it changes a result beyond rounding."""

    layout: LayoutName
    runs: int  # per tile; a short tile is filled up with copies of its last run
    chunk: int = 0  # the rows of a batch that are worked on at once; 0 asks for all
    rows_per_run: bool = False  # in lanes, each run has its own copy of the training rows
    unroll: int = 1  # steps per turn of the loop
    transposed_from: int = 0  # in serial, the first layer that has its rows on the last axis
    threads: int = 1  # in a kernel, those that share a run


def parse_rounding(text: str) -> tuple[str, LayoutConfig]:
    """Returns the platform and the layout that `Program.rounding` has spelt."""
    platform, *fields = json.loads(text)
    return platform, LayoutConfig(*fields[: len(LayoutConfig._fields)])


class StepSpec(NamedTuple):
    """The arithmetic of a training step. A wider or richer one gives a cell the same result, more slowly."""

    compile_key: CompileKey
    model: ProgramModel
    features: tuple[str, ...]  # the settings that are on in some run. The step leaves out the others' code
    has_short_batch: bool  # whether some batch has fewer rows than `batch_size`
    n_train: int  # the capacity for training rows
    plugins: tuple[Bound, ...]

    @classmethod
    def of(cls, cell: Cell, data: DataShape) -> StepSpec:
        """Returns the least step that one cell needs on one fold."""
        settings = cell.training
        model = least_model(cell.model_on(data))
        can_be_padded = (
            isinstance(model, PaddedModel)
            and optimizer_entry(settings["optimizer"]).is_elementwise
            and all(plugin.role != "objective" for plugin in cell.plugins)
        )
        is_full_batch = settings["batch_size"] >= data.n_train
        compile_key = CompileKey(
            n_outputs=data.n_outputs,
            has_classes=bool(data.classes),
            is_table=data.is_table,
            depth=model.depth,
            model=model if isinstance(model, OwnModel) else (model.has_bias, model.learned),
            loss=settings["loss"],
            optimizer=settings["optimizer"],
            own_schedule="" if settings["schedule"] in SCHEDULES else settings["schedule"],
            nesterov=settings.get("nesterov", False),
            is_clipped=settings["clip_norm"] > 0,
            batch_size=FULL if is_full_batch else settings["batch_size"],
            exact_widths=() if can_be_padded else model.widths,
        )
        has_short_batch = not is_full_batch and data.n_train % settings["batch_size"] > 0
        return cls(compile_key, model, features_of(settings), has_short_batch, data.n_train, cell.plugins)

    @property
    def is_full_batch(self) -> bool:
        """Whether every step reads all training rows. They need no shuffle, since they are summed."""
        return self.compile_key.batch_size == FULL

    @property
    def batch_size(self) -> int:
        return self.n_train if self.is_full_batch else self.compile_key.batch_size

    @property
    def has_plugged_optimizer(self) -> bool:
        return self.compile_key.optimizer not in OPTIMIZERS

    @property
    def holds_one_copy(self) -> bool:
        """Whether evaluation reads a table as training does. A second copy is faster, if it is small."""
        return self.compile_key.is_shuffled and self.n_train * self.model.n_inputs > _MOST_VALUES_TWICE

    def steps_per_epoch(self, n_train: int) -> int:
        return ceil_div(n_train, self.batch_size)

    def padded_for(self, config: LayoutConfig) -> StepSpec:
        """Pads the model as a layout wants it. Only the serial layout runs vectors along a layer's units."""
        if config.layout != "serial" or self.compile_key.exact_widths:
            return self
        assert isinstance(self.model, PaddedModel)
        pads_inputs = not self.holds_one_copy and self.batch_size > 1
        return self._replace(
            model=self.model.padded_to_vectors(config.transposed_from, pads_inputs=pads_inputs)
        )

    def union(self, other: StepSpec) -> StepSpec:
        """Returns the least step that serves both, which must have one compile key."""
        has_short_batch = self.has_short_batch or other.has_short_batch or self.batch_size != other.batch_size
        model = self.model
        if isinstance(model, PaddedModel) and isinstance(other.model, PaddedModel):
            model = model.union(other.model)
        return StepSpec(
            self.compile_key,
            model,
            features=tuple(sorted({*self.features, *other.features})),
            has_short_batch=has_short_batch,
            n_train=max(self.n_train, other.n_train),
            plugins=tuple(sorted({*self.plugins, *other.plugins})),
        )


class Program(NamedTuple):
    """One compiled training function, and the evaluation that goes with it."""

    spec: StepSpec
    platform: str  # that it was configured for
    config: LayoutConfig
    sources: int  # the capacity for distinct data sets in a tile
    n_rows: int  # and for rows in each
    n_splits: int
    eval_runs: int  # runs evaluated at once
    eval_rows: int  # rows evaluated at once

    @classmethod
    def of(cls, spec: StepSpec, platform: str, config: LayoutConfig, **capacities: int) -> Program:
        config = config._replace(chunk=config.chunk or spec.batch_size)
        return cls(spec.padded_for(config), platform, config, **capacities)

    def with_config(self, config: LayoutConfig) -> Program:
        """Returns the program in another of an accelerator's layouts, none of which pads the model."""
        return self._replace(config=config._replace(chunk=config.chunk or self.spec.batch_size))

    @property
    def layout(self) -> LayoutName:
        return self.config.layout

    @property
    def runs(self) -> int:
        return self.config.runs

    @property
    def rounding(self) -> str:
        """Spells what decides how its runs round: the platform, and the layout whatever the tile's size."""
        return json.dumps([self.platform, *self.config._replace(runs=0)], separators=(",", ":"))

    @property
    def batch_capacity(self) -> int:
        """A batch's rows, filled up to whole chunks."""
        n_chunks = ceil_div(self.spec.batch_size, self.config.chunk)
        return n_chunks * self.config.chunk


@functools.lru_cache(4096)
def least_model(model: CellModel) -> ProgramModel:
    """Returns a cell's model as a program without any padding has it."""
    return model if isinstance(model, OwnModel) else PaddedModel.of(model)
