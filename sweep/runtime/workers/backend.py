"""The workers of one sweep, as the scheduler sees them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor, Future
from typing import TYPE_CHECKING, Any

from sweep.errors import InputError
from sweep.runtime.workers.pool import Pool, Worker
from sweep.runtime.workers.protocol import Outcome, validate_plugin
from sweep.spec.hardware import Hardware

if TYPE_CHECKING:
    from sweep.planning.planner import Plan
    from sweep.plugins.collection import PluginInfo, Request


class Backend:
    """Trains on this machine's cores or devices. Subclasses train elsewhere."""

    is_remote = False

    def __init__(self, pool: Pool, device: str | None, max_workers: int | None) -> None:
        self.pool = pool
        self.has_warned_of_kernel = False  # so that the user is told once of a kernel that cannot be used
        self._device = device
        self._max_workers = max_workers
        self._workers: list[Worker] = []

    def validate(self, request: Request) -> PluginInfo:
        """Validates a plug-in in a worker, which leaves the caller's JAX alone."""
        self.pool.cores.hardware()  # an absent device is not the plug-in's fault
        try:
            return self.pool.cores.call(validate_plugin, request)
        except BrokenExecutor:
            raise InputError(f"{request.packed.name}: it crashed the process that tried it out.") from None

    def hardware(self) -> Hardware:
        """Returns the hardware to plan for."""
        return self._limit_workers(self.pool.hardware(self._max_workers))

    def cores(self) -> Hardware | None:
        """Returns this machine's cores, if the sweep may use them in place of an accelerator."""
        return self.pool.cores.hardware(self._max_workers) if self.pool.has_choice else None

    def workers(self, plan: Plan) -> Sequence[Worker]:
        """Returns the workers that are available now. The scheduler asks several times a second."""
        if not self._workers:
            is_on_cores = plan.hardware.platform == "cpu"
            pool = self.pool.cores if is_on_cores else self.pool
            pool.follow_caller(plan.workers if is_on_cores else 1)
            self._workers = pool.workers(plan.workers)
        return self._workers

    def outcomes(self, future: Future[Any]) -> list[Outcome]:
        """Returns the result of a completed call to `train_tiles`, or raises its error."""
        return future.result()

    def share(self, worker: Worker, name: str, make: Callable[[], Any]) -> Any:
        """Returns what to send a worker for a table or a plug-in: the value, or a reference to it."""
        return make()

    def halt(self) -> None:
        """Abandons the tiles in training."""
        self.pool.stop()

    def close(self) -> None:
        """Releases what the sweep holds. Local workers stay warm."""

    def _limit_workers(self, hardware: Hardware) -> Hardware:
        if not self._max_workers:
            return hardware
        return hardware._replace(workers=min(hardware.workers, self._max_workers))
