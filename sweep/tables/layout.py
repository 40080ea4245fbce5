"""Signs that a sheet is more than one row of names over rows of data."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow.compute as pc

from sweep.errors import InputError, suggest
from sweep.tables.cells import Column, Numbers
from sweep.tables.sheet import UNNAMED, Sheet, folded, is_number

_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?|summe|gesamt")
_AVERAGE = re.compile(r"(average|avg\.?|mean):?")
_SUMMARY_ROWS = (0, -3, -2, -1)


class NoHeader(InputError):
    """The first row seems to be data."""


def require_header(sheet: Sheet, targets: Sequence[str]) -> None:
    """Numbers can be names, such as years or wavelengths, if the target is clearly among the names."""
    numeric = [name for name in sheet.names if is_number(name.replace(",", "."))]
    if not (sheet.separator and sheet.has_names and numeric):
        return
    is_counting = all(map(str.isdecimal, numeric)) and {*np.diff([*map(int, numeric)])} <= {1}
    known = {folded(name) for name in sheet.names if is_counting or name not in numeric}
    for target in (name for name in targets if folded(name) not in known):
        if 2 * len(numeric) >= len(sheet.names) or target not in numeric:
            raise NoHeader(
                f"{sheet.name}: its first row holds numbers such as {numeric[0]}. If it has no column "
                'names, add header = false: they are then "0", "1", and so on. '
                f"Or else, target: {suggest(target, sheet.names)}"
            )


def require_data_rows(sheet: Sheet) -> None:
    """Refuses a second row of names."""
    if not (sheet.separator and len(sheet) > 1):
        return
    named = [name for name in sheet.names if not name.startswith(UNNAMED.format("")) and not is_number(name)]
    is_header = np.full(len(sheet), len(named) > 1)
    for name in named:
        if is_header.any():
            is_header &= pc.equal(pc.utf8_trim_whitespace(sheet.cells(name)), name).to_numpy()
    if is_header.any():
        raise sheet.error(f"row {sheet.row_numbers[is_header.argmax()]} repeats the column names. Remove it.")


def require_no_totals(sheet: Sheet, columns: Sequence[Column]) -> None:
    """Refuses a first row, or one of the last, that sums up the others by its numbers or by its label."""
    if len(sheet) < 5 or sheet.targets or not (sheet.has_names or sheet.separator):  # arrays have none
        return
    numbers = [each.values for each in columns if isinstance(each, Numbers) and not each.is_constant]
    for row in _SUMMARY_ROWS:
        pairs = [(each[row], each[:row] if row else each[1:]) for each in numbers if not np.isnan(each[row])]
        words = {
            name: cell
            for name, cell in zip(sheet.names, sheet.row(row), strict=True)
            if isinstance(cell, str)
        }
        sums = [
            abs(own) > np.nanmax(abs(rest), initial=0)
            for own, rest in pairs
            if _is_near(own, np.nansum(rest))
        ]
        is_summary = any(sums) and 2 * len(sums) >= len(pairs) and len(sheet) + row >= 4
        for name, word in words.items():
            if _TOTAL.fullmatch(folded(word)):
                is_summary |= pc.sum(pc.equal(sheet.cells(name), word)).as_py() == 1
            elif _AVERAGE.fullmatch(folded(word)):
                means = [_is_near(own * np.isfinite(rest).sum(), np.nansum(rest)) for own, rest in pairs]
                is_summary |= bool(means) and all(means)
        if is_summary:
            raise sheet.error(f"row {sheet.row_numbers[row]} seems to sum up the other rows. Remove it.")


def _is_near(value: float, expected: float) -> bool:
    return abs(value - expected) <= 1e-3 * abs(expected)
