"""The order of a grid's runs: by cell, then seed, then fold. Plans and the store both number runs by it."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from jaxtyping import Int


class RunOrder(NamedTuple):
    cell: Int[np.ndarray, "run"]
    seed: Int[np.ndarray, "run"]  # an index into the seeds of all cells, end to end
    fold: Int[np.ndarray, "run"]  # 0 in a cell without folds

    @classmethod
    def of(cls, n_seeds: Int[np.ndarray, "cell"], n_folds: Int[np.ndarray, "cell"]) -> RunOrder:
        """Lists the runs of cells that have so many seeds, and so many folds or else 1."""
        cell_of_seed = np.repeat(np.arange(len(n_seeds)), n_seeds)
        runs_per_seed = n_folds[cell_of_seed]
        seed = np.repeat(np.arange(len(cell_of_seed)), runs_per_seed)
        first_run_of_seed = runs_per_seed.cumsum() - runs_per_seed
        return cls(cell_of_seed[seed], seed, np.arange(len(seed)) - first_run_of_seed[seed])
