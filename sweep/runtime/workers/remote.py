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
_taken: set[int] = set()  # the seats of calls that came without one


@functools.cache
def installation() -> dict[str, str]:
    """What must be the same on the caller's machine and the workers'."""
    files = sorted(Path(__file__).parents[2].rglob("*.py"), key=lambda file: file.parts)
    code = hashlib.sha256("".join(file.read_text("utf-8") for file in files).encode()).hexdigest()[:8]
    versions = {name: importlib.metadata.version(name) for name in ("jax", "optax")}
    return {"Python": "{}.{}".format(*sys.version_info), "sweep": f"with the checksum {code}", **versions}


def describe(device: str | None, cores: int) -> Hardware:
    """Returns this machine's hardware, as a sweep begins. It is not told when one ends."""
    trim_compile_cache()
    with _lock:
        return _pool(device).hardware(cores)


def identify_devices(device: str | None) -> list[str]:
    """Returns the ids of the accelerators that this process sees."""
    with _lock:
        return _pool(device).call(device_ids)


def relay(device: str | None, seat: int | None, call: bytes, supplied: dict[str, Any]) -> bytes:
    """As bytes, so that the executor does not look into them."""
    with _lock, contextlib.ExitStack() as stack:
        if seat is None:
            _taken.add(seat := next(itertools.filterfalse(_taken.__contains__, itertools.count())))
            stack.callback(_taken.discard, seat)
        workers = _pool(device).workers(seat + 1)
        future, leaving = workers[seat % len(workers)].submit(*pickle.loads(call), supplied), stack.pop_all()
    with leaving:
        return pickle.dumps(future.result(), pickle.HIGHEST_PROTOCOL)


def _pool(device: str | None) -> Pool:
    """Accelerators have one pool, whether a sweep names them or not: a second could not hold a TPU."""
    for pool in _pools.values():
        if pool.accelerator in ("gpu", "tpu") and device in (None, pool.accelerator):
            return pool
    if device not in _pools:
        _pools[device] = Pool(device)
    return _pools[device]


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pools.clear)
