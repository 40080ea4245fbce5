"""A machine's accelerators. One process holds them all, as a TPU requires, with a thread for each call."""

import contextlib
import os
import sys
import threading
import uuid
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from multiprocessing.connection import Client, Listener
from typing import Any

from sweep._util.memory import machine_memory
from sweep.runtime.workers import calls
from sweep.runtime.workers.process import Process
from sweep.spec.hardware import MOST_TILES_AT_ONCE, Hardware


class Device:
    """Takes several calls at once, so that one's work on the host overlaps with another's on the device."""

    def __init__(self, process: Process, platform: str, index: int) -> None:
        self._process, self._place = process, ("cpu" if platform == "virtual" else platform, index)
        self._threads = ThreadPoolExecutor(MOST_TILES_AT_ONCE, f"sweep-device-{index}")

    def submit(self, function: Callable[..., Any], /, *arguments: Any) -> Future[Any]:
        return self._threads.submit(self._call, function, arguments)

    def _call(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        key = os.urandom(32)
        address = self._process.submit(_listen, key, *self._place).result()
        with calls.connected():
            line = Client(address, authkey=key)
        with line:
            calls.send(line, calls.question(function, arguments))
            return calls.hear(line)


# The rest runs in the process.


def describe_devices(is_virtual: bool) -> Hardware:
    import jax

    devices = jax.local_devices()
    share = machine_memory() // len(devices)
    memory = min((each.memory_stats() or {}).get("bytes_limit", share) for each in devices)
    if is_virtual:
        return Hardware("virtual", "virtual device", len(devices), memory)
    first = devices[0]
    gpu_sizes = (first.core_count, first.shared_memory_per_block_optin) if first.platform == "gpu" else ()
    return Hardware(first.platform, first.device_kind, len(devices), memory, *gpu_sizes)


def _listen(key: bytes, backend: str, index: int) -> Any:
    """For one call. On Linux the socket is not in TMPDIR, whose path may be too long for one."""
    import jax

    device = jax.local_devices(backend=backend)[index]
    listener = Listener(f"\0sweep-{uuid.uuid4().hex}" if sys.platform == "linux" else None, authkey=key)
    address = listener.address
    threading.Thread(target=_answer, args=(listener, device)).start()
    return address


def _answer(listener: Listener, device: Any) -> None:
    import jax

    with contextlib.suppress(calls.HungUp), listener, listener.accept() as line, jax.default_device(device):
        calls.answer(line)
