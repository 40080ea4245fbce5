"""A column's cells as numbers or as labels."""

import contextlib
import functools
import hashlib
import json
from dataclasses import dataclass
from decimal import Context
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sweep.errors import InputError
from sweep.settings.values import shown
from sweep.tables.sheet import BLANKS, NUMBER, Sheet, folded, is_number

BOOLEANS = {"false": "0", "true": "1"}

_LARGEST = 1e100  # the squares of larger numbers, summed, could overflow
_MISSING = ("", "na", "n/a", "#n/a", "<na>", "nan", "?", "null", "none")
_THOUSANDS = r"^([+-]?[1-9]\d?\d?)\.(\d{3})$"
_EXACT = Context(prec=1000)


class UnfitColumn(InputError):
    """A column that cannot be learned from."""

    def __init__(self, sheet: Sheet, column: str, reason: str, *, may_be_categories: bool = False) -> None:
        super().__init__(f"{sheet.name}: {shown(column)} {reason}.")
        self.column, self.reason, self.may_be_categories = column, reason, may_be_categories


@dataclass(frozen=True, eq=False)
class Numbers:
    values: np.ndarray  # float64; NaN where missing

    @functools.cached_property
    def is_missing(self) -> np.ndarray:
        return np.isnan(self.values)

    @functools.cached_property
    def is_constant(self) -> bool:
        return bool(self.is_missing.all() or (self.values == self.values[0]).all())

    @functools.cached_property
    def digest(self) -> str:
        return hashlib.sha256(np.where(self.is_missing, np.nan, self.values + 0.0).data).hexdigest()


@dataclass(frozen=True, eq=False)
class Labels:
    codes: np.ndarray  # indexes into `keys`
    keys: list[str]  # in order, each in the one form that all its spellings share; "" for an empty cell
    spellings: list[str]  # the commonest of each

    @property
    def is_missing(self) -> np.ndarray:
        return np.array([not key for key in self.keys], bool)[self.codes]

    @property
    def is_constant(self) -> bool:
        return len(self.keys) < 2

    @functools.cached_property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps(self.keys).encode() + self.codes.tobytes()).hexdigest()

    def codes_in(self, keys: list[str]) -> np.ndarray:
        """Each cell's index among other keys, or -1. An array of numbers holds booleans as 0 and 1."""
        place = {key: index for index, key in enumerate(keys)}
        place = {BOOLEANS[key]: index for key, index in place.items() if key in BOOLEANS} | place
        return np.array([place.get(key, -1) for key in self.keys], np.int32)[self.codes]


Column = Numbers | Labels


def numbers(sheet: Sheet, name: str) -> Numbers:
    """A column that must be numbers."""
    found = as_numbers(sheet, name)
    if found is None:
        raise first_word(sheet, name, "")
    return found


def labels(sheet: Sheet, name: str) -> Labels:
    """Any column as labels."""
    if (name, Labels) not in sheet.parsed:
        encoded = _text(sheet, name).combine_chunks().dictionary_encode()
        texts, codes = encoded.dictionary.to_pylist(), encoded.indices.to_numpy()
        own = [_key(text, sheet.decimal) for text in texts]
        rarest_first = np.argsort(-np.bincount(codes, minlength=len(texts)), kind="stable")[::-1]
        spelling = {own[index]: texts[index] for index in rarest_first}
        keys = sorted(spelling, key=lambda key: (0, float(key), key) if is_number(key) else (1, 0, key))
        unsorted = Labels(codes, own, texts)
        sheet.parsed[name, Labels] = Labels(unsorted.codes_in(keys), keys, [spelling[key] for key in keys])
    return sheet.parsed[name, Labels]


def typed(sheet: Sheet, name: str, column: Labels) -> list[Any]:
    """Labels as the values that a reader of this table would have: numbers, booleans or text."""
    if sheet.separator or not is_text(plain(sheet.cells(name)).type):
        if {*column.keys} <= BOOLEANS.keys():
            return [key == "true" for key in column.keys]
        for kind in (int, float) if all(map(is_number, column.keys)) else ():
            with contextlib.suppress(ValueError):
                return [*map(kind, column.keys)]
    return column.spellings


def is_absent(sheet: Sheet, name: str) -> np.ndarray:
    """Empty cells, and among numbers or booleans also `NA` and its like."""
    if (found := as_numbers(sheet, name)) is not None:
        return found.is_missing
    column = labels(sheet, name)
    if {*column.keys} - {*_MISSING} <= BOOLEANS.keys():
        return column.codes_in([*_MISSING]) >= 0
    return column.is_missing


def as_numbers(sheet: Sheet, name: str) -> Numbers | None:
    """None unless every cell is a number or missing."""
    if (name, Numbers) not in sheet.parsed:
        values = _parse(sheet, name)
        if values is not None and (is_huge := abs(values) > _LARGEST).any():
            fix = "is too large to learn from. Correct the cell, or empty it to have it count as missing."
            raise sheet.cell_error(name, is_huge.argmax(), fix)
        sheet.parsed[name, Numbers] = None if values is None else Numbers(values)
    return sheet.parsed[name, Numbers]


def _parse(sheet: Sheet, name: str) -> np.ndarray | None:
    cells = plain(sheet.cells(name))
    if cells.null_count == len(cells):
        return np.full(len(cells), np.nan)
    if pa.types.is_boolean(cells.type) or pa.types.is_temporal(cells.type):
        return None
    # Arrow's cast of a decimal can miss the nearest float, which the same digits in a file would give.
    if not (_may_mark_thousands(sheet) or pa.types.is_binary(cells.type) or pa.types.is_decimal(cells.type)):
        with contextlib.suppress(pa.ArrowException):
            return cells.cast(pa.float64(), safe=False).to_numpy()
    with contextlib.suppress(pa.ArrowInvalid):
        return _with_points(sheet, present(sheet, name)).cast(pa.float64()).to_numpy()
    return None


def first_word(sheet: Sheet, name: str, otherwise: str) -> InputError:
    """Names the first cell that is no number. `otherwise` is a further fix."""
    texts = _with_points(sheet, present(sheet, name))
    row = (~matches(texts, f"^{NUMBER}$") & texts.is_valid().to_numpy()).argmax()
    example = "1234,5, like the rest of the file" if sheet.decimal == "," else "1234.5"
    if not sheet.decimal and matches(texts[row : row + 1], r"^[+-]?\d+'\d+$").all():
        fix = "Write thousands without a mark, or save the file with commas as separators."
        return sheet.cell_error(
            name, row, f"could be thousands or a fraction, and no other cell tells. {fix}"
        )
    return sheet.cell_error(
        name,
        row,
        f"is not a plain number such as {example}. Correct or empty the cell, remove the row if it holds "
        f"units or totals{otherwise}.",
    )


def _may_mark_thousands(sheet: Sheet) -> bool:
    """Spreadsheets separate with semicolons where a point marks thousands."""
    return sheet.decimal == "," or (not sheet.decimal and sheet.separator == ";")


def _with_points(sheet: Sheet, texts: pa.ChunkedArray) -> pa.ChunkedArray:
    """Decimal commas become points, and a point that may mark thousands spoils its number."""
    if sheet.decimal == ",":
        return pc.replace_substring(pc.replace_substring(texts, ".", "'"), ",", ".")
    return pc.replace_substring_regex(texts, _THOUSANDS, r"\1'\2") if _may_mark_thousands(sheet) else texts


def plain(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    return cells.cast(cells.type.value_type) if pa.types.is_dictionary(cells.type) else cells


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string())


def _text(sheet: Sheet, name: str) -> pa.ChunkedArray:
    cells = plain(sheet.cells(name))
    try:
        if pa.types.is_floating(cells.type):
            cells = pc.if_else(pc.is_nan(cells), None, cells)
        texts = pc.utf8_trim(cells.cast(pa.large_string()), BLANKS).fill_null("")
        if sheet.separator and pc.any(pc.starts_with(texts, '"')).as_py():  # quotes that follow a space
            texts = pc.replace_substring_regex(texts, r'^"\s*([^"]*?)\s*"$', r"\1")
        return texts
    except pa.ArrowException:
        raise UnfitColumn(sheet, name, f"holds {cells.type}, which is neither numbers nor text") from None


def present(sheet: Sheet, name: str) -> pa.ChunkedArray:
    """A column as text, with nulls for empty cells, `NA` and its like."""
    texts = _text(sheet, name)
    return pc.if_else(pc.is_in(pc.ascii_lower(texts), pa.array(_MISSING)), None, texts)


def matches(texts: pa.Array, pattern: str) -> np.ndarray:
    return np.asarray(pc.match_substring_regex(texts, pattern).fill_null(False))


def _key(text: str, decimal: str) -> str:
    """1, 1.0 and 01 are one label, since a reader may make any of them of the same cell."""
    number = text.replace(",", ".") if decimal == "," else text
    if is_number(number):
        with contextlib.suppress(ArithmeticError):
            value = _EXACT.create_decimal(number).normalize(_EXACT)
            return f"{_EXACT.plus(value):f}" if abs(value.adjusted()) < 40 else str(value)
    return folded(text)
