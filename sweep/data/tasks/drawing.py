"""Draws the generated data sets of a tile, on all cores if one would keep an accelerator waiting."""

import contextlib
import itertools
import threading
import time
from collections.abc import Sequence

import loky

from sweep._util.processes.child import Child
from sweep.data.tasks.generated import Drawn
from sweep.data.tasks.plugged import confirm_task
from sweep.data.tasks.source import Source

_TRIAL_SECONDS = 0.05  # of drawing, from which the time of the rest is estimated
_SECONDS_PER_PROCESS = 0.25  # of drawing: about as long as a process takes to start
_LEAST_PROCESSES = 4  # with work for fewer, starting them does not pay
_CHUNKS_PER_PROCESS = 8  # so that some data sets travel back while others are drawn
_ENVIRONMENT = {"JAX_PLATFORMS": "cpu"}  # a plugged task may use JAX

_cores_in_use = threading.Lock()


def draw(references: Sequence[Drawn]) -> list[Source]:
    """Draws data sets in this process, and checks that their plugged tasks have not changed."""
    sources = [reference.source() for reference in references]
    _confirm_tasks(references)
    return sources


def draw_on_all_cores(references: Sequence[Drawn]) -> list[Source]:
    """Draws the same data sets as `draw`, in further processes if that is sooner."""
    sources = [reference.source() for reference in references[:1]]  # untimed, since it may import a library
    began = time.thread_time()
    for reference in references[1:]:
        sources.append(reference.source())
        if time.thread_time() - began > _TRIAL_SECONDS:
            break
    rest = references[len(sources) :]
    seconds_left = (time.thread_time() - began) * len(rest) / max(1, len(sources) - 1)
    n_worthwhile = int(seconds_left / _SECONDS_PER_PROCESS)
    _confirm_tasks(references[: len(sources)])
    if n_worthwhile < _LEAST_PROCESSES or loky.cpu_count() == 1:
        return sources + draw(rest)
    return sources + _draw_in_processes(rest, min(n_worthwhile, loky.cpu_count(), len(rest)))


def _draw_in_processes(references: Sequence[Drawn], n_processes: int) -> list[Source]:
    """If one of the processes dies, the scheduler hears of a lost worker and sends the tile again."""
    chunk_size = -(-len(references) // (n_processes * _CHUNKS_PER_PROCESS))
    with _cores_in_use, contextlib.ExitStack() as stack:
        children = []
        for _ in range(n_processes):
            children.append(Child(_ENVIRONMENT, _prepare_nothing, idle_seconds=None))
            stack.callback(children[-1].end)
        chunks = itertools.batched(references, chunk_size, strict=False)
        futures = [child.submit(draw, (chunk,)) for child, chunk in zip(itertools.cycle(children), chunks)]
        return [source for future in futures for source in future.result()]


def _prepare_nothing() -> None:
    pass


def _confirm_tasks(references: Sequence[Drawn]) -> None:
    for plugin in {reference.data.plugin for reference in references if reference.data.plugin}:
        confirm_task(plugin)
