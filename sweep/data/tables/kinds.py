"""Whether a column that no setting declares is numbers, categories or neither."""

import re

import numpy as np
import pyarrow as pa

from sweep.data.tables.encoding import Column
from sweep.data.tables.labels import BOOLEANS, Labels, labels
from sweep.data.tables.notation import CURRENCY
from sweep.data.tables.numbers import Numbers, as_numbers, first_word, numbers, word_error
from sweep.data.tables.sheet import NUMBER, Sheet, folded, is_unnamed, may_be_index
from sweep.data.tables.values import GAPS, UnfitColumn, matches, present
from sweep.settings.registry import CLASSIFICATION
from sweep.settings.values import shown

MAX_CATEGORIES = 1000
DATE = (
    r"^(\d{4}[-/.]\d\d?[-/.]\d\d?|\d{4}(-\d\d|-?Q[1-4])|\d\d?[-/. ](\d\d?|\pL{3,9})[-/. ]\d\d(\d\d)?"
    r"|\pL{3,9}\.? \d\d?,? \d{4})([ T]|$)"
)
AS_CATEGORIES = "list it in `categorical` if its values are categories"
AS_NUMBERS = "list it in `numeric` if it is a measurement"

_FEW = 20  # values that can be categories whatever they look like
_ID_NAME = re.compile(r"(?i:(.*[\W_])?id|index|row|#)|.*[a-z](Id|ID)")

# What people add to numbers: thousands marks, decimal commas, currencies, percent signs, brackets.
_DRESSED_NUMBER = r"^[\pS\pZ(+\-]*(R\$|[A-Z]{3}\pZ)?[+\-]?[.,]?\d[\d.,'’_\pZ]*([eE][+-]?\d+)?[\pS%‰)\-]*$"  # noqa: RUF001
_NUMBER_AMONG_MANY = "|".join(
    [
        rf"^((?i:{CURRENCY})\pZ?)?[+-]?\d[\d.,]*\pZ?([\pL°/²³.]{{1,8}}[23]?|\p{{Sc}})?$",  # with a unit
        r"^\D{0,8}\d+[.,]\d+\D{0,12}$",  # a fraction beside any word
        # Digits of any script, or Fortran's exponent, within any signs: ="12", '12 or [12].
        r"^[^\pL\pN#]*\p{Nd}[\p{Nd}.,\x{ff0e}\x{66b}]*([dDeE][+-]?\d+)?[^\pL\pN]*$",
    ]
)


class FewMixedValues(UnfitColumn):
    """A column with a few values, numbers and words among them. They may well be categories."""


class RowCounter(UnfitColumn):
    """A column that counts the rows, but is not named as an id is. It may be the x of a curve."""


def input_column(sheet: Sheet, name: str) -> Column | None:
    """Reads an input, or raises `UnfitColumn`. Returns None for a saved pandas index."""
    if sheet.is_listed(name, sheet.rules.categorical):
        return labels(sheet, name)
    if sheet.is_listed(name, sheet.rules.numeric):
        return numbers(sheet, name)
    column = _numbers_or_categories(sheet, name)
    if may_be_index(name) and _is_distinct(column):
        return None
    if is_unnamed(name) and not column.is_constant:
        raise UnfitColumn(sheet, name, "has no name of its own, as an index does", AS_NUMBERS)
    reason = "numbers the rows, and could give the target away if they are sorted"
    if _ID_NAME.fullmatch(name) and _is_distinct(column):
        raise UnfitColumn(sheet, name, reason, AS_NUMBERS)
    is_array = not (sheet.has_names or sheet.separator)
    if not is_array and counts_rows(column):
        raise RowCounter(sheet, name, reason, AS_NUMBERS)
    return column


def target_column(sheet: Sheet, name: str) -> Column:
    if (found := _declared_or_numbers(sheet, name)) is not None:
        return found
    if _is_mostly_numbers(*_census(sheet, name)):
        raise word_error(sheet, name, f', or add problem = "{CLASSIFICATION}"')
    return labels(sheet, name)


def is_absent(sheet: Sheet, name: str) -> np.ndarray:
    """Tells the empty cells, and among numbers or booleans also `NA` and its like."""
    if (found := as_numbers(sheet, name)) is not None:
        return found.is_missing
    column = labels(sheet, name)
    is_gap = np.array([folded(key) in GAPS for key in column.keys])
    if {*np.array(column.keys, object)[~is_gap]} <= BOOLEANS.keys():
        return is_gap[column.codes]
    return column.is_missing


def is_whole(column: Column) -> bool:
    """Tells a column of whole numbers without gaps. Its first values settle that for most."""
    return isinstance(column, Numbers) and not ((column.values[:100] % 1).any() or (column.values % 1).any())


def _numbers_or_categories(sheet: Sheet, name: str) -> Column:
    if pa.types.is_temporal(sheet.cells(name).type) and len(sheet.cells(name).unique()) > 1:
        raise UnfitColumn(sheet, name, "holds dates or times, which a network cannot use as they are")
    if (found := _declared_or_numbers(sheet, name)) is None:
        _require_words(sheet, name)
        found = labels(sheet, name)
    if isinstance(found, Labels):
        n_values = sum(map(bool, found.keys))
        if n_values > _FEW and matches(pa.array(found.spellings), DATE).mean() > 0.5:
            raise UnfitColumn(sheet, name, "holds dates", AS_CATEGORIES)
        _require_categories(sheet, name, n_values, int(np.count_nonzero(~found.is_missing)))
    return found


def _declared_or_numbers(sheet: Sheet, name: str) -> Column | None:
    is_declared = pa.types.is_dictionary(sheet.cells(name).type)
    return labels(sheet, name) if is_declared else as_numbers(sheet, name)


def _census(sheet: Sheet, name: str) -> tuple[np.ndarray, np.ndarray]:
    """How often each different text occurs, and whether it was meant as a number."""
    texts = present(sheet, name).drop_null().value_counts()
    values = texts.field("values")
    patterns = [f"^{NUMBER}$", _DRESSED_NUMBER, *[_NUMBER_AMONG_MANY] * (len(values) > _FEW)]
    return texts.field("counts").to_numpy(), matches(values, "|".join(patterns)) & ~matches(values, DATE)


def _is_mostly_numbers(counts: np.ndarray, is_number: np.ndarray) -> bool:
    return bool(2 * is_number.sum() >= len(counts) or 2 * counts[is_number].sum() >= counts.sum())


def _require_words(sheet: Sheet, name: str) -> None:
    counts, is_number = _census(sheet, name)
    if not _is_mostly_numbers(counts, is_number):
        if len(counts) > 100 * MAX_CATEGORIES:  # too many to be other spellings, and slow to compare
            _require_categories(sheet, name, len(counts), int(counts.sum()))
        return
    if len(words := counts[~is_number]) > _FEW:
        raise UnfitColumn(sheet, name, f"mixes numbers with {len(words):,} different words", AS_CATEGORIES)
    row, fix = first_word(sheet, name)
    reason = (
        f"has {shown(sheet.cells(name)[row].as_py())} in row {sheet.row_numbers[row]}, which is not a number"
    )
    are_slips = len(words) > 0 and words.max() == 1
    if are_slips or len(counts) > _FEW:
        raise UnfitColumn(sheet, name, reason, fix)
    raise FewMixedValues(sheet, name, reason, fix)


def _require_categories(sheet: Sheet, name: str, n_values: int, n_cells: int) -> None:
    if n_values > min(MAX_CATEGORIES, max(_FEW, n_cells / 2), max(4, 0.9 * n_cells)):
        reason = f"has {n_values:,} different texts in {n_cells:,} rows, as ids, names or dates do"
        raise UnfitColumn(sheet, name, reason, AS_CATEGORIES)


def _is_distinct(column: Column) -> bool:
    """Tells a column of whole numbers that are all different."""
    if not (isinstance(column, Numbers) and is_whole(column)):
        return False
    return all(len(np.unique(some)) == len(some) for some in (column.values[:1000], column.values))


def counts_rows(column: Column) -> bool:
    """Tells whole numbers that go up or down in nearly even steps, or would if the rows were sorted."""
    if not isinstance(column, Numbers) or len(column.values) < _FEW or not _is_distinct(column):
        return False
    steps = np.diff(column.values)
    n_places = np.ptp(column.values) / np.diff(np.sort(column.values)).min() + 1
    is_in_order = (steps > 0).all() or (steps < 0).all()
    return bool(n_places <= len(column.values) * (5 if is_in_order else 1.25))  # rows may have been removed
