"""Writes the files that are derived from the parts: the two tables, the manifest and functions/."""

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
from sweep.store import extras, tables
from sweep.store.checkpoints import Checkpoints
from sweep.store.folder import CURVES, MANIFEST, RUNS, Folder
from sweep.store.functions import publish_functions
from sweep.store.manifest import Origin, manifest_bytes
from sweep.store.schema import CURVE, EXTRA_CURVE, concat
from sweep.store.stored_grid import StoredGrid

_ROWS_PER_GROUP = 1 << 19  # in curves.parquet
_MAX_CURVE_BYTES = 1 << 30  # that are read at once
_BYTES_PER_VALUE = 8


class _Part(NamedTuple):
    """A part that holds some of the grid's runs."""

    positions: np.ndarray  # the row of each of its runs in runs.parquet, or -1
    origin: Origin | None  # None also if later rows have replaced all of those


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
    publish_functions(folder)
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
        is_final = len(runs) == grid.n_runs and not grid.extra_metrics  # some rows may yet be replaced
        if is_final or folder.runs.paths() == parts_before:
            break
        if attempt > 0 and not _has_all_runs(folder, grid):
            break
    return runs


def _has_all_runs(folder: Folder, grid: StoredGrid) -> bool:
    _, run_ids = grid.runs()
    return pc.all(pc.is_in(run_ids, tables.stored_ids(folder, grid.extra_metrics))).as_py()


def _write_files(folder: Folder, grid: StoredGrid, upcoming: Sequence[Origin]) -> pa.Table:
    """Writes runs.parquet, curves.parquet and manifest.json, and returns the content of the first."""
    runs = tables.runs_table(folder, [grid])
    parts = _find_parts(folder, runs)
    no_curves = tables.row_per_epoch(_read_batch(folder, {}, slice(0), grid))
    curves_schema = no_curves.replace_schema_metadata(tables.curves_metadata(grid)).schema
    row_groups = map(tables.row_per_epoch, _read_curves(folder, parts, runs, grid))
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
    id_tables = dict(folder.run_parts(extras.is_needed))
    if not id_tables:
        return {}
    stored = concat(list(id_tables.values()))
    all_positions = pc.index_in(stored["run_id"], runs["run_id"]).fill_null(-1).to_numpy()
    order = extras.precedence(stored)
    _, first_of_run = np.unique(all_positions[order], return_index=True)
    counts = np.zeros(len(stored), bool)
    counts[order[first_of_run]] = True
    counts &= all_positions >= 0
    parts = {}
    start = 0
    for path, table in id_tables.items():
        positions = all_positions[start : start + len(table)]
        if (positions >= 0).any():
            is_current = counts[start : start + len(table)].any()
            parts[path] = _Part(positions, folder.runs.metadata(table) if is_current else None)
        start += len(table)
    return parts


def _read_curves(
    folder: Folder, parts: dict[Location, _Part], runs: pa.Table, grid: StoredGrid
) -> Iterator[pa.Table]:
    """Yields the stored curves of these runs in their order, a row group's worth at a time.

    Only as many are read at once as there is memory for.
    """
    curve_lengths = np.minimum(runs["record"].to_numpy(), runs["epochs"].to_numpy()).clip(1)
    max_bytes = min(_MAX_CURVE_BYTES, machine_memory() // 16)
    n_columns = len(tables.curve_schema([grid])) + len(extras.column_names(grid.extra_metrics))
    max_rows = max_bytes // (_BYTES_PER_VALUE * n_columns)
    for batch in _slices(curve_lengths, max_rows):
        curves = _read_batch(folder, parts, batch, grid)
        rows = pc.index_in(runs["run_id"][batch], curves["run_id"])
        lengths = curve_lengths[batch][rows.is_valid().to_numpy()]
        rows = rows.drop_null()
        for group in _slices(lengths, _ROWS_PER_GROUP):
            yield curves.take(rows[group])
        del curves  # before the next batch is read


def _read_batch(folder: Folder, parts: dict[Location, _Part], batch: slice, grid: StoredGrid) -> pa.Table:
    """Reads the curves of a slice of runs.parquet. A run's first row is the one that counts."""
    masks = {
        path: (batch.start <= part.positions) & (part.positions < batch.stop) for path, part in parts.items()
    }
    paths = [path for path in parts if masks[path].any()]
    schema = tables.curve_schema([grid])
    names = set(schema.names)

    def is_read(name: str) -> bool:
        return name in names or extras.is_needed(name, grid.extra_metrics, EXTRA_CURVE)

    stored = [table.filter(masks[path]) for path, table in folder.runs.read_all(paths, is_read)]
    curves = concat([schema.empty_table(), *stored]).combine_chunks()
    curves = extras.resolved(curves, grid.extra_metrics, EXTRA_CURVE)
    return curves.select([name for name in curves.column_names if name in names or name.startswith(CURVE)])


def _slices(sizes: np.ndarray, limit: int) -> Iterator[slice]:
    """Splits items into consecutive slices whose sizes add up to about `limit`."""
    offsets = sizes.cumsum() - sizes
    _, starts = np.unique(offsets // limit, return_index=True)
    return itertools.starmap(slice, itertools.pairwise([*starts, len(sizes)]))
