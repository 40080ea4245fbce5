"""Stores what workers hand back, in a thread of its own so that they never wait for a disk or a bucket.

Finished tiles are gathered into a part every few seconds: a file per tile would be slow to read back.
"""

import time
from collections.abc import Hashable
from concurrent.futures import Future, ThreadPoolExecutor

from sweep._util.buckets import BucketError, Outage
from sweep._util.locations import Location
from sweep.spec.results import Paused, Results, RunNames
from sweep.store.checkpoints import Checkpoints, delete_checkpoint
from sweep.store.folder import Folder
from sweep.store.manifest import Origin
from sweep.store.schema import concat, part_table, run_ids
from sweep.store.spool import UploadSpool

# In seconds. The interval between parts grows by a second a minute, from the first to the longest.
_FIRST_INTERVAL = 1.0
_LONGEST_INTERVAL = 10.0
_CHECKPOINT_INTERVAL = 20.0

_PART_BYTES = 64 << 20  # this much is written without waiting for the interval
_MAX_BUFFERED_BYTES = 4 * _PART_BYTES  # at this much, the caller waits for the write that is under way

_PausedTiles = dict[Hashable, tuple[RunNames, Paused]]  # by `RunNames.key`


class Writer:
    """Buffers the results and paused states of tiles, and writes them as parts and checkpoints."""

    def __init__(self, folder: Folder, origin: Origin, min_timestamp: int = 0) -> None:
        self._spool = UploadSpool(folder)
        self._checkpoints = Checkpoints(folder)
        self._origin = origin
        self._min_timestamp = min_timestamp  # of its parts

        self._finished: list[Results] = []
        self._finished_bytes = 0
        self._paused: _PausedTiles = {}  # the latest state of each tile, until it is saved
        self._start_time = time.monotonic()
        self._last_part_time = self._start_time
        self._last_checkpoint_time = self._start_time
        self._thread = ThreadPoolExecutor(1, "sweep-writer")
        self._pending_write: Future[None] | None = None

        # Only the thread uses these, until it is shut down.
        self._checkpoint_files: dict[Hashable, Location] = {}  # each tile's latest
        self._outdated_files: list[Location] = []
        self._outage = Outage()

    def add(self, results: Results) -> None:
        """Buffers the results of a finished tile."""
        self._finished.append(results)
        self._finished_bytes += results.nbytes
        self._paused.pop(results.names.key, None)

    def pause(self, names: RunNames, paused: Paused) -> None:
        """Buffers the state of a paused tile, in place of any earlier one."""
        self._paused[names.key] = names, paused

    def flush_if_due(self) -> None:
        """Starts to write whatever has waited long enough. Raises any error of the previous write."""
        previous = self._pending_write
        if previous:
            if not previous.done() and self._finished_bytes < _MAX_BUFFERED_BYTES:
                return
            self._pending_write = None
            previous.result()
        now = time.monotonic()
        finished = self._take_finished_if_due(now)
        paused = self._take_paused_if_due(now)
        if finished or paused:
            self._pending_write = self._thread.submit(self._write, finished, paused)

    def close(self) -> None:
        """Stores all that is left, the finished runs first. If it is cut short, it can be called again."""
        finished = self._finished
        self._add_part(finished)
        self._finished = []
        self._thread.shutdown()
        self._send(finished, self._paused)
        self._paused = {}
        previous = self._pending_write
        self._pending_write = None
        # A `BucketError` of the thread's no longer matters, since `_send` has now succeeded.
        if previous and not isinstance(previous.exception(), BucketError):
            previous.result()

    def _take_finished_if_due(self, now: float) -> list[Results]:
        """Empties the buffer of results if it is time for a part, and returns what it held."""
        minutes = (now - self._start_time) / 60
        interval = min(_FIRST_INTERVAL + minutes, _LONGEST_INTERVAL)
        is_due = now - self._last_part_time >= interval or self._finished_bytes >= _PART_BYTES
        if not (self._finished and is_due):
            return []
        finished = self._finished
        self._finished = []
        self._finished_bytes = 0
        self._last_part_time = now
        return finished

    def _take_paused_if_due(self, now: float) -> _PausedTiles:
        """Empties the buffer of paused states if it is time for checkpoints, and returns what it held."""
        is_due = now - self._last_checkpoint_time >= _CHECKPOINT_INTERVAL
        if not (self._paused and is_due):
            return {}
        paused = self._paused
        self._paused = {}
        self._last_checkpoint_time = now
        return paused

    def _write(self, finished: list[Results], paused: _PausedTiles) -> None:
        self._add_part(finished)
        with self._outage.tolerated():
            self._send(finished, paused)

    def _add_part(self, finished: list[Results]) -> None:
        """Writes these results as one part on this machine."""
        if finished:
            runs = concat([part_table(results) for results in finished]).combine_chunks()
            self._spool.add(runs, self._origin, self._min_timestamp)

    def _send(self, finished: list[Results], paused: _PausedTiles) -> None:
        """Sends the spooled parts, saves the paused tiles, and deletes the checkpoints that those outdate.

        A checkpoint is deleted only once what takes its place has arrived.
        """
        for results in finished:
            self._outdate_checkpoint(results.names.key)
        self._spool.send()
        for key, (names, state) in paused.items():
            file = self._checkpoints.add(run_ids(*names), state)
            self._outdate_checkpoint(key)
            self._checkpoint_files[key] = file
        while self._outdated_files:
            delete_checkpoint(self._outdated_files.pop())

    def _outdate_checkpoint(self, key: Hashable) -> None:
        """Marks a tile's checkpoint for deletion, if it has one."""
        if key in self._checkpoint_files:
            self._outdated_files.append(self._checkpoint_files.pop(key))
