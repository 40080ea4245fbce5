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
from sweep.store.tables import stored_ids

if TYPE_CHECKING:
    from jaxtyping import Int


class Checkpoints:
    def __init__(self, folder: Folder) -> None:
        self._folder, self._shelf = folder, folder.states

    def add(self, run_ids: pa.Array, paused: Paused) -> Location:
        forms = {name: (values.dtype.str, values.shape[1:]) for name, values in paused.arrays.items()}
        about = {"step": paused.step, "progress": paused.progress, "arrays": forms}
        columns = {"run_id": run_ids} | {name: _as_bytes(values) for name, values in paused.arrays.items()}
        return self._shelf.add(pa.table(columns), about, compression="none")

    def saved(self, run_ids: pa.Array) -> Saved:
        """For each of these runs, the latest checkpoint. One that got further must have been of no use."""
        found = self._latest_first()
        starts = np.cumsum([0, *(len(ids) for _, _, ids in found)])
        every = pa.chunked_array([ids for _, _, ids in found], pa.string())
        place = pc.index_in(run_ids, every).fill_null(NEVER).to_numpy()
        index = np.searchsorted(starts, place, "right") - 1
        checkpoints = [
            Checkpoint(progress, functools.partial(self._load, path)) for path, progress, _ in found
        ]
        return Saved(checkpoints, index, place - starts[index])

    def prune(self) -> None:
        """Deletes those whose runs have all finished, or are in a later one."""
        if not (found := self._latest_first()):
            return
        every = pa.chunked_array([ids for _, _, ids in found], pa.string())
        is_needed = pc.index_in(every, every).to_numpy() == np.arange(len(every))
        is_needed &= ~pc.is_in(every, stored_ids(self._folder)).to_numpy(zero_copy_only=False)
        for path, _, ids in found:
            if not is_needed[: len(ids)].any():
                discard(path)
            is_needed = is_needed[len(ids) :]

    def _latest_first(self) -> list[tuple[Location, float, pa.Array]]:
        return [
            (path, self._shelf.about(table)["progress"], table["run_id"].combine_chunks())
            for path, table in self._shelf.read_all(self._shelf.names()[::-1], "run_id".__eq__)
        ]

    def _load(self, path: Location, rows: Int[np.ndarray, "run"]) -> Paused | None:
        """None if it is damaged or gone, and its runs must start anew."""
        if (table := self._shelf.read(path, lambda _: True)) is None:
            return None
        about, table = self._shelf.about(table), table.take(rows)
        arrays = {
            name: np.frombuffer(b"".join(table[name].to_pylist()), dtype).reshape(len(rows), *shape)
            for name, (dtype, shape) in about["arrays"].items()
        }
        return Paused(about["step"], about["progress"], arrays)


def discard(path: Location) -> None:
    """Another shard may have been quicker, and some credentials do not allow it."""
    try:
        path.unlink()
    except FileNotFoundError:
        pass
    except OSError:
        _warn_once("Some outdated files in checkpoints/ cannot be deleted. They only take up space.")


@functools.cache
def _warn_once(text: str) -> None:
    logging.getLogger("sweep").warning(text)


def _as_bytes(values: np.ndarray) -> pa.Array:
    offsets = np.arange(len(values) + 1) * (values.nbytes // len(values))
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(values.tobytes())]
    return pa.Array.from_buffers(pa.large_binary(), len(values), buffers)
