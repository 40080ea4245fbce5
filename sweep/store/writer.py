"""Gathers finished tiles into a part every few seconds: a file per tile would be slow to read back."""

import time

import pyarrow as pa

from sweep.results import Results
from sweep.store.folder import Folder
from sweep.store.schema import concat, part_table

_FIRST_INTERVAL, _LONGEST_INTERVAL = 1.0, 10.0  # seconds; it grows by a second a minute
_MAX_BYTES = 64 << 20


class PartWriter:
    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._tables: list[pa.Table] = []
        self._bytes = 0
        self._began = self._flushed = time.monotonic()

    def add(self, results: Results) -> None:
        self._tables.append(table := part_table(results))
        self._bytes += table.get_total_buffer_size()

    def flush_if_due(self) -> None:
        now = time.monotonic()
        interval = min(_FIRST_INTERVAL + (now - self._began) / 60, _LONGEST_INTERVAL)
        if now - self._flushed >= interval or self._bytes >= _MAX_BYTES:
            self.flush()

    def flush(self) -> None:
        if self._tables:
            self._folder.add_runs(concat(self._tables).combine_chunks())
            self._tables, self._bytes, self._flushed = [], 0, time.monotonic()
