"""One sweep from start to end: its grid, its folder and its workers."""

import contextlib
import importlib.metadata
import os
import platform
import sys
from collections.abc import Mapping
from concurrent.futures import BrokenExecutor
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from sweep import schedule
from sweep.errors import SweepError
from sweep.grid import GridSource, read_grid
from sweep.planning.planner import Plan, make_plan
from sweep.progress import reporter
from sweep.store import Folder, PartWriter, StoredGrid, rebuild, stored_ids
from sweep.understanding import understood
from sweep.workers import cpu_hardware, warm_pool

_LIBRARIES = ("jaxsweep", "jax", "jaxlib", "optax", "numpy", "pyarrow")


class Launch:
    """Making one checks everything and writes nothing."""

    def __init__(
        self,
        source: GridSource,
        overrides: Mapping[str, Any] | None,
        out: str | os.PathLike[str] | None,
        device: str | None,
        workers: int | None,
    ) -> None:
        self._pool, cpu = warm_pool(device), cpu_hardware(workers)
        grid = read_grid(source, overrides, self._pool.examine)
        self.folder = Folder(Path("outputs", grid.name) if out is None else out)
        self.folder.check_usable()
        self.grid = StoredGrid.of(grid, self.folder.path)
        stored = stored_ids(self.folder, verified=True)
        missing = ~pc.is_in(self.grid.runs()[1], stored).to_numpy(zero_copy_only=False)
        self.plan: Plan = make_plan(
            grid, missing, (self._pool.accelerator() or cpu) if missing.any() else cpu
        )

    def run(self, progress: bool) -> pa.Table:
        """Trains what is missing, and returns the content of runs.parquet."""
        if progress:
            print(*understood(self.plan.grid), sep="", end="", file=sys.stderr, flush=True)
        if self.plan.jobs:
            if next(self.folder.grids(), None) != self.grid:
                self._publish()  # so that a kill does not leave the tables of another grid in place
            try:
                self._train(progress)
            except BaseException:
                self._pool.stop()
                with contextlib.suppress(SweepError):  # the first fault is the one to report
                    self._publish()
                raise
        return self._publish()

    def _publish(self) -> pa.Table:
        """Makes this the folder's grid, even if another command has run there meanwhile."""
        self.folder.add_grid(self.grid)
        self._write_manifest()
        return rebuild(self.folder, self.grid)

    def _train(self, progress: bool) -> None:
        quiet = contextlib.nullcontext(lambda finished, share: None)
        try:
            with reporter(self.plan) if progress else quiet as report:
                schedule.train(
                    self.plan, self._pool.executors(self.plan.workers), PartWriter(self.folder), report
                )
        except BrokenExecutor as error:
            raise SweepError(
                "A worker died, perhaps killed for lack of memory. Finished runs are stored: run again to go "
                "on, with fewer workers if it happens again."
            ) from error

    def _write_manifest(self) -> None:
        devices = self.folder.read_manifest().get("devices", [])
        if self.plan.jobs and str(self.plan.hardware) not in devices:
            devices.append(str(self.plan.hardware))
        cells = [
            {
                "cell_id": cell.id,
                "labels": cell.labels,
                "settings": cell.settings,
                "seeds": _brief(cell.seeds),
            }
            for cell in self.plan.grid.cells
        ]
        self.folder.write_manifest(
            {
                "versions": {"python": platform.python_version()}
                | {name: importlib.metadata.version(name) for name in _LIBRARIES},
                "devices": devices,
                "grid": {
                    "name": self.grid.name,
                    "axes": self.grid.axes,
                    "runs": self.plan.n_runs,
                    "cells": cells,
                },
            }
        )


def _brief(seeds: tuple[int, ...]) -> int | tuple[int, ...]:
    """As in a grid: a count stands for the seeds from 0."""
    return len(seeds) if seeds[-1] == len(seeds) - 1 else seeds
