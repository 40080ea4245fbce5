"""Signs that a text file is more than one row of names over rows of data."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow.compute as pc

from sweep.errors import suggest
from sweep.settings.values import shown
from sweep.tables.cells import Column, Numbers
from sweep.tables.sheet import UNNAMED, Sheet, folded, is_number

_SUMMARY = re.compile(r"(grand |sub)?totals?:?|sum:?|summe|gesamt|average:?|mean:?")


def require_header(sheet: Sheet, targets: Sequence[str]) -> None:
    """Numbers can be names, such as years or wavelengths, if the target is clearly among the names."""
    numeric = [name for name in sheet.names if is_number(name.replace(",", "."))]
    if not (sheet.separator and sheet.has_names and numeric):
        return
    is_counting = all(map(str.isdecimal, numeric)) and {*np.diff([*map(int, numeric)])} <= {1}
    known = {folded(name) for name in sheet.names if is_counting or name not in numeric}
    for target in (name for name in targets if folded(name) not in known):
        if 2 * len(numeric) >= len(sheet.names) or target not in numeric:
            raise sheet.error(
                f"its first row holds numbers such as {numeric[0]}. If it has no column names, add header = "
                f'false: they are then "0", "1", and so on. Or else, target: {suggest(target, sheet.names)}'
            )


def require_data_rows(sheet: Sheet) -> None:
    """Refuses a second row of names, and a last row that is labelled as a total."""
    if not (sheet.separator and len(sheet) > 1):
        return
    named = [name for name in sheet.names if not name.startswith(UNNAMED.format("")) and not is_number(name)]
    is_header = np.full(len(sheet), len(named) > 1)
    for name in named:
        if is_header.any():
            is_header &= pc.equal(pc.utf8_trim_whitespace(sheet.cells(name)), name).to_numpy()
    if is_header.any():
        raise sheet.error(f"row {sheet.row_numbers[is_header.argmax()]} repeats the column names. Remove it.")
    for name, column in zip(sheet.names, sheet.columns, strict=True):
        last = column[len(column) - 1 if sheet.kept is None else np.flatnonzero(sheet.kept)[-1]]
        if _SUMMARY.fullmatch(folded(last.as_py())) and pc.sum(pc.equal(column, last)).as_py() == 1:
            raise sheet.error(
                f"row {sheet.row_numbers[-1]} has {shown(last.as_py())} under {shown(name)}, so it seems to "
                "sum up the other rows. Remove it."
            )


def require_no_totals(sheet: Sheet, columns: Sequence[Column]) -> None:
    """Refuses a last row that has the sums of most number columns, whatever its label."""
    values = [each.values for each in columns if isinstance(each, Numbers) and not each.is_missing[-1]]
    if not sheet.separator or len(sheet) < 5:
        return
    sums = [
        abs(each[-1]) > np.nanmax(abs(each[:-1]), initial=0)
        for each in values
        if np.isclose(np.nansum(each[:-1]), each[-1], rtol=1e-3, atol=0)
    ]
    if any(sums) and 2 * len(sums) >= len(values):
        raise sheet.error(f"row {sheet.row_numbers[-1]} holds the totals of the rows above it. Remove it.")
