"""The finished runs of one tile, as the engine hands them to the store."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from jaxtyping import Float, Int

NEVER = -1


class Ragged(NamedTuple):
    """A vector per run, end to end."""

    values: np.ndarray
    lengths: Int[np.ndarray, "run"]

    @classmethod
    def of(cls, padded: np.ndarray, lengths: Int[np.ndarray, "run"]) -> Ragged:
        return cls(padded[np.arange(padded.shape[1]) < lengths[:, None]], lengths)


class Results(NamedTuple):
    """NaN marks a value that a run does not have."""

    cell_ids: list[str]
    seeds: Int[np.ndarray, "run"]
    folds: Int[np.ndarray, "run"]  # this and the next two are NEVER where a run has none
    diverged_epoch: Int[np.ndarray, "run"]
    best_epoch: Int[np.ndarray, "run"]
    metrics: dict[str, Float[np.ndarray, "run"]]
    epochs: list[int]
    curves: dict[str, Float[np.ndarray, "run epoch"]]
    model: dict[str, Ragged]  # weights and scalers; empty unless they are to be saved
