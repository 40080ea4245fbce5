"""Sends tiles to a crew's workers, wherever they are, and what comes back to the store."""

import contextlib
import functools
import logging
import math
import queue
import time
import uuid
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import BrokenExecutor, CancelledError, Future
from typing import Any, NamedTuple
from weakref import WeakSet

from sweep._util.buckets import Outage
from sweep.data.tasks.generated import Drawn
from sweep.data.tasks.source import CacheMiss
from sweep.data.tasks.table import supplier
from sweep.errors import SweepError
from sweep.planning.accelerators import Accelerator
from sweep.planning.backlog import Backlog
from sweep.planning.jobs import Job
from sweep.planning.planner import Plan
from sweep.plugins.packing import Packed
from sweep.runtime.workers.backend import Backend
from sweep.runtime.workers.pool import Worker
from sweep.runtime.workers.protocol import (
    NoKernel,
    Order,
    Outcome,
    OutOfMemory,
    Timed,
    draw,
    sealed,
    train_tiles,
)
from sweep.spec.program import Program
from sweep.spec.results import Paused, Results
from sweep.spec.tile import Tile
from sweep.store import Writer

_SLICE_SECONDS = 4.0  # a tile that takes longer reports back, for its progress and its checkpoint
_SHORT_SECONDS = 1.0  # behind so short a tile another waits, so that its worker never idles
_CALL_SECONDS = 0.25  # shorter tiles travel together: on Dask, a call costs several milliseconds
_TICK_SECONDS = 0.25
_MOST_LOSSES, _MOST_LOSSES_FAR = 3, 10  # of workers, by one tile, with no progress in between

_log = logging.getLogger("sweep")


class Sent(NamedTuple):
    worker: Worker
    job: Job
    tile: Tile
    order: Order
    plugins: dict[str, Packed]
    wanted: frozenset[str] = frozenset()  # what its worker has asked for

    @property
    def key(self) -> Hashable:
        """Names the tile in its layout. Candidates that are being timed all have the same runs."""
        return self.tile.names.key, self.job.program.config


def train(plan: Plan, backend: Backend, writer: Writer, report: Callable[[int, float], None]) -> None:
    """Trains every tile of the plan. `report` gets the runs finished and the estimated share of work done."""
    scheduler, work = _Scheduler(plan, plan.jobs, backend, writer), sum(job.seconds for job in plan.jobs)
    try:
        while scheduler.is_busy:
            scheduler.step()
            writer.flush_if_due()
            report(scheduler.n_finished, scheduler.work_done / work)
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
    def __init__(self, plan: Plan, jobs: list[Job], backend: Backend, writer: Writer) -> None:
        self._plan, self._crew, self._writer = plan, backend, writer
        self._backlog, self._tables = Backlog(jobs, plan.compile_seconds), supplier(plan.grid.data)
        self._workers: Sequence[Worker] = ()
        self._present: set[Worker] = set()
        self._pending: dict[Future[Any], tuple[Sent, ...]] = {}
        self._held: defaultdict[Worker, dict[Future[Any], float]] = defaultdict(dict)  # seconds
        self._done: queue.SimpleQueue[Future[Any]] = queue.SimpleQueue()
        self._losses: Counter[Hashable] = Counter()
        self._told_of: WeakSet[Future[Any]] = WeakSet()  # calls to a worker whose loss has been reported
        self._visit = uuid.uuid4().hex if backend.is_far else None
        self._ticked, self._outage = 0.0, Outage()
        self.timings: dict[Program, float] = {}
        self.n_finished, self.work_done = 0, 0.0

    @property
    def is_busy(self) -> bool:
        return bool(self._pending or self._backlog.count)

    def step(self) -> None:
        """Deals with one answer. Now and then, it looks for workers that are new, gone or idle."""
        if not self._pending or time.monotonic() - self._ticked >= _TICK_SECONDS:
            self._ticked, self._workers = time.monotonic(), self._crew.workers(self._plan)
            for worker in self._present - (present := {*self._workers}):
                self._backlog.forget(worker)
            self._present = present
            # Each gets one tile before any gets a second.
            for worker in [*self._workers] * max(2, self._plan.tiles_at_once):
                self._feed(worker)
        try:
            future = self._done.get(timeout=_TICK_SECONDS)
        except queue.Empty:
            return
        worker = (bundle := self._pending[future])[0].worker
        del self._held[worker][future]
        try:
            outcomes = self._crew.outcomes(future)
        except BrokenExecutor, CancelledError:
            self._lost(future)
            outcomes = []
        for sent in bundle[len(outcomes) :][::-1]:
            self._backlog.add(sent.job)
        for sent, outcome in zip(bundle, outcomes, strict=False):
            self._receive(sent, outcome)
        del self._pending[future]
        if outcomes:  # a worker that was lost may be gone for good
            self._feed(worker)

    def salvage(self) -> None:
        """Tiles that finished as something else went wrong."""
        for future in filter(Future.done, self._pending):
            with contextlib.suppress(Exception):
                for outcome in self._crew.outcomes(future):
                    if isinstance(outcome, Results):
                        self._writer.add(outcome)

    def _feed(self, worker: Worker) -> None:
        if worker not in self._present or not self._has_room(worker):
            return
        bundle, room = [], min(_CALL_SECONDS, self._backlog.seconds / (4 * len(self._workers)))
        while job := self._backlog.take(worker):
            if not (sent := self._prepared(worker, job)):
                break
            bundle.append(sent)
            room -= job.seconds
            if room < job.seconds or not self._backlog.has_more(job.program):
                break
        if bundle:
            self._send(*bundle)

    def _prepared(self, worker: Worker, job: Job) -> Sent | None:
        """None if its checkpoint is out of reach for now."""
        with self._outage.tolerated() if job.progress else contextlib.nullcontext():
            content, plugins = sealed(tile := job.tile())
            order = Order(content, [*plugins], job.state(), _SLICE_SECONDS, self._visit, job.is_for_timing)
            return Sent(worker, job, tile, order, plugins)
        self._backlog.add(job)
        return None

    def _has_room(self, worker: Worker) -> bool:
        """Near the end, a second tile would wait while other workers idle."""
        held = [*self._held[worker].values()]
        if not held:
            return True
        if self._plan.hardware.platform != "cpu":
            return len(held) < self._plan.tiles_at_once and self._backlog.count >= len(self._workers)
        is_short = len(held) == 1 and held[0] < _SHORT_SECONDS
        return is_short and self._backlog.count >= 2 * len(self._workers)

    def _send(self, sent: Sent, *others: Sent) -> None:
        if sent.worker not in self._present:
            return self._backlog.add(sent.job)
        bundle, supplies = (sent, *others), self._supplies(sent) if sent.wanted else {}
        future = sent.worker.submit(train_tiles, [each.order for each in bundle], supplies)
        self._pending[future] = bundle
        self._held[sent.worker][future] = sum(each.job.seconds for each in bundle)
        future.add_done_callback(self._done.put)

    def _supplies(self, sent: Sent) -> dict[str, Any]:
        sources = [each for each in sent.tile.sources if str(each) in sent.wanted]
        if drawn := [each for each in sources if isinstance(each, Drawn)]:
            supplies = dict(zip(map(str, drawn), self._crew.pool.call(draw, drawn), strict=True))
        else:
            share = functools.partial(self._crew.share, sent.worker)
            supplies = {
                str(each): share(str(each), functools.partial(self._tables, each)) for each in sources
            }
        return supplies | {
            name: self._crew.share(sent.worker, name, functools.partial(sent.plugins.get, name))
            for name in sent.wanted & sent.plugins.keys()
        }

    def _receive(self, sent: Sent, outcome: Outcome) -> None:
        job = sent.job
        if isinstance(outcome, NoKernel):
            self._warn_once(outcome)
        if isinstance(outcome, CacheMiss):
            self._send(sent._replace(wanted=sent.wanted | {*outcome.wanted}))
        elif isinstance(outcome, Timed):
            self.timings[job.program] = outcome.step_seconds
        elif job.is_for_timing:
            self.timings[job.program] = math.inf
        elif isinstance(outcome, Paused):
            self._writer.pause(sent.tile.names, outcome)
            self._losses.pop(sent.key, None)
            self.work_done += job.seconds - (after := job.at(outcome)).seconds
            self._send(
                sent._replace(job=after, order=sent.order._replace(paused=outcome), wanted=frozenset())
            )
        elif isinstance(outcome, OutOfMemory):
            self._too_large(job, outcome)
        elif isinstance(outcome, NoKernel):
            model = Accelerator(self._plan.hardware)
            self._backlog.revise(job, lambda each: [each.without_kernel(model)])
        else:
            self._writer.add(outcome)
            self.work_done += job.seconds
            self.n_finished += len(job.runs)

    def _too_large(self, job: Job, outcome: OutOfMemory) -> None:
        if job.program.runs == 1:
            raise SweepError(
                f"A single network of widths {'-'.join(map(str, job.program.spec.widths))} does not fit in "
                f"memory. Free some, or lower hidden, n_train, batch_size or record. {outcome.message}"
            )
        _log.warning("A tile of %s runs did not fit in memory, and is halved.", f"{job.program.runs:,}")
        self._backlog.revise(job, Job.halves)

    def _warn_once(self, outcome: NoKernel) -> None:
        if not self._crew.has_lost_kernel:
            _log.warning("A GPU kernel cannot be used: %s. Its runs train in another layout.", outcome.reason)
        self._crew.has_lost_kernel = True

    def _lost(self, future: Future[Any]) -> None:
        bundle = self._pending[future]
        keys = [sent.key for sent in bundle]
        self._losses.update(keys)
        key = max(keys, key=self._losses.__getitem__)
        if self._losses[key] >= (_MOST_LOSSES_FAR if self._crew.is_far else _MOST_LOSSES):
            raise SweepError(
                f"A worker died {self._losses[key]} times on the same runs, perhaps for lack of memory. "
                "Finished runs are stored: run again to go on, with fewer workers if it happens again."
            )
        if future not in self._told_of:
            self._told_of.update(self._held[bundle[0].worker])
            _log.warning("A worker was lost. Its runs go on from where they last paused.")
