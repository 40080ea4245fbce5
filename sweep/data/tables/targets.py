"""Reads a table's target columns, and decides whether they are classes or amounts."""

from typing import Any

import numpy as np

from sweep.data.tables.ambiguity import AmbiguousTable, Decision
from sweep.data.tables.encoding import Column
from sweep.data.tables.inputs import MAX_ONE_HOT_VALUES, n_one_hot_values
from sweep.data.tables.kinds import target_column
from sweep.data.tables.labels import Labels, labels, native_values
from sweep.data.tables.numbers import Numbers, numbers
from sweep.data.tables.sheet import Sheet
from sweep.settings.registry import CLASSIFICATION, MAX_GUESSED_CLASSES, REGRESSION
from sweep.settings.values import format_value

_MAX_CODED_CLASSES = 20  # so many consecutive whole numbers are guessed to be classes
_FEW_CLASSES = 20  # more than so many need two rows each, on average


def read_targets(sheet: Sheet, names: list[str], problem: str | None) -> dict[str, Column]:
    """Reads the targets as labels or as numbers. Without a `problem`, their values decide."""
    if len(names) > 1 and problem == CLASSIFICATION:
        raise sheet.error("classification takes one target. For several, make `target` an axis.")
    if len(names) > 1 or problem == REGRESSION:
        return {name: numbers(sheet, name) for name in names}
    [name] = names
    return {name: _infer_target(sheet, name) if problem is None else labels(sheet, name)}


def read_classes(sheet: Sheet, targets: dict[str, Column]) -> list[Any]:
    """Lists the target's classes, and refuses too few or too many. Regression has none."""
    name, column = next(iter(targets.items()))
    if not isinstance(column, Labels):
        return []
    target = f"the target {format_value(name)}"
    if column.is_constant:
        only_class = format_value(column.spellings[0])
        raise sheet.error(f"{target} has only one class, {only_class}: nothing can be learned.")
    n_classes = len(column.keys)
    if n_one_hot_values(column) > MAX_ONE_HOT_VALUES or n_classes > max(_FEW_CLASSES, len(sheet) / 2):
        raise sheet.error(
            f"{target} has {n_classes:,} classes in {len(sheet):,} rows, which is too many. "
            f'Merge the rare ones, or if they are amounts, set problem = "{REGRESSION}".'
        )
    return native_values(sheet, name, column)


def _infer_target(sheet: Sheet, name: str) -> Column:
    """Reads words or two numbers as classes, and others as amounts. A few whole numbers could be either."""
    column = target_column(sheet, name)
    if isinstance(column, Numbers):
        distinct = np.unique(column.values)
        if len(distinct) > 2:
            if len(distinct) <= MAX_GUESSED_CLASSES and not (distinct % 1).any():
                raise _unclear_problem_error(sheet, name, distinct)
            return column
    return labels(sheet, name)


def _unclear_problem_error(sheet: Sheet, name: str, distinct: np.ndarray) -> AmbiguousTable:
    count = len(distinct)
    are_consecutive = np.ptp(distinct) < count
    guess = CLASSIFICATION if are_consecutive and count <= _MAX_CODED_CLASSES else REGRESSION
    return AmbiguousTable(
        f"{sheet.name}: the target {format_value(name)} has {count} whole numbers, from "
        f"{distinct[0]:.0f} to {distinct[-1]:.0f}, which could be classes or amounts. "
        f'Add problem = "{CLASSIFICATION}" or problem = "{REGRESSION}".',
        Decision("problem", guess, f"{guess} is a guess from {count} whole numbers, so check it"),
    )
