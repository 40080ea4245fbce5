"""From a table's columns to a network's inputs, as fitted on training rows alone."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from sweep.tables.labels import Labels
from sweep.tables.numbers import Numbers, is_flat

ALL = slice(None)

Column = Numbers | Labels
Bounds = Callable[[np.ndarray], tuple[float, float]]  # from a column's sorted training values


class Input(NamedTuple):
    """What one column becomes. If it never varies in the training rows, that is nothing."""

    name: str
    is_text: bool = False
    varies: bool = True  # numbers: their value is an input
    median: float = np.nan  # numbers: stands in for a missing one, unless it is NaN
    was_missing: bool = False  # numbers: an input says where one was missing
    categories: Sequence[str] = ()  # text: an input for each of these keys
    spellings: Sequence[str] = ()
    aliases: Mapping[str, str] = {}  # text: as in `Labels`
    apart: Sequence[str] = ()
    bounds: Sequence[float] = ()  # numbers: the least and the greatest value that the network sees

    @classmethod
    def fit(cls, name: str, column: Column, train: np.ndarray, bounds: Bounds | None) -> Input:
        if isinstance(column, Labels):
            seen = np.flatnonzero(np.bincount(column.codes[train]))
            seen = seen if len(seen) > 1 else seen[:0]
            keys, spellings = ([texts[index] for index in seen] for texts in (column.keys, column.spellings))
            known = {*keys}
            aliases = {text: key for text, key in column.aliases.items() if key in known}
            return cls(name, True, False, 0.0, False, keys, spellings, aliases, column.apart)
        ordered = np.sort(column.values[train])
        ordered = ordered[: ordered.searchsorted(np.nan)]
        if not len(ordered):
            return cls(name, varies=False, median=0.0)
        varies = not is_flat(ordered[0], ordered[-1])
        median = float(ordered[[(len(ordered) - 1) // 2, len(ordered) // 2]].mean())
        fitted = cls(name, False, varies, median, len(ordered) < len(train))
        return fitted._replace(bounds=bounds(ordered)) if bounds and varies else fitted

    @property
    def width(self) -> int:
        return self.varies + self.was_missing + len(self.categories)

    def features(self, column: Column, rows: np.ndarray | slice) -> Iterator[np.ndarray]:
        """Floats for a value, which is to be scaled, and booleans for the others, which are not."""
        if isinstance(column, Numbers):
            values, is_missing = column.values[rows], column.is_missing[rows]
            if self.varies:
                values = np.where(is_missing, self.median, values) if is_missing.any() else values
                yield values.clip(self.bounds[0], self.bounds[1]) if self.bounds else values
            if self.was_missing:
                yield is_missing
        else:
            codes = column.codes_in(self.categories)[rows]
            yield from (codes == index for index in range(len(self.categories)))


def features(
    inputs: Sequence[Input], columns: Mapping[str, Column], rows: np.ndarray | slice = ALL
) -> Iterator[np.ndarray]:
    """Each input of the network in turn, unscaled."""
    for each in inputs:
        if each.width:
            yield from each.features(columns[each.name], rows)
