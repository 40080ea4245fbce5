"""A column's values as text, and the words that stand for a gap."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sweep.data.tables.sheet import BLANKS, Sheet
from sweep.errors import InputError
from sweep.settings.values import shown

# What `pandas.read_csv` turns into NaN. These include what `str` makes of NaN, None and `pandas.NA`.
PANDAS_GAPS = (
    *("", "NA", "N/A", "n/a", "#N/A", "#N/A N/A", "#NA", "<NA>", "None", "NULL", "null"),
    *("NaN", "nan", "-NaN", "-nan", "1.#IND", "-1.#IND", "1.#QNAN", "-1.#QNAN"),
)
GAPS = (*dict.fromkeys(map(str.lower, PANDAS_GAPS)), "?")  # among numbers, in any letter case


class UnfitColumn(InputError):
    """A column that cannot be learned from. `other_fix` is a way to keep it."""

    def __init__(self, sheet: Sheet, column: str, reason: str, other_fix: str = "") -> None:
        super().__init__(f"{sheet.name}: {shown(column)} {reason}.")
        self.column, self.reason, self.other_fix = column, reason, other_fix


def plain(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    return cells.cast(cells.type.value_type) if pa.types.is_dictionary(cells.type) else cells


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string())


def as_written(sheet: Sheet, name: str) -> pa.ChunkedArray:
    """Returns any column as text, with "" for an empty cell."""
    cells = plain(sheet.cells(name))
    try:
        if pa.types.is_floating(cells.type):
            cells = pc.if_else(pc.is_nan(cells), None, cells)
        return cells.cast(pa.large_string()).fill_null("")
    except pa.ArrowException:
        raise UnfitColumn(sheet, name, f"holds {cells.type}, which is neither numbers nor text") from None


def trimmed(sheet: Sheet, texts: pa.Array) -> pa.Array:
    """Takes off outer spaces, and quotes that follow a space."""
    texts = pc.utf8_trim(texts, BLANKS)
    if sheet.separator and pc.any(pc.starts_with(texts, '"')).as_py():
        return pc.replace_substring_regex(texts, r'^"\s*([^"]*?)\s*"$', r"\1")
    return texts


def without_gaps(sheet: Sheet, texts: pa.Array) -> pa.Array:
    """Trims texts, and puts nulls for empty ones, `NA` and its like, and the values of `missing`."""
    texts = trimmed(sheet, texts)
    gaps = pc.ascii_lower(pa.array([*GAPS, *sheet.rules.missing]))
    return pc.if_else(pc.is_in(pc.ascii_lower(texts), gaps), None, texts)


def present(sheet: Sheet, name: str) -> pa.ChunkedArray:
    """Returns a column as text, with nulls for its gaps."""
    return without_gaps(sheet, as_written(sheet, name))


def matches(texts: pa.Array, pattern: str) -> np.ndarray:
    return np.asarray(pc.match_substring_regex(texts, pattern).fill_null(False))
