"""Sends tiles to executors and their results to the store."""

from collections import Counter, deque
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from typing import NamedTuple

from sweep.planning.planner import Job, Plan
from sweep.planning.program import Program
from sweep.planning.tile import Paused, Tile
from sweep.results import Results
from sweep.store import PartWriter
from sweep.tasks.source import NotHeld
from sweep.tasks.table import supplier
from sweep.workers import train_tile

_SLICE_SECONDS = 4.0  # a tile that takes longer reports back, so that progress keeps moving
_SHORT_SECONDS = 0.25  # behind so short a tile another waits, so that its worker never idles
_TICK_SECONDS = 0.25


class Sent(NamedTuple):
    worker: int
    job: Job
    tile: Tile
    paused: Paused | None = None


class Backlog:
    """Tiles yet to start. A worker stays with its program, since changing costs it a compile."""

    def __init__(self, plan: Plan) -> None:
        self._compile_seconds = plan.compile_seconds
        self._jobs: dict[Program, deque[Job]] = {}
        self._seconds: dict[Program, float] = {}
        self._program_of: dict[int, Program] = {}
        self.count = len(plan.jobs)
        for job in sorted(plan.jobs, key=lambda job: -job.seconds):
            self._jobs.setdefault(job.program, deque()).append(job)
            self._seconds[job.program] = self._seconds.get(job.program, 0) + job.seconds

    def take(self, worker: int) -> Job | None:
        """The worker's next tile. None if the others will be done before it could be of help."""
        program = self._program_of.get(worker)
        if program not in self._jobs:
            crew = Counter(self._program_of.values())
            worthwhile = [
                each
                for each in self._jobs
                if not crew[each] or self._seconds[each] / crew[each] > self._compile_seconds / 4
            ]
            if not worthwhile:
                return None
            program = max(worthwhile, key=lambda each: self._seconds[each] / (crew[each] + 1))
            self._program_of[worker] = program
        assert program is not None
        job = self._jobs[program].popleft()
        self._seconds[program] -= job.seconds
        self.count -= 1
        if not self._jobs[program]:
            del self._jobs[program]
        return job


def train(
    plan: Plan, executors: Sequence[Executor], writer: PartWriter, report: Callable[[int, float], None]
) -> None:
    """Trains every tile of the plan. `report` gets the runs finished and the estimated share of work done."""
    backlog = Backlog(plan)
    pending: dict[Future[Results | Paused | NotHeld], Sent] = {}
    load = [0] * len(executors)
    finished, work_done, work = 0, 0.0, sum(job.seconds for job in plan.jobs)

    supply = supplier(plan.grid.data)

    def send(sent: Sent, *, with_table: bool = False) -> None:
        supplied = {each: supply(each) for each in sent.tile.sources} if with_table else {}
        job = train_tile, sent.tile, supplied, sent.paused, _SLICE_SECONDS
        pending[executors[sent.worker].submit(*job)] = sent
        load[sent.worker] += 1

    def feed(worker: int) -> None:
        while load[worker] < 2 and (job := backlog.take(worker)):
            send(Sent(worker, job, job.tile()))
            if job.seconds > _SHORT_SECONDS or backlog.count < 4 * len(executors):
                break

    try:
        for worker in range(len(executors)):
            feed(worker)
        while pending:
            for future in wait(pending, _TICK_SECONDS, FIRST_COMPLETED).done:
                outcome, sent = future.result(), pending[future]
                load[sent.worker] -= 1
                before = sent.paused.progress if sent.paused else 0.0
                if isinstance(outcome, NotHeld):
                    send(sent, with_table=True)
                elif isinstance(outcome, Paused):
                    work_done += (outcome.progress - before) * sent.job.seconds
                    send(sent._replace(paused=outcome))
                else:
                    work_done += (1 - before) * sent.job.seconds
                    if not load[sent.worker] or backlog.count >= 4 * len(executors):
                        feed(sent.worker)
                    writer.add(outcome)
                    finished += len(outcome.seeds)
                del pending[future]
            writer.flush_if_due()
            report(finished, work_done / work)
    finally:
        for future in pending:  # tiles that finished as something else went wrong
            if future.done() and not future.exception() and isinstance(outcome := future.result(), Results):
                writer.add(outcome)
        writer.flush()
