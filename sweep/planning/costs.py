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
    """What the planner knows of one kind of hardware."""

    platform: str
    tile_bytes: int  # the memory that a tile should stay within
    eval_bytes: int  # and one piece of an evaluation
    eval_rows: int  # the most in such a piece, which are summed in float32

    def configs(self, spec: StepSpec, counts: Collection[int]) -> Iterator[LayoutConfig]:
        """Yields the layouts and tile sizes worth estimating, for groups of so many runs."""

    def eval_runs(self, runs: int, bytes_per_run: int) -> int:
        """Returns how many of a tile's runs to evaluate at once."""

    def compile_seconds(self, program: Program) -> float: ...

    def step_seconds(self, program: Program) -> float:
        """Estimates one step of the whole tile."""

    def row_seconds(self, spec: StepSpec) -> float:
        """Estimates the evaluation of one run on one row."""


def cost_model(hardware: Hardware) -> CostModel:
    """Picks the hardware's cost model. Virtual devices count as GPUs without the kernel layout."""
    if hardware.platform == "cpu":
        return Cpu()
    return {"gpu": Gpu, "tpu": Tpu}.get(hardware.platform, Accelerator)(hardware)


class TileSeconds(NamedTuple):
    device: float
    host: float


def tile_seconds(
    costs: CostModel, program: Program, timeline: Timeline, live: float, timed_step: float | None = None
) -> TileSeconds:
    """Estimates a tile with `live` real runs. The others are not evaluated, and in serial not trained."""
    spec = program.spec
    data = timeline.data
    work = work_of(spec)

    training = (
        timeline.epochs * spec.steps_per_epoch(data.n_train) * (timed_step or costs.step_seconds(program))
    )
    if program.layout == "serial":
        training *= live / program.runs
    n_evaluations = timeline.n_recorded + (1 if data.is_table else 0) + (2 if timeline.keeps_best else 0)
    evaluation = n_evaluations * (1e-4 + live * data.n_rows * costs.row_seconds(spec))
    staged_rows = program.sources * program.n_rows + program.runs * _own_rows(program)
    staging = 2e-3 + live * 5e-6 + _NANOSECOND * (3 * staged_rows * work.columns + 20 * live * work.params)
    pausing = training * live * work.params * 2e-9  # its state goes to the parent and back now and then
    return TileSeconds(training + evaluation, staging + pausing)


def _own_rows(program: Program) -> int:
    """Counts the training rows that are copied for each run."""
    return program.spec.n_train if program.config.rows_per_run else 0


def least_run_seconds(spec: StepSpec, timeline: Timeline) -> float:
    """Estimates one run among many like it, on a CPU core."""
    costs = Cpu()
    capacities = {"sources": 1, "n_rows": timeline.data.n_rows, "n_splits": 1, "eval_runs": 1, "eval_rows": 1}
    configs = (config for config in costs.configs(spec, ()) if not config.rows_per_run)
    programs = (Program.of(spec, "cpu", config, **capacities) for config in configs)
    return min(
        sum(tile_seconds(costs, program, timeline, program.runs)) / program.runs for program in programs
    )


def source_seconds(program: Program) -> float:
    """Estimates generating or encoding one data set."""
    return 2e-4 + 20 * _NANOSECOND * program.n_rows * work_of(program.spec).columns


def source_bytes(program: Program) -> int:
    """Estimates the memory of one data set, in the copies that staging makes of it."""
    bytes_per_value = 8 if program.spec.holds_one_copy else 16
    return bytes_per_value * program.n_rows * work_of(program.spec).columns


def tile_memory(program: Program, n_recorded: int) -> int:
    """Estimates the bytes that a tile needs."""
    spec = program.spec
    work = work_of(spec)
    run_bytes = 2 * step_bytes(spec, program.config.chunk) + n_recorded * 64 * (2 + spec.model.n_outputs)
    if spec.compile_key.is_shuffled:
        run_bytes += 4 * spec.n_train
    if program.layout == "lanes":
        run_bytes += 4 * program.config.chunk * work.products + 8 * _own_rows(program) * work.columns
    return program.runs * run_bytes + program.sources * source_bytes(program)
