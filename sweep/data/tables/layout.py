"""Checks that a sheet is one row of names over rows of data."""

from collections.abc import Collection, Sequence

import numpy as np
import pyarrow.compute as pc

from sweep.data.tables.ambiguity import AmbiguousTable, Decision
from sweep.data.tables.notation import read_numbers
from sweep.data.tables.separators import HEAD_ROWS, SEPARATOR_HINT
from sweep.data.tables.sheet import BLANKS, Sheet, folded, is_number, is_unnamed, skip_rows_error
from sweep.data.tables.values import gaps_to_null, matches
from sweep.errors import suggest
from sweep.settings.values import format_value


def require_columns(sheet: Sheet) -> None:
    """Refuses a sheet without columns, and a file whose rows were not split."""
    if not sheet.names:
        raise sheet.error("it has no columns.")
    if sheet.separator and len(sheet.names) == 1:
        raise sheet.error(
            f"it has only one column, {format_value(sheet.names[0])}. Put no quotes around whole rows."
            + SEPARATOR_HINT
        )


def require_header(sheet: Sheet, targets: Sequence[str]) -> None:
    """Refuses a file whose first row is data, or whose names stand further down."""
    if not (sheet.separator and sheet.has_names):
        return
    for target in targets:
        _require_no_title(sheet, target)
        evidence = _numbers_as_names(sheet, target) or _categories_as_names(sheet, target)
        if not evidence:
            continue
        decisions = []
        if target.isdecimal():
            decisions.append(Decision("header", False, f"the first row holds {evidence}"))
        raise AmbiguousTable(
            f"{sheet.name}: its first row holds {evidence}. If it has no column names, add header = false: "
            f'they are then "0", "1", and so on. Or else, target: {suggest(target, sheet.names)}',
            *decisions,
        )


def require_one_header(sheet: Sheet) -> None:
    """Refuses a file in which a later row repeats the column names."""
    if not (sheet.separator and len(sheet) > 1):
        return
    names = _word_names(sheet)
    if len(names) < 2:
        return
    is_header = np.ones(len(sheet), bool)
    for name in names:
        is_header &= _repeats_name(sheet, name)
        if not is_header.any():
            return
    rows = sheet.row_numbers[is_header]
    raise skip_rows_error(sheet.name, sheet.file_format, rows, f"row {rows[0]} repeats the column names")


def require_no_units(sheet: Sheet, names: Collection[str]) -> None:
    """Refuses a first row of units: one that has a word atop most of these columns that hold numbers."""
    if not sheet.separator or len(sheet) < 3:
        return
    head = dict(zip(sheet.names, sheet.head(HEAD_ROWS), strict=True))
    units: dict[str, str] = {}
    n_numeric = 0
    for name in names:
        texts = gaps_to_null(sheet, head[name].combine_chunks())
        if matches(texts[:1], r"^[+-]?[\d.,]+$").all():  # by far the commonest case, and quick to tell
            n_numeric += 1
            continue
        is_word = np.asarray(pc.and_(texts.is_valid(), read_numbers(sheet, texts).is_null()))
        has_values_below = texts[1:].null_count < len(texts) - 1
        if texts[0].is_valid and has_values_below and not is_word[1:].any():
            n_numeric += 1
            if is_word[0]:
                units[name] = texts[0].as_py()

    if len(units) > max(1, n_numeric / 2) or len(units) == n_numeric == 1:
        name, unit = next(iter(units.items()))
        row = sheet.row_numbers[0]
        example = f"{format_value(unit)} in {format_value(name)}"
        fault = f"row {row} seems to hold units or more names, such as {example}"
        other_fix = " If it is data, list its columns in `categorical` or `numeric`."
        raise skip_rows_error(sheet.name, sheet.file_format, [row], fault, other_fix)


def _require_no_title(sheet: Sheet, target: str) -> None:
    """Refuses a file that lacks the target among its names, but has it once in the rows near the top."""
    if sheet.has(target) or is_number(target):
        return
    rows = []
    for column in sheet.head(HEAD_ROWS):
        rows += [row for row, value in enumerate(column.to_pylist()) if folded(value) == folded(target)]
    if len(rows) == 1:
        row_number = int(sheet.row_numbers[rows[0]])
        fault = (
            f"the name {format_value(target)} is in row {row_number}, so what is above seems to be a title"
        )
        raise skip_rows_error(sheet.name, sheet.file_format, range(1, row_number), fault)


def _numbers_as_names(sheet: Sheet, target: str) -> str:
    """Describes numbers among the names that suggest a row of data, or returns "".

    Numbers can be names, such as years or wavelengths, if the target is clearly among the names.
    """
    numeric = [name for name in sheet.names if is_number(name.replace(",", "."))]
    if not numeric:
        return ""
    are_consecutive = all(map(str.isdecimal, numeric)) and set(np.diff(list(map(int, numeric)))) <= {1}
    clear_names = {folded(name) for name in sheet.names if are_consecutive or name not in numeric}
    if folded(target) in clear_names:
        return ""
    if target in numeric:
        are_few = 2 * len(numeric) < len(sheet.names)
        is_no_position = target.isdecimal() and int(target) >= len(sheet.names)
        if are_few or is_no_position:
            return ""
    return f"numbers such as {numeric[0]}"


def _categories_as_names(sheet: Sheet, target: str) -> str:
    """Describes categories among the names that suggest a row of data, or returns "".

    They do if the target is given by its position, and most names come again in their own columns.
    """
    if target not in map(str, range(len(sheet.names))):
        return ""
    names = _word_names(sheet)
    repeated = [name for name in names if _repeats_name(sheet, name).any()]
    return f"categories such as {format_value(repeated[0])}" if 2 * len(repeated) > len(names) else ""


def _word_names(sheet: Sheet) -> list[str]:
    """Lists the column names that are neither filled in nor numbers."""
    return [name for name in sheet.names if not (is_unnamed(name) or is_number(name))]


def _repeats_name(sheet: Sheet, name: str) -> np.ndarray:
    """Marks the rows in which a column holds its own name."""
    return pc.equal(pc.utf8_trim(sheet.raw_column(name), BLANKS), name).to_numpy()
