"""Signs that a table is not one row of names over rows of data."""

from collections.abc import Collection, Sequence

import numpy as np
import pyarrow.compute as pc

from sweep.data.tables.ambiguity import AmbiguousTable, Decision
from sweep.data.tables.delimited import HEAD_ROWS, OTHER_SEPARATOR
from sweep.data.tables.notation import read_numbers
from sweep.data.tables.sheet import BLANKS, Sheet, folded, is_number, is_unnamed, rows_to_skip
from sweep.data.tables.values import matches, without_gaps
from sweep.errors import suggest
from sweep.settings.values import shown


def require_columns(sheet: Sheet) -> None:
    if not sheet.names:
        raise sheet.error("it has no columns.")
    if sheet.separator and len(sheet.names) == 1:
        raise sheet.error(
            f"it has only one column, {shown(sheet.names[0])}. Put no quotes around whole rows."
            + OTHER_SEPARATOR
        )


def require_header(sheet: Sheet, targets: Sequence[str]) -> None:
    """Refuses a file whose first row is data, or whose names stand further down."""
    if not (sheet.separator and sheet.has_names):
        return
    for target in targets:
        if not (sheet.has(target) or is_number(target)) and (row := _row_that_holds(sheet, target)):
            fault = f"the name {shown(target)} is in row {row}, so what is above seems to be a title"
            raise rows_to_skip(sheet.name, sheet.form, range(1, row), fault)
        if sign := _numbers_as_names(sheet, target) or _categories_as_names(sheet, target):
            decisions = (
                [Decision("header", False, f"the first row holds {sign}")] if target.isdecimal() else []
            )
            raise AmbiguousTable(
                f"{sheet.name}: its first row holds {sign}. If it has no column names, add header = false: "
                f'they are then "0", "1", and so on. Or else, target: {suggest(target, sheet.names)}',
                *decisions,
            )


def require_one_header(sheet: Sheet) -> None:
    if not (sheet.separator and len(sheet) > 1):
        return
    words = _words(sheet)
    is_header = np.full(len(sheet), len(words) > 1)
    for name in words:
        if is_header.any():
            is_header &= _repeats_name(sheet, name)
    if is_header.any():
        rows = sheet.row_numbers[is_header]
        raise rows_to_skip(sheet.name, sheet.form, rows, f"row {rows[0]} repeats the column names")


def require_no_units(sheet: Sheet, names: Collection[str]) -> None:
    """Refuses a first row that has a word of its own atop most of these columns that hold numbers."""
    if not sheet.separator or len(sheet) < 3:
        return
    words, n_numeric = dict[str, str](), 0
    head = dict(zip(sheet.names, sheet.head(HEAD_ROWS), strict=True))
    for name in names:
        texts = without_gaps(sheet, head[name].combine_chunks())
        if matches(texts[:1], r"^[+-]?[\d.,]+$").all():  # by far the commonest case, and quick to tell
            n_numeric += 1
            continue
        is_word = np.asarray(pc.and_(texts.is_valid(), read_numbers(sheet, texts).is_null()))
        if not is_word[1:].any() and texts[1:].null_count < len(texts) - 1 and texts[0].is_valid:
            n_numeric += 1
            if is_word[0]:
                words[name] = texts[0].as_py()
    if len(words) > max(1, n_numeric / 2) or (len(words) == n_numeric == 1):
        name, word = next(iter(words.items()))
        row = sheet.row_numbers[0]
        fault = f"row {row} seems to hold units or more names, such as {shown(word)} in {shown(name)}"
        other_fix = " If it is data, list its columns in `categorical` or `numeric`."
        raise rows_to_skip(sheet.name, sheet.form, [row], fault, other_fix)


def _row_that_holds(sheet: Sheet, text: str) -> int | None:
    """Finds the one row near the top that has a cell with this text."""
    columns = [column.to_pylist() for column in sheet.head(HEAD_ROWS)]
    rows = [row for column in columns for row, cell in enumerate(column) if folded(cell) == folded(text)]
    return int(sheet.row_numbers[rows[0]]) if len(rows) == 1 else None


def _numbers_as_names(sheet: Sheet, target: str) -> str:
    """Numbers can be names, such as years or wavelengths, if the target is clearly among the names."""
    if not (numeric := [name for name in sheet.names if is_number(name.replace(",", "."))]):
        return ""
    is_counting = all(map(str.isdecimal, numeric)) and {*np.diff([*map(int, numeric)])} <= {1}
    known = {folded(name) for name in sheet.names if is_counting or name not in numeric}
    is_named = folded(target) in known or (target in numeric and 2 * len(numeric) < len(sheet.names))
    is_no_place = target in numeric and target.isdecimal() and int(target) >= len(sheet.names)
    return "" if is_named or is_no_place else f"numbers such as {numeric[0]}"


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
