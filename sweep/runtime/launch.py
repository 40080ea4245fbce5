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

from sweep._util.buckets import Outage, hurrying
from sweep._util.signals import stopping_cleanly
from sweep._util.text import counted
from sweep.errors import SweepError, tell, warn_of_data
from sweep.grid import Grid, GridSource, read_grid
from sweep.planning.planner import Plan, check_parent_memory, make_plan
from sweep.planning.shards import Shard
from sweep.planning.timings import Timings
from sweep.runtime import scheduler
from sweep.runtime.data_summary import cautions_of, understood
from sweep.runtime.progress import reporter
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

_log = logging.getLogger("sweep")


class Where(NamedTuple):
    """The arguments of `sweep.run` that change no result."""

    out: str | os.PathLike[str] | None
    device: str | None
    workers: int | None
    shard: Any
    executor: Any


@contextlib.contextmanager
def launched(source: GridSource, overrides: Mapping[str, Any] | None, where: Where) -> Iterator[Launch]:
    """Checks the grid and the folder, and writes nothing."""
    shard = None if where.shard is None else Shard.parse(where.shard)
    with stopping_cleanly(), open_backend(where.device, where.workers, where.executor) as backend:
        grid = read_grid(source, overrides, backend.examine)
        check_parent_memory(grid)
        folder = Folder(Path("outputs", grid.name) if where.out is None else where.out)
        folder.check_usable()
        yield Launch(grid, folder, backend, shard)


class Launch:
    def __init__(self, grid: Grid, folder: Folder, backend: Backend, shard: Shard | None) -> None:
        self._grid, self.backend, self._shard = grid, backend, shard
        self.folder, self.grid = folder, StoredGrid.of(grid, folder.anchor)

    @functools.cached_property
    def plan(self) -> Plan:
        return self._make_plan()

    def _make_plan(self) -> Plan:
        ids = self.grid.runs()[1]
        saved = Checkpoints(self.folder).saved(ids)  # first: one is deleted only after its runs are stored
        missing = ~pc.is_in(ids, stored_ids(self.folder, verified=True)).to_numpy(zero_copy_only=False)
        timings, backend = self.folder.timings(), self.backend
        return make_plan(self._grid, missing, backend.hardware, self._shard, saved, timings, backend.cores())

    def run(self, progress: bool) -> pa.Table:
        """Trains what is missing, and returns the content of runs.parquet."""
        if progress and (found := "".join(understood(self._grid))):
            tell(found.removesuffix("\n"))
        for caution in () if progress else cautions_of(self._grid):
            warn_of_data(caution)
        (outbox := UploadSpool(self.folder)).send()
        if self.plan.jobs:
            outbox.check_usable()
        writer = Writer(self.folder, origin := origin_here(str(self.plan.hardware)))
        try:
            runs = self._train(writer, origin, progress) if self.plan.jobs else self._publish()
        except BaseException as cause:
            self._save_what_there_is(writer, cause)
            raise
        if (n_lost := self.plan.n_done + self.plan.n_missing - len(runs)) > 0:
            raise SweepError(
                f"{self.folder.path} has lost {counted(n_lost, 'run')} since this command began. If it was "
                "moved, copy the files in its parts/ to the moved folder's. Then run the command again."
            )
        return runs

    def _publish(self) -> pa.Table:
        return publish(self.folder, self.grid)

    def _save_what_there_is(self, writer: Writer, cause: BaseException) -> None:
        self.backend.halt()
        try:
            with hurrying():
                writer.close()
                self._publish()
        except SweepError as error:  # the first fault is the one to raise
            if type(error) is not type(cause):
                _log.warning("%s", error)

    def _train(self, writer: Writer, origin: Origin, progress: bool) -> pa.Table:
        if next(self.folder.grids(), None) != self.grid:
            publish(self.folder, self.grid, [origin])  # lest a kill leave the tables of another grid in place
        elif self.plan.n_resumed:
            Checkpoints(self.folder).prune()
        if self.plan.to_time:
            self._time_layouts(writer, progress)
        if self.plan.jobs:  # another command may have trained them during the timing
            quiet = contextlib.nullcontext(lambda finished, share: None)
            with reporter(self.plan) if progress else quiet as report:
                scheduler.train(self.plan, self.backend, writer, report)
        (outage := Outage()).outlast(writer.close)
        return outage.outlast(self._publish)

    def _time_layouts(self, writer: Writer, progress: bool) -> None:
        """Times the candidates and plans again. The folder keeps the times for a resumed sweep."""
        plan = self.plan
        if progress:
            tell(f"Timing {counted(len(plan.to_time), 'layout')} on {plan.hardware.kind}.")
        key = Timings({}, plan.hardware, plan.shard).key
        measured = scheduler.time_layouts(plan, self.backend, writer)
        outage = Outage()
        outage.outlast(lambda: self.folder.add_timings({key(each): measured[each] for each in measured}))
        self.plan = outage.outlast(self._make_plan)
