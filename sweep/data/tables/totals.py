"""Refuses a row of totals at the top or the foot of a table."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from sweep.data.tables.encoding import Column
from sweep.data.tables.numbers import Numbers
from sweep.data.tables.sheet import Sheet, skip_rows_error
from sweep.data.tables.values import decode_dictionary, is_text, matches
from sweep.errors import InputError

_TOTAL_LABEL = r"(?i)^\s*((grand )?totals?|sum|summe|gesamt):?\s*$"
_FOOT_ROWS = 3  # since averages or counts may follow the totals
_MIN_SUMMED_ROWS = 4
_MIN_TIMES_LARGEST_TERM = 2.5  # in a series that doubles, each value is nearly the sum of those before it


def require_no_total_label(sheet: Sheet) -> None:
    """Refuses a first or last row that alone is labelled "Total"."""
    candidates = _candidate_rows(sheet)
    if not candidates:
        return
    # Slices of the unmasked columns are far cheaper than masking each column.
    positions = np.arange(len(sheet)) if sheet.row_mask is None else np.flatnonzero(sheet.row_mask)
    for name, column in zip(sheet.names, sheet.columns, strict=True):
        chunks = [chunk for row in positions[candidates] for chunk in column[row : row + 1].chunks]
        values = decode_dictionary(pa.chunked_array(chunks))
        if not is_text(values.type):
            continue
        is_labelled = matches(values, _TOTAL_LABEL)
        if is_labelled.any() and matches(decode_dictionary(sheet.raw_column(name)), _TOTAL_LABEL).sum() == 1:
            raise _totals_error(sheet, candidates[is_labelled.argmax()])


def require_no_sums(sheet: Sheet, columns: Mapping[str, Column]) -> None:
    """Refuses a first or last row with two sums of the other rows, or one sum and the only blank label."""
    candidates = _candidate_rows(sheet)
    if not candidates:
        return
    n_sums = np.zeros(len(candidates), int)
    has_only_blank = np.zeros(len(candidates), bool)
    for column in columns.values():
        if isinstance(column, Numbers):
            n_sums += _are_sums(column.values)
        elif column.is_missing.sum() == 1:
            has_only_blank |= column.is_missing[candidates]
    is_total = (n_sums > 1) | ((n_sums == 1) & has_only_blank)
    if is_total.any():
        raise _totals_error(sheet, candidates[is_total.argmax()])


def _candidate_rows(sheet: Sheet) -> list[int]:
    """Lists the rows that could hold totals: the first and the last few. Arrays and `(X, y)` have none."""
    if sheet.is_array or sheet.targets or len(sheet) <= _MIN_SUMMED_ROWS + _FOOT_ROWS:
        return []
    return [0, *range(len(sheet) - _FOOT_ROWS, len(sheet))]


def _totals_error(sheet: Sheet, row: int) -> InputError:
    row_number = sheet.row_numbers[row]
    fault = f"row {row_number} seems to sum up other rows"
    other_fix = " If it is data, set check_totals = false."
    if sheet.separator:
        return skip_rows_error(sheet.name, sheet.file_format, [row_number], fault, other_fix)
    return sheet.error(f"{fault}. Remove it.{other_fix}")


def _are_sums(values: np.ndarray) -> np.ndarray:
    """Tells for each candidate row whether its value is a sum.

    The first value is compared with the sum of those below it, and each of the last few with those above.
    """
    first = np.nan_to_num(values[:1])
    body_sum = np.nansum(values[1:-_FOOT_ROWS])
    foot = np.nan_to_num(values[-_FOOT_ROWS:])
    sum_below_first = body_sum + foot.sum()
    sums_above_foot = body_sum + first + (foot.cumsum() - foot)

    candidates = np.r_[first, foot]
    sums = np.r_[sum_below_first, sums_above_foot]
    is_sum = np.isclose(candidates, sums, rtol=1e-3, atol=0) & (candidates != 0)
    for index in np.flatnonzero(is_sum):
        terms = values[1:] if index == 0 else values[: index - 1 - _FOOT_ROWS]
        is_sum[index] = abs(candidates[index]) > _MIN_TIMES_LARGEST_TERM * np.nanmax(abs(terms))
    return is_sum
