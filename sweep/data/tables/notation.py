"""Parses numbers as people write them: with decimal commas, thousands marks, currencies and percent signs."""

import functools
import re
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sweep.data.tables.reading import ValueRules
from sweep.data.tables.sheet import NUMBER, Sheet
from sweep.data.tables.values import is_text, matches

CURRENCY = (
    r"[A-Z]{0,3}\p{Sc}|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|SEK|NOK|DKK|PLN|BRL"
    r"|kr\.?|Rs\.?|Rp|Fr\.|z\x{142}|K\x{10d}"
)
FORMULA_ERROR = r"^#[A-Z/0]+!$"  # such as #DIV/0!, which is no 0

_MINUS = r"\-\x{2212}\x{2013}"
_ANY_UNIT = rf"[^\d.,(+{_MINUS}\pZ](?:[^\d({_MINUS}]*[^\d(+{_MINUS}\pZ])?"
_ANY_LAST_UNIT = rf"[^\d.,){_MINUS}\pZ]\D*[23]?"  # such as m2
_SAMPLED_ROWS = 10_000

# In these templates, M stands for the decimal mark and G for the one that groups thousands.
_CLEAR_DECIMAL = r"0M\d+|[\d'’\pZ]*\dM(\d\d?|\d{4,})|\d{4,}M\d+|(\d+G)+\d{3}M\d+"  # noqa: RUF001
_CLEAR_THOUSANDS = r"[1-9]\d?\d?(G\d{3}){2,}"
_SIMPLE_POINT = r"^\s*[+-]?\d+\.\d+([eE][+-]?\d+)?\s*$"
_AMBIGUOUS = r"^\D*[1-9]\d?\d?M\d{3}[^\d.,]*$"  # the mark in 1M234 could be either


def with_rules(sheet: Sheet, rules: ValueRules, usual_decimal: str = "") -> Sheet:
    """Returns the sheet, ready to be read by these rules.

    Its decimal mark is the rules', or else the one that its numbers show, or else `usual_decimal`.
    """
    decimal = rules.decimal or sheet.cached(_detect_decimal_mark) or usual_decimal
    return replace(sheet, rules=rules, decimal=decimal)


def has_points_by_default(sheet: Sheet) -> bool:
    """Tells whether decimal commas would be unusual: among commas as separators, or in a typed table."""
    return sheet.separator in ("", ",")


def other_mark(decimal: str) -> str:
    """Returns the mark that groups thousands where this one is the decimal mark."""
    return "." if decimal == "," else ","


def is_ambiguous(sheet: Sheet, texts: pa.Array) -> np.ndarray:
    """Marks the numbers whose one point or comma could be the decimal mark or group thousands."""
    if sheet.decimal:
        return np.zeros(len(texts), bool)
    has_point = matches(texts, _AMBIGUOUS.replace("M", r"\."))
    # Spreadsheets separate with semicolons where a point groups thousands, and prices have two decimals.
    if sheet.separator != ";" and has_point.any():
        has_point &= matches(texts, CURRENCY)
    if has_points_by_default(sheet):
        return has_point
    has_comma = matches(texts, _AMBIGUOUS.replace("M", ","))
    return has_point | has_comma


def read_numbers(sheet: Sheet, texts: pa.Array, *, any_unit: bool = False) -> pa.Array:
    """Reads texts as float64, with a null for each that is no number.

    A currency or a percent sign is dropped. All texts must have the same one, unless `any_unit` is set.
    """
    groups = pc.extract_regex(texts, _number_pattern(sheet.decimal or ".", any_unit))
    group = functools.partial(pc.struct_field, groups)

    def join(*pieces: pa.Array, between: str = "") -> pa.Array:
        return pc.binary_join_element_wise(*pieces, pa.scalar(between, texts.type))

    whole_digits = pc.replace_substring_regex(group("whole"), r"\D", "")
    mantissa = join(whole_digits, group("fraction"), between=".")
    magnitude = join(mantissa, group("exponent"))
    sign = join(group("outer_sign"), group("inner_sign"))

    is_number = matches(magnitude, f"^{NUMBER}$")
    is_number &= matches(sign, "^.?$")  # one sign at most
    is_number &= ~matches(texts, FORMULA_ERROR)
    values = pc.if_else(is_number, magnitude, None).cast(pa.float64()).to_numpy(zero_copy_only=False)
    is_negative = matches(sign, rf"[({_MINUS}]")  # accountants write brackets for a minus
    values = np.where(is_negative, -values, values)
    if not any_unit:
        has_paired_brackets = matches(sign, r"\(") == matches(texts, r"\)")
        has_two_units = matches(group("prefix"), ".") & matches(group("suffix"), ".")
        is_number &= has_paired_brackets & ~has_two_units
        units = join(group("prefix"), group("suffix"))
        is_number &= _has_usual_unit(pc.if_else(is_number, units, None), values)
    return pa.array(values, mask=~is_number)


def _has_usual_unit(units: pa.Array, values: np.ndarray) -> np.ndarray:
    """Marks the numbers that have the first unit to occur, or no unit."""
    usual_unit = next((unit for unit in units.unique().to_pylist() if unit), "")
    has_usual_unit = np.asarray(pc.equal(units, usual_unit).fill_null(False))
    needs_no_unit = matches(units, "^$")
    if usual_unit == "%":  # 0.05 is not 0.05%
        needs_no_unit = needs_no_unit & (values == 0)
    return has_usual_unit | needs_no_unit


@functools.cache
def _number_pattern(decimal: str, any_unit: bool) -> str:
    """Builds the regular expression that splits a number into its signs, units and digits."""
    group_mark = rf"[{other_mark(decimal)}'’\pZ]"  # noqa: RUF001
    in_thousands = rf"[1-9]\d?\d?(?:{group_mark}\d{{3}})+"
    in_lakhs = rf"[1-9]\d?(?:,\d\d)+{group_mark}\d{{3}}"
    whole = rf"{in_thousands}|{in_lakhs}|\d*"
    prefix = _ANY_UNIT if any_unit else f"{CURRENCY}|%"
    suffix = _ANY_LAST_UNIT if any_unit else f"{CURRENCY}|%"
    return (
        rf"^(?P<outer_sign>[(+{_MINUS}]?)\pZ*(?P<prefix>{prefix})?\pZ*(?P<inner_sign>[(+{_MINUS}]?)"
        rf"(?P<whole>{whole})(?:{re.escape(decimal)}(?P<fraction>\d*))?(?P<exponent>[eE][+-]?\d+)?"
        rf"\)?\pZ*(?P<suffix>{suffix})?\)?$"
    )


def _detect_decimal_mark(sheet: Sheet) -> str:
    """Finds the decimal mark that more columns clearly have, or "" if none has one."""
    samples = [column for column in sheet.head(_SAMPLED_ROWS) if is_text(column.type)]
    if has_points_by_default(sheet):
        if any(matches(sample, _SIMPLE_POINT).any() or _shows_mark(sample, ".") for sample in samples):
            return "."
        return "," if any(_shows_mark(sample, ",") for sample in samples) else ""
    n_with_commas = sum(_shows_mark(sample, ",") for sample in samples)
    n_with_points = sum(_shows_mark(sample, ".") for sample in samples)
    if n_with_commas > n_with_points:
        return ","
    return "." if n_with_points else ""


def _shows_mark(texts: pa.Array, decimal: str) -> bool:
    """Tells whether any text is a number that can only be read with this decimal mark."""
    template = f"{_CLEAR_DECIMAL}|{_CLEAR_THOUSANDS}"
    digits = template.replace("M", re.escape(decimal)).replace("G", re.escape(other_mark(decimal)))
    around = rf"(?:{CURRENCY}|[%()+{_MINUS}\s\pZ])*"
    return bool(matches(texts, rf"^{around}(?:{digits})([eE][+-]?\d+)?{around}$").any())
