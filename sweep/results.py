"""The finished runs of one tile, as the engine hands them to the store."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    import numpy as np
    from jaxtyping import Float, Int

NEVER = -1


class Ragged(NamedTuple):
    """A vector per run, end to end."""

    values: np.ndarray
    lengths: Int[np.ndarray, "run"]


class Results(NamedTuple):
    """NaN marks a value that a run does not have."""

    cell_ids: list[str]
    seeds: Int[np.ndarray, "run"]
    diverged_epoch: Int[np.ndarray, "run"]  # or NEVER
    metrics: dict[str, Float[np.ndarray, "run"]]
    epochs: list[int]
    curves: dict[str, Float[np.ndarray, "run epoch"]]
    model: dict[str, Ragged]  # weights and scalers; empty unless they are to be saved
