"""A row of totals at the top or the foot of a table."""

from collections.abc import Mapping

import numpy as np

from sweep.tables.cells import is_text, matches, plain
from sweep.tables.encoding import Column
from sweep.tables.labels import Labels
from sweep.tables.numbers import Numbers
from sweep.tables.sheet import Sheet, rows_to_skip

_TOTAL = r"(?i)^\s*((grand )?totals?|sum|summe|gesamt):?\s*$"
_FOOT = 3  # rows, since averages or counts may follow the totals
_FEWEST_SUMMED = 4
_DOMINANCE = 2.5  # times its largest term


def require_no_totals(sheet: Sheet, columns: Mapping[str, Column]) -> None:
    """Refuses a row that alone is labelled "Total", or that has two lesser signs.

    Those are a number that is the sum of the other rows, and a label that is blank in no other row.
    """
    if len(sheet) <= _FEWEST_SUMMED + _FOOT or sheet.targets or not (sheet.has_names or sheet.separator):
        return  # arrays have none
    edges = [0, *range(len(sheet) - _FOOT, len(sheet))]
    n_sums = sum(_are_sums(column.values) for column in columns.values() if isinstance(column, Numbers))
    is_blank = np.zeros(len(edges), bool)
    for column in columns.values():
        if isinstance(column, Labels) and column.is_missing.sum() == 1:
            is_blank |= column.is_missing[edges]
    is_total = n_sums + is_blank > 1
    for name in sheet.names:
        if not isinstance(columns.get(name), Numbers):
            is_total |= _are_labelled(sheet, name, edges)
    if is_total.any():
        row = sheet.row_numbers[edges[is_total.argmax()]]
        fault, other_fix = (
            f"row {row} seems to sum up other rows",
            " If it is data, set check_totals = false.",
        )
        if sheet.separator:
            raise rows_to_skip(sheet.name, sheet.form, [row], fault, other_fix)
        raise sheet.error(f"{fault}. Remove it.{other_fix}")


def _are_sums(values: np.ndarray) -> np.ndarray:
    """Tells whether the first value is the sum of those below, and each of the last few of those above."""
    first, body, foot = np.nan_to_num(values[:1]), values[1:-_FOOT], np.nan_to_num(values[-_FOOT:])
    subtotal, foot_above = np.nansum(body), foot.cumsum() - foot
    own, sums = np.r_[first, foot], np.r_[subtotal + foot.sum(), subtotal + first + foot_above]
    is_sum = np.isclose(own, sums, rtol=1e-3, atol=0) & (own != 0)
    for place in np.flatnonzero(is_sum):  # in a series that doubles, each value is nearly such a sum
        terms = values[: place - 1 - _FOOT] if place else values[1:]
        is_sum[place] = abs(own[place]) > _DOMINANCE * np.nanmax(abs(terms))
    return is_sum


def _are_labelled(sheet: Sheet, name: str, rows: list[int]) -> np.ndarray:
    cells = sheet.cells(name)
    at_rows = plain(cells.take(rows))
    is_labelled = matches(at_rows, _TOTAL) if is_text(at_rows.type) else np.zeros(len(rows), bool)
    return is_labelled & (is_labelled.any() and matches(plain(cells), _TOTAL).sum() == 1)
