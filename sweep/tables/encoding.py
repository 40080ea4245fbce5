"""From a table's columns to a network's inputs, as fitted on training rows alone."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from sweep.tables.cells import Column, Labels, Numbers

ALL = slice(None)


class Input(NamedTuple):
    """What one column becomes. If it never varies in the training rows, that is nothing."""

    name: str
    is_text: bool = False
    varies: bool = True  # numbers: their value is an input
    median: float = np.nan  # numbers: stands in for a missing one, unless it is NaN
    was_missing: bool = False  # numbers: an input says where one was missing
    categories: Sequence[str] = ()  # text: an input for each
    spellings: Sequence[str] = ()

    @classmethod
    def fit(cls, name: str, column: Column, train: np.ndarray) -> Input:
        if isinstance(column, Labels):
            seen = np.flatnonzero(np.bincount(column.codes[train]))
            seen = seen if len(seen) > 1 else seen[:0]
            keys, spellings = ([each[index] for index in seen] for each in (column.keys, column.spellings))
            return cls(name, True, False, 0.0, False, keys, spellings)
        present = column.values[train[~column.is_missing[train]]]
        if not len(present):
            return cls(name, varies=False, median=0.0)
        varies = bool(present.min() < present.max())
        return cls(
            name, False, varies, float(np.median(present, overwrite_input=True)), len(present) < len(train)
        )

    @property
    def width(self) -> int:
        return self.varies + self.was_missing + len(self.categories)

    def features(self, column: Column, rows: np.ndarray | slice) -> Iterator[np.ndarray]:
        """Floats for a value, which is to be scaled, and booleans for the others, which are not."""
        if isinstance(column, Numbers):
            values, is_missing = column.values[rows], column.is_missing[rows]
            if self.varies:
                yield np.where(is_missing, self.median, values) if is_missing.any() else values
            if self.was_missing:
                yield is_missing
        else:
            codes = column.codes_in([*self.categories])[rows]
            yield from (codes == index for index in range(len(self.categories)))


def features(
    inputs: Sequence[Input], columns: Mapping[str, Column], rows: np.ndarray | slice = ALL
) -> Iterator[np.ndarray]:
    """Each input of the network in turn, unscaled."""
    for each in inputs:
        if each.width:
            yield from each.features(columns[each.name], rows)
