"""Times a Dask cluster on this machine beside local workers, and the CPU time that dispatching takes."""

import logging
import tempfile
import time
import unittest.mock
from typing import Any, NamedTuple

import distributed

import sweep
from benchmarks.markdown import print_header, print_row
from benchmarks.workloads import WORKLOADS
from sweep.runtime import scheduler
from sweep.runtime.workers import stop_workers

_TINY = WORKLOADS["tiny"]
_GRIDS = {
    "hara": "hara",
    "pomerat": "pomerat",
    "tiny": _TINY.grid(3000),
    "wide": WORKLOADS["wide"].grid(70),
    "tiny, 1 epoch": _TINY._replace(seeds=100, rates=1000).grid(1, save_weights=True),
}


class Timing(NamedTuple):
    seconds: float
    caller_cpu_seconds: float  # of the process that calls `sweep.run`
    scheduler_cpu_seconds: float  # of Dask's scheduler


def report(cores: int = 2) -> None:
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": logging.ERROR}
    title = f"{cores} Dask workers of one thread against {cores} local workers"
    columns = ("Grid", "Runs", "Tiles", "Local", "Dask", "Speed", "CPU per tile: sweep", "Dask's scheduler")
    print_header(title, *columns)
    with (
        distributed.SubprocessCluster(n_workers=cores, threads_per_worker=1, **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        client.wait_for_workers(cores)
        for name, grid in _GRIDS.items():
            _compare(name, grid, cores, client)
        with unittest.mock.patch.object(scheduler, "_CALL_SECONDS", 0):
            _compare("tiny, 1 epoch, a call per tile", _GRIDS["tiny, 1 epoch"], cores, client)
    stop_workers()


def _compare(name: str, grid: Any, cores: int, client: distributed.Client) -> None:
    """Prints a grid's row, from the best of three timings on local workers and on Dask."""
    with tempfile.TemporaryDirectory() as out:
        plan = sweep.plan(grid, out=out, device="cpu", workers=cores)
    local_timings = []
    dask_timings = []
    for _ in range(3):  # the first round compiles
        local_timings.append(_time_sweep(grid, cores, client, on_dask=False))
        dask_timings.append(_time_sweep(grid, cores, client, on_dask=True))
    local = min(local_timings)
    dask = min(dask_timings)
    n_tiles = len(plan.jobs)
    print_row(
        name,
        f"{plan.n_runs:,}",
        f"{n_tiles:,}",
        f"{local.seconds:.2f} s",
        f"{dask.seconds:.2f} s",
        f"{local.seconds / dask.seconds:.0%}",
        f"{1000 * dask.caller_cpu_seconds / n_tiles:.1f} ms",
        f"{1000 * dask.scheduler_cpu_seconds / n_tiles:.1f} ms",
    )


def _time_sweep(grid: Any, cores: int, client: distributed.Client, *, on_dask: bool) -> Timing:
    def clocks() -> tuple[float, float, float]:
        return time.perf_counter(), time.process_time(), client.run_on_scheduler(time.process_time)

    executor = client if on_dask else None
    with tempfile.TemporaryDirectory() as out:
        before = clocks()
        sweep.run(grid, out=out, device="cpu", workers=cores, executor=executor, progress=False)
        return Timing(*(end - start for start, end in zip(before, clocks(), strict=True)))
