"""The files of an output folder. Each appears whole or not at all."""

import contextlib
import json
import logging
import os
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from sweep.errors import InputError, SweepError
from sweep.store.schema import MODEL, RUN_FIELDS, StoredGrid

FORMAT_VERSION = 1
RUNS, CURVES, MANIFEST = "runs.parquet", "curves.parquet", "manifest.json"

_log = logging.getLogger("sweep")


@contextlib.contextmanager
def replacing(target: Path) -> Iterator[BinaryIO]:
    """A file that takes its name only once it is whole and on disk."""
    temporary = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with temporary.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    except OSError as error:
        raise SweepError(
            f"Cannot write {target}: {error.strerror or error}. Stored runs are safe; put that right "
            "and run the same command again."
        ) from error
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


class Folder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        if "://" in os.fspath(path):
            raise InputError(f"{path}: the output folder must be a local path.")
        self.path = Path(path).expanduser()
        self._parts = self.path / "parts"
        self._damaged: set[Path] = set()

    def check_usable(self) -> None:
        """Refuses a folder where writing would replace someone else's file."""
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file. Choose a folder for the output.")
        if not self._names("grid"):
            for name in (RUNS, CURVES, MANIFEST):
                if (self.path / name).exists():
                    raise InputError(
                        f"{self.path} holds a {name} but no record of a sweep in parts/. It would be "
                        "overwritten: move it, or choose another folder."
                    )

    def grids(self) -> Iterator[StoredGrid]:
        """Every grid that ran here, the latest first."""
        for path in reversed(self._names("grid")):
            if (table := self._read(path, lambda _: True)) is not None:
                yield StoredGrid.from_table(table)

    def current_grid(self) -> StoredGrid:
        grid = next(self.grids(), None)
        if grid is None:
            raise InputError(f"{self.path} holds no sweep. Give the output folder that `sweep run` printed.")
        return grid

    def add_grid(self, grid: StoredGrid) -> None:
        """Makes `grid` the current one."""
        if next(self.grids(), None) == grid:
            return
        # A name must sort last even if the clock has gone back.
        after = [int(path.name.split("-")[1]) + 1 for path in self._names("grid")]
        self._add("grid", max([time.time_ns(), *after]), grid.to_table())

    def add_runs(self, table: pa.Table) -> None:
        self._add("runs", time.time_ns(), table)

    def run_parts(self, wanted: Callable[[str], bool]) -> Iterator[tuple[Path, pa.Table]]:
        """`run_id` and the wanted columns of each part, oldest first."""
        for path in self._names("runs"):
            if (table := self._read(path, lambda name: name == "run_id" or wanted(name))) is not None:
                yield path, table

    def stored_runs(self, run_ids: Iterable[str]) -> dict[str, dict[str, Any]]:
        """The ids, status and model of those of these runs that are stored. Lists come as arrays."""
        wanted, found = pa.array(run_ids, pa.string()), dict[str, dict[str, Any]]()
        for path, ids in self.run_parts(lambda _: False):
            if not pc.any(is_wanted := pc.is_in(ids["run_id"], wanted)).as_py():
                continue
            if table := self._read(path, lambda name: name.startswith(MODEL) or name in RUN_FIELDS.names):
                table = table.filter(is_wanted)
                for cells in zip(*table.columns, strict=True):
                    values = (
                        each.values.to_numpy() if each.is_valid and hasattr(each, "values") else each.as_py()
                        for each in cells
                    )
                    run = dict(zip(table.column_names, values, strict=True))
                    found.setdefault(run["run_id"], run)
        return found

    def write_manifest(self, content: dict[str, Any]) -> None:
        with replacing(self.path / MANIFEST) as file:
            file.write(json.dumps({"format_version": FORMAT_VERSION, **content}, indent=1).encode())

    def read_manifest(self) -> dict[str, Any]:
        try:
            return json.loads((self.path / MANIFEST).read_bytes())
        except (FileNotFoundError, ValueError):
            return {}

    def _add(self, kind: str, stamp: int, table: pa.Table) -> None:
        metadata = {**(table.schema.metadata or {}), "format_version": str(FORMAT_VERSION)}
        with replacing(self._parts / f"{kind}-{stamp:020}-{uuid.uuid4().hex[:8]}.parquet") as file:
            pq.write_table(
                table.replace_schema_metadata(metadata),
                file,
                compression="zstd",
                use_dictionary=False,  # weights hardly repeat, and a dictionary of them is slow to build
                write_page_checksum=True,
            )

    def _names(self, kind: str) -> list[Path]:
        return sorted(self._parts.glob(f"{kind}-{'[0-9]' * 20}-*.parquet"))

    def _read(self, path: Path, wanted: Callable[[str], bool]) -> pa.Table | None:
        try:
            with pq.ParquetFile(path, page_checksum_verification=True) as file:
                schema = file.schema_arrow
                version = int((schema.metadata or {})[b"format_version"])
                table = file.read([name for name in schema.names if wanted(name)], use_threads=False)
        except (pa.ArrowInvalid, OSError, KeyError) as error:
            if isinstance(error, OSError) and error.errno:  # the system's fault, not the file's
                raise
            if path not in self._damaged:
                _log.warning("%s is damaged and was skipped. Delete it and run its grid again.", path)
            self._damaged.add(path)
            return None
        if version > FORMAT_VERSION:
            raise InputError(
                f"{self.path} has format version {version}, and this sweep reads up to {FORMAT_VERSION}. "
                "Install a newer sweep."
            )
        return table
