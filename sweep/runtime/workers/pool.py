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
from sweep.runtime.workers.environment import environment_for, may_have_accelerator, resolve_device
from sweep.runtime.workers.process import Process
from sweep.spec.hardware import Hardware

_log = logging.getLogger("sweep")


class Worker(Protocol):
    """A core or a device, addressed by itself so that a tile can go to one that has compiled its program."""

    def submit(self, function: Callable[..., Any], /, *arguments: Any) -> Future[Any]:
        """Starts a call. If the worker is lost, the future is cancelled or fails with `BrokenExecutor`."""


class Pool:
    """The worker processes for one choice of device. They start on demand, and outlive a sweep."""

    def __init__(self, device: str | None) -> None:
        self.device = device
        self.environment = environment_for(device)
        self._processes: list[Process] = []
        self._devices: list[Device] = []
        self.accelerator: str | None = None  # its platform, once that is known
        # Whether a sweep is free to go to the cores or to an accelerator.
        self.has_choice = "JAX_PLATFORMS" not in self.environment and may_have_accelerator(self.environment)
        self.cores: Pool = Pool("cpu") if self.has_choice else self  # for work that must not start a device

    def processes(self, count: int) -> list[Process]:
        """Returns `count` processes. It starts those that are lacking, and does not wait for them."""
        while len(self._processes) < count:
            # The first holds any accelerators, so the others need not look for one.
            platforms = {"JAX_PLATFORMS": "cpu"} if self._processes else {}
            self._processes.append(Process(self.environment | platforms))
        return self._processes[:count]

    def workers(self, count: int) -> list[Worker]:
        """Returns up to `count` workers: the accelerators if there are any, or else processes."""
        hardware = self._accelerators
        if not hardware:
            return list(self.processes(count))
        [process] = self.processes(1)
        if not self._devices:
            self._devices = [Device(process, hardware.platform, index) for index in range(hardware.workers)]
        return list(self._devices[:count])

    def hardware(self, cores: int | None = None) -> Hardware:
        """Returns the accelerators if there are any, or else this many cores, by default all."""
        return self._accelerators or Hardware("cpu", "cpu", cores or loky.cpu_count(), machine_memory())

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Calls a function in the first process and waits. Ctrl-C stops the process too."""
        self.follow_caller(1)
        try:
            return self.processes(1)[0].submit(function, *arguments).result()
        except KeyboardInterrupt:
            self.stop()
            raise

    def follow_caller(self, count: int) -> None:
        """Gives warm processes the caller's folder and variables, and finds any that died while idle."""
        replies = [process.follow_caller() for process in self._processes[:count]]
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
        """This machine's accelerators, or None if JAX would choose the CPU.

        A process is started to find out only where JAX might not.
        """
        is_virtual = self.device == "virtual"
        if not is_virtual and not may_have_accelerator(self.environment):
            return None
        try:
            hardware: Hardware = self.call(describe_devices, is_virtual)
        except (RuntimeError, AssertionError) as error:
            raise self._device_error(error) from None
        if self.device and hardware.platform != self.device:  # JAX skips CUDA where it sees no GPU
            raise self._device_error("")
        failures = self.call(backend_failures)
        if failures:
            _log.warning("%s %s Using %s for now.", failures, install_advice("gpu"), hardware.kind)
        if hardware.platform == "cpu":
            return None
        self.accelerator = hardware.platform
        return hardware

    def _device_error(self, error: Exception | str) -> InputError:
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
_pool_lock = threading.Lock()


def warm_pool(device: str | None) -> Pool:
    """Returns the last sweep's pool if its workers were started in the same way, or else a new one."""
    global _pool
    fresh = Pool(resolve_device(device))
    if _pool is None or (_pool.device, _pool.environment) != (fresh.device, fresh.environment):
        stop_workers()
        _pool = fresh
    return _pool


@contextlib.contextmanager
def borrow_pool(device: str | None) -> Iterator[Pool]:
    """Yields the warm pool, or a temporary one if a sweep in another thread has that."""
    with contextlib.ExitStack() as stack:
        is_warm = _pool_lock.acquire(blocking=False)
        if is_warm:
            stack.callback(_pool_lock.release)
        pool = warm_pool(device) if is_warm else Pool(device)
        try:
            yield pool
        finally:
            if not is_warm or pool.accelerator == "tpu":  # only one process can hold the chips
                pool.stop()
            trim_compile_cache()


def stop_workers() -> None:
    """Kills the warm pool's processes."""
    if _pool is not None:
        _pool.stop()


def _forget_workers() -> None:
    """Drops the warm pool in a forked child, since its processes stay with the parent."""
    global _pool, _pool_lock
    _pool = None
    _pool_lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_workers)
