"""Writes the files that are derived from the parts: the two tables and the manifest."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from sweep._util.locations import Location, replacing
from sweep._util.memory import machine_memory
from sweep.store import tables
from sweep.store.checkpoints import Checkpoints
from sweep.store.folder import CURVES, MANIFEST, RUNS, Folder
from sweep.store.manifest import Origin, manifest_bytes
from sweep.store.schema import concat, concat_run_ids
from sweep.store.stored_grid import StoredGrid

_ROWS_PER_GROUP = 1 << 19  # in curves.parquet
_MAX_CURVE_BYTES = 1 << 30  # that are read at once
_BYTES_PER_VALUE = 8


class _Part(NamedTuple):
    """A part that holds some of the grid's runs."""

    positions: np.ndarray  # the row of each of its runs in runs.parquet, or -1
    origin: Origin | None


def publish(folder: Folder, grid: StoredGrid, upcoming: Sequence[Origin] = ()) -> pa.Table:
    """Makes this the folder's grid, writes its files, and returns its runs.

    `upcoming` is the origin of any runs that are about to train, which the manifest names already.

    There is no lock, which a bucket lacks and a killed command would keep. Instead each command looks again
    after writing, and if another has made its grid the current one meanwhile, writes that grid's files.
    """
    folder.add_grid(grid)
    runs = _write_until_current(folder, grid, upcoming)
    written = grid
    while (current := folder.current_grid()) != written:
        _write_until_current(folder, current, ())
        written = current
    Checkpoints(folder).prune()
    folder.clear_abandoned()
    return runs


def _write_until_current(folder: Folder, grid: StoredGrid, upcoming: Sequence[Origin]) -> pa.Table:
    """Writes a grid's files, and does so again if parts have arrived meanwhile. Returns its runs.

    Another shard may have added its last part and written the files, which these would then replace.
    While runs are still missing, this need not keep up: whoever stores the last of them writes later.
    """
    for attempt in itertools.count():
        parts_before = folder.runs.paths()
        runs = _write_files(folder, grid, upcoming)
        if len(runs) == grid.n_runs or folder.runs.paths() == parts_before:
            break
        if attempt > 0 and not _has_all_runs(folder, grid):
            break
    return runs


def _has_all_runs(folder: Folder, grid: StoredGrid) -> bool:
    _, run_ids = grid.runs()
    return pc.all(pc.is_in(run_ids, tables.stored_ids(folder))).as_py()


def _write_files(folder: Folder, grid: StoredGrid, upcoming: Sequence[Origin]) -> pa.Table:
    """Writes runs.parquet, curves.parquet and manifest.json, and returns the content of the first."""
    runs = tables.runs_table(folder, [grid])
    parts = _find_parts(folder, runs)
    stored_schema = tables.curve_schema([grid])
    curves_schema = tables.row_per_epoch(stored_schema.empty_table()).schema
    row_groups = map(tables.row_per_epoch, _read_curves(folder, parts, runs, stored_schema))
    with _prefetch(row_groups) as prefetched:
        with replacing(folder.path / RUNS) as file:
            pq.write_table(runs, file)
        with (
            replacing(folder.path / CURVES) as file,
            pq.ParquetWriter(file, curves_schema, use_dictionary=["run_id", "epoch"]) as writer,
        ):
            for row_group in prefetched:
                writer.write_table(row_group)
    origins = [part.origin for part in parts.values() if part.origin]
    with replacing(folder.path / MANIFEST) as file:
        file.write(manifest_bytes(grid, [*origins, *upcoming]))
    return runs


@contextlib.contextmanager
def _prefetch(groups: Iterator[pa.Table]) -> Iterator[Iterator[pa.Table]]:
    """Gives the same tables, each made in a thread while the caller writes the one before."""
    thread = ThreadPoolExecutor(1, "sweep-curves")

    def iterate(pending: Future[pa.Table | None]) -> Iterator[pa.Table]:
        while (group := pending.result()) is not None:
            pending = thread.submit(next, groups, None)
            yield group

    try:
        yield iterate(thread.submit(next, groups, None))
    finally:
        thread.shutdown(wait=False)  # a stop must not wait for a silent bucket


def _find_parts(folder: Folder, runs: pa.Table) -> dict[Location, _Part]:
    """Finds the parts that hold some of these runs, oldest first."""
    id_tables = dict(folder.run_parts())
    all_positions = pc.index_in(concat_run_ids(id_tables.values()), runs["run_id"]).fill_null(-1).to_numpy()
    parts = {}
    start = 0
    for path, table in id_tables.items():
        positions = all_positions[start : start + len(table)]
        if (positions >= 0).any():
            parts[path] = _Part(positions, folder.runs.metadata(table))
        start += len(table)
    return parts


def _read_curves(
    folder: Folder, parts: dict[Location, _Part], runs: pa.Table, schema: pa.Schema
) -> Iterator[pa.Table]:
    """Yields the stored curves of these runs in their order, a row group's worth at a time.

    Only as many are read at once as there is memory for.
    """
    curve_lengths = np.minimum(runs["record"].to_numpy(), runs["epochs"].to_numpy()).clip(1)
    max_bytes = min(_MAX_CURVE_BYTES, machine_memory() // 16)
    max_rows = max_bytes // (_BYTES_PER_VALUE * len(schema))
    for batch in _slices(curve_lengths, max_rows):
        curves, positions = _read_batch(folder, parts, batch, schema)
        # Of a run that was stored twice, the older row counts.
        sorted_positions, rows = np.unique(positions, return_index=True)
        for group in _slices(curve_lengths[sorted_positions], _ROWS_PER_GROUP):
            yield curves.take(rows[group])
        del curves  # before the next batch is read


def _read_batch(
    folder: Folder, parts: dict[Location, _Part], batch: slice, schema: pa.Schema
) -> tuple[pa.Table, np.ndarray]:
    """Reads the curves of a slice of runs.parquet in stored order, and gives each one's row in that."""
    masks = {
        path: (batch.start <= part.positions) & (part.positions < batch.stop) for path, part in parts.items()
    }
    paths = [path for path in parts if masks[path].any()]
    names = set(schema.names)
    curves = [schema.empty_table()]
    positions = [np.empty(0, int)]
    for path, table in folder.runs.read_all(paths, lambda name: name in names):
        curves.append(table.filter(masks[path]))
        positions.append(parts[path].positions[masks[path]])
    return concat(curves).combine_chunks(), np.concatenate(positions)


def _slices(sizes: np.ndarray, limit: int) -> Iterator[slice]:
    """Splits items into consecutive slices whose sizes add up to about `limit`."""
    offsets = sizes.cumsum() - sizes
    _, starts = np.unique(offsets // limit, return_index=True)
    return itertools.starmap(slice, itertools.pairwise([*starts, len(sizes)]))
