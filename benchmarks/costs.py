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

import numpy as np
import scipy.optimize

from benchmarks.drawing import draw_workloads
from sweep.data.tasks.table import supplier
from sweep.grid import read_grid
from sweep.planning import cpu
from sweep.planning.groups import Group, lots_of
from sweep.planning.step_time import terms
from sweep.planning.work import work_of
from sweep.runtime.workers.environment import environment_for
from sweep.spec.program import CompileKey, LayoutConfig, Program, StepSpec
from sweep.spec.tile import Tile

_MOST_LANES_PRODUCTS = 3000
_LEAST_SECONDS = 0.01


def tiles(seed: int, count: int) -> Iterator[tuple[str, Tile, dict]]:
    """Of each random workload, in each arrangement that it might get."""
    rng = np.random.default_rng(seed)
    for name, workload in draw_workloads(seed, count).items():
        grid = read_grid(workload._replace(seeds=32, rates=4).grid(epochs=0))
        lots, supply = lots_of(grid.cells), supplier(grid.data)
        spec, timeline = StepSpec.of(lots[0].cell, lots[0].shape), lots[0].timeline
        configs = [each._replace(runs=2) for each in cpu.serial_configs(spec)]
        if work_of(spec).products < _MOST_LANES_PRODUCTS:
            lanes = [each for each in cpu.Cpu().configs(spec, ()) if each.layout == "lanes"]
            lanes = [each for each in lanes if not (each.rows_per_run and spec.compile_key.is_table)]
            configs += [lanes[index] for index in rng.choice(len(lanes), 2, replace=False)]
        for each in configs:
            yield name, *_tile(spec, each, lots, timeline, supply)


def _tile(spec: StepSpec, config: LayoutConfig, lots, timeline, supply) -> tuple[Tile, dict]:
    sources = 1 if spec.compile_key.is_table else -(-config.runs // 4)
    room = {"sources": sources, "n_rows": spec.n_train, "n_splits": 1, "eval_runs": 1, "eval_rows": 256}
    program = Program.of(spec, "cpu", config, **room)
    group = Group(program.spec, lots)
    tile = group.tile(program, timeline, group.runs[timeline][: program.runs], span=1 << 30)
    return tile, {each: supply(each) for each in tile.sources if isinstance(each, str)}


def step_nanoseconds(tile: Tile, supplied: dict) -> float:
    import jax

    from sweep.engine.loop import prepare

    trainer = prepare(tile, supplied, ())
    state = trainer.standing(None).state

    def seconds(steps: int) -> float:
        nonlocal state
        began, step = time.perf_counter(), 0
        while step < steps:
            state, step = trainer.advance(state, step, steps)
        jax.block_until_ready(state)
        return time.perf_counter() - began

    steps = tile.program.spec.steps_per_epoch(tile.timeline.data.n_train)
    while min(seconds(steps), seconds(steps)) < _LEAST_SECONDS:
        steps *= 4
    return 1e9 * min(seconds(steps), seconds(steps)) / steps / tile.program.runs


def measure(seed: int, count: int) -> None:
    os.environ.update(environment_for("cpu"))
    for name, tile, supplied in tiles(seed, count):
        row = name, step_nanoseconds(tile, supplied), tile.program.spec, tile.program.config
        print(json.dumps(row), flush=True)


def timings(path: str) -> Iterator[tuple[str, float, LayoutConfig, dict[str, float]]]:
    def frozen(item):
        return tuple(map(frozen, item)) if isinstance(item, list) else item

    for line in Path(path).read_text().splitlines():
        name, nanoseconds, (compile_key, *spec), fields = frozen(json.loads(line))
        config = LayoutConfig(*fields)
        yield name, nanoseconds, config, terms(StepSpec(CompileKey(*compile_key), *spec), config)


def fit(path: str) -> None:
    """By least squares of the relative errors, with no constant below 0."""
    by_layout = defaultdict(list)
    for _, nanoseconds, (layout, *_), counts in timings(path):
        by_layout[layout].append(defaultdict(float, {name: n / nanoseconds for name, n in counts.items()}))
    for layout, rows in by_layout.items():
        names = sorted({name for row in rows for name in row})
        counts = np.array([[row[name] for name in names] for row in rows])
        constants = scipy.optimize.nnls(counts, np.ones(len(rows)))[0]
        print(
            f'"{layout}":', {name: float(f"{each:.2g}") for name, each in zip(names, constants, strict=True)}
        )
        print("# estimate over time, 5% to 95%:", np.percentile(counts @ constants, [5, 50, 95]).round(2))


if __name__ == "__main__":
    measure(*map(int, sys.argv[2:])) if sys.argv[1] == "time" else fit(sys.argv[2])
