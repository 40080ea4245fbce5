"""The order in which training rows are read. It depends only on the epoch and the row count."""

from __future__ import annotations

from typing import TYPE_CHECKING

import cachetools
import jax
import numpy as np

from sweep.randomness import bit_stream

if TYPE_CHECKING:
    from jaxtyping import UInt32

_ROWS_PER_STREAM = 1 << 14  # part of every run's result: short epochs share a random stream
_ROWS_PER_BLOCK = 1 << 16


def batch_rows(n_rows: int, batch_size: int, first: int, count: int) -> UInt32[np.ndarray, "step batch"]:
    """The rows of `count` steps from step `first` on. A short batch repeats its last row."""
    epoch, step = np.divmod(np.arange(first, first + count), -(-n_rows // batch_size))
    stream, offset = np.divmod(epoch, _epochs_per_stream(n_rows))
    rows = np.minimum(step[:, None] * batch_size + np.arange(batch_size), n_rows - 1)
    for index in range(stream[0], stream[-1] + 1):
        own = stream == index
        rows[own] = _stream_orders(n_rows, index)[offset[own, None], rows[own]]
    return rows.astype(np.uint32)


@cachetools.cached(cachetools.LRUCache(64 << 20, getsizeof=lambda block: block.nbytes))
def batch_block(n_rows: int, batch_size: int, block: int) -> UInt32[jax.Array, "step batch"]:
    """The rows of consecutive steps, as many in every block, on the device."""
    if batch_size == n_rows:  # a full batch is read as it lies
        return jax.device_put(np.zeros((_ROWS_PER_BLOCK, 1), np.uint32))
    steps = max(1, _ROWS_PER_BLOCK // batch_size)
    return jax.device_put(batch_rows(n_rows, batch_size, block * steps, steps))


def block_steps(n_rows: int, batch_size: int) -> int:
    return len(batch_block(n_rows, batch_size, 0))


def _epochs_per_stream(n_rows: int) -> int:
    return max(1, _ROWS_PER_STREAM // n_rows)


@cachetools.cached(cachetools.LRUCache(2))
def _stream_orders(n_rows: int, stream: int) -> UInt32[np.ndarray, "epoch row"]:
    """Sorts random keys whose low half is the row, so that no tie is left to the sorting algorithm."""
    bits = bit_stream("epochs", n_rows, stream).random_raw((_epochs_per_stream(n_rows), n_rows))
    return np.sort(bits << np.uint64(32) | np.arange(n_rows, dtype=np.uint64)).astype(np.uint32)
