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
from sweep._util.processes import calls
from sweep.runtime.workers.process import Process
from sweep.spec.hardware import MOST_TILES_AT_ONCE, Hardware


class Device:
    """A worker that stands for one accelerator.

    It takes several calls at once, so that one's work on the host overlaps with another's on the device.
    """

    def __init__(self, process: Process, platform: str, index: int) -> None:
        self._process = process
        self._jax_backend = "cpu" if platform == "virtual" else platform
        self._index = index
        self._threads = ThreadPoolExecutor(MOST_TILES_AT_ONCE, f"sweep-device-{index}")

    def submit(self, function: Callable[..., Any], /, *arguments: Any) -> Future[Any]:
        return self._threads.submit(self._call, function, arguments)

    def _call(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        """Makes a call over a connection of its own, since the process's main one takes calls in turn."""
        authkey = os.urandom(32)
        address = self._process.submit(_listen, authkey, self._jax_backend, self._index).result()
        with calls.connected():
            connection = Client(address, authkey=authkey)
        with connection:
            calls.send(connection, calls.encode_request(function, arguments))
            return calls.receive(connection)


# The rest runs in the process.


def describe_devices(is_virtual: bool) -> Hardware:
    """Returns the devices that JAX finds, with the memory of the smallest."""
    import jax

    devices = jax.local_devices()
    default_memory = machine_memory() // len(devices)
    memory = min((device.memory_stats() or {}).get("bytes_limit", default_memory) for device in devices)
    if is_virtual:
        return Hardware("virtual", "virtual device", len(devices), memory)
    first = devices[0]
    gpu_sizes = (first.core_count, first.shared_memory_per_block_optin) if first.platform == "gpu" else ()
    return Hardware(first.platform, first.device_kind, len(devices), memory, *gpu_sizes)


def _listen(authkey: bytes, jax_backend: str, index: int) -> Any:
    """Starts a thread that serves one call on a device, and returns the address to connect to."""
    import jax

    device = jax.local_devices(backend=jax_backend)[index]
    # Linux's abstract sockets are not in TMPDIR, whose path may be too long for a socket.
    socket_name = f"\0sweep-{uuid.uuid4().hex}" if sys.platform == "linux" else None
    listener = Listener(socket_name, authkey=authkey)
    address = listener.address
    threading.Thread(target=_serve_one_call, args=(listener, device)).start()
    return address


def _serve_one_call(listener: Listener, device: Any) -> None:
    import jax

    with (
        contextlib.suppress(calls.Disconnected),
        listener,
        listener.accept() as connection,
        jax.default_device(device),
    ):
        calls.serve(connection)
