"""Infers whether a column holds numbers, categories or neither, where no setting says so."""

import re

import numpy as np
import pyarrow as pa

from sweep.data.tables.encoding import Column
from sweep.data.tables.labels import BOOLEANS, Labels, labels
from sweep.data.tables.notation import CURRENCY
from sweep.data.tables.numbers import Numbers, as_numbers, first_non_number, non_number_error, numbers
from sweep.data.tables.sheet import NUMBER, Sheet, folded, is_unnamed, may_be_index
from sweep.data.tables.values import GAPS, UnusableColumn, as_nullable_text, matches
from sweep.settings.registry import CLASSIFICATION
from sweep.settings.values import format_value

MAX_CATEGORIES = 1000
DATE = (
    r"^(\d{4}[-/.]\d\d?[-/.]\d\d?|\d{4}(-\d\d|-?Q[1-4])|\d\d?[-/. ](\d\d?|\pL{3,9})[-/. ]\d\d(\d\d)?"
    r"|\pL{3,9}\.? \d\d?,? \d{4})([ T]|$)"
)

_CATEGORICAL_HINT = "list it in `categorical` if its values are categories"
_NUMERIC_HINT = "list it in `numeric` if it is a measurement"

_FEW_VALUES = 20  # so many different values can be categories whatever they look like
_ID_NAME = re.compile(r"(?i:(.*[\W_])?id|index|row|#)|.*[a-z](Id|ID)")

# Rows may have been removed, so a row counter may span this many positions for each row that is left.
_MAX_SPAN_IN_ORDER = 5
_MAX_SPAN_SHUFFLED = 1.25

# What people add to numbers: thousands marks, decimal commas, currencies, percent signs, brackets.
_FORMATTED_NUMBER = r"^[\pS\pZ(+\-]*(R\$|[A-Z]{3}\pZ)?[+\-]?[.,]?\d[\d.,'’_\pZ]*([eE][+-]?\d+)?[\pS%‰)\-]*$"  # noqa: RUF001
# In a column of few different texts, these may be categories.
_LOOSE_NUMBER = "|".join(
    [
        rf"^((?i:{CURRENCY})\pZ?)?[+-]?\d[\d.,]*\pZ?([\pL°/²³.]{{1,8}}[23]?|\p{{Sc}})?$",  # with a unit
        r"^\D{0,8}\d+[.,]\d+\D{0,12}$",  # a fraction beside any word
        # Digits of any script, or Fortran's exponent, within any signs: ="12", '12 or [12].
        r"^[^\pL\pN#]*\p{Nd}[\p{Nd}.,\x{ff0e}\x{66b}]*([dDeE][+-]?\d+)?[^\pL\pN]*$",
    ]
)


class FewMixedValues(UnusableColumn):
    """A column with a few values, numbers and words among them. They may well be categories."""


class RowCounter(UnusableColumn):
    """A column that counts the rows, but is not named as an id is. It may be the x of a curve."""


def input_column(sheet: Sheet, name: str) -> Column | None:
    """Reads an input, or raises `UnusableColumn`. Returns None for a saved pandas index."""
    if sheet.is_listed(name, sheet.rules.categorical):
        return labels(sheet, name)
    if sheet.is_listed(name, sheet.rules.numeric):
        return numbers(sheet, name)
    column = _infer_column(sheet, name)
    if may_be_index(name) and _holds_distinct_integers(column):
        return None
    if is_unnamed(name) and not column.is_constant:
        raise UnusableColumn(sheet, name, "has no name of its own, as an index does", _NUMERIC_HINT)
    reason = "numbers the rows, and could give the target away if they are sorted"
    if _ID_NAME.fullmatch(name) and _holds_distinct_integers(column):
        raise UnusableColumn(sheet, name, reason, _NUMERIC_HINT)
    if not sheet.is_array and counts_rows(column):
        raise RowCounter(sheet, name, reason, _NUMERIC_HINT)
    return column


def target_column(sheet: Sheet, name: str) -> Column:
    """Reads a target as numbers or labels. One that is mostly numbers, but not all, is refused."""
    column = _typed_labels_or_numbers(sheet, name)
    if column is not None:
        return column
    counts, is_numeric = _count_texts(sheet, name)
    if _is_mostly_numbers(counts, is_numeric):
        raise non_number_error(sheet, name, f', or add problem = "{CLASSIFICATION}"')
    return labels(sheet, name)


def is_absent(sheet: Sheet, name: str) -> np.ndarray:
    """Marks a column's empty values, and among numbers or booleans also `NA` and its like."""
    numeric = as_numbers(sheet, name)
    if numeric is not None:
        return numeric.is_missing
    column = labels(sheet, name)
    is_gap = np.array([folded(key) in GAPS for key in column.keys])
    other_keys = set(np.array(column.keys, object)[~is_gap])
    if other_keys <= BOOLEANS.keys():
        return is_gap[column.codes]
    return column.is_missing


def is_whole(column: Column) -> bool:
    """Tells whether a column holds whole numbers, without gaps."""
    if not isinstance(column, Numbers):
        return False
    if (column.values[:100] % 1).any():  # the first values settle it for most columns
        return False
    return not (column.values % 1).any()


def counts_rows(column: Column) -> bool:
    """Tells whether whole numbers go up or down in nearly even steps, or would if the rows were sorted."""
    if not isinstance(column, Numbers):
        return False
    values = column.values
    if len(values) < _FEW_VALUES or not _holds_distinct_integers(column):
        return False
    smallest_step = np.diff(np.sort(values)).min()
    n_positions = np.ptp(values) / smallest_step + 1
    steps = np.diff(values)
    is_in_order = (steps > 0).all() or (steps < 0).all()
    max_span = _MAX_SPAN_IN_ORDER if is_in_order else _MAX_SPAN_SHUFFLED
    return bool(n_positions <= len(values) * max_span)


def _infer_column(sheet: Sheet, name: str) -> Column:
    """Reads an undeclared input as numbers or categories. Dates and free text are refused."""
    if pa.types.is_temporal(sheet.raw_column(name).type) and len(sheet.raw_column(name).unique()) > 1:
        raise UnusableColumn(sheet, name, "holds dates or times, which a network cannot use as they are")
    column = _typed_labels_or_numbers(sheet, name)
    if column is None:
        _require_mostly_words(sheet, name)
        column = labels(sheet, name)
    if isinstance(column, Labels):
        n_distinct = sum(1 for key in column.keys if key)
        if n_distinct > _FEW_VALUES and matches(pa.array(column.spellings), DATE).mean() > 0.5:
            raise UnusableColumn(sheet, name, "holds dates", _CATEGORICAL_HINT)
        n_present = int(np.count_nonzero(~column.is_missing))
        _require_few_categories(sheet, name, n_distinct, n_present)
    return column


def _typed_labels_or_numbers(sheet: Sheet, name: str) -> Column | None:
    """Reads a column of a categorical type as labels, and any other as numbers. None if it is neither."""
    is_categorical = pa.types.is_dictionary(sheet.raw_column(name).type)
    return labels(sheet, name) if is_categorical else as_numbers(sheet, name)


def _count_texts(sheet: Sheet, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Returns how often each different text occurs, and whether it was meant as a number."""
    value_counts = as_nullable_text(sheet, name).drop_null().value_counts()
    texts = value_counts.field("values")
    patterns = [f"^{NUMBER}$", _FORMATTED_NUMBER]
    if len(texts) > _FEW_VALUES:
        patterns.append(_LOOSE_NUMBER)
    is_numeric = matches(texts, "|".join(patterns)) & ~matches(texts, DATE)
    return value_counts.field("counts").to_numpy(), is_numeric


def _is_mostly_numbers(counts: np.ndarray, is_numeric: np.ndarray) -> bool:
    """Tells whether at least half of the different texts, or half of the rows, are numbers."""
    return bool(2 * is_numeric.sum() >= len(counts) or 2 * counts[is_numeric].sum() >= counts.sum())


def _require_mostly_words(sheet: Sheet, name: str) -> None:
    """Refuses a column that could not be read as numbers, although it mostly holds them."""
    counts, is_numeric = _count_texts(sheet, name)
    if not _is_mostly_numbers(counts, is_numeric):
        if len(counts) > 100 * MAX_CATEGORIES:  # too many to be other spellings, and slow to compare
            _require_few_categories(sheet, name, len(counts), int(counts.sum()))
        return
    word_counts = counts[~is_numeric]
    if len(word_counts) > _FEW_VALUES:
        reason = f"mixes numbers with {len(word_counts):,} different words"
        raise UnusableColumn(sheet, name, reason, _CATEGORICAL_HINT)
    row, fix = first_non_number(sheet, name)
    value = sheet.raw_column(name)[row].as_py()
    reason = f"has {format_value(value)} in row {sheet.row_numbers[row]}, which is not a number"
    are_typos = len(word_counts) > 0 and word_counts.max() == 1
    if are_typos or len(counts) > _FEW_VALUES:
        raise UnusableColumn(sheet, name, reason, fix)
    raise FewMixedValues(sheet, name, reason, fix)


def _require_few_categories(sheet: Sheet, name: str, n_distinct: int, n_present: int) -> None:
    """Refuses a column whose texts are too many, or repeat too seldom, to be categories."""
    seldom_repeat = n_distinct > max(_FEW_VALUES, n_present / 2)
    hardly_ever_repeat = n_distinct > max(4, 0.9 * n_present)  # which tells even in a tiny table
    if n_distinct > MAX_CATEGORIES or seldom_repeat or hardly_ever_repeat:
        reason = f"has {n_distinct:,} different texts in {n_present:,} rows, as ids, names or dates do"
        raise UnusableColumn(sheet, name, reason, _CATEGORICAL_HINT)


def _holds_distinct_integers(column: Column) -> bool:
    if not (isinstance(column, Numbers) and is_whole(column)):
        return False
    samples = (column.values[:1000], column.values)  # the first values settle it for most columns
    return all(len(np.unique(sample)) == len(sample) for sample in samples)
