"""The arrays that a tile's compiled functions take and give."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from jax import Array

from sweep.engine.objective import Wiring
from sweep.engine.optimizers import Numbers
from sweep.nn.network import Params
from sweep.spec.program import Program

if TYPE_CHECKING:
    from jaxtyping import UInt32


class State(NamedTuple):
    params: Params
    optimizer: Any


class Runs(NamedTuple):
    """What tells the runs of a tile apart and does not change while they train."""

    wiring: Wiring
    numbers: Numbers
    seed: Array
    source: Array  # an index into the tile's data sets
    order: Array | None  # its seed's permutation of a table's training rows


class TrainingRows(NamedTuple):
    """Axes "source *row unit", or "row unit source" where all lanes read the same rows."""

    inputs: Array
    targets: Array


class Batches(NamedTuple):
    """Those of consecutive steps, or of one."""

    rows: UInt32[Array, "*step row"]
    sizes: UInt32[Array, "*step"]  # how many of those rows count


def run_axis(program: Program) -> int:
    return -1 if program.layout == "lanes" else 0
