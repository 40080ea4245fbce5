"""Detects leaks that make a score too good: an input that gives the target, or test rows seen in training."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from sweep._util.randomness import stream
from sweep.data.tables.encoding import Column, comparable_arrays
from sweep.data.tables.kinds import counts_rows
from sweep.data.tables.labels import Labels
from sweep.data.tables.repeats import count_copies
from sweep.data.tables.table import Table

_SAMPLED_ROWS = 4000
_MIN_ROWS = 30
# An input leaks if its neighbours disagree by less than this share of what any two rows do.
_CLASS_THRESHOLD = 0.05
_NUMBER_THRESHOLD = 0.005
_MIN_EXPECTED_PER_BORDER = 10  # changes of class by chance. Fewer are too few to judge by


def leaking_inputs(table: Table) -> list[str]:
    """Names the inputs that alone give the target: rows that are neighbours in one of them agree in it."""
    inputs = table.used
    # A table's only input is meant to give the target, unless it is a row counter.
    is_intended = len(inputs) == 1 and not any(map(counts_rows, inputs.values()))
    if is_intended or len(table) < _MIN_ROWS:
        return []
    rows = stream("leaks", 0).permutation(len(table))[:_SAMPLED_ROWS]  # ties must not keep the file's order
    targets = [_SampledTarget(column, rows) for column in table.targets.values()]
    return [name for name, column in inputs.items() if any(target.is_given_by(column) for target in targets)]


def n_copied_test_rows(table: Table, test: Table) -> int:
    """Counts the rows of `test_data` that are in the table too, if they are too many for chance."""
    inputs = _append_rows(table.used, test.inputs)
    targets = _append_rows(table.targets, test.targets)
    return count_copies(inputs, targets, start=len(table))


def _append_rows(columns: Mapping[str, Column], test_columns: Mapping[str, Column]) -> list[np.ndarray]:
    """Returns each column's values, followed by its values in the test rows."""
    pairs = zip(comparable_arrays(columns, columns), comparable_arrays(test_columns, columns), strict=True)
    return [np.concatenate(pair) for pair in pairs]


class _SampledTarget:
    """A target on a random sample of rows: its classes, or the ranks of its numbers."""

    def __init__(self, column: Column, rows: np.ndarray) -> None:
        self._rows = rows
        self._has_classes = isinstance(column, Labels)
        values = _codes_or_values(column)[rows]
        if self._has_classes:
            self._values = values
            self._n_borders = len(np.unique(values)) - 1  # changes of class even in a perfect order
        else:
            self._values = pd.Series(values).rank().to_numpy()
            self._n_borders = 0
        self._chance_disagreement = self._disagreements(self._values).mean()

    def is_given_by(self, column: Column) -> bool:
        """Tells whether the target hardly changes from row to row once they are sorted by this input."""
        values = _codes_or_values(column)[self._rows]
        order = np.argsort(values, kind="stable")
        if not self._has_classes:  # a gap can give a class away, but no number
            order = order[~np.isnan(values[order])]
        disagreements = self._disagreements(self._values[order])
        n_excused = self._n_borders
        if isinstance(column, Labels):  # only rows of one category are neighbours
            disagreements = disagreements[np.diff(values[order]) == 0]
            n_excused = 0

        if 2 * len(disagreements) < len(values):  # most rows have no neighbour
            return False
        expected = self._chance_disagreement * len(disagreements)
        if self._has_classes and expected < _MIN_EXPECTED_PER_BORDER * max(1, n_excused):
            return False
        threshold = _CLASS_THRESHOLD if self._has_classes else _NUMBER_THRESHOLD
        return bool(disagreements.sum() - n_excused < expected * threshold)

    def _disagreements(self, targets: np.ndarray) -> np.ndarray:
        """Measures how much each target differs from the next."""
        steps = np.diff(targets)
        return steps != 0 if self._has_classes else steps**2


def _codes_or_values(column: Column) -> np.ndarray:
    return column.codes if isinstance(column, Labels) else column.values
