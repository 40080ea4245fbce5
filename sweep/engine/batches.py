"""The order of the training rows. It depends on the epoch, the row count and, in a table, the seed."""

from __future__ import annotations

import functools
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

import cachetools
import jax
import numpy as np

from sweep._util.integers import ceil_div
from sweep._util.randomness import bit_stream, stream
from sweep.engine.state import Batches
from sweep.spec.program import FULL
from sweep.spec.tile import Tile

if TYPE_CHECKING:
    from jaxtyping import UInt32

_ROWS_PER_STREAM = 1 << 14  # part of every run's result: short epochs share a random stream
_ROWS_PER_BLOCK = 1 << 16

_ahead = ThreadPoolExecutor(1)


class Blocks:
    """A tile's batches. Each block is made while the one before it trains."""

    def __init__(self, tile: Tile, device: Any) -> None:
        spec = tile.program.spec
        n_train = tile.timeline.data.n_train
        batch_size = spec.compile_key.batch_size
        self.steps = _block_steps(batch_size)
        self._make = functools.partial(batch_block, n_train, batch_size, tile.program.batch_capacity, device)
        self._last = (tile.timeline.epochs * spec.steps_per_epoch(n_train) - 1) // self.steps
        self._coming: dict[int, Future[Batches]] = {}

    def get(self, block: int) -> Batches:
        """Returns a block of batches, and starts on the next."""
        batches = self._coming.pop(block).result() if block in self._coming else self._make(block)
        if block < self._last and block + 1 not in self._coming:
            self._coming[block + 1] = _ahead.submit(self._make, block + 1)
        return batches


def batch_rows(n_rows: int, batch_size: int, first: int, count: int) -> UInt32[np.ndarray, "step batch"]:
    """Returns the rows of `count` steps from step `first` on. A short batch repeats its last row."""
    steps_per_epoch = ceil_div(n_rows, batch_size)
    steps_per_stream = steps_per_epoch * _epochs_per_stream(n_rows)
    parts = []
    for index in range(first // steps_per_stream, (first + count - 1) // steps_per_stream + 1):
        start = first - index * steps_per_stream
        parts.append(_stream_batches(n_rows, batch_size, index)[max(start, 0) : start + count])
    return np.concatenate(parts)


@cachetools.cached(
    cachetools.LRUCache(64 << 20, getsizeof=lambda block: 2 * block.rows.nbytes), lock=threading.Lock()
)
def batch_block(n_rows: int, batch_size: int, capacity: int, device: Any, block: int) -> Batches:
    """Puts the batches of consecutive steps on `device`, each filled up to `capacity` rows."""
    steps = _block_steps(batch_size)
    if batch_size == FULL:  # it is read in stored order
        rows = np.zeros((steps, 1), np.uint32)
        sizes = np.full(steps, n_rows)
    else:
        rows = batch_rows(n_rows, batch_size, block * steps, steps)
        if capacity > batch_size:
            rows = np.pad(rows, [(0, 0), (0, capacity - batch_size)], "edge")
        steps_per_epoch = ceil_div(n_rows, batch_size)
        step_in_epoch = np.arange(block * steps, (block + 1) * steps) % steps_per_epoch
        sizes = np.minimum(n_rows - step_in_epoch * batch_size, batch_size)
    with jax.default_device(device):
        return Batches(*jax.device_put((rows, sizes.astype(np.uint32))))


def _block_steps(batch_size: int) -> int:
    return max(1, _ROWS_PER_BLOCK // max(1, batch_size))


@cachetools.cached(
    cachetools.LRUCache(32 << 20, getsizeof=lambda order: order.nbytes + 400), lock=threading.Lock()
)
def seed_order(n_rows: int, seed: int) -> UInt32[np.ndarray, "row"]:
    """Draws a seed's permutation of a table's rows, which all seeds share."""
    return stream("rows", seed).permutation(np.arange(n_rows, dtype=np.uint32))


def _epochs_per_stream(n_rows: int) -> int:
    return max(1, _ROWS_PER_STREAM // n_rows)


@cachetools.cached(cachetools.LRUCache(2), lock=threading.Lock())
def _stream_batches(n_rows: int, batch_size: int, index: int) -> UInt32[np.ndarray, "step batch"]:
    """Shuffles the rows for each epoch of one random stream.

    It sorts random keys whose low half is the row, so that no tie is left to the sorting algorithm.
    """
    keys = bit_stream("epochs", n_rows, index).random_raw((_epochs_per_stream(n_rows), n_rows))
    keys <<= np.uint64(32)
    keys |= np.arange(n_rows, dtype=np.uint64)
    keys.sort()
    rows = np.empty((len(keys), ceil_div(n_rows, batch_size) * batch_size), np.uint32)
    rows[:, :n_rows] = keys  # the cast keeps the low half
    rows[:, n_rows:] = keys[:, -1:]
    return rows.reshape(-1, batch_size)
