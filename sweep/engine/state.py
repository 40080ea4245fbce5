"""The pytrees that the training step takes and gives.

The step sees one run's arrays. A tile has the same pytrees with an axis of runs, where a scalar is shared.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
from jax import Array

from sweep.engine.objective import Constants
from sweep.nn.model import Params

if TYPE_CHECKING:
    from jaxtyping import UInt32

    from sweep.engine.training_rows import TrainingRows

Hyperparams = Mapping[str, Array]  # the settings that are declared as traced, by name, and `total_steps`


class State(NamedTuple):
    """What training changes. Checkpoints name their arrays by these fields."""

    params: Params
    optimizer: Any


class Run(NamedTuple):
    """What tells a run from the others of its tile, and stays the same while it trains."""

    constants: Constants
    hyperparams: Hyperparams
    seed: Array
    source: Array  # an index into the tile's data sets
    order: Array | None  # its seed's permutation of a table's training rows


Runs = Run  # with an axis of runs


class Batches(NamedTuple):
    """The batches of consecutive steps, or of one step. All runs share them."""

    rows: UInt32[Array, "*step row"]
    sizes: UInt32[Array, "*step"]  # how many of those rows count. The rest fill up a short batch


class Span(NamedTuple):
    """Some consecutive steps. Compiled functions take it as one array, to transfer it at once."""

    block_start: Any  # the step at which its block of batches begins
    first: Any  # this and `stop` count from there
    stop: Any
    n_live: Any  # how many of the tile's runs are real. The others only fill it up


# Takes a span of steps, for one run or for a tile.
type TakeSteps = Callable[[State, Run, TrainingRows, Batches, UInt32[Array, "4"]], State]


def run_axes(tree: Any, axis: int) -> Any:
    """Returns the `in_axes` of a tile's pytree."""
    return jax.tree.map(lambda leaf: axis if leaf.ndim else None, tree)


def entry(tree: Any, index: Array) -> Any:
    """Indexes the first axis of every array. A scalar stays as it is."""

    def of_leaf(leaf: Array) -> Array:
        return jax.lax.dynamic_index_in_dim(leaf, index, keepdims=False) if leaf.ndim else leaf

    return jax.tree.map(of_leaf, tree)
