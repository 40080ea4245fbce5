"""Sends tiles to a backend's workers, and their results to the store.

One call to a worker carries a *bundle*: a single tile, or several short ones of the same program.
"""

import contextlib
import functools
import logging
import math
import queue
import time
import uuid
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from concurrent.futures import BrokenExecutor, CancelledError, Future
from typing import Any, NamedTuple
from weakref import WeakSet

from sweep._util.buckets import Outage
from sweep.data.tasks.generated import DatasetRef
from sweep.data.tasks.source import CacheMiss
from sweep.data.tasks.table import make_source_loader
from sweep.errors import SweepError
from sweep.planning.accelerators import Accelerator
from sweep.planning.backlog import Backlog
from sweep.planning.jobs import Job
from sweep.planning.planner import Plan
from sweep.plugins.packing import Packed
from sweep.runtime.progress import ProgressCallback
from sweep.runtime.workers.backend import Backend
from sweep.runtime.workers.pool import Worker
from sweep.runtime.workers.protocol import (
    NoKernel,
    Outcome,
    OutOfMemory,
    TileRequest,
    Timed,
    draw_sources,
    pickle_tile,
    train_tiles,
)
from sweep.spec.program import Program
from sweep.spec.results import Paused, Results
from sweep.spec.tile import Tile
from sweep.store import Writer

_SLICE_SECONDS = 4.0  # a tile that takes longer reports back, for its progress and its checkpoint
_SHORT_SECONDS = 1.0  # behind so short a tile another waits, so that its worker never idles
_BUNDLE_SECONDS = 0.25  # shorter tiles travel together: on Dask, a call costs several milliseconds
_MIN_BUNDLES_PER_WORKER = 4  # bundles shrink towards the end, so that all workers finish together
_POLL_SECONDS = 0.25

# A sweep fails once a tile has lost this many workers, with no progress in between.
_MOST_LOSSES = 3
_MOST_REMOTE_LOSSES = 10

_log = logging.getLogger("sweep")


class Assignment(NamedTuple):
    """A tile that has been given to a worker."""

    worker: Worker
    job: Job
    tile: Tile
    request: TileRequest
    plugins: dict[str, Packed]
    wanted: frozenset[str] = frozenset()  # the data and plug-ins that its worker has asked for

    @property
    def key(self) -> Hashable:
        """Names the tile in its layout. Candidates that are being timed all have the same runs."""
        return self.tile.names.key, self.job.program.config


def train(plan: Plan, backend: Backend, writer: Writer, report: ProgressCallback) -> None:
    """Trains every tile of the plan."""
    scheduler = _Scheduler(plan, plan.jobs, backend, writer)
    total_seconds = sum(job.seconds for job in plan.jobs)
    try:
        while scheduler.is_busy:
            scheduler.step()
            writer.flush_if_due()
            report(scheduler.n_finished, scheduler.seconds_done / total_seconds)
    except BaseException:
        scheduler.salvage()
        raise


def time_layouts(plan: Plan, backend: Backend, writer: Writer) -> dict[Program, float]:
    """Measures the seconds per step of each of the plan's candidates. One that fails gets infinity."""
    scheduler = _Scheduler(plan, plan.to_time, backend, writer)
    while scheduler.is_busy:
        scheduler.step()
    return scheduler.timings


class _Scheduler:
    """An event loop that keeps every worker busy until the jobs are done."""

    def __init__(self, plan: Plan, jobs: list[Job], backend: Backend, writer: Writer) -> None:
        self.timings: dict[Program, float] = {}
        self.n_finished = 0  # runs
        self.seconds_done = 0.0  # as the plan estimated them

        self._plan = plan
        self._backend = backend
        self._writer = writer
        self._backlog = Backlog(jobs, plan.compile_seconds)
        self._table_source = make_source_loader(plan.grid.data)
        self._sweep_id = uuid.uuid4().hex if backend.is_remote else None
        self._outage = Outage()

        self._workers: Sequence[Worker] = ()
        self._present: set[Worker] = set()  # the same, for quick look-up
        self._last_poll = 0.0

        self._pending: dict[Future[Any], tuple[Assignment, ...]] = {}  # each call's bundle
        self._queued_seconds: defaultdict[Worker, dict[Future[Any], float]] = defaultdict(dict)
        self._completed: queue.SimpleQueue[Future[Any]] = queue.SimpleQueue()
        self._losses: Counter[Hashable] = Counter()  # of workers, by each tile's key
        self._loss_reported: WeakSet[Future[Any]] = WeakSet()  # calls to a worker that is known to be lost

    @property
    def is_busy(self) -> bool:
        return bool(self._pending or self._backlog.count)

    def step(self) -> None:
        """Waits briefly for one call to complete, and handles its outcomes."""
        if not self._pending or time.monotonic() - self._last_poll >= _POLL_SECONDS:
            self._poll_workers()
        try:
            future = self._completed.get(timeout=_POLL_SECONDS)
        except queue.Empty:
            return
        bundle = self._pending[future]
        worker = bundle[0].worker
        del self._queued_seconds[worker][future]
        try:
            outcomes = self._backend.outcomes(future)
        except BrokenExecutor, CancelledError:
            self._record_loss(future)
            outcomes = []
        for unanswered in reversed(bundle[len(outcomes) :]):
            self._backlog.add(unanswered.job)
        for assignment, outcome in zip(bundle, outcomes, strict=False):
            self._receive(assignment, outcome)
        del self._pending[future]
        if outcomes:  # a worker that was lost may be gone for good
            self._dispatch(worker)

    def salvage(self) -> None:
        """Stores the tiles that had finished when something else went wrong."""
        for future in filter(Future.done, self._pending):
            with contextlib.suppress(Exception):
                for outcome in self._backend.outcomes(future):
                    if isinstance(outcome, Results):
                        self._writer.add(outcome)

    def _poll_workers(self) -> None:
        """Looks for workers that are new, gone or idle."""
        self._last_poll = time.monotonic()
        self._workers = self._backend.workers(self._plan)
        present = set(self._workers)
        for worker in self._present - present:
            self._backlog.forget(worker)
        self._present = present
        for _ in range(max(2, self._plan.tiles_at_once)):  # each gets one tile before any gets a second
            for worker in self._workers:
                self._dispatch(worker)

    def _dispatch(self, worker: Worker) -> None:
        """Sends a worker its next bundle, if it can take one."""
        if worker not in self._present or not self._has_capacity(worker):
            return
        min_bundles = _MIN_BUNDLES_PER_WORKER * len(self._workers)
        seconds_left = min(_BUNDLE_SECONDS, self._backlog.seconds / min_bundles)
        bundle = []
        while job := self._backlog.take(worker):
            assignment = self._assign(worker, job)
            if assignment is None:
                self._backlog.add(job)
                break
            bundle.append(assignment)
            seconds_left -= job.seconds
            if seconds_left < job.seconds or not self._backlog.has_more(job.program):
                break
        if bundle:
            self._send(*bundle)

    def _has_capacity(self, worker: Worker) -> bool:
        """Tells whether a worker should get another call.

        Near the end it gets only one, since a second would wait while other workers idle.
        """
        queued = list(self._queued_seconds[worker].values())
        if not queued:
            return True
        if self._plan.hardware.platform != "cpu":
            return len(queued) < self._plan.tiles_at_once and self._backlog.count >= len(self._workers)
        is_short = len(queued) == 1 and queued[0] < _SHORT_SECONDS
        return is_short and self._backlog.count >= 2 * len(self._workers)

    def _assign(self, worker: Worker, job: Job) -> Assignment | None:
        """Prepares a job for sending, or returns None if its checkpoint is out of reach for now."""
        with self._outage.tolerated() if job.progress else contextlib.nullcontext():
            tile = job.tile()
            pickled, plugins = pickle_tile(tile)
            request = TileRequest(
                pickled, list(plugins), job.state(), _SLICE_SECONDS, self._sweep_id, job.is_for_timing
            )
            return Assignment(worker, job, tile, request, plugins)
        return None

    def _send(self, *bundle: Assignment) -> None:
        """Submits one call. A tile that is sent again travels alone, and its worker may have left."""
        first = bundle[0]
        worker = first.worker
        if worker not in self._present:
            self._backlog.add(first.job)
            return
        supplied = self._gather_wanted(first) if first.wanted else {}
        future = worker.submit(train_tiles, [assignment.request for assignment in bundle], supplied)
        self._pending[future] = bundle
        self._queued_seconds[worker][future] = sum(assignment.job.seconds for assignment in bundle)
        future.add_done_callback(self._completed.put)

    def _gather_wanted(self, assignment: Assignment) -> dict[str, Any]:
        """Returns the data and plug-ins that a tile's worker has asked for, by name."""
        share = functools.partial(self._backend.share, assignment.worker)
        references = [source for source in assignment.tile.sources if str(source) in assignment.wanted]
        generated = [reference for reference in references if isinstance(reference, DatasetRef)]
        if generated:  # the worker would draw other data, so they are drawn on this machine
            sources = self._backend.pool.call(draw_sources, generated)
            supplied = dict(zip(map(str, generated), sources, strict=True))
        else:
            supplied = {
                str(reference): share(str(reference), functools.partial(self._table_source, reference))
                for reference in references
            }
        for name in assignment.wanted & assignment.plugins.keys():
            supplied[name] = share(name, functools.partial(assignment.plugins.get, name))
        return supplied

    def _receive(self, assignment: Assignment, outcome: Outcome) -> None:
        """Acts on what a worker has answered for one tile."""
        job = assignment.job
        if isinstance(outcome, NoKernel):
            self._warn_once(outcome)
        if isinstance(outcome, CacheMiss):
            self._send(assignment._replace(wanted=assignment.wanted.union(outcome.wanted)))
        elif isinstance(outcome, Timed):
            self.timings[job.program] = outcome.step_seconds
        elif job.is_for_timing:
            self.timings[job.program] = math.inf
        elif isinstance(outcome, Paused):
            self._checkpoint_and_resume(assignment, outcome)
        elif isinstance(outcome, OutOfMemory):
            self._halve(job, outcome)
        elif isinstance(outcome, NoKernel):
            model = Accelerator(self._plan.hardware)
            self._backlog.revise(job, lambda old_job: [old_job.without_kernel(model)])
        else:
            self._writer.add(outcome)
            self.seconds_done += job.seconds
            self.n_finished += len(job.runs)

    def _checkpoint_and_resume(self, assignment: Assignment, paused: Paused) -> None:
        self._writer.pause(assignment.tile.names, paused)
        self._losses.pop(assignment.key, None)
        remaining = assignment.job.resumed_from(paused)
        self.seconds_done += assignment.job.seconds - remaining.seconds
        resumed = assignment.request._replace(paused=paused)
        self._send(assignment._replace(job=remaining, request=resumed, wanted=frozenset()))

    def _halve(self, job: Job, outcome: OutOfMemory) -> None:
        """Splits a tile that did not fit in memory, and the waiting tiles of its program."""
        if job.program.runs == 1:
            raise SweepError(
                f"A single network of {job.program.spec.model} does not fit in "
                f"memory. Free some, or lower hidden, n_train, batch_size or record. {outcome.message}"
            )
        _log.warning("A tile of %s runs did not fit in memory, and is halved.", f"{job.program.runs:,}")
        self._backlog.revise(job, Job.halves)

    def _warn_once(self, outcome: NoKernel) -> None:
        if not self._backend.has_warned_of_kernel:
            _log.warning("A GPU kernel cannot be used: %s. Its runs train in another layout.", outcome.reason)
        self._backend.has_warned_of_kernel = True

    def _record_loss(self, future: Future[Any]) -> None:
        """Counts a lost worker against each tile of its call, and gives up on one that keeps killing them."""
        bundle = self._pending[future]
        keys = [assignment.key for assignment in bundle]
        self._losses.update(keys)
        n_losses = max(self._losses[key] for key in keys)
        limit = _MOST_REMOTE_LOSSES if self._backend.is_remote else _MOST_LOSSES
        if n_losses >= limit:
            raise SweepError(
                f"A worker died {n_losses} times on the same runs, perhaps for lack of memory. "
                "Finished runs are stored: run again to go on, with fewer workers if it happens again."
            )
        if future not in self._loss_reported:
            self._loss_reported.update(self._queued_seconds[bundle[0].worker])
            _log.warning("A worker was lost. Its runs go on from where they last paused.")
