"""From a table's columns to a network's inputs, as fitted on training rows alone."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from sweep.data.tables.labels import Labels, loose_form
from sweep.data.tables.numbers import Numbers, is_flat
from sweep.data.tables.strays import Range, few_rows, is_outside, sorted_numbers

ALL = slice(None)

Column = Numbers | Labels
Limits = Callable[[np.ndarray], tuple[Range, Range]]  # bounds and fences, from a column's sorted values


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
    fences: Sequence[float] = ()  # numbers: a value beyond these is a stray, and counts as missing
    clips_strays: bool = False  # numbers: strays are common enough to mean something, and keep their side

    @classmethod
    def fit(cls, name: str, column: Column, train: np.ndarray, limits: Limits | None) -> Input:
        if isinstance(column, Labels):
            seen = np.flatnonzero(np.bincount(column.codes[train]))
            seen = seen if len(seen) > 1 else seen[:0]
            keys, spellings = ([texts[index] for index in seen] for texts in (column.keys, column.spellings))
            known = {*keys}
            aliases = {text: key for text, key in column.aliases.items() if key in known}
            loose = {loose_form(key, has_commas) for key in keys for has_commas in (False, True)}
            apart = [form for form in column.apart if form in loose]  # labels of other rows are not stored
            return cls(name, True, False, 0.0, False, keys, spellings, aliases, apart)
        ordered = sorted_numbers(column.values[train])
        if not len(ordered):
            return cls(name, varies=False, median=0.0)
        varies = not is_flat(ordered[0], ordered[-1])
        median = float(ordered[[(len(ordered) - 1) // 2, len(ordered) // 2]].mean())
        bounds, fences = limits(ordered) if limits and varies else ((), ())
        n_strays = int(is_outside(ordered, fences).sum())
        fitted = cls(name, False, varies, median, len(ordered) < len(train) or n_strays > 0)
        return fitted._replace(bounds=bounds, fences=fences, clips_strays=n_strays > few_rows(len(ordered)))

    @property
    def width(self) -> int:
        return self.varies + self.was_missing + len(self.categories)

    def features(self, column: Column, rows: np.ndarray | slice) -> Iterator[np.ndarray]:
        """Floats for a value, which is to be scaled, and booleans for the others, which are not."""
        if isinstance(column, Numbers):
            values = column.values[rows]
            is_missing = np.isnan(values) | is_outside(values, self.fences)
            if self.varies:
                is_filled = np.isnan(values) if self.clips_strays else is_missing
                values = np.where(is_filled, self.median, values) if is_filled.any() else values
                yield values.clip(self.bounds[0], self.bounds[1]) if self.bounds else values
            if self.was_missing:
                yield is_missing
        else:
            codes = column.codes_in(self.categories)[rows]
            yield from (codes == index for index in range(len(self.categories)))


def comparable(columns: Mapping[str, Column], known: Mapping[str, Column]) -> list[np.ndarray]:
    """Gives each known column's values in some rows: its numbers, or the indexes of its known labels."""
    arrays = []
    for name, original in known.items():
        column = columns[name]
        if isinstance(column, Numbers):
            arrays.append(column.values)
        elif isinstance(original, Labels):
            arrays.append(column.codes if column is original else column.codes_in(original.keys))
    return arrays


def features(
    inputs: Sequence[Input], columns: Mapping[str, Column], rows: np.ndarray | slice = ALL
) -> Iterator[np.ndarray]:
    """Each input of the network in turn, unscaled."""
    for each in inputs:
        if each.width:
            yield from each.features(columns[each.name], rows)
