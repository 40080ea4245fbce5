"""Estimated time and memory of a program. They choose layouts, tile sizes and padding; never results."""

from collections.abc import Collection, Iterator
from typing import NamedTuple, Protocol

from sweep.planning.accelerators import Accelerator, Gpu, Tpu
from sweep.planning.cpu import Cpu
from sweep.planning.work import step_bytes, work_of
from sweep.spec.hardware import Hardware
from sweep.spec.program import LayoutConfig, Program, StepSpec
from sweep.spec.tile import Timeline

_NANOSECOND = 1e-9


class CostModel(Protocol):
    platform: str
    tile_bytes: int  # the memory that a tile should stay within
    eval_bytes: int  # and one piece of an evaluation
    eval_rows: int  # the most in such a piece, which are summed in float32

    def configs(self, spec: StepSpec, counts: Collection[int]) -> Iterator[LayoutConfig]:
        """Those worth trying for batches of so many runs."""

    def eval_runs(self, runs: int, bytes_per_run: int) -> int: ...

    def compile_seconds(self, program: Program) -> float: ...

    def step_seconds(self, program: Program) -> float:
        """Of the whole tile."""

    def row_seconds(self, spec: StepSpec) -> float:
        """To evaluate one run on one row."""


def cost_model(hardware: Hardware) -> CostModel:
    """Virtual devices are planned for as GPUs without the kernel layout are."""
    if hardware.platform == "cpu":
        return Cpu()
    return {"gpu": Gpu, "tpu": Tpu}.get(hardware.platform, Accelerator)(hardware)


class TileSeconds(NamedTuple):
    device: float
    host: float


def tile_seconds(
    model: CostModel, program: Program, timeline: Timeline, live: float, timed_step: float | None = None
) -> TileSeconds:
    """A tile with `live` runs in it. The others are not evaluated, and in the serial layout not trained."""
    step_seconds = timed_step or model.step_seconds(program)
    spec, data, work = program.spec, timeline.data, work_of(program.spec)
    training = timeline.epochs * spec.steps_per_epoch(data.n_train) * step_seconds
    training *= live / program.runs if program.layout == "serial" else 1
    passes = timeline.n_recorded + data.is_table + 2 * timeline.keeps_best
    evaluation = passes * (1e-4 + live * data.n_rows * model.row_seconds(spec))
    values = program.sources * program.n_rows + program.runs * _own_rows(program)
    staging = 2e-3 + live * 5e-6 + _NANOSECOND * (3 * values * work.columns + 20 * live * work.params)
    pausing = training * live * work.params * 2e-9  # its state goes to the parent and back now and then
    return TileSeconds(training + evaluation, staging + pausing)


def _own_rows(program: Program) -> int:
    """The training rows that are copied for each run."""
    return program.spec.n_train if program.config.rows_per_run else 0


def least_run_seconds(spec: StepSpec, timeline: Timeline) -> float:
    """One run among many like it, on a CPU core."""
    model, data = Cpu(), timeline.data
    programs = (
        Program.of(spec, "cpu", each, sources=1, n_rows=data.n_rows, n_splits=1, eval_runs=1, eval_rows=1)
        for each in model.configs(spec, ())
        if not each.rows_per_run
    )
    return min(sum(tile_seconds(model, each, timeline, each.runs)) / each.runs for each in programs)


def source_seconds(program: Program) -> float:
    """To generate or encode one data set."""
    return 2e-4 + 20 * _NANOSECOND * program.n_rows * work_of(program.spec).columns


def source_bytes(program: Program) -> int:
    """One data set, in the copies that staging makes of it."""
    return (8 if program.spec.holds_one_copy else 16) * program.n_rows * work_of(program.spec).columns


def tile_memory(program: Program, n_recorded: int) -> int:
    spec, work = program.spec, work_of(program.spec)
    run = 2 * step_bytes(spec, program.config.chunk) + n_recorded * 64 * (2 + spec.widths[-1])
    run += 4 * spec.n_train * spec.compile_key.is_shuffled
    if program.layout == "lanes":
        run += 4 * program.config.chunk * work.products + 8 * _own_rows(program) * work.columns
    return program.runs * run + program.sources * source_bytes(program)
