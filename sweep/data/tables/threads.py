"""Runs work on each column of a table, on several cores. NumPy and Arrow release the GIL."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa

_MIN_ROWS_FOR_THREADS = 50_000  # with fewer, starting threads costs more than it saves
_MAX_THREADS = 8  # each holds a few copies of a column


def map_columns[Item, Result](
    work: Callable[[Item], Result], items: Iterable[Item], n_rows: int
) -> list[Result]:
    """Returns the work's result for each item, in order. The first item's error is the one raised."""
    if n_rows < _MIN_ROWS_FOR_THREADS:
        return list(map(work, items))
    with ThreadPoolExecutor(min(pa.cpu_count(), _MAX_THREADS)) as threads:
        return list(threads.map(work, items))
