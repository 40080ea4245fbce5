"""Where a tile stands, as plain named arrays with runs first, and back again.

The arrays say nothing of the layout, and padding is cut or added on the way back. So the runs can go on in
tiles of another size, on other hardware, or in a grid that has grown.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np

from sweep.engine.staging import filled
from sweep.engine.state import State, run_axis
from sweep.spec.results import Paused
from sweep.spec.tile import Tile

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int

_MOMENTUM = ".trace"  # a program keeps one if any of its runs has momentum. The others never use theirs
_BESTS = ("best", "first_half", "second_half")


class Record(NamedTuple):
    sums: Float[np.ndarray, "run split sum"]
    is_finite: Bool[np.ndarray, "run"]  # and has been at every record so far


class Best(NamedTuple):
    """Each run's record with the lowest loss on some rows. A run keeps its latest until one is finite."""

    record: Int[np.ndarray, "run"]
    loss: Float[np.ndarray, "run"]
    params: Any


class LoopState(NamedTuple):
    step: int
    state: State
    records: list[Record]
    bests: list[Best]  # with `keep = "best"`: on all validation rows, and on each half of them


def pause(tile: Tile, standing: LoopState, progress: float) -> Paused:
    (step, state, records, bests), n_runs = standing, len(tile.seeds)

    def by_run(leaf: np.ndarray) -> np.ndarray:
        leaf = (
            leaf.astype(np.float32) if leaf.dtype.kind == "V" else leaf
        )  # bfloat16, which NumPy cannot name
        return np.moveaxis(leaf, run_axis(tile.program), 0)[:n_runs] if leaf.ndim else leaf.repeat(n_runs)

    leaves = _leaves("state", jax.device_get(state))
    for name, best in zip(_BESTS, bests, strict=False):
        leaves |= _leaves(name, State(best.params, ()))
    arrays = {name: by_run(np.asarray(leaf)) for name, leaf in leaves.items()}
    if records:
        arrays["sums"], arrays["is_finite"] = (np.stack(each, axis=1) for each in zip(*records, strict=True))
    for name, best in zip(_BESTS, bests, strict=False):
        arrays[f"{name}_record"], arrays[f"{name}_loss"] = best.record, best.loss
    return Paused(step, progress, arrays)


def resume(tile: Tile, paused: Paused, blank: State) -> LoopState | None:
    """None if the state has another form than `blank`, as it may after an upgrade of sweep or Optax."""
    arrays, program = paused.arrays, tile.program
    names = {*_leaves("state", blank)} ^ {name for name in arrays if name.startswith("state")}
    saved_bests = [name for name in _BESTS if f"{name}_record" in arrays]
    if any(_MOMENTUM not in name for name in names) or 0 < len(saved_bests) < len(_BESTS):
        return None

    def overlaid(name: str, leaf: Any) -> np.ndarray:
        values = np.array(leaf)
        if name in arrays and values.ndim:
            saved, own = filled(arrays[name], program.runs), np.moveaxis(values, run_axis(program), 0)
            corner = tuple(map(slice, map(min, saved.shape, own.shape, strict=True)))
            own[corner] = saved[corner]
        elif name in arrays:
            values[...] = arrays[name][0]
        return values

    def restored(prefix: str, like: State) -> State:
        leaves = (overlaid(*each) for each in _leaves(prefix, like).items())
        return jax.tree.unflatten(jax.tree.structure(like), leaves)

    records, bests = [], []
    if "sums" in arrays:
        records = [*map(Record, arrays["sums"].swapaxes(0, 1), arrays["is_finite"].T, strict=True)]
    for name in saved_bests:
        params = restored(name, State(blank.params, ())).params
        bests.append(Best(arrays[f"{name}_record"].copy(), arrays[f"{name}_loss"].copy(), params))
    return LoopState(paused.step, jax.device_put(restored("state", blank)), records, bests)


def _leaves(prefix: str, state: State) -> dict[str, Any]:
    """Named without their place in the optimizer's chain, which depends on what other runs need."""
    return {
        prefix + jax.tree_util.keystr(path[:1] + path[1 + (path[0].name == "optimizer") :]): leaf
        for path, leaf in jax.tree.leaves_with_path(state)
    }
