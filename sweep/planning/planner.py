"""A grid's missing runs as tiles."""

from __future__ import annotations

import statistics
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from sweep.errors import InputError
from sweep.grid import Grid
from sweep.memory import gigabytes, machine_memory
from sweep.planning.choice import choose_programs, room_for
from sweep.planning.costs import cost_model, source_bytes, tile_memory
from sweep.planning.groups import Group, lots_of
from sweep.planning.hardware import MOST_TILES_AT_ONCE, PROCESS_BYTES, Hardware
from sweep.planning.jobs import Job, jobs_of
from sweep.planning.program import Program
from sweep.planning.shards import Shard
from sweep.results import NEVER, Saved
from sweep.tasks.table import TableData
from sweep.text import counted

if TYPE_CHECKING:
    from collections.abc import Callable

    from jaxtyping import Bool

_START_SECONDS = 1.5  # for a worker to import JAX
_RUN_BYTES, _CELL_BYTES = 1100, 3500  # that the parent needs for each, at the most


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

    @property
    def n_cells(self) -> int:
        return len(self.grid.cells)

    @property
    def n_runs(self) -> int:
        return self.grid.n_runs

    @property
    def n_resumed(self) -> int:
        """Missing runs that go on from a checkpoint."""
        return sum(len(job.runs) for job in self.jobs if job.progress)

    @property
    def n_compiles(self) -> int:
        return len(self.compiles)

    @property
    def compile_seconds(self) -> float:
        return statistics.median(self.compiles.values())

    @property
    def startup_seconds(self) -> float:
        """Until the first step."""
        return _START_SECONDS + self.compile_seconds

    @property
    def workers(self) -> int:
        """As many as there are tiles for, and memory."""
        return min(self.hardware.usable(self.tile_bytes, self.parent_bytes), len(self.jobs))

    @property
    def used(self) -> Hardware:
        return self.hardware._replace(workers=self.workers)

    @property
    def tiles_at_once(self) -> int:
        """How many a worker has. A device prepares one while another trains, and compiles several at once."""
        if self.hardware.platform == "cpu":
            return 1
        wanted = min(max(2, self.n_compiles), MOST_TILES_AT_ONCE)
        return min(wanted, max(1, (self.hardware.memory - 1) // self.tile_bytes))

    @property
    def memory(self) -> int:
        """Bytes, for the workers and the parent."""
        worker = PROCESS_BYTES + self.tiles_at_once * self.tile_bytes
        return self.parent_bytes + self.workers * worker

    @property
    def seconds(self) -> float:
        if not self.jobs:
            return 0.0
        shared = (sum(job.seconds for job in self.jobs) + sum(self.compiles.values())) / self.workers
        return max(_START_SECONDS + shared, self.startup_seconds + max(job.seconds for job in self.jobs))

    def __repr__(self) -> str:
        names = ("n_cells", "n_runs", "n_done", "n_compiles", "memory", "seconds")
        return f"Plan({', '.join(f'{name}={getattr(self, name):.0f}' for name in names)})"


def make_plan(
    grid: Grid,
    missing: Bool[np.ndarray, "run"],
    find_hardware: Callable[[], Hardware],
    shard: Shard | None = None,
    saved: Saved | None = None,
) -> Plan:
    """Programs are chosen for the whole share, so a resumed sweep rounds exactly as an unbroken one.

    Finding the hardware can take a worker's start, or a wait for a cluster, so it needs runs to train.
    """
    n_done, lots = int((~missing).sum()), lots_of(grid.cells) if shard or missing.any() else []
    is_ours = np.full(len(missing), shard is None)
    if shard:
        for lot in (lots := shard.share(lots)):
            is_ours[lot.positions] = True
    counts = int(is_ours.sum()), n_done, int((missing := missing & is_ours).sum())
    if not missing.any():
        return Plan(grid, Hardware("cpu", "cpu", 0, 0), shard, *counts, [], {}, 0, _parent_bytes(grid))
    saved = saved or Saved([], *np.full((2, len(missing)), NEVER))
    model, jobs, tile_bytes = cost_model(hardware := find_hardware()), [], 0
    room, parent_bytes = hardware.memory, _parent_bytes(grid)
    if hardware.platform == "cpu":  # the processes' own needs are generous guesses, and alone refuse nothing
        room = max(room - PROCESS_BYTES - parent_bytes, room // 4)
    for program, its_lots in choose_programs(lots, model, hardware.workers):
        group = Group(program.recipe, its_lots)
        n_rows, n_splits = room_for(group.runs)
        program = program._replace(n_rows=n_rows, n_splits=n_splits)
        if its_jobs := jobs_of(group, program, missing, saved, model):
            jobs += its_jobs
            records = max(timeline.n_recorded for timeline in group.runs)
            needed = tile_memory(its_jobs[0].program, records)
            if not program.recipe.family.is_table:  # generating, in float64, takes twice what holding does
                needed += 2 * source_bytes(program)
            _check_memory(program, needed, room)
            tile_bytes = max(tile_bytes, needed)
    compiles = {program: model.compile_seconds(program) for program in {job.program for job in jobs}}
    return Plan(grid, hardware, shard, *counts, jobs, compiles, tile_bytes, parent_bytes)


def check_parent_memory(grid: Grid) -> None:
    """A sweep must not train all night and then be killed as it writes its table."""
    if (needed := _parent_bytes(grid)) > (there := machine_memory()):
        raise InputError(
            f"{grid.name}: its {counted(grid.n_runs, 'run')} and their data need about {gigabytes(needed)} "
            f"of memory, and there are {gigabytes(there)}. Make the grid smaller, or give it more memory."
        )


def _parent_bytes(grid: Grid) -> int:
    tables = [each for each in grid.data if isinstance(each, TableData)]
    held = sum(8 * len(table) * len(table.inputs) for table in {each.table for each in tables})
    shapes = (shape for each in tables for shape in each.shapes)
    sent = max((8 * each.n_rows * (each.n_inputs + each.n_outputs) for each in shapes), default=0)  # 2 copies
    return PROCESS_BYTES // 2 + held + sent + _RUN_BYTES * grid.n_runs + _CELL_BYTES * len(grid.cells)


def _check_memory(program: Program, needed: int, room: int) -> None:
    if needed > room:
        widths = "-".join(map(str, program.recipe.widths))
        raise InputError(
            f"A network of widths {widths} on {program.n_rows:,} rows, in "
            f"batches of {program.recipe.batch_size:,}, needs about {gigabytes(needed)}, and there are "
            f"{gigabytes(room)} for it. Lower hidden, n_train, batch_size or record."
        )
