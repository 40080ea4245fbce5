"""This machine's workers: a process for each core, or one for all of its accelerators."""

import contextlib
import functools
import logging
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Future
from typing import Any, Protocol

import loky

from sweep._util.memory import machine_memory
from sweep.errors import InputError
from sweep.runtime.workers.compile_cache import trim_compile_cache
from sweep.runtime.workers.devices import Device, describe_devices
from sweep.runtime.workers.diagnosis import backend_failures, install_advice
from sweep.runtime.workers.environment import checked_device, environment_for, may_have_accelerator
from sweep.runtime.workers.process import Process
from sweep.spec.hardware import Hardware

_log = logging.getLogger("sweep")


class Worker(Protocol):
    """A core or a device, addressed by itself so that a tile can go to one that has compiled its program."""

    def submit(self, function: Callable[..., Any], /, *arguments: Any) -> Future[Any]:
        """If the worker is lost, the future is cancelled or fails with `BrokenExecutor`."""


class Pool:
    def __init__(self, device: str | None) -> None:
        self.device, self.environment = device, environment_for(device)
        self._processes: list[Process] = []
        self._devices: list[Device] = []
        self.accelerator: str | None = None  # its platform, once that is known
        # Whether a sweep is free to go to the cores or to an accelerator.
        self.has_choice = "JAX_PLATFORMS" not in self.environment and may_have_accelerator(self.environment)
        self.cores: Pool = Pool("cpu") if self.has_choice else self  # for work that must not start a device

    def processes(self, count: int) -> list[Process]:
        """Starts those that are lacking, and does not wait for them."""
        while len(self._processes) < count:
            # The first holds any accelerators, so the others need not look for one.
            platforms = {"JAX_PLATFORMS": "cpu"} if self._processes else {}
            self._processes.append(Process(self.environment | platforms))
        return self._processes[:count]

    def workers(self, count: int) -> list[Worker]:
        if not (found := self._accelerators):
            return [*self.processes(count)]
        [process] = self.processes(1)
        self._devices = self._devices or [Device(process, found.platform, at) for at in range(found.workers)]
        return [*self._devices[:count]]

    def hardware(self, cores: int | None = None) -> Hardware:
        return self._accelerators or Hardware("cpu", "cpu", cores or loky.cpu_count(), machine_memory())

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """In the first process, which is stopped if the caller is."""
        self.follow_caller(1)
        try:
            return self.processes(1)[0].submit(function, *arguments).result()
        except KeyboardInterrupt:
            self.stop()
            raise

    def follow_caller(self, count: int) -> None:
        """Gives warm processes the caller's folder and variables, and finds any that died while idle."""
        replies = [each.follow_caller() for each in self._processes[:count]]
        self.processes(count)
        for reply in replies:
            with contextlib.suppress(BrokenExecutor):
                reply.result()

    def stop(self) -> None:
        """Kills the workers, whatever they are doing. The next job starts new ones."""
        self._devices = []
        while self._processes:
            self._processes.pop().stop()
        if self.has_choice:
            self.cores.stop()

    @functools.cached_property
    def _accelerators(self) -> Hardware | None:
        """None if JAX would choose the CPU. A process is started to find out only where it might not."""
        if not (is_virtual := self.device == "virtual") and not may_have_accelerator(self.environment):
            return None
        try:
            found: Hardware = self.call(describe_devices, is_virtual)
        except (RuntimeError, AssertionError) as error:
            raise self._absence(error) from None
        if self.device and found.platform != self.device:  # JAX skips CUDA where it sees no GPU
            raise self._absence("")
        failures = self.call(backend_failures)
        if failures:
            _log.warning("%s %s Using %s for now.", failures, install_advice("gpu"), found.kind)
        if found.platform == "cpu":
            return None
        self.accelerator = found.platform
        return found

    def _absence(self, error: Exception | str) -> InputError:
        """Stops the workers, and returns the error for a device that JAX cannot start."""
        with contextlib.suppress(BrokenExecutor):
            error = f"{self.call(backend_failures)} {error}".strip()
        self.stop()
        name = self.device or self.environment.get("JAX_PLATFORMS") or "default"
        text = (
            f'JAX cannot start the device "{name}". If this machine has none that is free, choose the device '
            f'"cpu". {install_advice(name)} {error}'
        )
        return InputError(text.strip())


_pool: Pool | None = None
_in_use = threading.Lock()


def warm_pool(device: str | None) -> Pool:
    """The workers of the last sweep, if they were started in the same way."""
    global _pool
    fresh = Pool(checked_device(device))
    if _pool is None or (_pool.device, _pool.environment) != (fresh.device, fresh.environment):
        stop_workers()
        _pool = fresh
    return _pool


@contextlib.contextmanager
def borrowed_pool(device: str | None) -> Iterator[Pool]:
    """The warm one, unless a sweep in another thread has it."""
    with contextlib.ExitStack() as stack:
        if is_warm := _in_use.acquire(blocking=False):
            stack.callback(_in_use.release)
        pool = warm_pool(device) if is_warm else Pool(device)
        try:
            yield pool
        finally:
            if not is_warm or pool.accelerator == "tpu":  # only one process can hold the chips
                pool.stop()
            trim_compile_cache()


def stop_workers() -> None:
    if _pool is not None:
        _pool.stop()


def _forget_workers() -> None:
    """They stay with the parent."""
    global _pool, _in_use
    _pool, _in_use = None, threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_workers)
