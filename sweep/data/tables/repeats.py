"""Finds rows that repeat other rows. In different splits, copies would let a network score by memory."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from sweep._util.randomness import stream

_TIMES_CHANCE = 3  # since columns that go together repeat more often than shuffled ones
_MAX_TABLE_COPIES = 7  # a table that was copied whole holds each row fewer times than this
_HARMLESS_SHARE = 0.01  # of the rows
_MIN_DISTINCT_ROWS = 20  # fewer rows are a lookup table, and too few to split


def first_copies(columns: Iterable[np.ndarray], n_rows: int) -> np.ndarray:
    """Gives each row the index of the first row that equals it in all these columns."""
    rows = np.arange(n_rows)
    group = np.zeros(n_rows, np.int64)  # equal for the rows that agree in the columns so far
    for values in columns:  # only the rows that still have a twin go on, so a few columns settle most tables
        codes = pd.factorize(values[rows], use_na_sentinel=False)[0]
        group = pd.factorize(group << 32 | codes)[0] if group.any() else codes
        has_twin = np.bincount(group)[group] > 1
        rows = rows[has_twin]
        group = group[has_twin]
        if not len(rows):
            break
    first = np.arange(n_rows)
    _, group_starts, group_of_row = np.unique(group, return_index=True, return_inverse=True)
    first[rows] = rows[group_starts][group_of_row]
    return first


def count_repeats(first: np.ndarray, start: int = 0) -> int:
    """Counts the rows that repeat an earlier one, given the result of `first_copies`.

    With `start`, it counts the rows from there on that repeat a row before `start`.
    """
    if start:
        return int((first[start:] < start).sum())
    return int((first < np.arange(len(first))).sum())


def count_copies(inputs: Sequence[np.ndarray], targets: Sequence[np.ndarray], start: int = 0) -> int:
    """Counts the rows that repeat another in full, as `count_repeats` does, or 0 if chance explains them.

    Chance is how many rows' inputs repeat once each column is shuffled by itself.
    """
    n_rows = len(inputs[0])
    first = first_copies([*inputs, *targets], n_rows)
    n_repeats = count_repeats(first, start)
    is_harmless = n_repeats < max(_TIMES_CHANCE, _HARMLESS_SHARE * (n_rows - start))
    if is_harmless or n_rows - count_repeats(first) < _MIN_DISTINCT_ROWS:
        return 0

    shuffled = map(stream("repeats", 0).permutation, inputs)
    first_by_chance = first_copies(shuffled, n_rows)
    if n_repeats > _TIMES_CHANCE * (count_repeats(first_by_chance, start) + 1):
        return n_repeats
    # Where chance repeats many rows, it still leaves some single. Copying a whole table leaves none.
    lacks_single_rows = 10 * (_count_single_rows(first) + 2) < _count_single_rows(first_by_chance)
    has_few_copies = n_rows < _MAX_TABLE_COPIES * (n_rows - n_repeats)
    return n_repeats if lacks_single_rows and has_few_copies else 0


def _count_single_rows(first: np.ndarray) -> int:
    return int((np.bincount(first) == 1).sum())
