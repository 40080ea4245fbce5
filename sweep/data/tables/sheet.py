"""A table as named columns of cells, before anything is made of them."""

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
from sweep.settings.values import shown

NUMBER = r"[+-]?((\d+\.?\d*|\.\d+)([eE][+-]?\d+)?|(?i:inf|infinity))"
UNNAMED = "Unnamed: {}"  # as pandas names such a column
# Spaces, and what exports and copying leave unseen: NUL, a byte-order mark, zero-width and direction marks.
BLANKS = "".join(filter(str.isspace, map(chr, range(0x3001)))) + "\0\ufeff\u200b\u200e\u200f\u202a\u202c"


@dataclass(frozen=True, eq=False)
class Sheet:
    name: str  # for messages
    names: list[str]
    columns: list[pa.ChunkedArray]
    row_numbers: np.ndarray  # of the rows that count, as a spreadsheet would show them
    kept: pa.Array | None = None  # which rows of `columns` those are, if not all
    separator: str = ""  # of a text file; a workbook counts as one, with commas
    form: FileFormat = field(default_factory=FileFormat)
    remark: str = ""  # a guess about the file that its reader should know of
    rules: ValueRules = field(default_factory=ValueRules)
    decimal: str = ""  # the decimal mark, or "" while nothing shows which it is
    has_names: bool = True
    index: Sequence[str] = ()  # the columns that pandas saved as its index
    targets: tuple[str, ...] = ()  # the columns that came as y
    parsed: dict[Any, Any] = field(default_factory=dict)  # what is `remembered`

    def __len__(self) -> int:
        return len(self.row_numbers)

    def cells(self, name: str) -> pa.ChunkedArray:
        column = self.columns[self.names.index(name)]
        return column if self.kept is None else column.filter(self.kept)

    def head(self, count: int) -> list[pa.ChunkedArray]:
        """Gives the first rows of every column."""
        if self.kept is None:
            return [column[:count] for column in self.columns]
        end = np.flatnonzero(self.kept)[:count].max(initial=-1) + 1
        return [column[:end].filter(self.kept[:end]) for column in self.columns]

    def without(self, unwanted: np.ndarray) -> Sheet:
        if not unwanted.any():
            return self
        kept = np.ones(len(self), bool) if self.kept is None else np.array(self.kept)
        kept[kept] = ~unwanted
        return replace(self, row_numbers=self.row_numbers[~unwanted], kept=pa.array(kept), parsed={})

    def remembered[Result](self, read: Callable[..., Result], *arguments: Hashable) -> Result:
        """Calls `read(self, *arguments)` once for all tables that read this sheet by the same rules."""
        key = read, arguments, self.decimal, tuple(self.rules.missing)
        if key not in self.parsed:
            self.parsed[key] = read(self, *arguments)
        return self.parsed[key]

    def is_listed(self, name: str, listed: Sequence[str]) -> bool:
        """Tells whether a setting's list of columns names this one."""
        return name in listed or folded(name) in map(folded, {*listed}.difference(self.names))

    def has(self, wanted: str) -> bool:
        return folded(wanted) in map(folded, self.names)

    def find(self, wanted: str, purpose: str) -> str:
        """The column of this name, or else the only one that differs from it in letter case."""
        alike = [name for name in self.names if name == wanted.strip()]
        alike = alike or [name for name in self.names if folded(name) == folded(wanted)]
        if len(alike) > 1:
            raise self.error(f"{purpose}: {len(alike)} columns are named {shown(wanted)}. Rename one.")
        if not alike:
            raise self.error(f"{purpose}: there is no column {shown(wanted)}. {suggest(wanted, self.names)}")
        return alike[0]

    def listed(self, text: str) -> list[str]:
        """Names from the command line: commas part them, unless the whole is one column's."""
        return [text] if self.has(text) else [*filter(None, text.split(","))]

    def error(self, text: str) -> InputError:
        return InputError(f"{self.name}: {text}")

    def cell_error(self, name: str, row: int | np.integer, text: str) -> InputError:
        cell = self.cells(name)[int(row)].as_py()
        return self.error(f"row {self.row_numbers[row]}, column {shown(name)}: {shown(cell)} {text}")


def rows_to_skip(
    name: str, form: FileFormat, numbers: Iterable[int], fault: str, other_fix: str = ""
) -> AmbiguousTable:
    """Makes the refusal of some rows that are no data. `numbers` count from 1, as a spreadsheet's do."""
    rows = sorted({*form.skip_rows, *(int(number) - 1 for number in numbers)})
    value = len(rows) if rows == [*range(len(rows))] else rows
    message = f"{name}: {fault}. Remove it, or set skip_rows = {json.dumps(value)}.{other_fix}"
    return AmbiguousTable(message, Decision("skip_rows", value, fault))


def folded(text: str) -> str:
    """Equal for texts that differ only in letter case, outer spaces or Unicode form."""
    return unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold()).strip(BLANKS)


def is_number(text: str) -> bool:
    return re.fullmatch(NUMBER, text.strip(), re.ASCII) is not None


def column_names(names: Iterable[Any]) -> list[str]:
    """A table that pandas saved twice with its index has one column named as unnamed, beside one that is."""
    given = [str(name).strip(BLANKS) for name in names]
    stand_ins = (UNNAMED.format(place) for place in range(len(given)))
    taken = {*given}
    return [name or other + ".1" * (other in taken) for name, other in zip(given, stand_ins, strict=True)]


def is_unnamed(name: str) -> bool:
    return name.startswith(UNNAMED.format(""))


def may_be_index(name: str) -> bool:
    """Whether pandas gives this name to an index that it saved as text, once or several times."""
    return name.partition(".")[0] == UNNAMED.format(0)
