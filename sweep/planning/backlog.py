"""Decides which job a worker gets next."""

from collections import Counter, deque
from collections.abc import Callable

from sweep.planning.jobs import Job
from sweep.spec.program import Program

# A worker joins others on a program only if each of them has more work left than this share of a compile.
_MIN_SHARE_OF_COMPILE = 0.25


class Backlog:
    """The jobs that have yet to start, in one queue for each program, longest first.

    A worker stays with its program, since changing costs it a compile.
    """

    def __init__(self, jobs: list[Job], compile_seconds: float) -> None:
        self.count = 0  # of all waiting jobs
        self.seconds = 0.0  # their estimated time
        self._compile_seconds = compile_seconds
        self._queues: dict[Program, deque[Job]] = {}  # none is empty
        self._queued_seconds: dict[Program, float] = {}
        self._program_of_worker: dict[object, Program] = {}
        self._n_workers: Counter[Program] = Counter()
        longest_first = sorted(jobs, key=lambda job: -job.seconds)
        for job in reversed(longest_first):
            self.add(job)

    def add(self, job: Job) -> None:
        """Puts a job at the front of its program's queue."""
        self._queues.setdefault(job.program, deque()).appendleft(job)
        self._queued_seconds[job.program] = self._queued_seconds.get(job.program, 0) + job.seconds
        self.count += 1
        self.seconds += job.seconds

    def take(self, worker: object) -> Job | None:
        """Removes and returns a worker's next job.

        Returns None if the other workers would finish before this one could be of help.
        """
        program = self._program_of_worker.get(worker)
        if program is None or program not in self._queues:
            program = self._choose_program()
            if program is None:
                return None
            self.forget(worker)
            self._program_of_worker[worker] = program
            self._n_workers[program] += 1
        return self._pop(program)

    def has_more(self, program: Program) -> bool:
        return program in self._queues

    def forget(self, worker: object) -> None:
        """Stops counting a worker among those that work on its program."""
        program = self._program_of_worker.pop(worker, None)
        if program is not None:
            self._n_workers[program] -= 1

    def revise(self, job: Job, replacements: Callable[[Job], list[Job]]) -> None:
        """Takes back a job whose program failed, and replaces it and all waiting jobs of that program."""
        old_jobs = [job]
        while self.has_more(job.program):
            old_jobs.append(self._pop(job.program))
        new_jobs = [new for old in old_jobs for new in replacements(old)]
        for new in reversed(new_jobs):
            self.add(new)

    def _choose_program(self) -> Program | None:
        """Returns the program that has the most work for one more worker, if any is worth a compile."""

        def is_worth_joining(program: Program) -> bool:
            n_workers = self._n_workers[program]
            if not n_workers:
                return True
            return self._queued_seconds[program] / n_workers > _MIN_SHARE_OF_COMPILE * self._compile_seconds

        def seconds_per_worker_if_joined(program: Program) -> float:
            return self._queued_seconds[program] / (self._n_workers[program] + 1)

        return max(filter(is_worth_joining, self._queues), key=seconds_per_worker_if_joined, default=None)

    def _pop(self, program: Program) -> Job:
        job = self._queues[program].popleft()
        self._queued_seconds[program] -= job.seconds
        self.count -= 1
        self.seconds -= job.seconds
        if not self._queues[program]:
            del self._queues[program], self._queued_seconds[program]
        return job
