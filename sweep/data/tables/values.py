"""Reads a column's values as text, and knows the words that stand for a gap (a missing value)."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sweep.data.tables.sheet import BLANKS, Sheet
from sweep.errors import InputError
from sweep.settings.values import format_value

# What `pandas.read_csv` turns into NaN. These include what `str` makes of NaN, None and `pandas.NA`.
PANDAS_GAPS = (
    *("", "NA", "N/A", "n/a", "#N/A", "#N/A N/A", "#NA", "<NA>", "None", "NULL", "null"),
    *("NaN", "nan", "-NaN", "-nan", "1.#IND", "-1.#IND", "1.#QNAN", "-1.#QNAN"),
)
GAPS = (*dict.fromkeys(map(str.lower, PANDAS_GAPS)), "?")  # among numbers, in any letter case


class UnusableColumn(InputError):
    """Raised for a column that cannot be learned from. `other_fix` is a way to keep it."""

    def __init__(self, sheet: Sheet, column: str, reason: str, other_fix: str = "") -> None:
        super().__init__(f"{sheet.name}: {format_value(column)} {reason}.")
        self.column = column
        self.reason = reason
        self.other_fix = other_fix


def decode_dictionary(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """Undoes Arrow's dictionary encoding, if the column has it."""
    return values.cast(values.type.value_type) if pa.types.is_dictionary(values.type) else values


def is_text(data_type: pa.DataType) -> bool:
    return data_type in (pa.string(), pa.large_string())


def holds_text(sheet: Sheet, name: str) -> bool:
    """Tells whether a column came as text, dictionary-encoded or not."""
    return is_text(decode_dictionary(sheet.raw_column(name)).type)


def as_written(sheet: Sheet, name: str) -> pa.ChunkedArray:
    """Returns any column as text, with "" for an empty value."""
    values = decode_dictionary(sheet.raw_column(name))
    try:
        if pa.types.is_floating(values.type):
            values = pc.if_else(pc.is_nan(values), None, values)
        return values.cast(pa.large_string()).fill_null("")
    except pa.ArrowException:
        raise UnusableColumn(sheet, name, f"holds {values.type}, which is neither numbers nor text") from None


def trimmed(sheet: Sheet, texts: pa.Array) -> pa.Array:
    """Takes off outer spaces, and quotes that follow a space."""
    texts = pc.utf8_trim(texts, BLANKS)
    if sheet.separator and pc.any(pc.starts_with(texts, '"')).as_py():
        return pc.replace_substring_regex(texts, r'^"\s*([^"]*?)\s*"$', r"\1")
    return texts


def gaps_to_null(sheet: Sheet, texts: pa.Array) -> pa.Array:
    """Trims texts, and puts nulls for empty ones, `NA` and its like, and the values of `missing`."""
    texts = trimmed(sheet, texts)
    gaps = pc.ascii_lower(pa.array([*GAPS, *sheet.rules.missing]))
    is_gap = pc.is_in(pc.ascii_lower(texts), gaps)
    return pc.if_else(is_gap, None, texts)


def as_nullable_text(sheet: Sheet, name: str) -> pa.ChunkedArray:
    """Returns any column as text, with nulls for its gaps."""
    return gaps_to_null(sheet, as_written(sheet, name))


def matches(texts: pa.Array, pattern: str) -> np.ndarray:
    """Marks the texts in which a regular expression is found. A null never matches."""
    return np.asarray(pc.match_substring_regex(texts, pattern).fill_null(False))
