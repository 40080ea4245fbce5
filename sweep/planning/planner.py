"""A grid's missing runs as tiles."""

from __future__ import annotations

import math
import statistics
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from sweep._util.memory import gigabytes, machine_memory
from sweep._util.text import counted
from sweep.data.dataset import DataShape
from sweep.data.tasks.table import TableData
from sweep.errors import InputError
from sweep.grid import Grid
from sweep.planning.choice import capacity_for, choose_as_before, choose_programs
from sweep.planning.costs import cost_model, source_bytes, tile_memory
from sweep.planning.groups import Group, RunSet, run_sets_of
from sweep.planning.jobs import Job, make_jobs
from sweep.planning.shards import Shard
from sweep.planning.timings import Timings, candidates, is_worth_timing
from sweep.settings.columns import run_measures, target_measures
from sweep.settings.model import OwnModel
from sweep.spec.hardware import MOST_TILES_AT_ONCE, PROCESS_BYTES, Hardware
from sweep.spec.program import Program
from sweep.spec.results import NEVER, Saved

if TYPE_CHECKING:
    from collections.abc import Callable, Mapping

    from jaxtyping import Bool

_START_SECONDS = 1.5  # for a worker to import JAX
_ACCELERATOR_START_SECONDS = 3.5  # and to start a device
_LEAST_COMPILE_SECONDS = 1.5  # for a program on an accelerator
_RUN_BYTES = 1100  # that the parent needs for each run, at the most
_CELL_BYTES = 3500
_BLOCK_BYTES = 600  # and for each validation or test metric of a table's run


@dataclass(frozen=True, repr=False)
class Plan:
    """What running a grid would take. Times and sizes are estimates."""

    grid: Grid
    hardware: Hardware
    shard: Shard | None
    n_share: int  # the runs of the shard, or else all
    n_done: int  # of the whole grid
    n_missing: int  # of the share
    jobs: list[Job]
    compiles: dict[Program, float]  # seconds
    tile_bytes: int  # of the largest
    parent_bytes: int
    to_time: list[Job]  # candidate layouts. Once they are timed, the plan is made again

    @property
    def n_cells(self) -> int:
        return len(self.grid.cells)

    @property
    def n_runs(self) -> int:
        return self.grid.n_runs

    @property
    def n_resumed(self) -> int:
        """The missing runs that go on from a checkpoint."""
        return sum(len(job.runs) for job in self.jobs if job.progress)

    @property
    def n_compiles(self) -> int:
        return len(self.compiles)

    @property
    def compile_seconds(self) -> float:
        return statistics.median(self.compiles.values())

    @property
    def startup_seconds(self) -> float:
        """The time until the first step."""
        return self._start_seconds + self.compile_seconds

    @property
    def workers(self) -> int:
        """The number of workers: as many as there are tiles for, and memory."""
        return min(self.hardware.usable(self.tile_bytes, self.parent_bytes), len(self.jobs))

    @property
    def used(self) -> Hardware:
        return self.hardware._replace(workers=self.workers)

    @property
    def tiles_at_once(self) -> int:
        """The tiles that a worker has. A device prepares one while another trains, and compiles several."""
        if self.hardware.platform == "cpu":
            return 1
        wanted = min(max(2, self.n_compiles, len(self.to_time)), MOST_TILES_AT_ONCE)
        return min(wanted, max(1, (self.hardware.memory - 1) // self.tile_bytes))

    @property
    def memory(self) -> int:
        """The bytes that the workers and the parent need."""
        worker = PROCESS_BYTES + self.tiles_at_once * self.tile_bytes
        return self.parent_bytes + self.workers * worker

    @property
    def seconds(self) -> float:
        if not self.jobs:
            return 0.0
        compiling = sum(self.compiles.values()) / math.sqrt(self.tiles_at_once)  # only part of it overlaps
        shared = (sum(job.seconds for job in self.jobs) + compiling) / self.workers
        return max(self._start_seconds + shared, self.startup_seconds + max(job.seconds for job in self.jobs))

    @property
    def _start_seconds(self) -> float:
        return _START_SECONDS if self.hardware.platform == "cpu" else _ACCELERATOR_START_SECONDS

    def __repr__(self) -> str:
        names = ("n_cells", "n_runs", "n_done", "n_compiles", "memory", "seconds")
        return f"Plan({', '.join(f'{name}={getattr(self, name):.0f}' for name in names)})"


def make_plan(
    grid: Grid,
    missing: Bool[np.ndarray, "run"],
    find_hardware: Callable[[], Hardware],
    shard: Shard | None = None,
    saved: Saved | None = None,
    timings: Mapping[str, float] | None = None,
    cores: Hardware | None = None,
    earlier: Mapping[str, Bool[np.ndarray, "run"]] = {},
) -> Plan:
    """Plans the missing runs, on the hardware that is found or on `cores` if those would finish first.

    Hardware and programs are chosen for the whole share, so a resumed sweep rounds as an unbroken one.
    Finding the hardware can take a worker's start, or a wait for a cluster, so it needs runs to train.
    `earlier` has the stored runs of each layout. One that trains again for a metric keeps its layout.
    """
    run_sets = run_sets_of(grid.cells) if shard or missing.any() else []
    is_ours = np.full(len(missing), shard is None)
    if shard:
        run_sets = shard.share(run_sets)
        for run_set in run_sets:
            is_ours[run_set.positions] = True
    to_train = missing & is_ours
    empty = Plan(
        grid,
        Hardware("cpu", "cpu", workers=0, memory=0),
        shard,
        n_share=int(is_ours.sum()),
        n_done=int((~missing).sum()),
        n_missing=int(to_train.sum()),
        jobs=[],
        compiles={},
        tile_bytes=0,
        parent_bytes=_parent_bytes(grid),
        to_time=[],
    )
    if not to_train.any():
        return empty

    unsaved = Saved([], *np.full((2, len(missing)), NEVER))
    saved = saved or unsaved
    timings = timings or {}
    if cores is None:
        return _plan_on(find_hardware(), empty, run_sets, to_train, saved, timings, earlier)

    def plan_whole_share(hardware: Hardware) -> Plan:
        return _plan_on(hardware, empty, run_sets, is_ours, unsaved, {}, {})

    whole = _plan_where_soonest(plan_whole_share, cores, find_hardware)
    is_untouched = empty.n_missing == empty.n_share and not (saved.checkpoints or timings or earlier)
    return (
        whole
        if is_untouched
        else _plan_on(whole.hardware, empty, run_sets, to_train, saved, timings, earlier)
    )


def _plan_where_soonest(
    plan_on: Callable[[Hardware], Plan], cores: Hardware, find_hardware: Callable[[], Hardware]
) -> Plan:
    """Picks the plan that ends first. A short sweep does not even start the accelerator."""
    try:
        on_cores = plan_on(cores)
    except InputError:  # an accelerator may have more memory
        return plan_on(find_hardware())
    if on_cores.seconds <= _ACCELERATOR_START_SECONDS + _LEAST_COMPILE_SECONDS:
        return on_cores
    hardware = find_hardware()
    if hardware.platform == "cpu":
        return on_cores
    try:
        on_accelerator = plan_on(hardware)
    except InputError:  # or less
        return on_cores
    seconds_left = on_accelerator.seconds - _ACCELERATOR_START_SECONDS  # it has started by now
    return on_accelerator if seconds_left < on_cores.seconds else on_cores


def _plan_on(
    hardware: Hardware,
    empty: Plan,
    run_sets: list[RunSet],
    missing: Bool[np.ndarray, "run"],
    saved: Saved,
    timed_steps: Mapping[str, float],
    earlier: Mapping[str, Bool[np.ndarray, "run"]],
) -> Plan:
    """Fills a plan that has only its counts."""
    costs = cost_model(hardware)
    timings = Timings(timed_steps, hardware, empty.shard)
    available = hardware.memory
    if hardware.platform == "cpu":  # the processes' own needs are generous guesses, and alone refuse nothing
        available = max(available - PROCESS_BYTES - empty.parent_bytes, available // 4)

    jobs: list[Job] = []
    to_time: list[Job] = []
    tile_bytes = 0
    choices = [(*choice, missing, True) for choice in choose_programs(run_sets, costs, hardware.workers)]
    for estimated, own_run_sets, to_train, is_free in choices:  # the list grows meanwhile
        group = Group(estimated.spec, own_run_sets)
        n_rows, n_splits = capacity_for(group.runs)
        n_recorded = max(timeline.n_recorded for timeline in group.runs)
        estimated = estimated._replace(n_rows=n_rows, n_splits=n_splits)
        programs = candidates(estimated, costs, n_recorded) if is_free else [estimated]
        program, timed_step = timings.fastest(programs)
        for rounding, was_trained in earlier.items() if is_free else ():
            kept = choose_as_before(rounding, program, own_run_sets, to_train & was_trained, costs)
            choices += [(*choice, to_train & was_trained, False) for choice in kept]
            to_train = to_train & ~was_trained if kept else to_train
        own_jobs = make_jobs(group, program, to_train, saved, costs, timed_step)
        if not own_jobs:
            continue
        jobs += own_jobs

        steps_per_worker = sum(job.steps_left for job in own_jobs) / hardware.workers
        if timings.of(program) is None and is_worth_timing(programs, steps_per_worker, costs):
            to_time += [own_jobs[0].for_timing(candidate.config) for candidate in programs]

        needed = tile_memory(own_jobs[0].program, n_recorded)
        if not program.spec.compile_key.is_table:  # generating, in float64, takes twice what holding does
            needed += 2 * source_bytes(program)
        _check_memory(program, needed, available)
        tile_bytes = max(tile_bytes, needed)
    compiles = {program: costs.compile_seconds(program) for program in {job.program for job in jobs}}
    return replace(
        empty, hardware=hardware, jobs=jobs, compiles=compiles, tile_bytes=tile_bytes, to_time=to_time
    )


def check_parent_memory(grid: Grid) -> None:
    """Refuses a grid whose results would not fit in memory, before it has trained all night."""
    needed = _parent_bytes(grid)
    available = machine_memory()
    if needed > available:
        raise InputError(
            f"{grid.name}: its {counted(grid.n_runs, 'run')} and their data need about {gigabytes(needed)} "
            f"of memory, and there are {gigabytes(available)}. Make the grid smaller, or give it more memory."
        )


def _parent_bytes(grid: Grid) -> int:
    """Estimates the parent's memory: its tables, the fold that it is sending, and the results."""
    table_tasks = [data for data in grid.data if isinstance(data, TableData)]
    tables = {data.table for data in table_tasks}
    held = sum(8 * len(table) * len(table.inputs) for table in tables)
    shapes = (shape for data in table_tasks for shape in data.shapes)
    largest_fold = max((shape.n_rows * (shape.n_inputs + shape.n_outputs) for shape in shapes), default=0)
    sent = 2 * 4 * largest_fold  # two copies in float32
    n_scored = max((_count_scored_metrics(data.shapes[0]) for data in table_tasks), default=0)
    run_bytes = _RUN_BYTES + _BLOCK_BYTES * n_scored
    return PROCESS_BYTES // 2 + held + sent + run_bytes * grid.n_runs + _CELL_BYTES * len(grid.cells)


def _count_scored_metrics(shape: DataShape) -> int:
    """Counts the validation and test metrics of a run."""
    measures = run_measures(shape.problem, shape.classes, shape.has_auc)
    if not shape.classes:
        measures += target_measures(range(shape.n_outputs))
    return (len(shape.splits) - 1) * len(measures)


def _check_memory(program: Program, needed: int, available: int) -> None:
    if needed > available:
        size = "the model's size" if isinstance(program.spec.model, OwnModel) else "hidden"
        raise InputError(
            f"A network of {program.spec.model} on {program.n_rows:,} rows, in "
            f"batches of {program.spec.batch_size:,}, needs about {gigabytes(needed)}, and there are "
            f"{gigabytes(available)} for it. Lower {size}, n_train, batch_size or record."
        )
