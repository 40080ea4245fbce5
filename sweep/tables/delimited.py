"""CSV and TSV files. Libraries find the separator and split the fields; this checks what comes back."""

import contextlib
import csv
import itertools
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from sweep.errors import InputError
from sweep.settings.values import shown
from sweep.tables.cells import matches
from sweep.tables.sheet import Sheet, column_names, is_number
from sweep.text import counted

_SEPARATORS = "\t;,"  # names hold commas more often than the other two
_CLEAR_DECIMAL = r"^\s*[+-]?(0M\d+|\d+M(\d\d?|\d{4,})|\d{4,}M\d+)([eE][+-]?\d+)?\s*$"  # unlike 1M234
_SAMPLED_ROWS, _SAMPLED_CHARACTERS = 10_000, 1 << 20


def read_delimited(path: Path, name: str, header: bool) -> Sheet:
    separator, head = _head(path, name)
    (first_number, first), (second_number, second) = head[0], head[-1]
    skipped: list[int] = []
    faults: list[pyarrow.csv.InvalidRow] = []

    def on_uneven_row(row: pyarrow.csv.InvalidRow) -> str:
        if (header and row.number == first_number) or _is_blank(row.text):
            skipped.append(row.number)
            return "skip"
        faults.append(row)
        return "error"

    # Either the names or the rows below them may end with a separator that the other lacks.
    width, filled = len(second), max(_n_filled(first), _n_filled(second))
    if header and (filled > min(len(first), width) or _n_filled(first) < 2 < filled):
        raise InputError(
            f"{name}: row {first_number} has {_n_filled(first)} of the column names, but row {second_number} "
            f"has {counted(width, 'field')}. The names must come first, one for each column: remove any "
            "title above."
        )
    places = [str(place) for place in range(width)]
    try:
        table = pyarrow.csv.read_csv(
            path,
            pyarrow.csv.ReadOptions(use_threads=False, block_size=8 << 20, column_names=places),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=on_uneven_row,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(places, pa.string())),
        )
    except pa.ArrowInvalid:
        if not faults:
            raise
        fix = "Mend or remove it, or any lines above the column names. A field with a separator needs quotes."
        if width == 1:
            fix = "Remove any lines above the column names. Separate fields with commas, semicolons or tabs."
        raise InputError(
            f"{name}: row {faults[0].number} has {counted(faults[0].actual_columns, 'field')}, but row "
            f"{second_number} has {width}: {shown(faults[0].text)}. {fix}"
        ) from None
    numbers = np.delete(np.arange(1, len(table) + len(skipped) + 1), np.array(skipped, int) - 1)
    names = column_names([*first, *[""] * width][:width]) if header else places
    decimal = _decimal_mark(table, separator)
    sheet = Sheet(name, names, table.columns, numbers, separator=separator, decimal=decimal, has_names=header)
    _require_closed_quotes(sheet, second)
    return sheet.without(_blank_rows(table) | (numbers < first_number + header))


def _head(path: Path, name: str) -> tuple[str, list[tuple[int, list[str]]]]:
    """The separator, and the first two rows that are not blank, each with its number."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        start = file.read(_SAMPLED_CHARACTERS)
        if "\0" in start[:8]:  # UTF-16 without its mark
            raise UnicodeError
        unquoted = re.split("[\r\n]+", re.sub('"([^"]*)"', lambda cell: "_" * bool(cell[1].strip()), start))
        lines, separator = [*itertools.islice(itertools.filterfalse(_is_blank, unquoted), 10)], ","
        sniffer = csv.Sniffer()
        sniffer.preferred = [*_SEPARATORS]
        for count in (1, 2, 10):  # what the most lines agree on
            with contextlib.suppress(csv.Error):
                separator = sniffer.sniff("\n".join(lines[:count]).replace("'", ""), _SEPARATORS).delimiter
        file.seek(0)
        rows = enumerate(csv.reader(file, delimiter=separator), 1)
        if not (head := [*itertools.islice((row for row in rows if _n_filled(row[1])), 2)]):
            raise InputError(f"{name}: the file is empty.")
    return separator, [
        (number, [re.sub(r'^\s+"(.*)"\s*$', r"\1", each) for each in row]) for number, row in head
    ]


def _is_blank(line: str) -> bool:
    return not line.strip(f'{_SEPARATORS} "\r\n\ufeff')


def _n_filled(fields: list[str]) -> int:
    """How many fields there are, up to the last that is not empty."""
    return max((place for place, text in enumerate(fields, 1) if text.strip()), default=0)


def _decimal_mark(table: pa.Table, separator: str) -> str:
    """The one that more columns clearly have."""
    if separator == ",":
        return "."

    def n_columns(mark: str) -> int:
        pattern = _CLEAR_DECIMAL.replace("M", re.escape(mark))
        return sum(bool(matches(column[:_SAMPLED_ROWS], pattern).any()) for column in table)

    commas, points = n_columns(","), n_columns(".")
    return "," if commas > points else "." if points else ""


def _require_closed_quotes(sheet: Sheet, example: list[str]) -> None:
    """After a stray quote, the rows that follow end up within one cell."""
    kinds = [is_number(field.replace(",", ".")) for field in example]

    def is_row(line: str) -> bool:
        fields = line.split(sheet.separator)
        numbers = (
            is_number(field.replace(",", ".")) for field, kind in zip(fields, kinds, strict=False) if kind
        )
        return len(fields) >= len(kinds) and 2 * sum(numbers) >= sum(kinds)

    for name, column in zip(sheet.names, sheet.columns, strict=True):
        texts = (np.frombuffer(chunk.buffers()[2] or b"", np.uint8) for chunk in column.chunks)
        if any((text <= ord("\r")).any() for text in texts):  # far faster than a search of each cell
            for row in np.flatnonzero(pc.match_substring_regex(column, "[\r\n]")):
                lines = column[row].as_py().strip().splitlines()[1:]
                if sum(map(is_row, lines)) >= max(len(lines) / 2, 1 if any(kinds) else 3):
                    raise sheet.error(
                        f"row {sheet.row_numbers[row]}, column {shown(name)}: a quote opens here and takes "
                        'in the rows below. Close it, or write a quote within text as "".'
                    )


def _blank_rows(table: pa.Table) -> np.ndarray:
    is_blank = np.ones(len(table), bool)
    for column in table:
        if is_blank.any():
            is_blank[is_blank] = pc.equal(pc.utf8_trim_whitespace(column.filter(is_blank)), "").to_numpy()
    return is_blank
