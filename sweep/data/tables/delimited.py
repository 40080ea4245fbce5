"""Text with separators. Libraries find the separator and split the fields; this checks what comes back."""

import contextlib
import csv
import io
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
from sweep.data.tables.sheet import Sheet, column_names, is_number, rows_to_skip
from sweep.errors import InputError
from sweep.settings.reading import WHITESPACE
from sweep.settings.values import shown

Text = Path | bytes  # in UTF-8

HEAD_ROWS = 30  # within which the table must begin
OTHER_SEPARATOR = ' If the columns are split wrongly, set `separator`, such as separator = "whitespace".'

_SEPARATORS = "\t;,|"  # names hold commas more often than the first two
_SAMPLED_CHARACTERS = 1 << 20


class _Row(NamedTuple):
    number: int  # from 1
    fields: list[str]

    @property
    def n_filled(self) -> int:
        """How many fields there are, up to the last that is not empty."""
        return max((place for place, text in enumerate(self.fields, 1) if text.strip()), default=0)


def read_delimited(text: Text, name: str, form: FileFormat) -> Sheet:
    """Reads every field as text. Raises `UnicodeError` unless the text is UTF-8."""
    separator = form.separator or _find_separator(text, form)
    if separator == WHITESPACE:
        text, separator = _with_tabs(text), "\t"
    head = _head(text, name, separator, form)
    first, second = head[0], head[:2][-1]
    # Either the names or the rows below them may end with a separator that the other lacks.
    width = len(second.fields)
    names = [*_names(head, name, form), *[""] * width][:width] if form.header else [*map(str, range(width))]
    unwanted = {*(row + 1 for row in form.skip_rows), *[first.number] * form.header}
    table, numbers = _split(text, name, separator, form, second, unwanted)
    sheet = Sheet(
        name,
        column_names(names),
        table.columns,
        numbers,
        separator=separator,
        form=form,
        has_names=form.header,
    )
    _require_closed_quotes(sheet, second.fields)
    return sheet.without(_blank_rows(table) | np.isin(numbers, [*unwanted]))


def _opened(text: Text) -> io.TextIOWrapper:
    file = text.open("rb") if isinstance(text, Path) else io.BytesIO(text)
    return io.TextIOWrapper(file, encoding="utf-8-sig", newline="")


def _find_separator(text: Text, form: FileFormat) -> str:
    """Finds what the first rows agree on."""
    skipped = {*form.skip_rows}
    with _opened(text) as file:
        start = "".join(
            line for row, line in enumerate(file.readlines(_SAMPLED_CHARACTERS)) if row not in skipped
        )
    if "\0" in start[:8]:  # UTF-16 without its mark
        raise UnicodeError
    unquoted = re.split("[\r\n]+", re.sub('"([^"]*)"', lambda cell: "_" * bool(cell[1].strip()), start))
    lines = [*itertools.islice(itertools.filterfalse(_is_blank, unquoted), HEAD_ROWS)]
    widths = {len(line.split()) for line in lines[1:]}
    is_spaced = len(widths) == 1 and min(widths) > 1 and len(lines[0].split()) > 1
    if is_spaced and len(lines[0].split()) in widths and not {*lines[0]} & {*_SEPARATORS}:
        return WHITESPACE  # any commas below are decimal commas
    separator, sniffer = WHITESPACE if is_spaced else ",", csv.Sniffer()
    sniffer.preferred = [*_SEPARATORS]
    for sample in (lines[:1], lines[:2], lines[10:], lines[:10]):  # later ones overrule, and titles mislead
        with contextlib.suppress(csv.Error):
            separator = sniffer.sniff("\n".join(sample).replace("'", ""), _SEPARATORS).delimiter
    return separator


def _with_tabs(text: Text) -> bytes:
    """Rewrites columns that runs of spaces or tabs separate. NumPy puts a # before their names."""
    rewritten = io.StringIO()
    with _opened(text) as file:
        lines = (line.replace("\t", " ").strip() for line in file)
        first = next(lines, "").removeprefix("# ")
        rows = csv.reader(itertools.chain([first], lines), delimiter=" ", skipinitialspace=True)
        csv.writer(rewritten, delimiter="\t").writerows(rows)
    return rewritten.getvalue().encode()


def _head(text: Text, name: str, separator: str, form: FileFormat) -> list[_Row]:
    """Reads the first rows that are neither blank nor skipped."""
    skipped, head = {*form.skip_rows}, list[_Row]()
    with _opened(text) as file, contextlib.suppress(csv.Error):  # after a stray quote, which is named later
        for index, fields in enumerate(csv.reader(file, delimiter=separator)):
            row = _Row(index + 1, [re.sub(r'^\s+"(.*)"\s*$', r"\1", field) for field in fields])
            if row.n_filled and index not in skipped:
                head.append(row)
            if len(head) == HEAD_ROWS:
                break
    if not head:
        raise InputError(f"{name}: it is empty{', after skip_rows' if skipped else ''}.")
    return head


def _is_title(row: _Row, below: _Row, usual_width: int) -> bool:
    """Tells a row far narrower than the table, or narrower at all if the row below has only words."""
    are_names_below = len(row.fields) < below.n_filled and not any(map(str.isdigit, "".join(below.fields)))
    return row.n_filled < 2 <= usual_width or 2 * len(row.fields) < usual_width or are_names_below


def _names(head: list[_Row], name: str, form: FileFormat) -> list[str]:
    """Returns the column names. They must be in the first row, and no fewer than the fields below."""
    first, second = head[0], head[:2][-1]
    counts_rows = len(head) > 2 and all(row.fields[0] == str(index) for index, row in enumerate(head[1:], 1))
    if counts_rows and len(first.fields) == second.n_filled - 1:  # as R writes its row numbers
        return ["", *first.fields]
    usual = statistics.median_high(row.n_filled for row in head)
    pairs = itertools.pairwise(head)
    start = next((row.number for row, below in pairs if not _is_title(row, below, usual)), head[-1].number)
    if start > first.number:
        fault = f"row {first.number} seems to be a title, since the table begins in row {start}"
        raise rows_to_skip(name, form, range(1, start), fault)
    if max(first.n_filled, second.n_filled) > min(len(first.fields), len(second.fields)):
        raise InputError(
            f"{name}: row {first.number} has {counted(first.n_filled, 'column name')}, but row "
            f"{second.number} has {counted(len(second.fields), 'field')}. The names must come first, one for "
            f"each column: remove any rows above, or list them in `skip_rows`.{OTHER_SEPARATOR}"
        )
    return first.fields


def _split(
    text: Text, name: str, separator: str, form: FileFormat, example: _Row, unwanted: set[int]
) -> tuple[pa.Table, np.ndarray]:
    """Splits all rows into as many fields as the example has. Returns them with their numbers."""
    skipped: list[int] = []
    faults: list[pyarrow.csv.InvalidRow] = []

    def on_uneven_row(row: pyarrow.csv.InvalidRow) -> str:
        if row.number in unwanted or _is_blank(row.text):
            skipped.append(row.number)
            return "skip"
        faults.append(row)
        return "error"

    places = [str(place) for place in range(len(example.fields))]

    def read(handler: Callable[[pyarrow.csv.InvalidRow], str] | None) -> pa.Table:
        return pyarrow.csv.read_csv(
            text if isinstance(text, Path) else pa.BufferReader(text),
            pyarrow.csv.ReadOptions(use_threads=handler is None, block_size=8 << 20, column_names=places),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=handler,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(places, pa.string())),
        )

    if isinstance(text, Path):  # Arrow's threads can hang an exiting interpreter if they hold a Python object
        with contextlib.suppress(pa.ArrowInvalid):  # threads cannot number the uneven rows
            table = read(None)
            return table, np.arange(1, len(table) + 1)
    try:
        table = read(on_uneven_row)
    except pa.ArrowInvalid as error:
        if "invalid UTF8" in str(error):
            raise UnicodeError from None
        if not faults:
            raise
        row = faults[0]
        raise InputError(
            f"{name}: row {row.number} has {counted(row.actual_columns, 'field')}, but row {example.number} "
            f"has {len(places)}: {shown(row.text)}. A field with a separator needs quotes. Mend the row, or "
            f"set skip_rows = {sorted([*form.skip_rows, row.number - 1])}.{OTHER_SEPARATOR}"
        ) from None
    return table, np.delete(np.arange(1, len(table) + len(skipped) + 1), np.array(skipped, int) - 1)


def _is_blank(line: str) -> bool:
    return not line.strip(f'{_SEPARATORS} "\r\n\ufeff')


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
