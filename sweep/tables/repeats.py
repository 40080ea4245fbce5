"""Rows that repeat other rows. In different splits, copies would let a network score by memory."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from sweep.randomness import stream

_TIMES_CHANCE = 3
_FEWEST_DIFFERENT = 20  # fewer rows are a lookup table, and too few to split


def first_copies(columns: Iterable[np.ndarray], n_rows: int) -> np.ndarray:
    """Gives each row the index of the first row that equals it in all these columns."""
    rows, group = np.arange(n_rows), np.zeros(n_rows, np.int64)
    for values in columns:  # only the rows that still have a twin go on, so a few columns settle most tables
        codes = pd.factorize(values[rows], use_na_sentinel=False)[0]
        group = pd.factorize(group << 32 | codes)[0] if group.any() else codes
        has_twin = np.bincount(group)[group] > 1
        rows, group = rows[has_twin], group[has_twin]
        if not len(rows):
            break
    first = np.arange(n_rows)
    _, starts, inverse = np.unique(group, return_index=True, return_inverse=True)
    first[rows] = rows[starts][inverse]
    return first


def count_repeats(first: np.ndarray, start: int = 0) -> int:
    """Counts the rows that repeat an earlier one, or the rows from `start` on that repeat one before it."""
    return int((first[start:] < (start or np.arange(len(first)))).sum())


def are_beyond_chance(columns: Sequence[np.ndarray], first: np.ndarray, start: int = 0) -> bool:
    """Tells whether far more rows repeat than do once each column is shuffled by itself."""
    n_repeats = count_repeats(first, start)
    if n_repeats <= _TIMES_CHANCE or len(first) - count_repeats(first) < _FEWEST_DIFFERENT:
        return False
    draws = stream("repeats", 0)
    by_chance = count_repeats(first_copies(map(draws.permutation, columns), len(first)), start)
    return n_repeats > _TIMES_CHANCE * (by_chance + 1)
