"""A Dask cluster on this machine beside local workers, and what a tile costs those who hand it out."""

import logging
import tempfile
import time
import unittest.mock
from typing import Any, NamedTuple

import distributed

import sweep
from benchmarks.workloads import WORKLOADS
from sweep.runtime.workers import stop_workers

_TINY, _WIDE = WORKLOADS["tiny"], WORKLOADS["wide"]
_GRIDS = {
    "hara": "hara",
    "pomerat": "pomerat",
    "tiny": _TINY.grid(3000),
    "wide": _WIDE.grid(70),
    "tiny, 1 epoch": _TINY._replace(seeds=100, rates=1000).grid(1, save_weights=True),
}


class Timing(NamedTuple):
    seconds: float
    own_cpu: float  # of the process that calls `sweep.run`
    scheduler_cpu: float


def report(cores: int = 2) -> None:
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": logging.ERROR}
    print(f"\n{cores} Dask workers of one thread against {cores} local workers\n")
    print("| Grid | Runs | Tiles | Local | Dask | Speed | CPU per tile: sweep | Dask's scheduler |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|", flush=True)
    with (
        distributed.SubprocessCluster(n_workers=cores, threads_per_worker=1, **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        client.wait_for_workers(cores)
        for name, grid in _GRIDS.items():
            print(_row(name, grid, cores, client), flush=True)
        with unittest.mock.patch.object(schedule, "_CALL_SECONDS", 0):
            print(_row(f"{name}, a call per tile", grid, cores, client), flush=True)
    stop_workers()


def _row(name: str, grid: Any, cores: int, client: distributed.Client) -> str:
    with tempfile.TemporaryDirectory() as out:
        plan = sweep.plan(grid, out=out, device="cpu", workers=cores)
    rounds = [[_timed(grid, cores, each, client) for each in (None, client)] for _ in range(3)]
    near, far = map(min, zip(*rounds, strict=True))  # the first round compiles
    per_tile = (f"{1000 * each / len(plan.jobs):.1f} ms" for each in far[1:])
    return (
        f"| {name} | {plan.n_runs:,} | {len(plan.jobs):,} | {near.seconds:.2f} s | {far.seconds:.2f} s | "
        f"{near.seconds / far.seconds:.0%} | {' | '.join(per_tile)} |"
    )


def _timed(grid: Any, cores: int, executor: distributed.Client | None, client: distributed.Client) -> Timing:
    def clocks() -> tuple[float, float, float]:
        return time.perf_counter(), time.process_time(), client.run_on_scheduler(time.process_time)

    with tempfile.TemporaryDirectory() as out:
        before = clocks()
        sweep.run(grid, out=out, device="cpu", workers=cores, executor=executor, progress=False)
        return Timing(*(after - began for began, after in zip(before, clocks(), strict=True)))
