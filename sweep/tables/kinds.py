"""Whether a column that no setting declares is numbers, categories or neither."""

import json

import numpy as np
import pyarrow as pa

from sweep.errors import InputError
from sweep.settings.registry import CLASSIFICATION
from sweep.settings.values import shown
from sweep.tables import cells
from sweep.tables.cells import Column, Labels, UnfitColumn, matches
from sweep.tables.sheet import NUMBER, Sheet
from sweep.text import listed

MAX_CATEGORIES = 1000
_FEW = 20  # values that can be categories whatever they look like

# What people add to numbers: thousands marks, decimal commas, currencies, percent signs, brackets.
_DRESSED_NUMBER = r"^[\pS\pZ(+\-]*(R\$|[A-Z]{3}\pZ)?[+\-]?[.,]?\d[\d.,'’_\pZ]*([eE][+-]?\d+)?[\pS%‰)\-]*$"  # noqa: RUF001
_CURRENCY = r"(\pL{0,3}\p{Sc}|(?i:rs|rp|rm|kr|z\x{142}|fr|chf|usd|eur|gbp|inr|jpy)\.?)"
_NUMBER_AMONG_MANY = "|".join(
    [
        rf"^({_CURRENCY}\pZ?)?[+-]?\d[\d.,]*\pZ?([\pL°/²³.]{{1,8}}[23]?)?$",  # with a unit or a currency
        r"^\D{0,8}\d+[.,]\d+\D{0,12}$",  # a fraction beside any word
        # Digits of any script, or Fortran's exponent, within any signs: ="12", '12 or [12].
        r"^[^\pL\pN#]*\p{Nd}[\p{Nd}.,\x{ff0e}\x{66b}]*([dDeE][+-]?\d+)?[^\pL\pN]*$",
    ]
)
_DATE = (
    r"^(\d{4}[-/.]\d\d?[-/.]\d\d?|\d{4}(-\d\d|Q[1-4])|\d\d?[-/. ](\d\d?|\pL{3,9})[-/. ]\d\d(\d\d)?)([ T]|$)"
)


class FewMixedValues(InputError):
    """A column with a few values, numbers and words among them. They may well be categories."""

    def __init__(self, cause: InputError, column: str) -> None:
        super().__init__(*cause.args)
        self.column = column


class DoubtfulInputs(InputError):
    """Every column that the grid must drop or declare, so that one edit settles them all."""

    def __init__(self, unfit: list[UnfitColumn], mixed: list[FewMixedValues], drop: list[str]) -> None:
        super().__init__(_to_drop(unfit, drop) if unfit else _to_declare(mixed))
        self.unfit, self.mixed = unfit, mixed


def input_column(sheet: Sheet, name: str) -> Column:
    if pa.types.is_temporal(sheet.cells(name).type) and len(sheet.cells(name).unique()) > 1:
        raise UnfitColumn(sheet, name, "holds dates or times, which a network cannot use as they are")
    if (found := _declared_or_numbers(sheet, name)) is None:
        _require_words(sheet, name)
        found = cells.labels(sheet, name)
    if isinstance(found, Labels):
        n_values = sum(map(bool, found.keys))
        _require_categories(sheet, name, n_values, int(np.count_nonzero(~found.is_missing)))
        if n_values > _FEW and matches(pa.array(found.spellings), _DATE).mean() > 0.5:
            raise UnfitColumn(sheet, name, "holds dates", may_be_categories=True)
    return found


def target_column(sheet: Sheet, name: str) -> Column:
    if (found := _declared_or_numbers(sheet, name)) is not None:
        return found
    if _is_mostly_numbers(*_census(sheet, name)):
        raise cells.first_word(sheet, name, f', or add problem = "{CLASSIFICATION}"')
    return cells.labels(sheet, name)


def _declared_or_numbers(sheet: Sheet, name: str) -> Column | None:
    is_declared = pa.types.is_dictionary(sheet.cells(name).type)
    return cells.labels(sheet, name) if is_declared else cells.as_numbers(sheet, name)


def _census(sheet: Sheet, name: str) -> tuple[np.ndarray, np.ndarray]:
    """How often each different text occurs, and whether it was meant as a number."""
    texts = cells.present(sheet, name).drop_null().value_counts()
    values = texts.field("values")
    patterns = [f"^{NUMBER}$", _DRESSED_NUMBER, *[_NUMBER_AMONG_MANY] * (len(values) > _FEW)]
    return texts.field("counts").to_numpy(), matches(values, "|".join(patterns)) & ~matches(values, _DATE)


def _is_mostly_numbers(counts: np.ndarray, is_number: np.ndarray) -> bool:
    return bool(2 * is_number.sum() >= len(counts) or 2 * counts[is_number].sum() >= counts.sum())


def _require_words(sheet: Sheet, name: str) -> None:
    counts, is_number = _census(sheet, name)
    if not _is_mostly_numbers(counts, is_number):
        if len(counts) > 100 * MAX_CATEGORIES:  # too many to be other spellings, and slow to compare
            _require_categories(sheet, name, len(counts), int(counts.sum()))
        return
    if len(words := counts[~is_number]) > _FEW:
        reason = f"mixes numbers with {len(words):,} different words"
        raise UnfitColumn(sheet, name, reason, may_be_categories=True)
    error = cells.first_word(sheet, name, ", or list the column in `categorical` or `drop`")
    are_slips = len(words) > 0 and words.max() == 1
    raise error if are_slips or len(counts) > _FEW else FewMixedValues(error, name)


def _require_categories(sheet: Sheet, name: str, n_values: int, n_cells: int) -> None:
    if n_values > min(MAX_CATEGORIES, max(_FEW, n_cells / 2), max(4, 0.9 * n_cells)):
        reason = f"has {n_values:,} different texts in {n_cells:,} rows, as ids, names or dates do"
        raise UnfitColumn(sheet, name, reason, may_be_categories=True)


def _to_drop(unfit: list[UnfitColumn], dropped: list[str]) -> str:
    reasons = [str(unfit[0]), *(f"{shown(each.column)} {each.reason}." for each in unfit[1:3])]
    reasons += [f"{len(unfit) - 3:,} more cannot be inputs either."] * (len(unfit) > 3)
    names = json.dumps([*dropped, *(each.column for each in unfit)], ensure_ascii=False)
    other = ", or list a column in `categorical` if its values are categories"
    return f"{' '.join(reasons)} Set drop = {names}{other * any(each.may_be_categories for each in unfit)}."


def _to_declare(mixed: list[FewMixedValues]) -> str:
    others = [shown(each.column) for each in mixed[1:]]
    return f"{mixed[0]} The same goes for {listed(others)}." if others else str(mixed[0])
