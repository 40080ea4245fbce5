"""Opens the backend that a sweep's arguments ask for."""

import contextlib
import sys
from collections.abc import Iterator
from concurrent.futures import Executor
from typing import Any

from sweep.errors import InputError, missing_extra
from sweep.runtime.workers.backend import Backend
from sweep.runtime.workers.environment import resolve_device
from sweep.runtime.workers.pool import Pool, borrow_pool
from sweep.runtime.workers.remote_backend import ExecutorBackend
from sweep.settings.values import integer

_MAX_WORKERS = 1 << 20


@contextlib.contextmanager
def open_backend(device: str | None, workers: int | None, executor: Any) -> Iterator[Backend]:
    """Yields a backend, and closes it afterwards.

    `executor` is a Dask scheduler's address, a Dask client, any `Executor`, or None for this machine.
    """
    device = resolve_device(device)
    try:
        max_workers = None if workers is None else integer(1, _MAX_WORKERS)(workers)
    except ValueError as error:
        raise InputError(f"workers: {error}") from None
    local_device = device if executor is None else "cpu"  # a remote sweep validates its plug-ins here
    with (
        borrow_pool(local_device) as pool,
        contextlib.closing(_make_backend(executor, pool, device, max_workers)) as backend,
    ):
        yield backend


def _make_backend(executor: Any, pool: Pool, device: str | None, max_workers: int | None) -> Backend:
    if executor is None:
        return Backend(pool, device, max_workers)
    client = _dask_client(executor)
    if client:
        with missing_extra("dask"):
            from sweep.runtime.workers.dask_cluster import DaskBackend
        return DaskBackend(client, pool, device, max_workers)
    if isinstance(executor, Executor):
        return ExecutorBackend(executor, pool, device, max_workers)
    raise InputError(
        "executor: expected a Dask Client, its scheduler's address, or a concurrent.futures.Executor, "
        f"got {executor!r:.60}."
    )


def _dask_client(executor: Any) -> Any:
    """Returns the Dask client or address that `executor` stands for, or None.

    A client's executor that is restricted to some workers counts as a plain one, so the restriction holds.
    """
    if isinstance(executor, str):
        return executor
    distributed = sys.modules.get("distributed")
    if distributed is None:
        return None
    if isinstance(executor, distributed.cfexecutor.ClientExecutor):
        is_restricted = executor._kwargs.get("workers") or executor._kwargs.get("resources")
        return None if is_restricted else executor._client
    return executor if isinstance(executor, distributed.Client) else None
