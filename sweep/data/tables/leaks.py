"""Signs of a score that is too good: an input that gives the target, or test rows that were trained on."""

import numpy as np
import pandas as pd

from sweep._util.randomness import stream
from sweep.data.tables.encoding import Column, comparable
from sweep.data.tables.kinds import counts_rows
from sweep.data.tables.labels import Labels
from sweep.data.tables.repeats import count_copies
from sweep.data.tables.table import Table

_SAMPLED_ROWS, _FEWEST_ROWS = 4000, 30
_SAME_CLASS, _SAME_NUMBER = 0.05, 0.005  # neighbours' disagreement, as a share of any two rows'


def gives_target(table: Table) -> list[str]:
    """Names the inputs that alone give the target: rows that are neighbours in one of them agree in it."""
    is_meant = len(table.used) == 1 and not any(map(counts_rows, table.used.values()))  # as the only input
    if is_meant or len(table) < _FEWEST_ROWS:
        return []
    rows = stream("leaks", 0).permutation(len(table))[:_SAMPLED_ROWS]  # ties must not keep the file's order
    targets = [_Target(column, rows) for column in table.targets.values()]
    return [
        name for name, column in table.used.items() if any(target.is_given_by(column) for target in targets)
    ]


def n_copied_test_rows(table: Table, test: Table) -> int:
    """Counts the rows of `test_data` that are in the table too, if they are too many for chance."""
    inputs, targets = (
        [*map(np.concatenate, zip(comparable(own, own), comparable(theirs, own), strict=True))]
        for own, theirs in [(table.used, test.inputs), (table.targets, test.targets)]
    )
    return count_copies(inputs, targets, len(table))


class _Target:
    """A target on a sample of rows: its classes, or the ranks of its numbers."""

    def __init__(self, column: Column, rows: np.ndarray) -> None:
        self._rows, self._has_classes = rows, isinstance(column, Labels)
        values = _values(column)[rows]
        self._values = values if self._has_classes else pd.Series(values).rank().to_numpy()
        self._n_borders = len(np.unique(values)) - 1 if self._has_classes else 0
        self._by_chance = self._disagreements(self._values).mean()

    def is_given_by(self, column: Column) -> bool:
        values = _values(column)[self._rows]
        order = np.argsort(values, kind="stable")
        if not self._has_classes:  # a gap can give a class away, but no number
            order = order[~np.isnan(values[order])]
        disagreements, excused = self._disagreements(self._values[order]), self._n_borders
        if isinstance(column, Labels):  # only rows of one category are neighbours
            disagreements, excused = disagreements[np.diff(values[order]) == 0], 0
        expected = self._by_chance * len(disagreements)
        if 2 * len(disagreements) < len(values) or (self._has_classes and expected < 10 * max(1, excused)):
            return False
        return bool(
            disagreements.sum() - excused < expected * (_SAME_CLASS if self._has_classes else _SAME_NUMBER)
        )

    def _disagreements(self, targets: np.ndarray) -> np.ndarray:
        steps = np.diff(targets)
        return steps != 0 if self._has_classes else steps**2


def _values(column: Column) -> np.ndarray:
    return column.codes if isinstance(column, Labels) else column.values
