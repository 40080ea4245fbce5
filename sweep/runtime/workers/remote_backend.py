"""Backends that train through an executor. `remote.py` is the other end of their calls."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future
from typing import TYPE_CHECKING, Any

import loky

from sweep.errors import InputError, SweepError
from sweep.runtime.workers import remote
from sweep.runtime.workers.backend import Backend
from sweep.runtime.workers.pool import Pool, Worker
from sweep.runtime.workers.protocol import Outcome
from sweep.spec.hardware import Hardware

if TYPE_CHECKING:
    from sweep.planning.planner import Plan


class RemoteBackend(Backend):
    """A backend whose workers are `WorkerSlot`s."""

    is_remote = True

    def outcomes(self, future: Future[Any]) -> list[Outcome]:
        return pickle.loads(future.result())


class WorkerSlot:
    """An executor, and the index of the core or device to use where its calls arrive.

    Without an index, each call takes any that is free.
    """

    def __init__(self, executor: Worker, device: str | None, index: int | None) -> None:
        self.executor = executor
        self.index = index
        self._device = device

    def submit(self, function: Callable[..., Any], /, *arguments: Any) -> Future[Any]:
        """Submits a call as bytes, except for its last argument, whose references the executor resolves."""
        *leading, supplied = arguments
        call = pickle.dumps((function, *leading), pickle.HIGHEST_PROTOCOL)
        return self.executor.submit(remote.run_call, self._device, self.index, call, supplied)


class PendingCalls:
    """The calls that have been submitted to an executor and are not done."""

    def __init__(self) -> None:
        self._futures: set[Future[Any]] = set()

    def add(self, future: Future[Any]) -> Future[Any]:
        self._futures.add(future)
        future.add_done_callback(self._futures.discard)
        return future

    def cancel(self) -> None:
        """Cancels them all. One that has begun runs on until its tile pauses, a few seconds later."""
        for future in list(self._futures):
            future.cancel()


class ExecutorBackend(RemoteBackend):
    """Trains through any `Executor`.

    A call may land on any of its workers, so they compile and ask for data more often than Dask's do.
    """

    def __init__(self, executor: Executor, pool: Pool, device: str | None, max_workers: int | None) -> None:
        super().__init__(pool, device, max_workers)
        self._executor = executor
        self._calls = PendingCalls()

    def submit(self, function: Callable[..., Any], /, *arguments: Any) -> Future[Any]:
        try:
            return self._calls.add(self._executor.submit(function, *arguments))
        except RuntimeError as error:
            fix = "Finished runs are stored: run again with a new one."
            raise SweepError(f"The executor is broken or shut down. {fix} {error}") from error

    def hardware(self) -> Hardware:
        mismatch = installation_mismatch(self.submit(remote.installation).result())
        if mismatch:
            raise InputError(f"The executor's workers cannot be used: {mismatch}")
        n_workers = self._max_workers or getattr(self._executor, "_max_workers", None) or loky.cpu_count()
        hardware = self.submit(remote.describe_hardware, self._device, n_workers).result()
        return hardware._replace(workers=n_workers)

    def workers(self, plan: Plan) -> Sequence[Worker]:
        if not self._workers:
            # Any free core will do. But each of the executor's processes would think its first device free.
            indexes = [None] * plan.workers if plan.hardware.platform == "cpu" else range(plan.workers)
            self._workers = [WorkerSlot(self, self._device, index) for index in indexes]
        return self._workers

    def halt(self) -> None:
        self._calls.cancel()


def installation_mismatch(theirs: dict[str, str]) -> str:
    """Says how a worker's installation differs from this one, or returns "" if it does not."""
    for name, ours in remote.installation().items():
        if theirs.get(name) != ours:
            return f"{name} {theirs.get(name)} is installed there, and {ours} here. Install the same on both."
    return ""
