"""The static side of training: all that costs a compile when it changes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, NamedTuple

from sweep.data.dataset import DataShape
from sweep.plugins.packing import Bound
from sweep.settings.architecture import hidden_widths, unit_activations
from sweep.settings.registry import OPTIMIZERS
from sweep.spec.products import VECTOR, aligned

if TYPE_CHECKING:
    from sweep.grid import Cell

PADDING = "padding"  # the activation of a unit that a narrower run does not have: always 0
FULL = 0  # the batch size of runs that read all their training rows at every step

Layout = Literal["lanes", "matrix", "serial", "kernel"]

# Optimizer numbers that are one scalar for a whole program unless its cells differ in them.
SHAREABLE = ("momentum", "b1", "b2", "eps", "decay", "rho")
_MOST_VALUES_TWICE = 4 << 20


class CompileKey(NamedTuple):
    """What cells must agree on to share a program."""

    n_outputs: int
    has_classes: bool
    is_table: bool
    depth: int
    loss: str
    optimizer: str
    nesterov: bool
    clipped: bool
    batch_size: int
    exact_widths: tuple[int, ...]  # under a plugged optimizer, which must not see any padding

    @property
    def is_shuffled(self) -> bool:
        """Whether each run reads shared rows in an order of its own."""
        return self.is_table and self.batch_size != FULL


class LayoutConfig(NamedTuple):
    """What a cost model chooses of a program."""

    layout: Layout
    runs: int  # per tile; a short tile is filled up with copies of its last run
    chunk: int = 0  # the rows of a batch that are worked on at once; 0 asks for all
    rows_per_run: bool = False  # each lane has its own copy of the training rows, so a step gathers nothing
    unroll: int = 1  # steps per turn of the loop
    turned: int = 0  # in the serial layout, the first layer that has its rows on the last axis
    threads: int = 1  # in the kernel layout, those that share a run


class StepSpec(NamedTuple):
    """The arithmetic of a training step. A wider or richer one gives a cell the same result, more slowly."""

    compile_key: CompileKey
    widths: tuple[int, ...]  # inputs, hidden layers, outputs
    activations: tuple[tuple[str, ...], ...]  # for each layer, those that its units choose among
    features: tuple[str, ...]  # which of class_weight, dropout, momentum, schedule, short_batch, weight_decay
    n_train: int  # room for so many training rows
    plugins: tuple[Bound, ...]

    @classmethod
    def of(cls, cell: Cell, data: DataShape) -> StepSpec:
        """The least that one cell needs on one fold."""
        settings = cell.training
        hidden, optimizer = hidden_widths(settings["hidden"]), settings["optimizer"]
        widths, is_full = (data.n_inputs, *hidden, data.n_outputs), settings["batch_size"] >= data.n_train
        compile_key = CompileKey(
            data.n_outputs,
            bool(data.classes),
            data.is_table,
            len(hidden),
            settings["loss"],
            optimizer,
            settings.get("nesterov", False),
            settings["clip_norm"] > 0,
            FULL if is_full else settings["batch_size"],
            () if optimizer in OPTIMIZERS else widths,
        )
        layers = [*unit_activations(settings.get("activation", ""), hidden), [settings["output_activation"]]]
        features = {name for name in ("dropout", "momentum", "weight_decay") if settings.get(name)}
        if settings["schedule"] != "constant":
            features.add("schedule")
        if settings.get("class_weight") == "balanced":
            features.add("class_weight")
        if not is_full and data.n_train % compile_key.batch_size:
            features.add("short_batch")
        activations = tuple(_sorted(set(layer)) for layer in layers)
        return cls(compile_key, widths, activations, _sorted(features), data.n_train, cell.plugins)

    @property
    def batch_size(self) -> int:
        return self.compile_key.batch_size or self.n_train

    @property
    def holds_one_copy(self) -> bool:
        """Whether evaluation reads a table as training does. A second copy is faster, if it is small."""
        return self.compile_key.is_shuffled and self.n_train * self.widths[0] > _MOST_VALUES_TWICE

    def steps_per_epoch(self, n_train: int) -> int:
        return -(-n_train // self.batch_size)

    def arranged(self, config: LayoutConfig) -> StepSpec:
        """For the serial layout, with the axes that vectors run along padded to whole vectors."""
        if config.layout != "serial" or self.compile_key.exact_widths:
            return self
        inputs, *hidden, outputs = self.widths
        if not self.holds_one_copy and self.batch_size > 1:
            inputs = aligned(inputs, VECTOR if self.widths[1] == 1 else VECTOR // 2)
        hidden[: config.turned] = map(aligned, hidden[: config.turned])
        if config.turned and hidden and hidden[0].bit_count() > 1:
            inputs = max(inputs, 2)  # an outer product vectorises only at a power of two
        return self.union(self._replace(widths=(inputs, *hidden, outputs)))

    def union(self, other: StepSpec) -> StepSpec:
        """The least that serves both, which must be of one family."""
        layers = zip(self.activations, other.activations, self.widths[1:], other.widths[1:], strict=True)
        return StepSpec(
            self.compile_key,
            tuple(map(max, self.widths, other.widths, strict=True)),
            tuple(_sorted({*ours, *theirs, *[PADDING] * (a != b)}) for ours, theirs, a, b in layers),
            _sorted(
                {*self.features, *other.features, *["short_batch"] * (self.batch_size != other.batch_size)}
            ),
            max(self.n_train, other.n_train),
            tuple(sorted({*self.plugins, *other.plugins})),
        )


class Program(NamedTuple):
    """One compiled training function, and the evaluation that goes with it."""

    spec: StepSpec
    platform: str  # that it was arranged for
    config: LayoutConfig
    sources: int  # room for so many distinct data sets in a tile
    n_rows: int  # and for so many rows in each
    n_splits: int
    eval_runs: int  # runs evaluated at once
    eval_rows: int  # rows evaluated at once

    @classmethod
    def of(cls, spec: StepSpec, platform: str, config: LayoutConfig, **room: int) -> Program:
        config = config._replace(chunk=config.chunk or spec.batch_size)
        return cls(spec.arranged(config), platform, config, **room)

    def with_config(self, config: LayoutConfig) -> Program:
        """In another of an accelerator's layouts, which all have the same recipe."""
        return self._replace(config=config._replace(chunk=config.chunk or self.spec.batch_size))

    @property
    def layout(self) -> Layout:
        return self.config.layout

    @property
    def runs(self) -> int:
        return self.config.runs

    @property
    def steps_one_run(self) -> bool:
        """Whether the training step is traced for one run, and not for the whole tile."""
        return self.layout in ("serial", "kernel")

    @property
    def batch_capacity(self) -> int:
        """A batch's rows, filled up to whole chunks."""
        return -(-self.spec.batch_size // self.config.chunk) * self.config.chunk


def _sorted(names: set[str]) -> tuple[str, ...]:
    return tuple(sorted(names))
