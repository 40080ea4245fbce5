"""Encodes a table's columns as a network's inputs. The encoding is fitted on training rows alone."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from sweep.data.tables.labels import Labels, loose_form
from sweep.data.tables.numbers import Numbers, equal_up_to_rounding
from sweep.data.tables.strays import Range, is_outside, max_accidental_strays, sorted_numbers

ALL = slice(None)

Column = Numbers | Labels
FindLimits = Callable[[np.ndarray], tuple[Range, Range]]  # bounds and fences, from a column's sorted values


class Input(NamedTuple):
    """The fitted encoding of one input column. Its fields are stored with each model, under their names.

    Numbers become up to two features: the value, and whether it was missing. Text is one-hot encoded. A
    column that never varies in the training rows becomes no feature.
    """

    name: str
    is_text: bool = False
    varies: bool = True  # numbers: their value is a feature
    median: float = np.nan  # numbers: stands in for a missing one, unless it is NaN
    was_missing: bool = False  # numbers: a feature says where one was missing
    categories: Sequence[str] = ()  # text: a feature for each of these keys
    spellings: Sequence[str] = ()  # text: this and the next two are as in `Labels`
    aliases: Mapping[str, str] = {}
    apart: Sequence[str] = ()
    bounds: Sequence[float] = ()  # numbers: the least and the greatest value that the network sees
    fences: Sequence[float] = ()  # numbers: a value beyond these is a stray, and counts as missing
    clips_strays: bool = False  # numbers: strays are common enough to mean something, and keep their side

    @classmethod
    def fit(cls, name: str, column: Column, train: np.ndarray, find_limits: FindLimits | None) -> Input:
        """Fits the encoding on the rows `train`. Without `find_limits`, no value counts as a stray."""
        if isinstance(column, Labels):
            return _fit_labels(name, column, train)
        return _fit_numbers(name, column, train, find_limits)

    @property
    def width(self) -> int:
        """The number of features."""
        return int(self.varies) + int(self.was_missing) + len(self.categories)

    def features(self, column: Column, rows: np.ndarray | slice) -> Iterator[np.ndarray]:
        """Yields this column's features in some rows.

        A value comes as floats, which are to be scaled. Indicators come as booleans, which are not.
        """
        if isinstance(column, Labels):
            codes = column.codes_in(self.categories)[rows]
            for code in range(len(self.categories)):
                yield codes == code
            return
        values = column.values[rows]
        is_missing = np.isnan(values) | is_outside(values, self.fences)
        if self.varies:
            is_imputed = np.isnan(values) if self.clips_strays else is_missing
            if is_imputed.any():
                values = np.where(is_imputed, self.median, values)
            yield values.clip(self.bounds[0], self.bounds[1]) if self.bounds else values
        if self.was_missing:
            yield is_missing


def features(
    inputs: Sequence[Input], columns: Mapping[str, Column], rows: np.ndarray | slice = ALL
) -> Iterator[np.ndarray]:
    """Yields each input feature of the network in turn, unscaled."""
    for encoding in inputs:
        if encoding.width:
            yield from encoding.features(columns[encoding.name], rows)


def comparable_arrays(columns: Mapping[str, Column], known: Mapping[str, Column]) -> list[np.ndarray]:
    """Returns the columns named in `known` as arrays whose values can be compared with those of `known`.

    Numbers stay as they are. Labels become indexes among the known column's labels.
    """
    arrays = []
    for name, original in known.items():
        column = columns[name]
        if isinstance(column, Numbers):
            arrays.append(column.values)
        elif isinstance(original, Labels):
            arrays.append(column.codes if column is original else column.codes_in(original.keys))
    return arrays


def _fit_labels(name: str, column: Labels, train: np.ndarray) -> Input:
    """Fits a one-hot encoding. It keeps nothing of labels that occur only outside the training rows."""
    seen = np.flatnonzero(np.bincount(column.codes[train])).tolist()
    if len(seen) == 1:
        seen = []
    keys = [column.keys[code] for code in seen]
    known = set(keys)
    loose_forms = {loose_form(key, has_commas) for key in keys for has_commas in (False, True)}
    return Input(
        name,
        is_text=True,
        varies=False,
        median=0.0,
        categories=keys,
        spellings=[column.spellings[code] for code in seen],
        aliases={text: key for text, key in column.aliases.items() if key in known},
        apart=[loose for loose in column.apart if loose in loose_forms],
    )


def _fit_numbers(name: str, column: Numbers, train: np.ndarray, find_limits: FindLimits | None) -> Input:
    ordered = sorted_numbers(column.values[train])
    n_present = len(ordered)
    if not n_present:
        return Input(name, varies=False, median=0.0)
    varies = not equal_up_to_rounding(ordered[0], ordered[-1])
    middle = ordered[[(n_present - 1) // 2, n_present // 2]]
    bounds, fences = find_limits(ordered) if find_limits and varies else ((), ())
    n_strays = int(is_outside(ordered, fences).sum())
    return Input(
        name,
        varies=varies,
        median=float(middle.mean()),
        was_missing=n_present < len(train) or n_strays > 0,
        bounds=bounds,
        fences=fences,
        clips_strays=n_strays > max_accidental_strays(n_present),
    )
