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
from sweep.store.schema import StoredGrid, concat

_ROWS_PER_GROUP = 1 << 19
_MOST_BYTES_AT_ONCE = 1 << 30  # of curves


class _Part(NamedTuple):
    places: np.ndarray  # of its runs in runs.parquet, or -1
    origin: Origin | None


def publish(folder: Folder, grid: StoredGrid, coming: Sequence[Origin] = ()) -> pa.Table:
    """Makes this the folder's grid, and returns its runs. `coming` is what is about to train more.

    There is no lock, which a bucket lacks and a killed command would keep. Instead each command looks again
    after writing, and if another has made its grid the current one meanwhile, writes that grid's files.
    """
    folder.add_grid(grid)
    runs = _write_until_current(folder, grid, coming)
    while (latest := folder.current_grid()) != grid:
        _write_until_current(folder, grid := latest, ())
    Checkpoints(folder).prune()
    folder.clear_abandoned()
    return runs


def _write_until_current(folder: Folder, grid: StoredGrid, coming: Sequence[Origin]) -> pa.Table:
    """Another shard may add its last part and write the files meanwhile.

    While runs are still missing, this need not keep up: whoever stores the last of them writes later.
    """
    for attempt in itertools.count():
        before = folder.runs.names()
        runs = _write(folder, grid, coming)
        if len(runs) == grid.n_runs or folder.runs.names() == before:
            break
        if attempt and not pc.all(pc.is_in(grid.runs()[1], tables.stored_ids(folder))).as_py():
            break
    return runs


def _write(folder: Folder, grid: StoredGrid, coming: Sequence[Origin]) -> pa.Table:
    runs = tables.runs_table(folder, [grid])
    parts = _parts_of(folder, runs)
    empty = tables.curve_schema([grid]).empty_table()
    with _prefetched(map(tables.row_per_epoch, _curve_groups(folder, parts, runs, empty))) as curves:
        with replacing(folder.path / RUNS) as file:
            pq.write_table(runs, file)
        with (
            replacing(folder.path / CURVES) as file,
            pq.ParquetWriter(
                file, tables.row_per_epoch(empty).schema, use_dictionary=["run_id", "epoch"]
            ) as writer,
        ):
            for group in curves:
                writer.write_table(group)
    with replacing(folder.path / MANIFEST) as file:
        file.write(manifest_bytes(grid, [*filter(None, (part.origin for part in parts.values())), *coming]))
    return runs


@contextlib.contextmanager
def _prefetched(groups: Iterator[pa.Table]) -> Iterator[Iterator[pa.Table]]:
    """Gives the same tables, each made in a thread while the caller writes the one before."""

    def in_turn(coming: Future[pa.Table | None]) -> Iterator[pa.Table]:
        while (group := coming.result()) is not None:
            coming = thread.submit(next, groups, None)
            yield group

    thread = ThreadPoolExecutor(1, "sweep-curves")
    try:
        yield in_turn(thread.submit(next, groups, None))
    finally:
        thread.shutdown(wait=False)  # a stop must not wait for a silent bucket


def _parts_of(folder: Folder, runs: pa.Table) -> dict[Location, _Part]:
    """Those that hold some of these runs, oldest first."""
    found = dict(folder.run_parts(lambda _: False))
    every = pa.chunked_array([ids["run_id"].combine_chunks() for ids in found.values()], pa.string())
    places = pc.index_in(every, runs["run_id"]).fill_null(-1).to_numpy()
    pieces = np.split(places, np.cumsum([len(ids) for ids in found.values()], dtype=int))
    return {
        path: _Part(piece, folder.runs.about(ids))
        for (path, ids), piece in zip(found.items(), pieces, strict=False)
        if (piece >= 0).any()
    }


def _curve_groups(
    folder: Folder, parts: dict[Location, _Part], runs: pa.Table, empty: pa.Table
) -> Iterator[pa.Table]:
    """The runs' curves in grid order. Only as many are read at once as there is memory for."""
    lengths = np.minimum(runs["record"].to_numpy(), runs["epochs"].to_numpy()).clip(1)
    rows_at_once = min(_MOST_BYTES_AT_ONCE, machine_memory() // 16) // (8 * empty.num_columns)
    for batch in _ranges(lengths, rows_at_once):
        wanted = {
            path: (batch.start <= each.places) & (each.places < batch.stop) for path, each in parts.items()
        }
        pieces, places = [empty], [np.empty(0, int)]
        paths = [path for path in parts if wanted[path].any()]
        for path, table in folder.runs.read_all(paths, empty.column_names.__contains__):
            pieces.append(table.filter(wanted[path]))
            places.append(parts[path].places[wanted[path]])
        stored = concat(pieces).combine_chunks()
        del pieces
        found, oldest = np.unique(np.concatenate(places), return_index=True)
        yield from (stored.take(oldest[group]) for group in _ranges(lengths[found], _ROWS_PER_GROUP))
        del stored


def _ranges(sizes: np.ndarray, limit: int) -> Iterator[slice]:
    """Consecutive items whose sizes add up to about the limit."""
    _, starts = np.unique((sizes.cumsum() - sizes) // limit, return_index=True)
    return itertools.starmap(slice, itertools.pairwise([*starts, len(sizes)]))
