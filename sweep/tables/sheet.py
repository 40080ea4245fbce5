"""A table as named columns of cells, before anything is made of them."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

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
    separator: str = ""  # of a text file
    decimal: str = "."  # its decimal mark, or "" if no cell shows which it is
    has_names: bool = True
    index: Sequence[str] = ()  # the columns that pandas saved as its index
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

    def like(self, decimal: str) -> Sheet:
        """With another table's decimal mark, unless it shows its own."""
        return self if self.decimal else replace(self, decimal=decimal, parsed={})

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
