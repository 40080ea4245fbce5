"""Draws the generated data sets of a tile, on all cores if one would keep an accelerator waiting."""

import contextlib
import itertools
import threading
import time
from collections.abc import Sequence

import loky

from sweep._util.integers import ceil_div
from sweep._util.processes.child import Child
from sweep.data.tasks.generated import DatasetRef
from sweep.data.tasks.plugged import confirm_task
from sweep.data.tasks.source import Source

_TRIAL_SECONDS = 0.05  # of drawing, from which the time of the rest is estimated
_SECONDS_PER_PROCESS = 0.25  # of drawing: about as long as a process takes to start
_MIN_PROCESSES = 4  # with work for fewer, starting them does not pay
_CHUNKS_PER_PROCESS = 8  # so that some data sets travel back while others are drawn
_ENVIRONMENT = {"JAX_PLATFORMS": "cpu"}  # a user's task may use JAX

_cores_in_use = threading.Lock()


def draw(references: Sequence[DatasetRef]) -> list[Source]:
    """Draws data sets in this process, and checks that the users' tasks behind them have not changed."""
    sources = [reference.source() for reference in references]
    _confirm_tasks(references)
    return sources


def draw_on_all_cores(references: Sequence[DatasetRef]) -> list[Source]:
    """Draws the same data sets as `draw`, in further processes if that is sooner."""
    sources = [reference.source() for reference in references[:1]]  # untimed, since it may import a library
    start = time.thread_time()
    for reference in references[1:]:
        sources.append(reference.source())
        if time.thread_time() - start > _TRIAL_SECONDS:
            break
    rest = references[len(sources) :]
    seconds_per_draw = (time.thread_time() - start) / max(1, len(sources) - 1)
    seconds_left = seconds_per_draw * len(rest)
    n_worthwhile = int(seconds_left / _SECONDS_PER_PROCESS)
    _confirm_tasks(references[: len(sources)])
    if n_worthwhile < _MIN_PROCESSES or loky.cpu_count() == 1:
        return sources + draw(rest)
    n_processes = min(n_worthwhile, loky.cpu_count(), len(rest))
    return sources + _draw_in_processes(rest, n_processes)


def _draw_in_processes(references: Sequence[DatasetRef], n_processes: int) -> list[Source]:
    """Draws data sets in new child processes, and keeps their order.

    If one of the processes dies, the scheduler sees a lost worker and sends the tile again.
    """
    chunk_size = ceil_div(len(references), n_processes * _CHUNKS_PER_PROCESS)
    with _cores_in_use, contextlib.ExitStack() as stack:
        children = []
        for _ in range(n_processes):
            child = Child(_ENVIRONMENT, _prepare_nothing, idle_seconds=None)
            stack.callback(child.end)
            children.append(child)
        chunks = itertools.batched(references, chunk_size, strict=False)
        futures = [child.submit(draw, (chunk,)) for child, chunk in zip(itertools.cycle(children), chunks)]
        return [source for future in futures for source in future.result()]


def _prepare_nothing() -> None:
    pass


def _confirm_tasks(references: Sequence[DatasetRef]) -> None:
    for plugin in {reference.data.plugin for reference in references if reference.data.plugin}:
        confirm_task(plugin)
