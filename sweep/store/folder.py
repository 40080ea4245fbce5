"""The files of an output folder. Each appears whole or not at all."""

import contextlib
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from sweep._util.buckets import Remote
from sweep._util.locations import Location, clear_abandoned, locate
from sweep.errors import InputError
from sweep.store.manifest import parse_manifest, version_in
from sweep.store.parts import PartStore, Wanted, check_version
from sweep.store.schema import MODEL, RUN_FIELDS, StoredGrid

RUNS, CURVES, MANIFEST = "runs.parquet", "curves.parquet", "manifest.json"


class Folder:
    def __init__(self, path: str | os.PathLike[str] | Remote) -> None:
        self.path = locate(path)
        self._grids = PartStore(self.path / "parts", "grid", "grid")
        self._timings = PartStore(self.path / "parts", "timings", "timings")
        self.runs = PartStore(self.path / "parts", "runs", "origin")
        self.states = PartStore(self.path / "checkpoints", "state", "state")

    @property
    def anchor(self) -> Path:
        """Where the local paths that it records start: at itself, or for a bucket the working directory."""
        return self.path if isinstance(self.path, Path) else Path()

    @property
    def first_record(self) -> str | None:
        """The name of its oldest grid's part."""
        return next((path.name for path in self._grids.names()), None)

    def check_usable(self) -> None:
        """Refuses a folder where writing would replace someone else's file."""
        if self.path.is_file():
            raise InputError(f"{self.path} is a file. Choose a folder for the output.")
        # In this order, since another shard may be writing its record and then these.
        taken = [name for name in (RUNS, CURVES, MANIFEST) if (self.path / name).exists()]
        if taken and not self._grids.names() and not self.runs.names():
            raise InputError(
                f"{self.path} holds a {taken[0]} but no record of a sweep in parts/. It would be "
                "overwritten: move it, or choose another folder."
            )
        self._check_version()

    def grids(self) -> Iterator[StoredGrid]:
        """Every grid that ran here, the latest first."""
        for path in reversed(self._grids.names()):
            if (table := self._grids.read(path, lambda _: True)) is not None:
                yield StoredGrid.restored(table, self._grids.about(table))

    def current_grid(self) -> StoredGrid:
        self._check_version()
        if grid := next(self.grids(), None):
            return grid
        if self._grids.names() or self.runs.names():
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
            # A name must sort last even if the clock has gone back.
            after = (int(path.name.split("-")[1]) + 1 for path in self._grids.names())
            self._grids.add(grid.cells, grid.description, max(after, default=0))

    def timings(self) -> dict[str, float]:
        """The seconds per step of each layout that was timed here. Of two for one key, the first counts."""
        found: dict[str, float] = {}
        for _, table in self._timings.read_all(self._timings.names(), lambda _: True):
            found = {row["key"]: row["step_seconds"] for row in table.to_pylist()} | found
        return found

    def add_timings(self, seconds: Mapping[str, float]) -> None:
        self._timings.add(pa.table({"key": [*seconds], "step_seconds": [*seconds.values()]}), None)

    def run_parts(self, wanted: Wanted) -> Iterator[tuple[Location, pa.Table]]:
        """`run_id` and the wanted columns of each part, oldest first."""
        return self.runs.read_all(self.runs.names(), lambda name: name == "run_id" or wanted(name))

    def stored_runs(self, run_ids: Iterable[str]) -> dict[str, dict[str, Any]]:
        """The ids, status and model of those of these runs that are stored. Lists come as arrays."""
        wanted, found = pa.array(run_ids, pa.string()), dict[str, dict[str, Any]]()
        for path, ids in self.run_parts(lambda _: False):
            if not pc.any(is_wanted := pc.is_in(ids["run_id"], wanted)).as_py():
                continue
            if table := self.runs.read(path, lambda name: name.startswith(MODEL) or name in RUN_FIELDS.names):
                table = table.filter(is_wanted)
                for cells in zip(*table.columns, strict=True):
                    values = (
                        each.values.to_numpy() if each.is_valid and hasattr(each, "values") else each.as_py()
                        for each in cells
                    )
                    run = dict(zip(table.column_names, values, strict=True))
                    found.setdefault(run["run_id"], run)
        return found

    def read_manifest(self) -> dict[str, Any]:
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            return parse_manifest((self.path / MANIFEST).read_bytes())
        return {}

    def _check_version(self) -> None:
        """The manifest begins with it, and says so even of a format whose parts have other names."""
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            check_version(version_in(self.path / MANIFEST), self.path)

    def clear_abandoned(self) -> None:
        for path in (self.path, self.runs.path, self.states.path):
            if isinstance(path, Path):
                clear_abandoned(path)
