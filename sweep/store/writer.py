"""Stores what workers hand back, in a thread of its own so that they never wait for a disk or a bucket.

Finished tiles are gathered into a part every few seconds: a file per tile would be slow to read back.
"""

import time
from collections.abc import Hashable
from concurrent.futures import Future, ThreadPoolExecutor

from sweep._util.buckets import BucketError, Outage
from sweep._util.locations import Location
from sweep.spec.results import Paused, Results, RunNames
from sweep.store.checkpoints import Checkpoints, discard
from sweep.store.folder import Folder
from sweep.store.manifest import Origin
from sweep.store.schema import concat, part_table, run_ids
from sweep.store.spool import UploadSpool

_FIRST_INTERVAL, _LONGEST_INTERVAL = 1.0, 10.0  # seconds between parts; it grows by a second a minute
_CHECKPOINT_INTERVAL = 20.0
_PART_BYTES = 64 << 20
_MOST_BYTES_WAITING = 4 * _PART_BYTES

Snapshots = dict[Hashable, tuple[RunNames, Paused]]


class Writer:
    def __init__(self, folder: Folder, origin: Origin) -> None:
        self._outbox, self._checkpoints, self._origin = UploadSpool(folder), Checkpoints(folder), origin
        self._finished: list[Results] = []
        self._bytes = 0
        self._paused: Snapshots = {}  # the latest of each tile, until it is saved
        self._began = self._flushed = self._saved = time.monotonic()
        self._thread = ThreadPoolExecutor(1, "sweep-writer")
        self._writing: Future[None] | None = None
        # The thread's own:
        self._files: dict[Hashable, Location] = {}  # each tile's checkpoint
        self._outdated: list[Location] = []
        self._outage = Outage()

    def add(self, results: Results) -> None:
        self._finished.append(results)
        self._bytes += results.nbytes
        self._paused.pop(results.names.key, None)

    def pause(self, names: RunNames, paused: Paused) -> None:
        self._paused[names.key] = names, paused

    def flush_if_due(self) -> None:
        """Raises what went wrong with the last one."""
        if self._writing and not self._writing.done() and self._bytes < _MOST_BYTES_WAITING:
            return
        if writing := self._writing:
            self._writing = None
            writing.result()
        now, finished, paused = time.monotonic(), list[Results](), Snapshots()
        interval = min(_FIRST_INTERVAL + (now - self._began) / 60, _LONGEST_INTERVAL)
        if self._finished and (now - self._flushed >= interval or self._bytes >= _PART_BYTES):
            finished, self._finished, self._bytes, self._flushed = self._finished, [], 0, now
        if self._paused and now - self._saved >= _CHECKPOINT_INTERVAL:
            paused, self._paused, self._saved = self._paused, {}, now
        if finished or paused:
            self._writing = self._thread.submit(self._write, finished, paused)

    def close(self) -> None:
        """Stores all that is left, the finished runs first. If it is cut short, it can be called again."""
        self._add_part(self._finished)
        finished, self._finished = self._finished, []
        self._thread.shutdown()
        self._send(finished, self._paused)
        self._paused, writing, self._writing = {}, self._writing, None
        if writing and not isinstance(writing.exception(), BucketError):
            writing.result()

    def _write(self, finished: list[Results], paused: Snapshots) -> None:
        self._add_part(finished)
        with self._outage.tolerated():
            self._send(finished, paused)

    def _add_part(self, finished: list[Results]) -> None:
        if finished:
            self._outbox.add(concat([*map(part_table, finished)]).combine_chunks(), self._origin)

    def _send(self, finished: list[Results], paused: Snapshots) -> None:
        """A checkpoint is deleted only once what takes its place has arrived."""
        self._outdated += filter(None, (self._files.pop(each.names.key, None) for each in finished))
        self._outbox.send()
        for key, (names, state) in paused.items():
            before, self._files[key] = self._files.get(key), self._checkpoints.add(run_ids(*names), state)
            self._outdated += filter(None, [before])
        while self._outdated:
            discard(self._outdated.pop())
