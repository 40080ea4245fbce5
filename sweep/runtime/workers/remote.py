"""What runs in a Dask worker, or in any executor's: it passes calls on to a pool of its own."""

import contextlib
import functools
import hashlib
import importlib.metadata
import itertools
import os
import pickle
import sys
import threading
from pathlib import Path
from typing import Any

from sweep.runtime.workers.compile_cache import trim_compile_cache
from sweep.runtime.workers.pool import Pool
from sweep.runtime.workers.sharing import device_ids
from sweep.spec.hardware import Hardware

_lock = threading.RLock()
_pools: dict[str | None, Pool] = {}
_busy_indexes: set[int] = set()  # the cores in use by calls that named none


@functools.cache
def installation() -> dict[str, str]:
    """Returns the versions that must be the same on the caller's machine and the workers'."""
    package = Path(__file__).parents[2]
    files = sorted(package.rglob("*.py"), key=lambda file: file.parts)
    source = "".join(file.read_text("utf-8") for file in files)
    checksum = hashlib.sha256(source.encode()).hexdigest()[:8]
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    versions = {name: importlib.metadata.version(name) for name in ("jax", "optax")}
    return {"Python": python, "sweep": f"with the checksum {checksum}", **versions}


def describe_hardware(device: str | None, cores: int) -> Hardware:
    """Returns this machine's hardware, as a sweep begins.

    It also trims the compile cache, since a remote worker is not told when a sweep ends.
    """
    trim_compile_cache()
    with _lock:
        return _pool_for(device).hardware(cores)


def identify_devices(device: str | None) -> list[str]:
    """Returns the ids of the accelerators that this process sees."""
    with _lock:
        return _pool_for(device).call(device_ids)


def run_call(device: str | None, index: int | None, call: bytes, supplied: dict[str, Any]) -> bytes:
    """Runs a call on the core or device with this index, or without an index on the first that is free.

    The call and its result travel as bytes, so that the executor does not look into them.
    """
    with contextlib.ExitStack() as stack:
        with _lock:
            if index is None:
                index = next(free for free in itertools.count() if free not in _busy_indexes)
                _busy_indexes.add(index)
                stack.callback(_busy_indexes.discard, index)
            workers = _pool_for(device).workers(index + 1)
            function, *arguments = pickle.loads(call)
            future = workers[index % len(workers)].submit(function, *arguments, supplied)
        return pickle.dumps(future.result(), pickle.HIGHEST_PROTOCOL)


def _pool_for(device: str | None) -> Pool:
    """Returns this process's pool for a device.

    Accelerators have one pool, whether a sweep names them or not: a second could not hold a TPU.
    """
    for pool in _pools.values():
        if pool.accelerator in ("gpu", "tpu") and device in (None, pool.accelerator):
            return pool
    if device not in _pools:
        _pools[device] = Pool(device)
    return _pools[device]


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pools.clear)
