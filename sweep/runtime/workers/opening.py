"""The crew that a sweep's arguments ask for."""

import contextlib
import sys
from collections.abc import Iterator
from concurrent.futures import Executor
from typing import Any

from sweep.errors import InputError, missing_extra
from sweep.runtime.workers.backend import Backend, Lent
from sweep.runtime.workers.environment import checked_device
from sweep.runtime.workers.pool import borrowed_pool
from sweep.settings.values import integer


@contextlib.contextmanager
def open_backend(device: str | None, workers: int | None, executor: Any) -> Iterator[Backend]:
    """`executor` is a Dask scheduler's address, a Dask client, any `Executor`, or None."""
    device = checked_device(device)
    try:
        limit = None if workers is None else integer(1, 1 << 20)(workers)
    except ValueError as error:
        raise InputError(f"workers: {error}") from None
    with (
        borrowed_pool(device if executor is None else "cpu") as pool,  # for a cluster, it tries plug-ins out
        contextlib.closing(_crew(executor, pool, device, limit)) as backend,
    ):
        yield backend


def _crew(executor: Any, *settings: Any) -> Backend:
    if executor is None:
        return Backend(*settings)
    if client := _dask_client(executor):
        with missing_extra("dask"):
            from sweep.runtime.workers.dask_cluster import Cluster
        return Cluster(client, *settings)
    if isinstance(executor, Executor):
        return Lent(executor, *settings)
    raise InputError(
        "executor: expected a Dask Client, its scheduler's address, or a concurrent.futures.Executor, "
        f"got {executor!r:.60}."
    )


def _dask_client(executor: Any) -> Any:
    if isinstance(executor, str):
        return executor
    if (distributed := sys.modules.get("distributed")) is None:
        return None
    if isinstance(executor, distributed.cfexecutor.ClientExecutor):
        is_restricted = executor._kwargs.get("workers") or executor._kwargs.get("resources")
        return None if is_restricted else executor._client
    return executor if isinstance(executor, distributed.Client) else None
