"""A file, a DataFrame or arrays as named columns of cells, before anything is made of them."""

from __future__ import annotations

import csv
import itertools
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from sweep.errors import InputError, suggest
from sweep.settings.values import shown

NUMBER = r"[+-]?((\d+\.?\d*|\.\d+)([eE][+-]?\d+)?|(?i:inf|infinity))"
UNNAMED = "Unnamed: {}"  # as pandas names such a column

_SEPARATORS = "\t;,"  # names hold commas more often than the other two
_CLEAR_DECIMAL_COMMA = r"^\s*[+-]?(0,\d+|\d+,(\d\d?|\d{4,})|\d{4,},\d+)([eE][+-]?\d+)?\s*$"  # unlike 1,234
_FRAME_LIKE = (pd.DataFrame, pd.Series, dict, list)
_NOT_TEXT = (".xlsx", ".xls", ".ods", ".numbers", ".zip", ".gz", ".feather", ".npy", ".npz", ".json")


@dataclass(frozen=True, eq=False)
class Sheet:
    name: str  # for messages
    names: list[str]
    columns: list[pa.ChunkedArray]
    row_numbers: np.ndarray  # of the rows that count, as a spreadsheet would show them
    kept: pa.Array | None = None  # which rows of `columns` those are, if not all
    separator: str = ""  # of a text file
    has_names: bool = True
    index: Sequence[str] = ()  # the columns that pandas saved as its index
    has_decimal_commas: bool = False
    targets: tuple[str, ...] = ()  # the columns that came as y
    parsed: dict[Any, Any] = field(default_factory=dict)  # columns, shared by all tables read from this

    def __len__(self) -> int:
        return len(self.row_numbers)

    def cells(self, name: str) -> pa.ChunkedArray:
        column = self.columns[self.names.index(name)]
        return column if self.kept is None else column.filter(self.kept)

    def without(self, unwanted: np.ndarray) -> Sheet:
        if not unwanted.any():
            return self
        kept = np.ones(len(self), bool) if self.kept is None else np.array(self.kept)
        kept[kept] = ~unwanted
        return replace(self, row_numbers=self.row_numbers[~unwanted], kept=pa.array(kept), parsed={})

    def find(self, wanted: str, purpose: str) -> str:
        """The column of this name, or else the only one that differs from it in letter case."""
        alike = [name for name in self.names if name == wanted.strip()]
        alike = alike or [name for name in self.names if folded(name) == folded(wanted)]
        if len(alike) > 1:
            raise self.error(f"{purpose}: {len(alike)} columns are named {shown(wanted)}. Rename one.")
        if not alike:
            raise self.error(f"{purpose}: there is no column {shown(wanted)}. {suggest(wanted, self.names)}")
        return alike[0]

    def error(self, text: str) -> InputError:
        return InputError(f"{self.name}: {text}")

    def cell_error(self, name: str, row: int | np.integer, text: str) -> InputError:
        cell = self.cells(name)[int(row)].as_py()
        return self.error(f"row {self.row_numbers[row]}, column {shown(name)}: {shown(cell)} {text}")


def folded(text: str) -> str:
    """Equal for texts that differ only in letter case, outer spaces or Unicode form."""
    return unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold()).strip()


def is_number(text: str) -> bool:
    return re.fullmatch(NUMBER, text.strip(), re.ASCII) is not None


def read_file(path: Path, name: str, header: bool = True) -> Sheet:
    if "://" in name:
        raise InputError(f"{name}: a table must be a local file.")
    if path.suffix.lower() in _NOT_TEXT:
        raise InputError(f"{name}: a table must be CSV, TSV or Parquet. Save it as one of them.")
    try:
        if path.suffix.lower() in (".parquet", ".pq", ".parq"):
            return _from_arrow(pq.read_table(path), name)
        return _read_text(path, name, header)
    except FileNotFoundError:
        raise InputError(f"{name}: there is no such file. It was looked for at {path.absolute()}.") from None
    except (OSError, ValueError, csv.Error) as error:
        if isinstance(error, InputError):
            raise
        if isinstance(error, UnicodeDecodeError) or "invalid UTF8" in str(error):
            raise _not_utf8(name) from None
        raise InputError(f"{name}: cannot read it as a table: {error}") from None


def from_memory(data: Any, name: str) -> Sheet:
    """A DataFrame, any table that Arrow takes, or rows of values. Its rows count from 0."""
    if not isinstance(data, pd.DataFrame | pd.Series) and hasattr(data, "__arrow_c_stream__"):
        return _from_arrow(pa.table(data), name)
    try:
        frame = pd.DataFrame(data if isinstance(data, _FRAME_LIKE) else np.asarray(data), copy=False)
    except (ValueError, TypeError) as error:
        raise InputError(f"{name}: expected a DataFrame or an array of rows: {error}.") from None
    columns = [_to_arrow(column) for _, column in frame.items()]
    has_names = not frame.columns.equals(pd.RangeIndex(frame.shape[1]))
    return Sheet(name, _clean(frame.columns), columns, np.arange(len(frame)), has_names=has_names)


def open_sheet(data: Any, name: str, header: bool, targets: tuple[str, ...]) -> Sheet:
    """A path, a table in memory, or `(X, y)`, whose y takes the names `targets` if there are as many."""
    if not isinstance(data, tuple):
        return read_file(data, name, header) if isinstance(data, Path) else from_memory(data, name)
    X, y = (from_memory(each, name) for each in data)
    if len(X) != len(y):
        raise X.error(f"X has {len(X):,} rows, but y has {len(y):,}.")
    if len(targets) != len(y.names):
        plain = ["target"] if len(y.names) == 1 else [f"target_{each}" for each in y.names]
        targets = tuple(y.names if y.has_names else plain)
    if both := [each for each in targets if each in X.names]:
        raise X.error(f"y is the target {shown(both[0])}, but X has a column of that name too. Rename one.")
    return replace(X, names=[*X.names, *targets], columns=X.columns + y.columns, targets=targets)


def _to_arrow(column: pd.Series) -> pa.ChunkedArray:
    try:
        cells = pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # a mix of types is read as a file's text would be
        cells = pa.array(column.astype("string"), from_pandas=True)
    return cells if isinstance(cells, pa.ChunkedArray) else pa.chunked_array([cells])


def _from_arrow(table: pa.Table, name: str) -> Sheet:
    saved = (table.schema.pandas_metadata or {}).get("index_columns", [])
    index = [each for each in saved if isinstance(each, str)]
    return Sheet(name, _clean(table.column_names), table.columns, np.arange(len(table)), index=index)


def _clean(names: Iterable[Any]) -> list[str]:
    return [str(name).strip() or UNNAMED.format(place) for place, name in enumerate(names)]


def _not_utf8(name: str) -> InputError:
    return InputError(f'{name}: the file is not UTF-8. Save it as UTF-8 text ("CSV UTF-8" in Excel).')


def _is_blank(line: str) -> bool:
    return not line.strip(f'{_SEPARATORS} "\r\n\ufeff')


def _read_text(path: Path, name: str, header: bool) -> Sheet:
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
            f"has {width} fields. The names must come first, one for each column: remove any title above."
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
        for row in faults:
            raise InputError(
                f"{name}: row {row.number} has {row.actual_columns} fields, but row {second_number} has "
                f"{width}: {shown(row.text)}. Mend or remove it, or any lines above the column names. "
                "A field that holds a separator needs quotes."
            ) from None
        raise
    numbers = np.delete(np.arange(1, len(table) + len(skipped) + 1), np.array(skipped, int) - 1)
    has_commas = separator != "," and any(
        pc.any(pc.match_substring_regex(column[:10_000], _CLEAR_DECIMAL_COMMA)).as_py() for column in table
    )
    names = _clean([*first, *[""] * width][:width]) if header else places
    sheet = Sheet(name, names, table.columns, numbers, None, separator, header, (), has_commas)
    return sheet.without(_blank_rows(table) | (numbers < first_number + header))


def _head(path: Path, name: str) -> tuple[str, list[tuple[int, list[str]]]]:
    """The separator, and the first two rows that are not blank, each with its number."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        line = next(itertools.filterfalse(_is_blank, file), "")
        if "\0" in line:  # UTF-16 without its mark
            raise _not_utf8(name)
        if not line:
            raise InputError(f"{name}: the file is empty.")
        sniffer = csv.Sniffer()
        sniffer.preferred = [*_SEPARATORS]
        has_columns = any(each in re.sub('"[^"]*"', "", line) for each in _SEPARATORS)
        separator = sniffer.sniff(re.sub('"[^"]*"', "", line), _SEPARATORS).delimiter if has_columns else ","
        file.seek(0)
        rows = enumerate(csv.reader(file, delimiter=separator), 1)
        return separator, [*itertools.islice((row for row in rows if _n_filled(row[1])), 2)]


def _n_filled(fields: list[str]) -> int:
    """How many fields there are, up to the last that is not empty."""
    return max((place for place, text in enumerate(fields, 1) if text.strip()), default=0)


def _blank_rows(table: pa.Table) -> np.ndarray:
    is_blank = np.ones(len(table), bool)
    for column in table:
        if is_blank.any():
            is_blank[is_blank] = pc.equal(pc.utf8_trim_whitespace(column.filter(is_blank)), "").to_numpy()
    return is_blank
