"""A column's cells as numbers or as labels, and which of the two they are."""

from __future__ import annotations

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
from sweep.settings.registry import CLASSIFICATION
from sweep.settings.values import shown
from sweep.tables.sheet import NUMBER, Sheet, folded, is_number

MAX_CATEGORIES = 1000
BOOLEANS = {"false": "0", "true": "1"}

_LARGEST = 1e100  # the squares of larger numbers, summed, could overflow
_MISSING = pa.array(["", "na", "n/a", "#n/a", "<na>", "nan", "?", "null", "none"])
# What people add to numbers: thousands marks, decimal commas, currencies, percent signs, brackets.
_DRESSED_NUMBER = r"^[\pS\pZ(+\-]*(R\$|[A-Z]{3}\pZ)?[+\-]?[.,]?\d[\d.,'’_\pZ]*([eE][+-]?\d+)?[\pS%‰)\-]*$"  # noqa: RUF001
# In a column of many values, also a unit, a currency's name, or any word beside a fraction.
_CURRENCY = r"(\pL{0,3}\p{Sc}|(?i:rs|rp|rm|kr|z\x{142}|fr|chf|usd|eur|gbp|inr|jpy)\.?)"
_NUMBER_WITH_UNIT = (
    rf"^({_CURRENCY}\pZ?)?[+-]?\d[\d.,]*\pZ?([\pL°/²³.]{{1,8}}[23]?)?$|^\D{{0,8}}\d+[.,]\d+\D{{0,12}}$"
)
_THOUSANDS = r"^([+-]?[1-9]\d?\d?)\.(\d{3})$"
_DATE = (
    r"^(\d{4}[-/.]\d\d?[-/.]\d\d?|\d{4}(-\d\d|Q[1-4])|\d\d?[-/. ](\d\d?|\pL{3,9})[-/. ]\d\d(\d\d)?)([ T]|$)"
)
_FEW = 20  # values that can be categories whatever they look like
_EXACT = Context(prec=1000)


class UnfitColumn(InputError):
    """A column that cannot be an input. Dropping it is the fix."""

    def __init__(self, sheet: Sheet, column: str, reason: str, *, may_be_categories: bool = False) -> None:
        other = ", or list it in `categorical` if its values are categories" * may_be_categories
        super().__init__(f"{sheet.name}: {shown(column)} {reason}. Add drop = [{shown(column)}]{other}.")
        self.column, self.reason = column, reason


class FewMixedValues(InputError):
    """A column with a few values, numbers and words among them. They may well be categories."""

    def __init__(self, cause: InputError, column: str) -> None:
        super().__init__(*cause.args)
        self.column = column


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
    found = _as_numbers(sheet, name)
    if found is None:
        raise _first_word(sheet, name, "")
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


def numbers_or_labels(sheet: Sheet, name: str, *, is_input: bool) -> Column:
    """Labels if it is mostly words, or was stored as categories."""
    if pa.types.is_dictionary(sheet.cells(name).type):
        return labels(sheet, name)
    if (found := _as_numbers(sheet, name)) is not None:
        return found
    texts = _present(_text(sheet, name)).drop_null().value_counts()
    values, counts = texts.field("values"), texts.field("counts").to_numpy()
    is_numeric = _matches(values, f"^{NUMBER}$") | _matches(values, _DRESSED_NUMBER)
    is_numeric |= _matches(values, _NUMBER_WITH_UNIT) & (len(values) > _FEW)
    is_numeric &= ~_matches(values, _DATE)
    if 2 * is_numeric.sum() >= len(values) or 2 * counts[is_numeric].sum() >= counts.sum():
        if not is_input:
            raise _first_word(sheet, name, f', or add problem = "{CLASSIFICATION}"')
        if (n_words := (~is_numeric).sum()) > _FEW:
            raise UnfitColumn(
                sheet, name, f"mixes numbers with {n_words:,} different words", may_be_categories=True
            )
        error = _first_word(sheet, name, ", or list the column in `categorical` or `drop`")
        raise FewMixedValues(error, name) if len(values) <= _FEW else error
    return labels(sheet, name)


def input_column(sheet: Sheet, name: str) -> Column:
    """A column that was not declared as anything."""
    kind = sheet.cells(name).type
    if pa.types.is_temporal(kind) and len(sheet.cells(name).unique()) > 1:
        raise UnfitColumn(sheet, name, "holds dates or times, which a network cannot use as they are")
    column = numbers_or_labels(sheet, name, is_input=True)
    if isinstance(column, Labels):
        n_values, n_cells = sum(map(bool, column.keys)), np.count_nonzero(~column.is_missing)
        if n_values > min(MAX_CATEGORIES, max(_FEW, n_cells / 2), max(4, 0.9 * n_cells)):
            reason = f"has {n_values:,} different texts in {n_cells:,} rows, as ids, names or dates do"
            raise UnfitColumn(sheet, name, reason, may_be_categories=True)
        if n_values > _FEW and _matches(pa.array(column.spellings), _DATE).mean() > 0.5:
            raise UnfitColumn(sheet, name, "holds dates", may_be_categories=True)
    return column


def typed(sheet: Sheet, name: str, column: Labels) -> list[Any]:
    """Labels as the values that a reader of this table would have: numbers, booleans or text."""
    if sheet.separator or not _is_text(_plain(sheet.cells(name)).type):
        if {*column.keys} <= BOOLEANS.keys():
            return [key == "true" for key in column.keys]
        for kind in (int, float) if all(map(is_number, column.keys)) else ():
            with contextlib.suppress(ValueError):
                return [*map(kind, column.keys)]
    return column.spellings


def is_absent(sheet: Sheet, name: str) -> np.ndarray:
    """Empty cells, and in a column of numbers also `NA` and its like."""
    found = _as_numbers(sheet, name)
    return (labels(sheet, name) if found is None else found).is_missing


def _as_numbers(sheet: Sheet, name: str) -> Numbers | None:
    if (name, Numbers) not in sheet.parsed:
        values = _parse(sheet, name)
        if values is not None and (is_huge := abs(values) > _LARGEST).any():
            fix = "is too large to learn from. Correct the cell, or empty it to have it count as missing."
            raise sheet.cell_error(name, is_huge.argmax(), fix)
        sheet.parsed[name, Numbers] = None if values is None else Numbers(values)
    return sheet.parsed[name, Numbers]


def _parse(sheet: Sheet, name: str) -> np.ndarray | None:
    cells = _plain(sheet.cells(name))
    if pa.types.is_boolean(cells.type) or pa.types.is_temporal(cells.type):
        return None
    if not (_may_mark_thousands(sheet) or pa.types.is_binary(cells.type)):
        with contextlib.suppress(pa.ArrowException):
            return cells.cast(pa.float64(), safe=False).to_numpy()
    with contextlib.suppress(pa.ArrowInvalid):
        return _with_points(sheet, _present(_text(sheet, name))).cast(pa.float64()).to_numpy()
    return None


def _first_word(sheet: Sheet, name: str, otherwise: str) -> InputError:
    texts = _with_points(sheet, _present(_text(sheet, name)))
    row = (~_matches(texts, f"^{NUMBER}$") & texts.is_valid().to_numpy()).argmax()
    plain = "1234,5, like the rest of the file" if sheet.decimal == "," else "1234.5"
    if not sheet.decimal and _matches(texts[row : row + 1], r"^[+-]?\d+'\d+$").all():
        fix = "Write thousands without a mark, or save the file with commas as separators."
        return sheet.cell_error(
            name, row, f"could be thousands or a fraction, and no other cell tells. {fix}"
        )
    return sheet.cell_error(
        name,
        row,
        f"is not a plain number such as {plain}. Correct or empty the cell, remove the row if it holds "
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


def _plain(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    return cells.cast(cells.type.value_type) if pa.types.is_dictionary(cells.type) else cells


def _is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string())


def _text(sheet: Sheet, name: str) -> pa.ChunkedArray:
    cells = _plain(sheet.cells(name))
    try:
        if pa.types.is_floating(cells.type):
            cells = pc.if_else(pc.is_nan(cells), None, cells)
        texts = pc.utf8_trim_whitespace(cells.cast(pa.large_string())).fill_null("")
        if sheet.separator and pc.any(pc.starts_with(texts, '"')).as_py():  # quotes that follow a space
            texts = pc.replace_substring_regex(texts, r'^"\s*([^"]*?)\s*"$', r"\1")
        return texts
    except pa.ArrowException:
        raise UnfitColumn(sheet, name, f"holds {cells.type}, which is neither numbers nor text") from None


def _present(texts: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.if_else(pc.is_in(pc.ascii_lower(texts), _MISSING), None, texts)


def _matches(texts: pa.Array, pattern: str) -> np.ndarray:
    return np.asarray(pc.match_substring_regex(texts, pattern).fill_null(False))


def _key(text: str, decimal: str) -> str:
    """1, 1.0 and 01 are one label, since a reader may make any of them of the same cell."""
    number = text.replace(",", ".") if decimal == "," else text
    if is_number(number):
        with contextlib.suppress(ArithmeticError):
            value = _EXACT.create_decimal(number).normalize(_EXACT)
            return f"{_EXACT.plus(value):f}" if abs(value.adjusted()) < 40 else str(value)
    return folded(text)
