"""Parts: immutable Parquet files in a folder, named so that they sort by age."""

import io
import itertools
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

_TIMESTAMP_DIGITS = 20
_PARALLEL_READS = 32  # from a bucket, where each request waits for tens of milliseconds

_log = logging.getLogger("sweep")

ColumnFilter = Callable[[str], bool]  # picks columns by name


def all_columns(name: str) -> bool:
    return True


def no_columns(name: str) -> bool:
    return False


class PartStore:
    """The parts of one kind in a folder, each named KIND-TIMESTAMP-RANDOM.parquet.

    A part holds a table, and some JSON under the key `metadata_key` of its Parquet metadata.
    """

    def __init__(self, path: Location, kind: str, metadata_key: str) -> None:
        self.path = path
        self._kind = kind
        self._metadata_key = metadata_key
        self._reported_damaged: set[Location] = set()

    def with_path(self, path: Location) -> PartStore:
        """Returns a store of the same kind in another folder."""
        return PartStore(path, self._kind, self._metadata_key)

    def paths(self) -> list[Location]:
        """Lists the parts, oldest first."""
        any_timestamp = "[0-9]" * _TIMESTAMP_DIGITS
        paths: list[Location] = list(self.path.glob(f"{self._kind}-{any_timestamp}-*.parquet"))
        return sorted(paths, key=lambda path: path.name)

    def next_timestamp(self) -> int:
        """Returns the smallest timestamp that makes a new part sort after all the others."""
        return max((timestamp_of(path) + 1 for path in self.paths()), default=0)

    def add(
        self, table: pa.Table, metadata: Any, min_timestamp: int = 0, compression: str = "zstd"
    ) -> Location:
        """Writes a new part, and returns its path. `metadata` is anything that JSON can hold."""
        timestamp = max(min_timestamp, time.time_ns())
        path = self.path / f"{self._kind}-{timestamp:0{_TIMESTAMP_DIGITS}}-{uuid.uuid4().hex[:8]}.parquet"
        metadata_json = json.dumps(metadata)
        footer = {
            "format_version": str(FORMAT_VERSION),
            self._metadata_key: metadata_json,
            "checksum": digest(table.column_names, len(table), metadata_json),
        }
        with replacing(path) as file:
            pq.write_table(
                table.replace_schema_metadata(footer),
                file,
                compression=compression,
                use_dictionary=False,  # weights hardly repeat, and a dictionary of them is slow to build
                write_page_checksum=True,
            )
        return path

    def metadata(self, table: pa.Table) -> Any:
        """Returns the metadata that was stored with a part, from the table that `read` gave."""
        return json.loads(self._metadata_json(table.schema.metadata))

    def read_all(
        self, paths: Sequence[Location], columns: ColumnFilter = all_columns
    ) -> Iterator[tuple[Location, pa.Table]]:
        """Yields the path and table of each of these parts in turn, skipping those that cannot be read."""
        with ThreadPoolExecutor(_PARALLEL_READS) as threads:
            map_reads = threads.map if isinstance(self.path, Remote) else map
            for batch in itertools.batched(paths, _PARALLEL_READS, strict=False):
                tables = map_reads(lambda path: self.read(path, columns), batch)
                for path, table in zip(batch, tables, strict=True):
                    if table is not None:
                        yield path, table

    def read(self, path: Location, columns: ColumnFilter = all_columns) -> pa.Table | None:
        """Reads one part. Returns None if it has gone, or with a warning if it is damaged."""
        try:
            with path.open("rb") if isinstance(path, Remote) else pa.OSFile(str(path)) as file:
                table = self._parse(file, columns)
        except OSError:
            table = None
        if table is not None:
            return table

        try:
            content = path.read_bytes()  # this raises if the fault is the disk's or the network's
        except FileNotFoundError:
            return None
        table = self._parse(io.BytesIO(content), columns)
        if table is None and path not in self._reported_damaged:
            _log.warning("%s is damaged and was skipped. Delete it and run its grid again.", path)
            self._reported_damaged.add(path)
        return table

    def _parse(self, file: IO[bytes], columns: ColumnFilter) -> pa.Table | None:
        """Reads and verifies an open part. Returns None if that fails.

        Parquet's checksums cover the pages, and ours what the footer says of them.
        """
        is_remote = isinstance(self.path, Remote)
        try:
            parquet = pq.ParquetFile(file, page_checksum_verification=True, pre_buffer=is_remote)
            footer = parquet.metadata.metadata or {}
            names = parquet.schema_arrow.names
            check_version(int(footer[b"format_version"]), self.path)
            # Arrow's threads can hang an exiting interpreter if they read from a Python object.
            table = parquet.read(list(filter(columns, names)), use_threads=isinstance(file, pa.OSFile))
            table.validate()
            checksum = digest(names, len(table), self._metadata_json(footer)).encode()
            is_intact = b"checksum" not in footer or footer[b"checksum"] == checksum
            return table if is_intact else None
        except InputError, MemoryError:
            raise
        except pa.ArrowException, OSError, KeyError, ValueError:
            return None

    def _metadata_json(self, footer: dict[bytes, bytes]) -> str:
        return footer.get(self._metadata_key.encode(), b"null").decode()


def timestamp_of(path: Location) -> int:
    """Returns when a part was written, in nanoseconds since 1970."""
    return int(path.name.split("-")[1])


def check_version(version: int, location: Location) -> None:
    """Refuses a folder that a later release wrote in a format which this one cannot read."""
    if version > FORMAT_VERSION:
        raise InputError(
            f"{location} has format version {version}, and this sweep reads up to {FORMAT_VERSION}. "
            "Install a newer sweep."
        )
