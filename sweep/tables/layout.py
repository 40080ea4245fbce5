"""Signs that a text file is not one row of names over rows of data."""

from collections.abc import Sequence

import numpy as np
import pyarrow.compute as pc

from sweep.errors import InputError, suggest
from sweep.settings.values import shown
from sweep.tables.sheet import BLANKS, Sheet, folded, is_number, is_unnamed


class NoHeader(InputError):
    """The first row seems to be data."""

    def __init__(self, sheet: Sheet, target: str, sign: str) -> None:
        super().__init__(
            f"{sheet.name}: its first row holds {sign}. If it has no column names, add header = false: "
            f'they are then "0", "1", and so on. Or else, target: {suggest(target, sheet.names)}'
        )
        self.sign = sign


def require_columns(sheet: Sheet) -> None:
    if not sheet.names:
        raise sheet.error("it has no columns.")
    if sheet.separator and len(sheet.names) == 1:
        raise sheet.error(
            f"it has only one column, {shown(sheet.names[0])}. Separate fields with commas, semicolons or "
            "tabs, and put no quotes around whole rows."
        )


def require_header(sheet: Sheet, targets: Sequence[str]) -> None:
    if sheet.separator and sheet.has_names:
        for target in targets:
            if sign := _numbers_as_names(sheet, target) or _categories_as_names(sheet, target):
                raise NoHeader(sheet, target, sign)


def require_one_header(sheet: Sheet) -> None:
    if not (sheet.separator and len(sheet) > 1):
        return
    words = _words(sheet)
    is_header = np.full(len(sheet), len(words) > 1)
    for name in words:
        if is_header.any():
            is_header &= _repeats_name(sheet, name)
    if is_header.any():
        raise sheet.error(f"row {sheet.row_numbers[is_header.argmax()]} repeats the column names. Remove it.")


def _numbers_as_names(sheet: Sheet, target: str) -> str:
    """Numbers can be names, such as years or wavelengths, if the target is clearly among the names."""
    if not (numeric := [name for name in sheet.names if is_number(name.replace(",", "."))]):
        return ""
    is_counting = all(map(str.isdecimal, numeric)) and {*np.diff([*map(int, numeric)])} <= {1}
    known = {folded(name) for name in sheet.names if is_counting or name not in numeric}
    is_named = folded(target) in known or (target in numeric and 2 * len(numeric) < len(sheet.names))
    return "" if is_named else f"numbers such as {numeric[0]}"


def _categories_as_names(sheet: Sheet, target: str) -> str:
    """The target is given by its place, and most names come again in their own columns."""
    if target not in map(str, range(len(sheet.names))):
        return ""
    repeated = [name for name in _words(sheet) if _repeats_name(sheet, name).any()]
    return f"categories such as {shown(repeated[0])}" if 2 * len(repeated) > len(_words(sheet)) else ""


def _words(sheet: Sheet) -> list[str]:
    return [name for name in sheet.names if not (is_unnamed(name) or is_number(name))]


def _repeats_name(sheet: Sheet, name: str) -> np.ndarray:
    return pc.equal(pc.utf8_trim(sheet.cells(name), BLANKS), name).to_numpy()
