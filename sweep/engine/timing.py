"""Times a tile's training step on its device."""

import threading
import time
from collections import defaultdict
from collections.abc import Collection
from typing import Any

import jax

from sweep.engine.loop import prepare
from sweep.planning.tile import Tile
from sweep.tasks.source import NotHeld

_LEAST_SECONDS = 0.05  # of one timing, so that the launch is a small part of it
_REPEATS = 3

# Candidates compile side by side, but only one is timed on a device at a time.
_timing: defaultdict[Any, threading.Lock] = defaultdict(threading.Lock)


def step_seconds(tile: Tile, supplied: dict[str, Any], foreign: Collection[str]) -> float | NotHeld:
    """The best of a few timings. What it trains is thrown away."""
    trainer = prepare(tile, supplied, foreign)
    if isinstance(trainer, NotHeld):
        return trainer
    state = trainer.standing(None).state

    def timed(most_steps: int) -> tuple[float, int]:
        nonlocal state
        began = time.perf_counter()
        state, n_steps = trainer.advance(state, 0, most_steps)
        jax.block_until_ready(state)
        return time.perf_counter() - began, n_steps

    timed(1)  # it compiles
    with _timing[jax.default_device.value]:
        wanted = 1
        seconds, n_steps = timed(wanted)
        while seconds < _LEAST_SECONDS and n_steps == wanted:
            wanted *= 4
            seconds, n_steps = timed(wanted)
        return min(timed(n_steps)[0] for _ in range(_REPEATS)) / n_steps
