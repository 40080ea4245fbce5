"""One sweep from start to end: its grid, its folder and its workers."""

import contextlib
import functools
import logging
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from sweep._util.buckets import Outage, without_retries
from sweep._util.signals import stopping_cleanly
from sweep._util.text import counted
from sweep.errors import SweepError, print_stderr, warn_of_data
from sweep.grid import Grid, GridSource, read_grid
from sweep.planning.planner import Plan, check_parent_memory, make_plan
from sweep.planning.shards import Shard
from sweep.planning.timings import Timings
from sweep.runtime import scheduler
from sweep.runtime.data_summary import data_warnings, summarize_data
from sweep.runtime.progress import show_progress
from sweep.runtime.workers.backend import Backend
from sweep.runtime.workers.opening import open_backend
from sweep.store import (
    Checkpoints,
    Folder,
    Origin,
    StoredGrid,
    UploadSpool,
    Writer,
    origin_here,
    publish,
    stored_ids,
)
from sweep.store.tables import stored_layouts

_log = logging.getLogger("sweep")


class RunOptions(NamedTuple):
    """The arguments of `sweep.run` that change no result."""

    out: str | os.PathLike[str] | None
    device: str | None
    workers: int | None
    shard: Any
    executor: Any


@contextlib.contextmanager
def open_launch(
    source: GridSource, overrides: Mapping[str, Any] | None, options: RunOptions
) -> Iterator[Launch]:
    """Opens a backend, checks the grid and the folder, and yields the sweep. It writes nothing."""
    shard = None if options.shard is None else Shard.parse(options.shard)
    with stopping_cleanly(), open_backend(options.device, options.workers, options.executor) as backend:
        grid = read_grid(source, overrides, backend.validate)
        check_parent_memory(grid)
        folder = Folder(Path("outputs", grid.name) if options.out is None else options.out)
        folder.check_usable()
        yield Launch(grid, folder, backend, shard)


class Launch:
    """A sweep that has been checked, and can be planned or run."""

    def __init__(self, grid: Grid, folder: Folder, backend: Backend, shard: Shard | None) -> None:
        self.folder = folder
        self.backend = backend
        self.stored_grid = StoredGrid.of(grid, folder.anchor)
        self._grid = grid
        self._shard = shard

    @functools.cached_property
    def plan(self) -> Plan:
        """The plan for the runs that the folder lacks."""
        return self._make_plan()

    def run(self, progress: bool) -> pa.Table:
        """Trains what is missing, and returns the content of runs.parquet."""
        self._report_data(progress)
        spool = UploadSpool(self.folder)
        spool.send()
        if self.plan.jobs:
            spool.check_usable()

        origin = origin_here(str(self.plan.hardware))
        # A row that replaces another must sort after it, even if a clock that is ahead has named that.
        min_timestamp = self.folder.runs.next_timestamp() if self.stored_grid.extra_metrics else 0
        writer = Writer(self.folder, origin, min_timestamp)
        try:
            runs = self._train(writer, origin, progress) if self.plan.jobs else self._publish()
        except BaseException as cause:
            self._save_finished_runs(writer, cause)
            raise

        n_lost = self.plan.n_done + self.plan.n_missing - len(runs)
        if n_lost > 0:
            raise SweepError(
                f"{self.folder.path} has lost {counted(n_lost, 'run')} since this command began. If it was "
                "moved, copy the files in its parts/ to the moved folder's. Then run the command again."
            )
        return runs

    def _make_plan(self) -> Plan:
        _, run_ids = self.stored_grid.runs()
        # Checkpoints are listed before stored runs, since one is deleted only after its runs are stored.
        saved = Checkpoints(self.folder).saved(run_ids)
        finished = stored_ids(self.folder, self.stored_grid.extra_metrics, verified=True)
        is_stored = pc.is_in(run_ids, finished)
        is_missing = ~is_stored.to_numpy(zero_copy_only=False)
        timings = self.folder.timings()
        earlier = stored_layouts(self.folder, run_ids) if self.stored_grid.extra_metrics else {}
        return make_plan(
            self._grid,
            is_missing,
            self.backend.hardware,
            self._shard,
            saved,
            timings,
            self.backend.cores(),
            earlier,
        )

    def _report_data(self, progress: bool) -> None:
        """Prints the summary of the grid's data. A quiet sweep issues only its warnings."""
        if progress:
            summary = "".join(summarize_data(self._grid))
            if summary:
                print_stderr(summary.removesuffix("\n"))
        else:
            for warning in data_warnings(self._grid):
                warn_of_data(warning)

    def _train(self, writer: Writer, origin: Origin, progress: bool) -> pa.Table:
        if next(self.folder.grids(), None) != self.stored_grid:
            # Otherwise a kill would leave the tables of another grid in place.
            publish(self.folder, self.stored_grid, [origin])
        elif self.plan.n_resumed:
            Checkpoints(self.folder).prune()
        if progress and self.stored_grid.extra_metrics:
            self._report_retraining()
        if self.plan.to_time:
            self._time_layouts(writer, progress)
        if self.plan.jobs:  # another command may have trained them during the timing
            quiet = contextlib.nullcontext(lambda n_finished, fraction: None)
            with show_progress(self.plan) if progress else quiet as report:
                scheduler.train(self.plan, self.backend, writer, report)
        outage = Outage()
        outage.retry(writer.close)
        return outage.retry(self._publish)

    def _report_retraining(self) -> None:
        """Says why stored runs train again, if any do."""
        _, run_ids = self.stored_grid.runs()
        is_stored = pc.is_in(run_ids, stored_ids(self.folder)).to_numpy(zero_copy_only=False)
        n_again = sum(int(is_stored[job.group.position[job.runs]].sum()) for job in self.plan.jobs)
        if n_again:
            print_stderr(f"Training {counted(n_again, 'stored run')} again, for a new or edited metric.")

    def _time_layouts(self, writer: Writer, progress: bool) -> None:
        """Times the candidate layouts and plans again. The folder keeps the times for a resumed sweep."""
        plan = self.plan
        if progress:
            print_stderr(f"Timing {counted(len(plan.to_time), 'layout')} on {plan.hardware.kind}.")
        key_of = Timings({}, plan.hardware, plan.shard).key
        measured = scheduler.time_layouts(plan, self.backend, writer)
        timings = {key_of(program): seconds for program, seconds in measured.items()}
        outage = Outage()
        outage.retry(lambda: self.folder.add_timings(timings))
        self.plan = outage.retry(self._make_plan)

    def _publish(self) -> pa.Table:
        return publish(self.folder, self.stored_grid)

    def _save_finished_runs(self, writer: Writer, cause: BaseException) -> None:
        """Stops the workers after an error or Ctrl-C, and stores what they have finished."""
        self.backend.halt()
        try:
            with without_retries():
                writer.close()
                self._publish()
        except SweepError as error:  # the first error is the one to raise
            if type(error) is not type(cause):
                _log.warning("%s", error)
