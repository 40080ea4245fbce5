"""A row of totals at the top or the foot of a table."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from sweep.data.tables.encoding import Column
from sweep.data.tables.numbers import Numbers
from sweep.data.tables.sheet import Sheet, rows_to_skip
from sweep.data.tables.values import is_text, matches, plain
from sweep.errors import InputError

_TOTAL = r"(?i)^\s*((grand )?totals?|sum|summe|gesamt):?\s*$"
_FOOT = 3  # rows, since averages or counts may follow the totals
_FEWEST_SUMMED = 4
_DOMINANCE = 2.5  # times its largest term


def require_no_total_label(sheet: Sheet) -> None:
    """Refuses a first or last row that alone is labelled "Total"."""
    edges = _edges(sheet)
    places = np.arange(len(sheet)) if sheet.kept is None else np.flatnonzero(sheet.kept)
    for name, column in zip(sheet.names, sheet.columns, strict=True) if edges else ():
        cells = plain(
            pa.chunked_array([chunk for row in places[edges] for chunk in column[row : row + 1].chunks])
        )
        is_labelled = matches(cells, _TOTAL) if is_text(cells.type) else np.zeros(len(edges), bool)
        if is_labelled.any() and matches(plain(sheet.cells(name)), _TOTAL).sum() == 1:
            raise _refusal(sheet, edges[is_labelled.argmax()])


def require_no_sums(sheet: Sheet, columns: Mapping[str, Column]) -> None:
    """Refuses a first or last row with two sums of the other rows, or one sum and the only blank label."""
    edges = _edges(sheet)
    n_sums, is_blank = np.zeros(len(edges), int), np.zeros(len(edges), bool)
    for column in columns.values() if edges else ():
        if isinstance(column, Numbers):
            n_sums += _are_sums(column.values)
        elif column.is_missing.sum() == 1:
            is_blank |= column.is_missing[edges]
    is_total = n_sums + is_blank > 1
    if is_total.any():
        raise _refusal(sheet, edges[is_total.argmax()])


def _edges(sheet: Sheet) -> list[int]:
    """Lists the rows that could hold totals. Arrays have none."""
    is_array = sheet.targets or not (sheet.has_names or sheet.separator)
    return (
        []
        if is_array or len(sheet) <= _FEWEST_SUMMED + _FOOT
        else [0, *range(len(sheet) - _FOOT, len(sheet))]
    )


def _refusal(sheet: Sheet, index: int) -> InputError:
    row = sheet.row_numbers[index]
    fault, other_fix = f"row {row} seems to sum up other rows", " If it is data, set check_totals = false."
    if sheet.separator:
        return rows_to_skip(sheet.name, sheet.form, [row], fault, other_fix)
    return sheet.error(f"{fault}. Remove it.{other_fix}")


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
