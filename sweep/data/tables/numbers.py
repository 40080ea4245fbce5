"""Reads a column as numbers."""

import contextlib
import functools
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sweep.data.tables.notation import FORMULA_ERROR, is_ambiguous, other_mark, read_numbers, with_rules
from sweep.data.tables.reading import ValueRules
from sweep.data.tables.sheet import NUMBER, Sheet, is_number
from sweep.data.tables.values import as_nullable_text, as_written, decode_dictionary, gaps_to_null, matches
from sweep.errors import InputError
from sweep.settings.values import format_value

_MAX_MAGNITUDE = 1e100  # the squares of larger numbers, summed, could overflow
_ROUNDING = 1e-12  # relative: thousands of float64 operations stay within it
_RESIDUE_STEP = 2.0**-70  # what rounding leaves of ordinary numbers is a multiple of this
_PROBED_ROWS = 100


@dataclass(frozen=True, eq=False)
class Numbers:
    """A column of numbers."""

    values: np.ndarray  # float64; NaN where missing

    @functools.cached_property
    def is_missing(self) -> np.ndarray:
        return np.isnan(self.values)

    @functools.cached_property
    def is_constant(self) -> bool:
        """Whether all rows are alike. A column with some gaps is not, since they can be learned from."""
        if self.is_missing.any():
            return bool(self.is_missing.all())
        return equal_up_to_rounding(self.values.min(), self.values.max())

    @functools.cached_property
    def digest(self) -> str:
        canonical = np.where(self.is_missing, np.nan, self.values + 0.0)  # one kind of NaN, and no -0.0
        return hashlib.sha256(canonical.data).hexdigest()


def equal_up_to_rounding(low: float, high: float) -> bool:
    """Tells whether two numbers differ by no more than rounding, as 0.3 and 0.1 + 0.2 do."""
    # What is left of 0.1 + 0.2 - 0.3 is tiny and has few binary digits, unlike a measurement in tiny units.
    are_residues = all(abs(end) < _ROUNDING and end % _RESIDUE_STEP == 0 for end in (low, high))
    return bool(high - low <= _ROUNDING * abs(high)) or are_residues


def numbers(sheet: Sheet, name: str) -> Numbers:
    """Reads a column that must be numbers."""
    column = as_numbers(sheet, name)
    if column is None:
        raise non_number_error(sheet, name)
    return column


def as_numbers(sheet: Sheet, name: str) -> Numbers | None:
    """Reads a column as numbers. Returns None unless every value is a number or a gap."""
    is_declared = sheet.is_listed(name, sheet.rules.numeric)
    return sheet.cached(_read_column, name, is_declared)


def with_training_rules(
    sheet: Sheet, rules: ValueRules, names: Sequence[str], separator: str, decimal: str
) -> Sheet:
    """Readies new rows to be read by the rules of a table with this separator and decimal mark.

    A mark that was set for that table stands if the separator is the same and it can read these columns.
    Otherwise the mark is the one that the new rows show, or else the table's.
    """
    if rules.decimal and sheet.separator == separator:
        candidate = with_rules(sheet, rules)
        found_names = (sheet.find(name, "a column") for name in names if sheet.has(name))
        if all(as_numbers(candidate, name) is not None for name in found_names):
            return candidate
    return with_rules(sheet, rules._replace(decimal=None), decimal)


def numeric_markers(missing: Sequence[str]) -> list[float]:
    """Picks the values of `missing` that are numbers."""
    return [float(marker) for marker in missing if is_number(marker)]


def first_non_number(sheet: Sheet, name: str) -> tuple[int, str]:
    """Finds the row of the first value that is no number, and says what would make the column numbers."""
    texts = as_nullable_text(sheet, name).combine_chunks()
    is_declared = sheet.is_listed(name, sheet.rules.numeric)
    values = read_numbers(sheet, texts, any_unit=is_declared)
    row = int(_is_unparsed(texts, values, is_declared).argmax())
    text = texts[row].as_py()

    mark = other_mark(sheet.decimal)
    if is_number(text.replace(mark, ".")):
        if sheet.rules.decimal:
            return row, "write all columns with one decimal mark"
        return row, f"set decimal = {format_value(mark)} if that is the decimal mark"
    if not is_declared and read_numbers(sheet, texts[row : row + 1], any_unit=True)[0].is_valid:
        return row, "list the column in `numeric` to ignore units"
    return row, f"add {format_value(text)} to `missing` if it stands for a gap"


def non_number_error(sheet: Sheet, name: str, other_fix: str = "") -> InputError:
    """Makes the error for a column's first value that is no number."""
    row, fix = first_non_number(sheet, name)
    return sheet.error_at(name, row, f"is not a number. Correct or empty the cell, or {fix}{other_fix}.")


def _read_column(sheet: Sheet, name: str, is_declared: bool) -> Numbers | None:
    """Parses a column and applies `missing`. `is_declared` says that it is listed in `numeric`."""
    values = _parse_column(sheet, name, is_declared)
    if values is None:
        return None
    markers = numeric_markers(sheet.rules.missing)
    if markers:
        values = np.where(np.isin(values, markers), np.nan, values)
    is_huge = abs(values) > _MAX_MAGNITUDE
    if is_huge.any():
        fix = "is too large to learn from. Correct the cell, or add it to `missing` if it stands for a gap."
        raise sheet.error_at(name, is_huge.argmax(), fix)
    return Numbers(values)


def _parse_column(sheet: Sheet, name: str, is_declared: bool) -> np.ndarray | None:
    """Converts a column to float64, or returns None.

    It tries the fastest ways first: a cast of the values as they are, and then one without the gaps.
    """
    raw = decode_dictionary(sheet.raw_column(name))
    if raw.null_count == len(raw):
        return np.full(len(raw), np.nan)
    if pa.types.is_boolean(raw.type):
        return raw.cast(pa.float64()).to_numpy() if is_declared else None
    if pa.types.is_temporal(raw.type):
        return None
    if _may_cast_directly(sheet, raw.type):
        with contextlib.suppress(pa.ArrowException):
            return raw.cast(pa.float64(), safe=False).to_numpy()

    written = as_written(sheet, name)
    if not is_declared and _has_word(gaps_to_null(sheet, written[:_PROBED_ROWS])):
        return None
    texts = gaps_to_null(sheet, written)
    has_points = pa.types.is_decimal(raw.type) or sheet.decimal != ","
    values = _parse_texts(sheet, texts, is_declared, has_points)
    if values is None:
        return None
    ambiguous = is_ambiguous(sheet, texts)
    if ambiguous.any():
        fault = "could be thousands or a fraction, and no other cell tells"
        raise sheet.error_at(name, ambiguous.argmax(), f'{fault}. Set decimal = "." or decimal = ",".')
    return values


def _may_cast_directly(sheet: Sheet, data_type: pa.DataType) -> bool:
    """Tells whether Arrow's cast to float64, if it succeeds, gives the right numbers."""
    if pa.types.is_integer(data_type) or pa.types.is_floating(data_type):
        return True
    # Arrow's cast of a decimal can miss the nearest float, which the same digits in a file would give.
    if pa.types.is_decimal(data_type) or pa.types.is_binary(data_type):
        return False
    return sheet.decimal == "." or (not sheet.decimal and sheet.separator != ";")


def _parse_texts(
    sheet: Sheet, texts: pa.ChunkedArray, is_declared: bool, has_points: bool
) -> np.ndarray | None:
    """Converts texts, with nulls for gaps, to float64. Returns None if any is no number."""
    with contextlib.suppress(pa.ArrowInvalid):
        castable = texts
        if not has_points:
            # Among decimal commas, a point groups thousands, and must spoil this cast.
            castable = pc.replace_substring(castable, ".", "'")
            castable = pc.replace_substring(castable, ",", ".")
        return castable.cast(pa.float64()).to_numpy()
    # Each different text is read once, after a look at the first few.
    for sample in (texts[:_PROBED_ROWS], texts):
        encoded = sample.combine_chunks().dictionary_encode()
        values = read_numbers(sheet, encoded.dictionary, any_unit=is_declared)
        if _is_unparsed(encoded.dictionary, values, is_declared).any():
            return None
    return values.take(encoded.indices).to_numpy(zero_copy_only=False)


def _has_word(texts: pa.Array) -> bool:
    """Tells whether any text has no digit, and is not an infinity either."""
    may_be_number = matches(texts, rf"\d|^{NUMBER}$")
    return bool((~may_be_number & np.asarray(texts.is_valid())).any())


def _is_unparsed(texts: pa.Array, values: pa.Array, is_declared: bool) -> np.ndarray:
    """Marks the texts that gave no number and are no gap.

    In a column listed in `numeric`, a text without a digit is a gap, and so is a formula's error.
    """
    is_unparsed = np.asarray(pc.and_(texts.is_valid(), values.is_null()))
    if is_declared:
        return is_unparsed & matches(texts, r"\pN") & ~matches(texts, FORMULA_ERROR)
    return is_unparsed
