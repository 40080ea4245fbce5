"""A sheet: a table's named columns as they were read, before they are parsed as numbers or labels."""

import json
import re
import unicodedata
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from sweep.data.tables.ambiguity import AmbiguousTable, Decision
from sweep.data.tables.reading import FileFormat, ValueRules
from sweep.errors import InputError, suggest
from sweep.settings.values import format_value

NUMBER = r"[+-]?((\d+\.?\d*|\.\d+)([eE][+-]?\d+)?|(?i:inf|infinity))"
UNNAMED = "Unnamed: {}"  # as pandas names a column without a name

_SPACES = "".join(filter(str.isspace, map(chr, range(0x3001))))  # U+3000 is the last space in Unicode
# What exports and copying leave unseen: NUL, a byte-order mark, zero-width and direction marks.
_INVISIBLE = "\0\ufeff\u200b\u200e\u200f\u202a\u202c"
BLANKS = _SPACES + _INVISIBLE


@dataclass(frozen=True, eq=False)
class Sheet:
    """Named Arrow columns, with where they came from and the rules for parsing them.

    Leaving rows out sets a mask and copies no column, so `columns` may hold more rows than the sheet has.
    """

    name: str  # for messages
    names: list[str]
    columns: list[pa.ChunkedArray]
    row_numbers: np.ndarray  # of the rows that count, as a spreadsheet would show them
    row_mask: pa.Array | None = None  # which rows of `columns` those are, if not all
    separator: str = ""  # of a text file; a workbook counts as one, with commas
    file_format: FileFormat = field(default_factory=FileFormat)
    remark: str = ""  # a guess about the file that the user should know of
    rules: ValueRules = field(default_factory=ValueRules)
    decimal: str = ""  # the decimal mark, or "" while nothing shows which it is
    has_names: bool = True
    index: Sequence[str] = ()  # the columns that pandas saved as its index
    targets: tuple[str, ...] = ()  # the columns that came as y
    cache: dict[Any, Any] = field(default_factory=dict)  # the results of `cached`

    def __len__(self) -> int:
        return len(self.row_numbers)

    @property
    def is_array(self) -> bool:
        """Whether this is a bare array: it has no column names, and came from no file."""
        return not (self.has_names or self.separator)

    def raw_column(self, name: str) -> pa.ChunkedArray:
        """Returns a column's unparsed values, in the rows that count."""
        column = self.columns[self.names.index(name)]
        return column if self.row_mask is None else column.filter(self.row_mask)

    def head(self, count: int) -> list[pa.ChunkedArray]:
        """Returns the first rows of every column."""
        if self.row_mask is None:
            return [column[:count] for column in self.columns]
        end = np.flatnonzero(self.row_mask)[:count].max(initial=-1) + 1
        return [column[:end].filter(self.row_mask[:end]) for column in self.columns]

    def without(self, unwanted: np.ndarray) -> Sheet:
        """Returns the sheet without the rows where `unwanted` is true."""
        if not unwanted.any():
            return self
        mask = np.ones(len(self), bool) if self.row_mask is None else np.array(self.row_mask)
        mask[mask] = ~unwanted
        return replace(self, row_numbers=self.row_numbers[~unwanted], row_mask=pa.array(mask), cache={})

    def cached[Result](self, read: Callable[..., Result], *arguments: Hashable) -> Result:
        """Calls `read(self, *arguments)` once for all tables that read this sheet by the same rules."""
        key = (read, arguments, self.decimal, tuple(self.rules.missing))
        if key not in self.cache:
            self.cache[key] = read(self, *arguments)
        return self.cache[key]

    def is_listed(self, name: str, listed: Sequence[str]) -> bool:
        """Tells whether a setting's list of columns names this one.

        An entry that is no column's exact name matches in any letter case.
        """
        if name in listed:
            return True
        inexact = set(listed).difference(self.names)
        return folded(name) in map(folded, inexact)

    def has(self, wanted: str) -> bool:
        """Tells whether a column has this name, in any letter case."""
        return folded(wanted) in map(folded, self.names)

    def find(self, wanted: str, purpose: str) -> str:
        """Finds the column of this name, or else the only one that differs from it in letter case.

        `purpose` says in an error what the column was wanted for.
        """
        found = [name for name in self.names if name == wanted.strip()]
        if not found:
            found = [name for name in self.names if folded(name) == folded(wanted)]
        if len(found) > 1:
            raise self.error(f"{purpose}: {len(found)} columns are named {format_value(wanted)}. Rename one.")
        if not found:
            raise self.error(
                f"{purpose}: there is no column {format_value(wanted)}. {suggest(wanted, self.names)}"
            )
        return found[0]

    def listed(self, text: str) -> list[str]:
        """Splits column names from the command line at commas, unless the whole text names one column."""
        if self.has(text):
            return [text]
        return [name for name in text.split(",") if name]

    def error(self, text: str) -> InputError:
        """Makes an error that names this sheet."""
        return InputError(f"{self.name}: {text}")

    def error_at(self, name: str, row: int | np.integer, text: str) -> InputError:
        """Makes an error that quotes one value, with its row and column."""
        value = self.raw_column(name)[int(row)].as_py()
        return self.error(
            f"row {self.row_numbers[row]}, column {format_value(name)}: {format_value(value)} {text}"
        )


def skip_rows_error(
    name: str, file_format: FileFormat, row_numbers: Iterable[int], fault: str, other_fix: str = ""
) -> AmbiguousTable:
    """Makes the error for rows that are not data, which suggests a value for `skip_rows`.

    `row_numbers` count from 1, as a spreadsheet's do.
    """
    rows = sorted({*file_format.skip_rows, *(int(number) - 1 for number in row_numbers)})
    are_leading = rows == list(range(len(rows)))
    value = len(rows) if are_leading else rows
    message = f"{name}: {fault}. Remove it, or set skip_rows = {json.dumps(value)}.{other_fix}"
    return AmbiguousTable(message, Decision("skip_rows", value, fault))


def folded(text: str) -> str:
    """Normalizes a text, so that letter case, outer spaces and Unicode form make no difference."""
    caseless = unicodedata.normalize("NFKC", text).casefold()
    return unicodedata.normalize("NFKC", caseless).strip(BLANKS)


def is_number(text: str) -> bool:
    """Tells whether a text is a number as a program would write it, such as -1.5e3."""
    return re.fullmatch(NUMBER, text.strip(), re.ASCII) is not None


def column_names(names: Iterable[Any]) -> list[str]:
    """Trims column names, and fills in the empty ones as pandas does.

    A table that pandas saved twice with its index has an empty name beside "Unnamed: 0". It gets a suffix.
    """
    given = [str(name).strip(BLANKS) for name in names]
    taken = set(given)

    def default_name(position: int) -> str:
        name = UNNAMED.format(position)
        return f"{name}.1" if name in taken else name

    return [name or default_name(position) for position, name in enumerate(given)]


def is_unnamed(name: str) -> bool:
    return name.startswith(UNNAMED.format(""))


def may_be_index(name: str) -> bool:
    """Tells whether pandas gives this name to an index that it saved as text, once or several times."""
    return name.partition(".")[0] == UNNAMED.format(0)
