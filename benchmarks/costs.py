"""Fits the constants of `sweep.planning.step_time` to the step times of random networks.

python -m benchmarks.costs time SEED COUNT >> times.jsonl   # on each version of JAX
python -m benchmarks.costs fit times.jsonl
"""

import json
import os
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import scipy.optimize

from benchmarks.random_workloads import draw_workloads
from sweep._util.integers import ceil_div
from sweep.data.tasks.table import make_source_loader
from sweep.grid import read_grid
from sweep.planning import cpu
from sweep.planning.groups import Group, RunSet, run_sets_of
from sweep.planning.step_time import terms
from sweep.planning.work import work_of
from sweep.runtime.workers.environment import environment_for
from sweep.spec.program import LayoutConfig, Program, StepSpec
from sweep.spec.tile import Tile

_MOST_LANES_PRODUCTS = 3000
_LEAST_SECONDS = 0.01
_RATES = 4


def tiles(seed: int, count: int) -> Iterator[tuple[str, Tile, dict[str, Any]]]:
    """Yields each random workload's name, tile and tables, in each layout that it might get."""
    rng = np.random.default_rng(seed)
    for name, workload in draw_workloads(seed, count).items():
        grid = read_grid(workload._replace(seeds=32, rates=_RATES).grid(epochs=0))
        run_sets = run_sets_of(grid.cells)
        supply = make_source_loader(grid.data)
        spec = StepSpec.of(run_sets[0].cell, run_sets[0].shape)
        for config in _configs(spec, rng):
            tile = _tile(spec, config, run_sets)
            yield name, tile, {source: supply(source) for source in tile.sources if isinstance(source, str)}


def _configs(spec: StepSpec, rng: np.random.Generator) -> list[LayoutConfig]:
    """Lists all serial layouts, and for a small network two of those in lanes."""
    configs = [config._replace(runs=2) for config in cpu.serial_configs(spec)]
    if work_of(spec).products < _MOST_LANES_PRODUCTS:
        lanes = [config for config in cpu.Cpu().configs(spec, ()) if config.layout == "lanes"]
        if spec.compile_key.is_table:
            lanes = [config for config in lanes if not config.rows_per_run]
        configs += [lanes[index] for index in rng.choice(len(lanes), 2, replace=False)]
    return configs


def _tile(spec: StepSpec, config: LayoutConfig, run_sets: list[RunSet]) -> Tile:
    sources = 1 if spec.compile_key.is_table else ceil_div(config.runs, _RATES)
    program = Program.of(
        spec, "cpu", config, sources=sources, n_rows=spec.n_train, n_splits=1, eval_runs=1, eval_rows=256
    )
    group = Group(program.spec, run_sets)
    timeline = run_sets[0].timeline
    return group.tile(program, timeline, group.runs[timeline][: program.runs], max_span=1 << 30)


def step_nanoseconds(tile: Tile, supplied: dict[str, Any]) -> float:
    """Times one run's step, in this process."""
    import jax  # after the workers' flags are set

    from sweep.engine.loop import prepare

    trainer = prepare(tile, supplied, ())
    state = trainer.start(None).state

    def seconds(steps: int) -> float:
        nonlocal state
        began = time.perf_counter()
        step = 0
        while step < steps:
            state, step = trainer.advance(state, step, steps)
        jax.block_until_ready(state)
        return time.perf_counter() - began

    steps = tile.program.spec.steps_per_epoch(tile.timeline.data.n_train)
    while min(seconds(steps), seconds(steps)) < _LEAST_SECONDS:
        steps *= 4
    return 1e9 * min(seconds(steps), seconds(steps)) / steps / tile.program.runs


def measure(seed: int, count: int) -> None:
    """Prints a line of JSON for each tile, with its time and the terms that should explain it."""
    os.environ.update(environment_for("cpu"))
    for name, tile, supplied in tiles(seed, count):
        program = tile.program
        timing = {
            "workload": name,
            "layout": program.layout,
            "nanoseconds": step_nanoseconds(tile, supplied),
            "terms": terms(program.spec, program.config),
        }
        print(json.dumps(timing), flush=True)


def fit(path: str) -> None:
    """Prints the constants with the least squared relative error, none of them below 0."""
    by_layout = defaultdict(list)
    for timing in map(json.loads, Path(path).read_text().splitlines()):
        per_nanosecond = {name: count / timing["nanoseconds"] for name, count in timing["terms"].items()}
        by_layout[timing["layout"]].append(per_nanosecond)
    for layout, rows in by_layout.items():
        names = sorted({name for row in rows for name in row})
        counts = np.array([[row.get(name, 0) for name in names] for row in rows])
        constants, _ = scipy.optimize.nnls(counts, np.ones(len(rows)))
        rounded = {name: float(f"{constant:.2g}") for name, constant in zip(names, constants, strict=True)}
        print(f'"{layout}":', rounded)
        print("# estimate over time, 5% to 95%:", np.percentile(counts @ constants, [5, 50, 95]).round(2))


if __name__ == "__main__":
    if sys.argv[1] == "time":
        measure(*map(int, sys.argv[2:]))
    else:
        fit(sys.argv[2])
