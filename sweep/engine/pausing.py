"""A tile's loop state as plain named arrays with runs first, and back again.

The arrays say nothing of the layout, and padding is cut or added on the way back. So the runs can go on in
tiles of another size, on other hardware, or in a grid that has grown.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np

from sweep.engine.layouts import run_axis
from sweep.engine.staging import filled
from sweep.engine.state import State
from sweep.spec.results import Paused
from sweep.spec.tile import Tile

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int

_MOMENTUM = ".trace"  # a program keeps one if any of its runs has momentum. The others never use theirs
_BESTS = ("best", "first_half", "second_half")
_EXTRA, _VERSION = "extra.", "version."


class Record(NamedTuple):
    """What evaluation found at one recorded epoch."""

    sums: Float[np.ndarray, "run split sum"]
    is_finite: Bool[np.ndarray, "run"]  # and has been at every record so far
    extras: dict[str, Float[np.ndarray, "run"]]  # the extra metrics, by column


class Best(NamedTuple):
    """Each run's record with the lowest loss on some rows. A run keeps its latest until one is finite."""

    record: Int[np.ndarray, "run"]
    loss: Float[np.ndarray, "run"]
    params: Any


class LoopState(NamedTuple):
    """All that a tile's host loop carries from one span to the next."""

    step: int
    state: State
    records: list[Record]
    bests: list[Best]  # with `keep = "best"`: on all validation rows, and on each half of them


def pause(tile: Tile, loop: LoopState, progress: float) -> Paused:
    """Copies a tile's state to the host, without the runs that only fill it up."""
    n_runs = len(tile.seeds)

    def by_run(leaf: np.ndarray) -> np.ndarray:
        if leaf.dtype.kind == "V":  # bfloat16, which NumPy cannot name
            leaf = leaf.astype(np.float32)
        if not leaf.ndim:
            return leaf.repeat(n_runs)
        return np.moveaxis(leaf, run_axis(tile.program), 0)[:n_runs]

    bests = dict(zip(_BESTS, loop.bests, strict=False))
    leaves = _named_leaves("state", jax.device_get(loop.state))
    for name, best in bests.items():
        leaves |= _named_leaves(name, State(best.params, ()))
    arrays = {name: by_run(np.asarray(leaf)) for name, leaf in leaves.items()}
    if loop.records:
        arrays["sums"] = np.stack([record.sums for record in loop.records], axis=1)
        arrays["is_finite"] = np.stack([record.is_finite for record in loop.records], axis=1)
        for column in tile.extra_columns:
            arrays[_EXTRA + column] = np.stack([record.extras[column] for record in loop.records], axis=1)
        arrays |= {_VERSION + name: versions for name, versions in tile.metrics.versions.items()}
    for name, best in bests.items():
        arrays[f"{name}_record"] = best.record
        arrays[f"{name}_loss"] = best.loss
    return Paused(loop.step, progress, arrays)


def resume(tile: Tile, paused: Paused, blank: State) -> LoopState | None:
    """Reads a paused state into arrays shaped like `blank`.

    Returns None if it has other arrays than `blank`, as it may after an upgrade of sweep or Optax, or if its
    records lack an extra metric.
    """
    arrays = paused.arrays
    saved_names = {name for name in arrays if name.startswith("state")}
    unmatched = saved_names.symmetric_difference(_named_leaves("state", blank))
    saved_bests = [name for name in _BESTS if f"{name}_record" in arrays]
    if any(_MOMENTUM not in name for name in unmatched) or 0 < len(saved_bests) < len(_BESTS):
        return None
    if "sums" in arrays and not _has_extra_metrics(tile, arrays):
        return None

    def restore(prefix: str, like: State) -> State:
        leaves = _named_leaves(prefix, like)
        restored = [_overlay(tile, leaf, arrays.get(name)) for name, leaf in leaves.items()]
        return jax.tree.unflatten(jax.tree.structure(like), restored)

    records = []
    for index in range(arrays["sums"].shape[1] if "sums" in arrays else 0):
        extras = {column: arrays[_EXTRA + column][:, index] for column in tile.extra_columns}
        records.append(Record(arrays["sums"][:, index], arrays["is_finite"][:, index], extras))
    bests = []
    for name in saved_bests:
        params = restore(name, State(blank.params, ())).params
        bests.append(Best(arrays[f"{name}_record"].copy(), arrays[f"{name}_loss"].copy(), params))
    return LoopState(paused.step, jax.device_put(restore("state", blank)), records, bests)


def _has_extra_metrics(tile: Tile, arrays: dict[str, np.ndarray]) -> bool:
    """Tells whether saved records have each run's extra metrics, in the versions that it asks for."""
    for name, versions in tile.metrics.versions.items():
        saved = arrays.get(_VERSION + name)
        if saved is None or ((versions != b"") & (versions != saved)).any():
            return False
    return True


def _overlay(tile: Tile, blank: Any, saved: np.ndarray | None) -> np.ndarray:
    """Copies saved values into a copy of `blank`, as far as both reach. What lies beyond is padding."""
    values = np.array(blank)
    if saved is None:
        return values
    if not values.ndim:
        values[...] = saved[0]
        return values
    saved = filled(saved, tile.program.runs)
    runs_first = np.moveaxis(values, run_axis(tile.program), 0)
    corner = tuple(slice(min(lengths)) for lengths in zip(saved.shape, runs_first.shape, strict=True))
    runs_first[corner] = saved[corner]
    return values


def _named_leaves(prefix: str, state: State) -> dict[str, Any]:
    """Names a state's arrays by their paths. These names are part of the checkpoints' format.

    The place in the optimizer's chain is left out, since it depends on what other runs need.
    """
    leaves = {}
    for (field, *rest), leaf in jax.tree.leaves_with_path(state):
        if field.name == "optimizer":
            rest = rest[1:]
        leaves[prefix + jax.tree_util.keystr((field, *rest))] = leaf
    return leaves
