"""Rows that repeat other rows. In different splits, copies would let a network score by memory."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from sweep._util.randomness import stream

_TIMES_CHANCE = 3  # since columns that go together repeat more often than shuffled ones
_MOST_COPIES = 7
_HARMLESS = 0.01  # of the rows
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


def count_copies(inputs: Sequence[np.ndarray], targets: Sequence[np.ndarray], start: int = 0) -> int:
    """Counts the rows that repeat another in full, as `count_repeats` does, or 0 if chance explains them.

    Chance is how many rows' inputs repeat once each column is shuffled by itself.
    """
    n_rows = len(inputs[0])
    first = first_copies([*inputs, *targets], n_rows)
    n_repeats = count_repeats(first, start)
    is_harmless = n_repeats < max(_TIMES_CHANCE, _HARMLESS * (n_rows - start))
    if is_harmless or n_rows - count_repeats(first) < _FEWEST_DIFFERENT:
        return 0
    shuffled = map(stream("repeats", 0).permutation, inputs)
    by_chance = first_copies(shuffled, n_rows)
    are_many = n_repeats > _TIMES_CHANCE * (count_repeats(by_chance, start) + 1)
    # Where chance repeats many rows, it still leaves some single. Copying a whole table leaves none.
    n_single, n_single_by_chance = (int((np.bincount(found) == 1).sum()) for found in (first, by_chance))
    is_copied_whole = 10 * (n_single + 2) < n_single_by_chance and n_rows < _MOST_COPIES * (
        n_rows - n_repeats
    )
    return n_repeats if are_many or is_copied_whole else 0
