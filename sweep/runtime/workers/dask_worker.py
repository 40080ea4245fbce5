"""One worker of a Dask cluster: the caller's handle on it, and what runs in it."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, NamedTuple

import dask
import distributed

from sweep.runtime.workers import remote
from sweep.runtime.workers.remote_backend import PendingCalls, WorkerSlot
from sweep.spec.hardware import Hardware

_NO_LARGE_GRAPH_WARNING = {"distributed.admin.large-graph-warning-threshold": 1 << 60}
_SCATTER_TIMEOUT_SECONDS = 2


class WorkerInfo(NamedTuple):
    """What a Dask worker reports of itself."""

    installation: dict[str, str]
    hardware: Hardware
    device_ids: list[str]  # empty on a CPU


class DaskWorker:
    """A handle on one Dask worker. Its calls go to it alone, so they are cancelled when it leaves."""

    def __init__(self, client: distributed.Client, address: str, device: str | None) -> None:
        self.address = address
        self.device_ids: list[str] = []
        self.slots: dict[int, WorkerSlot] = {}  # by the index of the core or device
        self._client = client
        self._executor = client.get_executor(pure=False, workers=[address])
        self._scattered: dict[str, distributed.Future] = {}
        self._calls = PendingCalls()
        self.info: Future[WorkerInfo] = self.submit(_worker_info, device)

    def submit(self, function: Callable[..., Any], /, *arguments: Any) -> Future[Any]:
        with dask.config.set(_NO_LARGE_GRAPH_WARNING):
            return self._calls.add(self._executor.submit(_secede_and_call, function, *arguments))

    def share(self, name: str, make: Callable[[], Any]) -> distributed.Future | None:
        """Sends a value once, for all of the worker's cores. Returns None if the worker has just left."""
        if name not in self._scattered or self._scattered[name].status != "finished":
            try:
                [self._scattered[name]] = self._client.scatter(
                    [make()], [self.address], hash=False, timeout=_SCATTER_TIMEOUT_SECONDS
                )
            except OSError:
                return None
        return self._scattered[name]

    def release(self) -> None:
        """Cancels the calls and drops every future, since Dask keeps what a future refers to."""
        self._calls.cancel()
        self._scattered = {}
        self.slots = {}
        self.info = Future()


# The rest runs in a Dask worker.


def _secede_and_call(function: Callable[..., Any], *arguments: Any) -> Any:
    """Makes a call outside Dask's thread pool. It only waits for another process, so the next may start."""
    distributed.secede()
    return function(*arguments)


def _worker_info(device: str | None) -> WorkerInfo:
    worker = distributed.get_worker()
    hardware = remote.describe_hardware(device, worker.state.nthreads)
    if hardware.platform != "cpu":
        return WorkerInfo(remote.installation(), hardware, remote.identify_devices(device))
    memory = worker.memory_manager.memory_limit or hardware.memory
    return WorkerInfo(remote.installation(), hardware._replace(memory=memory), [])
