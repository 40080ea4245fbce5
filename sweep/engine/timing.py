"""Times a tile's training step on its device."""

import contextlib
import threading
import time
from collections.abc import Collection, Iterator
from typing import Any

import jax

from sweep.data.tasks.source import CacheMiss
from sweep.engine.loop import prepare
from sweep.spec.tile import Tile

_LEAST_SECONDS = 0.05  # of one timing, so that the launch is a small part of it
_REPEATS = 3


class _Turns:
    """Candidates are prepared side by side, and then timed one at a time.

    Tracing holds the interpreter's lock, which would add tens of milliseconds to each launch that is timed.
    """

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._n_preparing = 0

    @contextlib.contextmanager
    def preparing(self) -> Iterator[None]:
        with self._changed:
            self._n_preparing += 1
        try:
            yield
        finally:
            with self._changed:
                self._n_preparing -= 1
                self._changed.notify_all()

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: self._n_preparing == 0)
            yield


_turns = _Turns()


def step_seconds(tile: Tile, supplied: dict[str, Any], foreign: Collection[str]) -> float | CacheMiss:
    """Times a step, as the best of a few spans. What it trains is thrown away."""
    with _turns.preparing():
        trainer = prepare(tile, supplied, foreign)
        if isinstance(trainer, CacheMiss):
            return trainer
        state = trainer.start(None).state
        state, _ = jax.block_until_ready(trainer.advance(state, 0, 1))  # it compiles

    def timed(most_steps: int) -> tuple[float, int]:
        nonlocal state
        began = time.perf_counter()
        state, n_steps = trainer.advance(state, 0, most_steps)
        jax.block_until_ready(state)
        return time.perf_counter() - began, n_steps

    with _turns.alone():
        wanted = 1
        while True:
            seconds, n_steps = min(timed(wanted) for _ in range(_REPEATS))
            if seconds >= _LEAST_SECONDS or n_steps < wanted:
                return seconds / n_steps
            wanted *= 4
