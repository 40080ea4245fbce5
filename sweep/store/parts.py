"""A folder of immutable Parquet files, named so that they sort by age."""

import io
import json
import logging
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from sweep._util.buckets import Remote
from sweep._util.locations import Location, replacing
from sweep.errors import InputError
from sweep.settings.identity import digest

FORMAT_VERSION = 2

_AT_ONCE = 32  # files read from a bucket, where each request waits for tens of milliseconds

_log = logging.getLogger("sweep")

Wanted = Callable[[str], bool]  # picks columns by name


class PartStore:
    """Its files of one kind. Each has rows, and some JSON about them under the metadata key `key`."""

    def __init__(self, path: Location, kind: str, key: str) -> None:
        self.path, self._kind, self._key = path, kind, key
        self._damaged: set[Location] = set()

    def like(self, path: Location) -> PartStore:
        return PartStore(path, self._kind, self._key)

    def names(self) -> list[Location]:
        """Oldest first."""
        found: list[Location] = [*self.path.glob(f"{self._kind}-{'[0-9]' * 20}-*.parquet")]
        return sorted(found, key=lambda each: each.name)

    def add(self, table: pa.Table, about: Any, stamp: int = 0, compression: str = "zstd") -> Location:
        path = self.path / f"{self._kind}-{max(stamp, time.time_ns()):020}-{uuid.uuid4().hex[:8]}.parquet"
        metadata = {
            "format_version": str(FORMAT_VERSION),
            self._key: (text := json.dumps(about)),
            "checksum": digest(table.column_names, len(table), text),
        }
        with replacing(path) as file:
            pq.write_table(
                table.replace_schema_metadata(metadata),
                file,
                compression=compression,
                use_dictionary=False,  # weights hardly repeat, and a dictionary of them is slow to build
                write_page_checksum=True,
            )
        return path

    def about(self, table: pa.Table) -> Any:
        return json.loads(self._text(table.schema.metadata))

    def read_all(self, paths: Sequence[Location], wanted: Wanted) -> Iterator[tuple[Location, pa.Table]]:
        with ThreadPoolExecutor(_AT_ONCE) as threads:
            mapped = threads.map if isinstance(self.path, Remote) else map
            for start in range(0, len(paths), _AT_ONCE):
                some = paths[start : start + _AT_ONCE]
                tables = zip(some, mapped(self.read, some, [wanted] * len(some)), strict=True)
                yield from ((path, table) for path, table in tables if table is not None)

    def read(self, path: Location, wanted: Wanted) -> pa.Table | None:
        """None if the file is damaged, or has gone."""
        try:
            with path.open("rb") if isinstance(path, Remote) else pa.OSFile(str(path)) as file:
                table = self._parse(file, wanted)
        except OSError:
            table = None
        if table is None:
            try:
                content = path.read_bytes()  # this raises if the fault is the disk's or the network's
            except FileNotFoundError:
                return None
            table = self._parse(io.BytesIO(content), wanted)
        if table is None and path not in self._damaged:
            _log.warning("%s is damaged and was skipped. Delete it and run its grid again.", path)
            self._damaged.add(path)
        return table

    def _parse(self, file: IO[bytes], wanted: Wanted) -> pa.Table | None:
        """Parquet's checksums cover the pages, and ours what the footer says of them."""
        is_far = isinstance(self.path, Remote)
        try:
            parquet = pq.ParquetFile(file, page_checksum_verification=True, pre_buffer=is_far)
            metadata, names = parquet.metadata.metadata or {}, parquet.schema_arrow.names
            check_version(int(metadata[b"format_version"]), self.path)
            # Arrow's threads can hang an exiting interpreter if they read from a Python object.
            table = parquet.read([*filter(wanted, names)], use_threads=isinstance(file, pa.OSFile))
            table.validate()
            found = digest(names, len(table), self._text(metadata)).encode()
            return table if found == metadata.get(b"checksum", found) else None
        except InputError, MemoryError:
            raise
        except pa.ArrowException, OSError, KeyError, ValueError:
            return None

    def _text(self, metadata: dict[bytes, bytes]) -> str:
        return metadata.get(self._key.encode(), b"null").decode()


def check_version(version: int, place: Location) -> None:
    if version > FORMAT_VERSION:
        raise InputError(
            f"{place} has format version {version}, and this sweep reads up to {FORMAT_VERSION}. "
            "Install a newer sweep."
        )
