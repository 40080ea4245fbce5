"""The workers of one sweep, as the scheduler sees them."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future
from typing import TYPE_CHECKING, Any

import loky

from sweep.errors import InputError, SweepError
from sweep.runtime.workers import remote
from sweep.runtime.workers.pool import Pool, Worker
from sweep.runtime.workers.protocol import Outcome, examine_plugin
from sweep.spec.hardware import Hardware

if TYPE_CHECKING:
    from sweep.planning.planner import Plan
    from sweep.plugins.collection import PluginInfo, Request


class Backend:
    """This machine's cores or devices. Subclasses have theirs elsewhere."""

    is_far = False

    def __init__(self, pool: Pool, device: str | None, limit: int | None) -> None:
        self.pool, self._device, self._limit = pool, device, limit
        self._hired: list[Worker] = []
        self.has_lost_kernel = False  # so that the user is told once

    def examine(self, request: Request) -> PluginInfo:
        """Tries a plug-in out in a worker, which leaves the caller's JAX alone."""
        self.pool.cores.hardware()  # an absent device is not the plug-in's fault
        try:
            return self.pool.cores.call(examine_plugin, request)
        except BrokenExecutor:
            raise InputError(f"{request.packed.name}: it crashed the process that tried it out.") from None

    def hardware(self) -> Hardware:
        found = self.pool.hardware(self._limit)
        return found._replace(workers=min(found.workers, self._limit or found.workers))

    def cores(self) -> Hardware | None:
        """This machine's cores, if the sweep may use them in place of an accelerator."""
        return self.pool.cores.hardware(self._limit) if self.pool.has_choice else None

    def workers(self, plan: Plan) -> Sequence[Worker]:
        """Those that are at hand now. It is asked again and again."""
        if not self._hired:
            is_on_cores = plan.hardware.platform == "cpu"
            pool = self.pool.cores if is_on_cores else self.pool
            pool.follow_caller(plan.workers if is_on_cores else 1)
            self._hired = pool.workers(plan.workers)
        return self._hired

    def outcomes(self, future: Future[Any]) -> list[Outcome]:
        return future.result()

    def share(self, worker: Worker, name: str, make: Callable[[], Any]) -> Any:
        """What stands for a table or a plug-in in the worker's `supplied`."""
        return make()

    def halt(self) -> None:
        """Abandons the tiles in training."""
        self.pool.stop()

    def close(self) -> None:
        """Local workers stay warm."""


class RemoteBackend(Backend):
    """Each worker is a `WorkerSlot`: an executor, and which core or device to use where its calls arrive."""

    is_far = True

    def outcomes(self, future: Future[Any]) -> list[Outcome]:
        return pickle.loads(future.result())


class Calls:
    """Those that are under way. One that has begun runs on until its tile pauses, a few seconds later."""

    def __init__(self) -> None:
        self._futures: set[Future[Any]] = set()

    def add(self, future: Future[Any]) -> Future[Any]:
        self._futures.add(future)
        future.add_done_callback(self._futures.discard)
        return future

    def cancel(self) -> None:
        for future in [*self._futures]:
            future.cancel()


class WorkerSlot:
    def __init__(self, executor: Worker, device: str | None, number: int | None) -> None:
        self.executor, self._place = executor, (device, number)

    def submit(self, function: Callable[..., Any], /, *arguments: Any) -> Future[Any]:
        *fixed, supplied = arguments
        call = pickle.dumps((function, *fixed), pickle.HIGHEST_PROTOCOL)
        return self.executor.submit(remote.relay, *self._place, call, supplied)


class Lent(RemoteBackend):
    """Any `Executor`. A call may land on any of its workers, so they compile and ask for data more often."""

    def __init__(self, executor: Executor, *others: Any) -> None:
        super().__init__(*others)
        self._executor, self._calls = executor, Calls()

    def submit(self, function: Callable[..., Any], /, *arguments: Any) -> Future[Any]:
        try:
            return self._calls.add(self._executor.submit(function, *arguments))
        except RuntimeError as error:
            fix = "Finished runs are stored: run again with a new one."
            raise SweepError(f"The executor is broken or shut down. {fix} {error}") from error

    def hardware(self) -> Hardware:
        if fault := mismatch(self.submit(remote.installation).result()):
            raise InputError(f"The executor's workers cannot be used: {fault}")
        count = self._limit or getattr(self._executor, "_max_workers", None) or loky.cpu_count()
        return self.submit(remote.describe, self._device, count).result()._replace(workers=count)

    def workers(self, plan: Plan) -> Sequence[Worker]:
        if not self._hired:
            # Any free core will do. But each of the executor's processes would think its first device free.
            numbers = [None] * plan.workers if plan.hardware.platform == "cpu" else range(plan.workers)
            self._hired = [WorkerSlot(self, self._device, number) for number in numbers]
        return self._hired

    def halt(self) -> None:
        self._calls.cancel()


def mismatch(theirs: dict[str, str]) -> str:
    for name, ours in remote.installation().items():
        if theirs.get(name) != ours:
            return f"{name} {theirs.get(name)} is installed there, and {ours} here. Install the same on both."
    return ""
