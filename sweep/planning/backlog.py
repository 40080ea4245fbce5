"""Which tile a worker gets next."""

from collections import Counter, deque
from collections.abc import Callable

from sweep.planning.jobs import Job
from sweep.spec.program import Program


class Backlog:
    """Tiles yet to start. A worker stays with its program, since changing costs it a compile."""

    def __init__(self, jobs: list[Job], compile_seconds: float) -> None:
        self._compile_seconds = compile_seconds
        self._jobs: dict[Program, deque[Job]] = {}
        self._seconds: dict[Program, float] = {}
        self._program_of: dict[object, Program] = {}
        self._crew: Counter[Program] = Counter()
        self.count, self.seconds = 0, 0.0
        for job in sorted(jobs, key=lambda job: -job.seconds)[::-1]:
            self.add(job)

    def add(self, job: Job) -> None:
        """It goes before the others of its program."""
        self._jobs.setdefault(job.program, deque()).appendleft(job)
        self._seconds[job.program] = self._seconds.get(job.program, 0) + job.seconds
        self.count, self.seconds = self.count + 1, self.seconds + job.seconds

    def take(self, worker: object) -> Job | None:
        """The worker's next tile. None if the others will be done before it could be of help."""
        program, backend = self._program_of.get(worker), self._crew
        if program not in self._jobs:
            worthwhile = [
                each
                for each in self._jobs
                if not backend[each] or self._seconds[each] / backend[each] > self._compile_seconds / 4
            ]
            if not worthwhile:
                return None
            program = max(worthwhile, key=lambda each: self._seconds[each] / (backend[each] + 1))
            self.forget(worker)
            self._program_of[worker] = program
            backend[program] += 1
        assert program is not None
        return self._pop(program)

    def has_more(self, program: Program) -> bool:
        return program in self._jobs

    def forget(self, worker: object) -> None:
        if program := self._program_of.pop(worker, None):
            self._crew[program] -= 1

    def revise(self, job: Job, revised: Callable[[Job], list[Job]]) -> None:
        """Takes back a tile whose program did not work, and revises it and all that have that program."""
        alike = [self._pop(job.program) for _ in range(len(self._jobs.get(job.program, ())))]
        for new in reversed([new for old in (job, *alike) for new in revised(old)]):
            self.add(new)

    def _pop(self, program: Program) -> Job:
        job = self._jobs[program].popleft()
        self._seconds[program] -= job.seconds
        self.count, self.seconds = self.count - 1, self.seconds - job.seconds
        if not self._jobs[program]:
            del self._jobs[program], self._seconds[program]
        return job
