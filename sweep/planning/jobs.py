"""A tile before it is sent: which runs, how far they have got, and how long they will take."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from sweep.planning.accelerators import Accelerator
from sweep.planning.costs import CostModel, source_seconds, tile_seconds
from sweep.planning.groups import Group
from sweep.spec.program import LayoutConfig, Program
from sweep.spec.results import NEVER, Paused, Saved
from sweep.spec.tile import Tile, Timeline

if TYPE_CHECKING:
    from jaxtyping import Bool, Int

_SPAN_SECONDS = 0.5


def _unstarted() -> None:
    return None


@dataclass(frozen=True, eq=False)
class Job:
    program: Program
    group: Group
    timeline: Timeline
    runs: Int[np.ndarray, "run"]  # of the group
    span: int
    whole_seconds: float  # estimated, from the first step
    progress: float = 0
    state: Callable[[], Paused | None] = _unstarted  # a checkpoint is read only when it is sent
    is_for_timing: bool = False

    @property
    def seconds(self) -> float:
        return self.whole_seconds * (1 - self.progress)

    @property
    def steps_left(self) -> float:
        per_epoch = self.program.spec.steps_per_epoch(self.timeline.data.n_train)
        return self.timeline.epochs * per_epoch * (1 - self.progress)

    def tile(self) -> Tile:
        return self.group.tile(self.program, self.timeline, self.runs, self.span)

    def at(self, paused: Paused) -> Job:
        return replace(self, progress=paused.progress, state=lambda: paused)

    def halves(self) -> list[Job]:
        """The same work in tiles that need half the memory. A short tile may fit into one of them."""
        size, state = -(-self.program.runs // 2), functools.cache(self.state)
        program = self.program._replace(
            config=self.program.config._replace(runs=size),
            sources=min(self.program.sources, size),
            eval_runs=-(-self.program.eval_runs // 2),
        )
        return [
            replace(
                self,
                program=program,
                runs=self.runs[half],
                whole_seconds=self.whole_seconds * len(self.runs[half]) / len(self.runs),
                state=functools.partial(_part_of, state, half),
            )
            for half in (slice(size), slice(size, None))
            if len(self.runs[half])
        ]

    def without_kernel(self, model: Accelerator) -> Job:
        """The same tile in the fastest of the other layouts."""
        others = model.layouts(self.program.spec, self.program.runs)
        program = min(map(self.program.with_config, others), key=model.step_seconds)
        return replace(self, program=program, span=_span(model.step_seconds(program)))

    def for_timing(self, config: LayoutConfig) -> Job:
        """The same tile in another layout, to be timed and not trained."""
        program = self.program.with_config(config)
        return replace(self, program=program, progress=0, state=_unstarted, is_for_timing=True)


def _span(step_seconds: float) -> int:
    return max(1, int(_SPAN_SECONDS / step_seconds))


def _part_of(state: Callable[[], Paused | None], runs: slice) -> Paused | None:
    return paused.of_runs(runs) if (paused := state()) else None


def jobs_of(
    group: Group,
    program: Program,
    missing: Bool[np.ndarray, "run"],
    saved: Saved,
    model: CostModel,
    timed_step: float | None,
) -> list[Job]:
    """Runs from one checkpoint stay together, since a tile's runs take their steps together."""
    checkpoint, is_missing = saved.checkpoint[group.position], missing[group.position]

    def cut(runs: Int[np.ndarray, "run"]) -> Iterator[Int[np.ndarray, "run"]]:
        return iter(np.array_split(runs, -(-len(runs) // program.runs)) if len(runs) else ())

    def by_checkpoint(runs: Int[np.ndarray, "run"]) -> list[Int[np.ndarray, "run"]]:
        runs = runs[checkpoint[runs].argsort(kind="stable")]
        return np.split(runs, 1 + np.flatnonzero(np.diff(checkpoint[runs])))

    tiles = [
        (timeline, tile)
        for timeline, runs in group.runs.items()
        for some in by_checkpoint(runs[is_missing[runs]])
        for tile in cut(some)
    ]
    every = [*(tile for _, tile in tiles), *(tile for runs in group.runs.values() for tile in cut(runs))]
    program = program._replace(
        sources=1 + max(int(np.count_nonzero(np.diff(group.source[tile]))) for tile in every)
    )
    span = _span(timed_step or model.step_seconds(program))
    generating = source_seconds(program) * len(np.unique(group.source)) / len(group.source)  # per run

    def job(timeline: Timeline, runs: Int[np.ndarray, "run"]) -> Job:
        seconds = sum(tile_seconds(model, program, timeline, len(runs), timed_step)) + generating * len(runs)
        if (index := checkpoint[runs[0]]) == NEVER:
            return Job(program, group, timeline, runs, span, seconds)
        progress, load = saved.checkpoints[index]
        state = functools.partial(load, saved.row[group.position[runs]])
        return Job(program, group, timeline, runs, span, seconds, progress, state)

    return [job(*each) for each in tiles]
