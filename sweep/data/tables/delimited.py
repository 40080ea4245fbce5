"""Reads text with separators, such as CSV. Arrow splits the fields; this checks what comes back."""

import contextlib
import csv
import itertools
import re
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from sweep._util.text import counted
from sweep.data.tables.reading import FileFormat
from sweep.data.tables.separators import (
    HEAD_ROWS,
    SEPARATOR_HINT,
    TextSource,
    detect_separator,
    is_blank_line,
    open_text,
    whitespace_to_tabs,
)
from sweep.data.tables.sheet import Sheet, column_names, is_number, skip_rows_error
from sweep.errors import InputError
from sweep.settings.reading import WHITESPACE
from sweep.settings.values import format_value

_BLOCK_BYTES = 8 << 20


class _Row(NamedTuple):
    number: int  # from 1
    fields: list[str]

    @property
    def n_filled(self) -> int:
        """How many fields there are, up to the last that is not empty."""
        return max((position for position, text in enumerate(self.fields, 1) if text.strip()), default=0)


def read_delimited(text: TextSource, name: str, file_format: FileFormat) -> Sheet:
    """Reads every field as text. Raises `UnicodeError` unless the text is UTF-8."""
    separator = file_format.separator or detect_separator(text, file_format)
    if separator == WHITESPACE:
        text = whitespace_to_tabs(text)
        separator = "\t"
    head = _read_head(text, name, separator, file_format)
    example = _example_row(head)
    width = len(example.fields)

    unwanted = {row + 1 for row in file_format.skip_rows}
    if file_format.header:
        # Either the names or the rows below them may end with a separator that the other lacks.
        padded_names = _header_names(head, name, file_format) + [""] * width
        names = padded_names[:width]
        unwanted.add(head[0].number)
    else:
        names = [str(position) for position in range(width)]

    table, row_numbers = _split_rows(text, name, separator, file_format, example, unwanted)
    sheet = Sheet(
        name,
        column_names(names),
        table.columns,
        row_numbers,
        separator=separator,
        file_format=file_format,
        has_names=file_format.header,
    )
    _require_closed_quotes(sheet, example.fields)
    return sheet.without(_blank_rows(table) | np.isin(row_numbers, list(unwanted)))


def _read_head(text: TextSource, name: str, separator: str, file_format: FileFormat) -> list[_Row]:
    """Reads the first rows that are neither blank nor skipped."""
    skipped = set(file_format.skip_rows)
    head: list[_Row] = []
    # A stray quote can cause a `csv.Error`. It is reported later, with its row.
    with open_text(text) as file, contextlib.suppress(csv.Error):
        for index, fields in enumerate(csv.reader(file, delimiter=separator)):
            unquoted = [re.sub(r'^\s+"(.*)"\s*$', r"\1", field) for field in fields]
            row = _Row(index + 1, unquoted)
            if row.n_filled and index not in skipped:
                head.append(row)
            if len(head) == HEAD_ROWS:
                break
    if not head:
        raise InputError(f"{name}: it is empty{', after skip_rows' if skipped else ''}.")
    return head


def _example_row(head: list[_Row]) -> _Row:
    """Picks the row whose width all rows must have: the second, or else the only one."""
    return head[1] if len(head) > 1 else head[0]


def _is_title(row: _Row, below: _Row, usual_width: int) -> bool:
    """Tells whether a row is far narrower than the table, or narrower than a row of words below it."""
    is_one_field = row.n_filled < 2 <= usual_width
    is_narrow = 2 * len(row.fields) < usual_width
    are_names_below = len(row.fields) < below.n_filled and not any(map(str.isdigit, "".join(below.fields)))
    return is_one_field or is_narrow or are_names_below


def _header_names(head: list[_Row], name: str, file_format: FileFormat) -> list[str]:
    """Returns the column names. They must be in the first row, and no fewer than the fields below."""
    header = head[0]
    example = _example_row(head)
    are_numbered = len(head) > 2 and all(row.fields[0] == str(index) for index, row in enumerate(head[1:], 1))
    if are_numbered and len(header.fields) == example.n_filled - 1:  # R writes row numbers without a name
        return ["", *header.fields]

    usual_width = statistics.median_high(row.n_filled for row in head)
    table_rows = (row for row, below in itertools.pairwise(head) if not _is_title(row, below, usual_width))
    start = next(table_rows, head[-1]).number
    if start > header.number:
        fault = f"row {header.number} seems to be a title, since the table begins in row {start}"
        raise skip_rows_error(name, file_format, range(1, start), fault)
    if max(header.n_filled, example.n_filled) > min(len(header.fields), len(example.fields)):
        raise InputError(
            f"{name}: row {header.number} has {counted(header.n_filled, 'column name')}, but row "
            f"{example.number} has {counted(len(example.fields), 'field')}. The names must come first, one "
            f"for each column: remove any rows above, or list them in `skip_rows`.{SEPARATOR_HINT}"
        )
    return header.fields


def _split_rows(
    text: TextSource, name: str, separator: str, file_format: FileFormat, example: _Row, unwanted: set[int]
) -> tuple[pa.Table, np.ndarray]:
    """Splits all rows into as many fields as the example has. Returns them with their row numbers.

    A row of another width is an error, unless it is blank or its number is `unwanted`.
    """
    width = len(example.fields)
    if isinstance(text, Path):  # Arrow's threads can hang an exiting interpreter if they hold a Python object
        with contextlib.suppress(pa.ArrowInvalid):  # threads cannot number the uneven rows
            table = _read_csv(text, separator, width, on_uneven_row=None)
            return table, np.arange(1, len(table) + 1)

    skipped: list[int] = []
    bad_rows: list[pyarrow.csv.InvalidRow] = []

    def on_uneven_row(row: pyarrow.csv.InvalidRow) -> str:
        if row.number in unwanted or is_blank_line(row.text):
            skipped.append(row.number)
            return "skip"
        bad_rows.append(row)
        return "error"

    try:
        table = _read_csv(text, separator, width, on_uneven_row)
    except pa.ArrowInvalid as error:
        if "invalid UTF8" in str(error):
            raise UnicodeError from None
        if not bad_rows:
            raise
        row = bad_rows[0]
        raise InputError(
            f"{name}: row {row.number} has {counted(row.actual_columns, 'field')}, but row {example.number} "
            f"has {width}: {format_value(row.text)}. A field with a separator needs quotes. Mend the row, or "
            f"set skip_rows = {sorted([*file_format.skip_rows, row.number - 1])}.{SEPARATOR_HINT}"
        ) from None
    all_row_numbers = np.arange(1, len(table) + len(skipped) + 1)
    return table, np.delete(all_row_numbers, np.array(skipped, int) - 1)


def _read_csv(
    text: TextSource,
    separator: str,
    width: int,
    on_uneven_row: Callable[[pyarrow.csv.InvalidRow], str] | None,
) -> pa.Table:
    """Reads all rows as text, the header too. It uses threads unless there is a handler for uneven rows."""
    names = [str(position) for position in range(width)]
    return pyarrow.csv.read_csv(
        text if isinstance(text, Path) else pa.BufferReader(text),
        pyarrow.csv.ReadOptions(
            use_threads=on_uneven_row is None, block_size=_BLOCK_BYTES, column_names=names
        ),
        pyarrow.csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=on_uneven_row,
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )


def _require_closed_quotes(sheet: Sheet, example: list[str]) -> None:
    """Refuses a value whose lines look like rows, as happens after a quote that is never closed."""
    numeric_positions = [position for position, field in enumerate(example) if _looks_numeric(field)]
    min_rows = 1 if numeric_positions else 3  # without numbers, prose can look like a row

    def is_row(line: str) -> bool:
        fields = line.split(sheet.separator)
        if len(fields) < len(example):
            return False
        n_numbers = sum(_looks_numeric(fields[position]) for position in numeric_positions)
        return 2 * n_numbers >= len(numeric_positions)

    for name, column in zip(sheet.names, sheet.columns, strict=True):
        if not _may_hold_line_breaks(column):
            continue
        for row in np.flatnonzero(pc.match_substring_regex(column, "[\r\n]")):
            later_lines = column[row].as_py().strip().splitlines()[1:]
            if sum(map(is_row, later_lines)) >= max(len(later_lines) / 2, min_rows):
                raise sheet.error(
                    f"row {sheet.row_numbers[row]}, column {format_value(name)}: a quote opens here and "
                    'takes in the rows below. Close it, or write a quote within text as "".'
                )


def _looks_numeric(field: str) -> bool:
    return is_number(field.replace(",", "."))


def _may_hold_line_breaks(column: pa.ChunkedArray) -> bool:
    """Scans a text column's bytes for control characters, which is far faster than searching each value."""
    for chunk in column.chunks:
        _validity, _offsets, characters = chunk.buffers()
        if (np.frombuffer(characters or b"", np.uint8) <= ord("\r")).any():
            return True
    return False


def _blank_rows(table: pa.Table) -> np.ndarray:
    """Marks the rows whose fields are all blank. Each column is checked only in the rows still blank."""
    is_blank = np.ones(len(table), bool)
    for column in table:
        if is_blank.any():
            texts = pc.utf8_trim_whitespace(column.filter(is_blank))
            is_blank[is_blank] = pc.equal(texts, "").to_numpy()
    return is_blank
