"""Cuts a group's runs into jobs, each of which becomes a tile when it is sent to a worker."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from sweep._util.integers import ceil_div
from sweep.planning.accelerators import Accelerator
from sweep.planning.costs import CostModel, source_seconds, tile_seconds
from sweep.planning.groups import Group
from sweep.spec.program import LayoutConfig, Program
from sweep.spec.results import NEVER, Paused, Saved
from sweep.spec.tile import Tile, Timeline

if TYPE_CHECKING:
    from jaxtyping import Bool, Int

_SPAN_SECONDS = 0.5  # how long one call of the compiled training loop should take


def _no_state() -> None:
    return None


@dataclass(frozen=True, eq=False)
class Job:
    """A tile before it is sent: which runs it has, how far they have got, and how long they will take."""

    program: Program
    group: Group
    timeline: Timeline
    runs: Int[np.ndarray, "run"]  # indices into the group
    max_span: int  # the most steps in one call of the compiled training loop
    total_seconds: float  # estimated, from the first step to the last
    progress: float = 0  # from 0 to 1
    state: Callable[[], Paused | None] = _no_state  # a function, so a checkpoint is read only when it is sent
    is_for_timing: bool = False

    @property
    def seconds(self) -> float:
        """The estimated time that is left."""
        return self.total_seconds * (1 - self.progress)

    @property
    def steps_left(self) -> float:
        per_epoch = self.program.spec.steps_per_epoch(self.timeline.data.n_train)
        return self.timeline.epochs * per_epoch * (1 - self.progress)

    def tile(self) -> Tile:
        """Builds the tile that a worker is sent."""
        return self.group.tile(self.program, self.timeline, self.runs, self.max_span)

    def resumed_from(self, paused: Paused) -> Job:
        """Returns the same job, to be resumed from where it paused."""
        return replace(self, progress=paused.progress, state=lambda: paused)

    def halves(self) -> list[Job]:
        """Splits the job into two that need half the memory, or into one if its runs fit into that."""
        size = ceil_div(self.program.runs, 2)
        program = self.program._replace(
            config=self.program.config._replace(runs=size),
            sources=min(self.program.sources, size),
            eval_runs=ceil_div(self.program.eval_runs, 2),
        )
        load_state = functools.cache(self.state)
        return [
            replace(
                self,
                program=program,
                runs=self.runs[half],
                total_seconds=self.total_seconds * len(self.runs[half]) / len(self.runs),
                state=functools.partial(_load_slice, load_state, half),
            )
            for half in (slice(size), slice(size, None))
            if len(self.runs[half])
        ]

    def without_kernel(self, costs: Accelerator) -> Job:
        """Returns the same job in the fastest layout that is not a kernel."""
        configs = costs.layouts(self.program.spec, self.program.runs)
        program = min(map(self.program.with_config, configs), key=costs.step_seconds)
        return replace(self, program=program, max_span=_steps_per_span(costs.step_seconds(program)))

    def for_timing(self, config: LayoutConfig) -> Job:
        """Returns the same job in another layout, to be timed and not trained."""
        program = self.program.with_config(config)
        return replace(self, program=program, progress=0, state=_no_state, is_for_timing=True)


def _steps_per_span(step_seconds: float) -> int:
    return max(1, int(_SPAN_SECONDS / step_seconds))


def _load_slice(load_state: Callable[[], Paused | None], runs: slice) -> Paused | None:
    paused = load_state()
    return paused.of_runs(runs) if paused else None


def make_jobs(
    group: Group,
    program: Program,
    missing: Bool[np.ndarray, "run"],
    saved: Saved,
    costs: CostModel,
    timed_step: float | None,
) -> list[Job]:
    """Cuts a group's missing runs into jobs of at most `program.runs` runs.

    Runs from one checkpoint stay together, since a tile's runs take their steps together. `timed_step` is the
    measured time of a step in seconds, which is preferred to the model's estimate.
    """
    checkpoint = saved.checkpoint[group.position]
    is_missing = missing[group.position]
    tiles = [
        (timeline, tile)
        for timeline, runs in group.runs.items()
        for same_checkpoint in _split_by_checkpoint(runs[is_missing[runs]], checkpoint)
        for tile in _split_evenly(same_checkpoint, program.runs)
    ]

    # Allowing for a fresh start's tiles too lets a resumed sweep keep the program that it has compiled.
    fresh_tiles = [tile for runs in group.runs.values() for tile in _split_evenly(runs, program.runs)]
    all_tiles = [tile for _, tile in tiles] + fresh_tiles
    program = program._replace(sources=max(_count_sources(group, tile) for tile in all_tiles))

    max_span = _steps_per_span(timed_step or costs.step_seconds(program))
    data_seconds_per_run = source_seconds(program) * len(np.unique(group.source)) / len(group.source)

    def make_job(timeline: Timeline, runs: Int[np.ndarray, "run"]) -> Job:
        seconds = sum(tile_seconds(costs, program, timeline, len(runs), timed_step))
        seconds += data_seconds_per_run * len(runs)
        index = checkpoint[runs[0]]
        if index == NEVER:
            return Job(program, group, timeline, runs, max_span, seconds)
        progress, load = saved.checkpoints[index]
        load_state = functools.partial(load, saved.row[group.position[runs]])
        return Job(program, group, timeline, runs, max_span, seconds, progress, load_state)

    return [make_job(timeline, runs) for timeline, runs in tiles]


def _split_by_checkpoint(
    runs: Int[np.ndarray, "run"], checkpoint: Int[np.ndarray, "group_run"]
) -> list[Int[np.ndarray, "run"]]:
    runs = runs[checkpoint[runs].argsort(kind="stable")]
    starts = 1 + np.flatnonzero(np.diff(checkpoint[runs]))
    return np.split(runs, starts)


def _split_evenly(runs: Int[np.ndarray, "run"], capacity: int) -> list[Int[np.ndarray, "run"]]:
    """Splits runs into as few tiles as can hold them, all of about the same size."""
    if not len(runs):
        return []
    return np.array_split(runs, ceil_div(len(runs), capacity))


def _count_sources(group: Group, runs: Int[np.ndarray, "run"]) -> int:
    """Counts the data sets that a tile reads. Runs that share one are adjacent."""
    return 1 + int(np.count_nonzero(np.diff(group.source[runs])))
