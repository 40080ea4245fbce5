"""The saved state of runs in training. It has a row per run, so any later plan can take it up."""

from __future__ import annotations

import functools
import logging
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sweep._util.locations import Location
from sweep.spec.results import NEVER, Checkpoint, Paused, Saved
from sweep.store.folder import Folder
from sweep.store.schema import concat_run_ids
from sweep.store.tables import stored_ids

if TYPE_CHECKING:
    from jaxtyping import Int


class Checkpoints:
    """The files in an output folder's checkpoints/. Each holds the state of one tile's runs."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._parts = folder.checkpoints

    def add(self, run_ids: pa.Array, paused: Paused) -> Location:
        """Saves the state of these runs, and returns the new file's path."""
        array_types = {name: (values.dtype.str, values.shape[1:]) for name, values in paused.arrays.items()}
        metadata = {"step": paused.step, "progress": paused.progress, "arrays": array_types}
        arrays = {name: _binary_column(values) for name, values in paused.arrays.items()}
        return self._parts.add(pa.table({"run_id": run_ids, **arrays}), metadata, compression="none")

    def saved(self, run_ids: pa.Array) -> Saved:
        """Finds the latest checkpoint of each of these runs, and the run's row in it.

        An older one may have got further, but then it must have been of no use.
        """
        files = self._read_run_ids()
        checkpoints = [
            Checkpoint(self._parts.metadata(table)["progress"], functools.partial(self._load, path))
            for path, table in files.items()
        ]
        file_starts = np.cumsum([0, *map(len, files.values())])
        position = pc.index_in(run_ids, concat_run_ids(files.values())).fill_null(NEVER).to_numpy()
        file_index = np.searchsorted(file_starts, position, "right") - 1  # NEVER stays NEVER
        return Saved(checkpoints, file_index, position - file_starts[file_index])

    def prune(self) -> None:
        """Deletes each checkpoint whose runs have all finished, or are in a later one."""
        files = self._read_run_ids()
        if not files:
            return
        run_ids = concat_run_ids(files.values())
        is_latest = pc.index_in(run_ids, run_ids).to_numpy() == np.arange(len(run_ids))
        grid = next(self._folder.grids(), None)
        finished = stored_ids(self._folder, grid.extra_metrics if grid else ())
        is_finished = pc.is_in(run_ids, finished).to_numpy(zero_copy_only=False)
        is_needed = is_latest & ~is_finished
        start = 0
        for path, table in files.items():
            if not is_needed[start : start + len(table)].any():
                delete_checkpoint(path)
            start += len(table)

    def _read_run_ids(self) -> dict[Location, pa.Table]:
        """Reads the `run_id` column of every checkpoint, the latest first."""
        latest_first = self._parts.paths()[::-1]
        return dict(self._parts.read_all(latest_first, lambda name: name == "run_id"))

    def _load(self, path: Location, rows: Int[np.ndarray, "run"]) -> Paused | None:
        """Reads some rows of a checkpoint. Returns None if it is damaged or gone: its runs start anew."""
        table = self._parts.read(path)
        if table is None:
            return None
        metadata = self._parts.metadata(table)
        table = table.take(rows)
        arrays = {}
        for name, (dtype, shape) in metadata["arrays"].items():
            content = b"".join(table[name].to_pylist())
            arrays[name] = np.frombuffer(content, dtype).reshape(len(rows), *shape)
        return Paused(metadata["step"], metadata["progress"], arrays)


def delete_checkpoint(path: Location) -> None:
    """Deletes a checkpoint if it can. Another shard may have been quicker, and some credentials forbid it."""
    try:
        path.unlink()
    except FileNotFoundError:
        pass
    except OSError:
        _warn_once("Some outdated files in checkpoints/ cannot be deleted. They only take up space.")


@functools.cache
def _warn_once(text: str) -> None:
    logging.getLogger("sweep").warning(text)


def _binary_column(values: np.ndarray) -> pa.Array:
    """Converts an array to a column that holds the raw bytes of each of its rows."""
    bytes_per_row = values.nbytes // len(values)
    offsets = np.arange(len(values) + 1) * bytes_per_row
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(values.tobytes())]
    return pa.Array.from_buffers(pa.large_binary(), len(values), buffers)
