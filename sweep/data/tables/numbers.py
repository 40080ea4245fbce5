"""A column as numbers."""

import contextlib
import functools
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sweep.data.tables.notation import FORMULA_ERROR, is_ambiguous, read_numbers, with_rules
from sweep.data.tables.reading import ValueRules
from sweep.data.tables.sheet import NUMBER, Sheet, is_number
from sweep.data.tables.values import as_written, matches, plain, present, without_gaps
from sweep.errors import InputError
from sweep.settings.values import shown

_LARGEST = 1e100  # the squares of larger numbers, summed, could overflow
_ROUNDING = 1e-12  # relative: thousands of float64 operations stay within it
_PROBED_ROWS = 100


@dataclass(frozen=True, eq=False)
class Numbers:
    values: np.ndarray  # float64; NaN where missing

    @functools.cached_property
    def is_missing(self) -> np.ndarray:
        return np.isnan(self.values)

    @functools.cached_property
    def is_constant(self) -> bool:
        if self.is_missing.any():
            return bool(self.is_missing.all())
        return is_flat(self.values.min(), self.values.max())

    @functools.cached_property
    def digest(self) -> str:
        return hashlib.sha256(np.where(self.is_missing, np.nan, self.values + 0.0).data).hexdigest()


def is_flat(low: float, high: float) -> bool:
    """Tells whether two numbers differ by no more than rounding, as 0.3 and 0.1 + 0.2 do."""
    # What is left of 0.1 + 0.2 - 0.3 is tiny and has few binary digits, unlike a measurement in tiny units.
    are_residues = all(abs(end) < _ROUNDING and end % 2.0**-70 == 0 for end in (low, high))
    return bool(high - low <= _ROUNDING * abs(high)) or are_residues


def numbers(sheet: Sheet, name: str) -> Numbers:
    """Reads a column that must be numbers."""
    found = as_numbers(sheet, name)
    if found is None:
        raise word_error(sheet, name)
    return found


def as_numbers(sheet: Sheet, name: str) -> Numbers | None:
    """Reads a column as numbers. Returns None unless every cell is a number or a gap."""
    return sheet.remembered(_numbers, name, sheet.is_listed(name, sheet.rules.numeric))


def like_training(
    sheet: Sheet, rules: ValueRules, names: Sequence[str], separator: str, decimal: str
) -> Sheet:
    """Readies new rows to be read by the rules of a table with this separator and decimal mark.

    A mark that was set for that table stands if the separator is the same and it can read these columns.
    Otherwise the mark is the one that the new rows show, or else the table's.
    """
    if rules.decimal and sheet.separator == separator:
        ruled = with_rules(sheet, rules)
        if all(as_numbers(ruled, sheet.find(name, "a column")) for name in filter(sheet.has, names)):
            return ruled
    return with_rules(sheet, rules._replace(decimal=None), decimal)


def marked_numbers(missing: Sequence[str]) -> list[float]:
    """Picks the values of `missing` that are numbers."""
    return [float(marker) for marker in missing if is_number(marker)]


def first_word(sheet: Sheet, name: str) -> tuple[int, str]:
    """Finds the first cell that is no number, and says what would make the column numbers."""
    texts = present(sheet, name).combine_chunks()
    is_declared = sheet.is_listed(name, sheet.rules.numeric)
    row = int(_words(texts, read_numbers(sheet, texts, any_unit=is_declared), is_declared).argmax())
    word, other_mark = texts[row].as_py(), "." if sheet.decimal == "," else ","
    if is_number(word.replace(other_mark, ".")):
        if sheet.rules.decimal:
            return row, "write all columns with one decimal mark"
        return row, f"set decimal = {shown(other_mark)} if that is the decimal mark"
    gap = f"add {shown(word)} to `missing` if it stands for a gap"
    has_unit = not is_declared and read_numbers(sheet, texts[row : row + 1], any_unit=True)[0].is_valid
    return row, "list the column in `numeric` to ignore units" if has_unit else gap


def word_error(sheet: Sheet, name: str, other_fix: str = "") -> InputError:
    """Makes the refusal of a column's first cell that is no number."""
    row, fix = first_word(sheet, name)
    return sheet.cell_error(name, row, f"is not a number. Correct or empty the cell, or {fix}{other_fix}.")


def _numbers(sheet: Sheet, name: str, is_declared: bool) -> Numbers | None:
    values = _parse(sheet, name, is_declared)
    if values is None:
        return None
    if markers := marked_numbers(sheet.rules.missing):
        values = np.where(np.isin(values, markers), np.nan, values)
    if (is_huge := abs(values) > _LARGEST).any():
        fix = "is too large to learn from. Correct the cell, or add it to `missing` if it stands for a gap."
        raise sheet.cell_error(name, is_huge.argmax(), fix)
    return Numbers(values)


def _parse(sheet: Sheet, name: str, is_declared: bool) -> np.ndarray | None:
    """Tries the fastest ways first: the cells as they are, and then plain numbers among gaps."""
    cells = plain(sheet.cells(name))
    if cells.null_count == len(cells):
        return np.full(len(cells), np.nan)
    if pa.types.is_boolean(cells.type):
        return cells.cast(pa.float64()).to_numpy() if is_declared else None
    if pa.types.is_temporal(cells.type):
        return None
    # Arrow's cast of a decimal can miss the nearest float, which the same digits in a file would give.
    is_typed = pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type)
    has_points = sheet.decimal == "." or (not sheet.decimal and sheet.separator != ";")
    if is_typed or (has_points and not (pa.types.is_binary(cells.type) or pa.types.is_decimal(cells.type))):
        with contextlib.suppress(pa.ArrowException):
            return cells.cast(pa.float64(), safe=False).to_numpy()
    written = as_written(sheet, name)
    if not is_declared and _has_no_digit(without_gaps(sheet, written[:_PROBED_ROWS])):
        return None
    texts = without_gaps(sheet, written)
    values = _parse_texts(sheet, texts, is_declared, pa.types.is_decimal(cells.type) or sheet.decimal != ",")
    if values is not None and (ambiguous := is_ambiguous(sheet, texts)).any():
        fault = "could be thousands or a fraction, and no other cell tells"
        raise sheet.cell_error(name, ambiguous.argmax(), f'{fault}. Set decimal = "." or decimal = ",".')
    return values


def _parse_texts(
    sheet: Sheet, texts: pa.ChunkedArray, is_declared: bool, has_points: bool
) -> np.ndarray | None:
    with contextlib.suppress(pa.ArrowInvalid):
        # Among decimal commas, a point groups thousands, and must spoil this cast.
        plain_texts = (
            texts if has_points else pc.replace_substring(pc.replace_substring(texts, ".", "'"), ",", ".")
        )
        return plain_texts.cast(pa.float64()).to_numpy()
    # Each different text is read once, after a look at the first few.
    for some in (texts[:_PROBED_ROWS], texts):
        encoded = some.combine_chunks().dictionary_encode()
        values = read_numbers(sheet, encoded.dictionary, any_unit=is_declared)
        if _words(encoded.dictionary, values, is_declared).any():
            return None
    return values.take(encoded.indices).to_numpy(zero_copy_only=False)


def _has_no_digit(texts: pa.Array) -> bool:
    return bool((~matches(texts, rf"\d|^{NUMBER}$") & np.asarray(texts.is_valid())).any())


def _words(texts: pa.Array, values: pa.Array, is_declared: bool) -> np.ndarray:
    """Tells the texts that were not read. In a column listed in `numeric`, one without a digit is a gap."""
    is_unread = np.asarray(pc.and_(texts.is_valid(), values.is_null()))
    return is_unread & matches(texts, r"\pN") & ~matches(texts, FORMULA_ERROR) if is_declared else is_unread
