"""The files of an output folder. Each appears whole or not at all."""

import contextlib
import os
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from sweep._util.buckets import Remote
from sweep._util.locations import Location, clear_abandoned, locate
from sweep.errors import InputError
from sweep.store import extras
from sweep.store.manifest import parse_manifest, read_format_version
from sweep.store.parts import ColumnFilter, PartStore, check_version, no_columns, timestamp_of
from sweep.store.schema import MODEL, RUN_FIELDS
from sweep.store.stored_grid import StoredGrid

RUNS = "runs.parquet"
CURVES = "curves.parquet"
MANIFEST = "manifest.json"


class Folder:
    """An output folder, on this machine or in a bucket."""

    def __init__(self, path: str | os.PathLike[str] | Remote) -> None:
        self.path = locate(path)
        self.runs = PartStore(self.path / "parts", kind="runs", metadata_key="origin")
        self.checkpoints = PartStore(self.path / "checkpoints", kind="state", metadata_key="state")
        self._grids = PartStore(self.path / "parts", kind="grid", metadata_key="grid")
        self._timings = PartStore(self.path / "parts", kind="timings", metadata_key="timings")

    @property
    def anchor(self) -> Path:
        """What the local paths in its records are relative to: itself, or for a bucket the working folder."""
        return self.path if isinstance(self.path, Path) else Path()

    def oldest_grid_part(self) -> str | None:
        """Returns the file name of the first grid that was recorded here, if any was."""
        paths = self._grids.paths()
        return paths[0].name if paths else None

    def check_usable(self) -> None:
        """Refuses a folder where writing would replace someone else's file."""
        if self.path.is_file():
            raise InputError(f"{self.path} is a file. Choose a folder for the output.")
        # These are looked for before the parts, since another shard may be writing its parts and then these.
        existing = [name for name in (RUNS, CURVES, MANIFEST) if (self.path / name).exists()]
        if existing and not self._has_parts():
            raise InputError(
                f"{self.path} holds a {existing[0]} but no record of a sweep in parts/. It would be "
                "overwritten: move it, or choose another folder."
            )
        self._check_version()

    def grids(self) -> Iterator[StoredGrid]:
        """Yields every grid that ran here, the latest first."""
        for path in reversed(self._grids.paths()):
            cells = self._grids.read(path)
            if cells is not None:
                yield StoredGrid.from_description(cells, self._grids.metadata(cells))

    def sources(self) -> Iterator[tuple[datetime, Mapping[str, str]]]:
        """Yields when each grid was recorded and the text of its functions, the oldest first."""
        for path, cells in self._grids.read_all(self._grids.paths(), lambda name: name == "cell_id"):
            recorded = datetime.fromtimestamp(timestamp_of(path) // 10**9, UTC)
            yield recorded, self._grids.metadata(cells).get("sources", {})

    def current_grid(self) -> StoredGrid:
        """Returns the grid that ran here last, or raises an `InputError` that says why there is none."""
        self._check_version()
        grid = next(self.grids(), None)
        if grid is not None:
            return grid
        if self._has_parts():
            raise InputError(
                f"{self.path} has lost the record of its grid. Run the grid again; no stored run retrains."
            )
        if (self.path / RUNS).exists():
            raise InputError(
                f"{self.path} has no parts/, which is its record. Restore that, or read {RUNS} with pandas."
            )
        raise InputError(f"{self.path} holds no sweep. Give the output folder that `sweep run` printed.")

    def add_grid(self, grid: StoredGrid) -> None:
        """Makes `grid` the current one."""
        if next(self.grids(), None) != grid:
            # Its name must sort last even if the clock has gone back.
            self._grids.add(grid.cells, grid.description, min_timestamp=self._grids.next_timestamp())

    def timings(self) -> dict[str, float]:
        """Returns the seconds per step of each layout that was timed here. A key's oldest timing counts."""
        seconds: dict[str, float] = {}
        for _, table in self._timings.read_all(self._timings.paths()):
            newer = {row["key"]: row["step_seconds"] for row in table.to_pylist()}
            seconds = newer | seconds
        return seconds

    def add_timings(self, seconds: Mapping[str, float]) -> None:
        table = pa.table({"key": list(seconds), "step_seconds": list(seconds.values())})
        self._timings.add(table, metadata=None)

    def run_parts(self, columns: ColumnFilter = no_columns) -> Iterator[tuple[Location, pa.Table]]:
        """Yields the path of each part of runs, oldest first, with its `run_id` and these other columns."""
        return self.runs.read_all(self.runs.paths(), lambda name: name == "run_id" or columns(name))

    def stored_runs(self, run_ids: Iterable[str]) -> dict[str, dict[str, Any]]:
        """Reads the ids, status and model of those of these runs that are stored. Lists come as arrays."""
        wanted = pa.array(run_ids, pa.string())
        runs: dict[str, dict[str, Any]] = {}
        for path, ids in self.run_parts(extras.is_needed):
            is_wanted = pc.is_in(ids["run_id"], wanted)
            if not pc.any(is_wanted).as_py():
                continue
            table = self.runs.read(path, lambda name: name.startswith(MODEL) or name in RUN_FIELDS.names)
            if table is None:
                continue
            replaces_earlier = extras.replaces_earlier(ids.filter(is_wanted))
            for run, replaces in zip(
                _rows_with_arrays(table.filter(is_wanted)), replaces_earlier, strict=True
            ):
                if replaces or run["run_id"] not in runs:
                    runs[run["run_id"]] = run
        return runs

    def read_manifest(self) -> dict[str, Any]:
        """Returns the content of manifest.json, which is empty if there is none that sweep wrote."""
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            return parse_manifest((self.path / MANIFEST).read_bytes())
        return {}

    def clear_abandoned(self) -> None:
        """Deletes the temporary files that killed commands have left."""
        for path in (self.path, self.runs.path, self.checkpoints.path):
            if isinstance(path, Path):
                clear_abandoned(path)

    def _has_parts(self) -> bool:
        return bool(self._grids.paths() or self.runs.paths())

    def _check_version(self) -> None:
        """Refuses a folder in a newer format. The manifest shows one even if its parts have other names."""
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            check_version(read_format_version(self.path / MANIFEST), self.path)


def _rows_with_arrays(table: pa.Table) -> Iterator[dict[str, Any]]:
    """Yields each row as a dict of Python values, but with NumPy arrays in place of lists."""
    for scalars in zip(*table.columns, strict=True):
        values = (
            scalar.values.to_numpy() if scalar.is_valid and hasattr(scalar, "values") else scalar.as_py()
            for scalar in scalars
        )
        yield dict(zip(table.column_names, values, strict=True))
