"""A grid's missing runs as tiles."""

from __future__ import annotations

import functools
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sweep.errors import InputError
from sweep.grid import Grid
from sweep.planning.choice import choose_programs, room_for
from sweep.planning.costs import (
    CostModel,
    cost_model,
    source_bytes,
    source_seconds,
    tile_memory,
    tile_seconds,
)
from sweep.planning.groups import Group, lots_of
from sweep.planning.hardware import Hardware
from sweep.planning.program import Program
from sweep.planning.tile import Tile
from sweep.tasks.table import TableData

if TYPE_CHECKING:
    from jaxtyping import Bool, Int

_SPAN_SECONDS = 0.5
_START_SECONDS = 1.5  # for a worker to import JAX
_PROCESS_BYTES = 400 << 20  # a worker's libraries and compiled programs


class Job(NamedTuple):
    program: Program
    seconds: float  # estimated
    tile: Callable[[], Tile]  # made only when it is sent


@dataclass(frozen=True, repr=False)
class Plan:
    """What running a grid would take. Times and sizes are estimates."""

    grid: Grid
    hardware: Hardware
    n_missing: int
    jobs: list[Job]
    compiles: dict[Program, float]  # seconds
    tile_bytes: int  # of the largest

    @property
    def n_cells(self) -> int:
        return len(self.grid.cells)

    @property
    def n_runs(self) -> int:
        return self.grid.n_runs

    @property
    def n_done(self) -> int:
        return self.n_runs - self.n_missing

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
        affordable = max(1, self.hardware.memory // (_PROCESS_BYTES + self.tile_bytes))
        return min(self.hardware.workers, len(self.jobs), affordable)

    @property
    def memory(self) -> int:
        """Bytes, for the workers and the parent."""
        tables = {each.table for each in self.grid.data if isinstance(each, TableData)}
        held = sum(16 * len(table) * len(table.inputs) for table in tables)  # as read, and on its way out
        return _PROCESS_BYTES // 2 + held + self.workers * (_PROCESS_BYTES + self.tile_bytes)

    @property
    def seconds(self) -> float:
        if not self.jobs:
            return 0.0
        shared = (sum(job.seconds for job in self.jobs) + sum(self.compiles.values())) / self.workers
        return max(_START_SECONDS + shared, self.startup_seconds + max(job.seconds for job in self.jobs))

    def __repr__(self) -> str:
        names = ("n_cells", "n_runs", "n_done", "n_compiles", "memory", "seconds")
        return f"Plan({', '.join(f'{name}={getattr(self, name):.0f}' for name in names)})"


def make_plan(grid: Grid, missing: Bool[np.ndarray, "run"], hardware: Hardware) -> Plan:
    """Programs are chosen for the whole grid, so a resumed sweep rounds exactly as an unbroken one."""
    model, jobs, tile_bytes = cost_model(hardware), [], 0
    for program, lots in (
        choose_programs(lots_of(grid.cells), model, hardware.workers) if missing.any() else []
    ):
        group = Group(program.recipe, lots)
        n_rows, n_splits = room_for(group.runs)
        program = program._replace(n_rows=n_rows, n_splits=n_splits)
        if its_jobs := _jobs(group, program, missing[group.position], model):
            jobs += its_jobs
            records = max(timeline.n_recorded for timeline in group.runs)
            needed = tile_memory(its_jobs[0].program, records)
            if not program.recipe.family.is_table:  # generating, in float64, takes twice what holding does
                needed += 2 * source_bytes(program)
            _check_memory(program, needed, hardware)
            tile_bytes = max(tile_bytes, needed)
    compiles = {program: model.compile_seconds(program) for program in {job.program for job in jobs}}
    return Plan(grid, hardware, int(missing.sum()), jobs, compiles, tile_bytes)


def _jobs(group: Group, program: Program, missing: Bool[np.ndarray, "run"], model: CostModel) -> list[Job]:
    def cut(runs: Int[np.ndarray, "run"]) -> list[Int[np.ndarray, "run"]]:
        return [runs[start : start + program.runs] for start in range(0, len(runs), program.runs)]

    tiles = [(timeline, tile) for timeline, runs in group.runs.items() for tile in cut(runs[missing[runs]])]
    every = [*(tile for _, tile in tiles), *(tile for runs in group.runs.values() for tile in cut(runs))]
    program = program._replace(
        sources=1 + max(int(np.count_nonzero(np.diff(group.source[tile]))) for tile in every)
    )
    span = max(1, int(_SPAN_SECONDS / model.step_seconds(program)))
    generating = source_seconds(program) * len(np.unique(group.source)) / len(group.source)  # per run
    return [
        Job(
            program,
            tile_seconds(model, program, timeline, len(runs)) + generating * len(runs),
            functools.partial(group.tile, program, timeline, runs, span),
        )
        for timeline, runs in tiles
    ]


def _check_memory(program: Program, needed: int, hardware: Hardware) -> None:
    if needed > hardware.memory:
        widths = "-".join(map(str, program.recipe.widths))
        raise InputError(
            f"A network of widths {widths} on {program.n_rows:,} rows, in "
            f"batches of {program.recipe.batch_size:,}, needs about {needed / 1e9:,.0f} GB, and there are "
            f"{hardware.memory / 1e9:,.0f}. Lower hidden, n_train, batch_size or record."
        )
