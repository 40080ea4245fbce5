"""Numbers as people write them: decimal commas, thousands marks, currencies and percent signs."""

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

# M stands for the decimal mark, and G for the one that groups thousands. 1M234 could be either.
_CLEAR_DECIMAL = r"0M\d+|[\d'’\pZ]*\dM(\d\d?|\d{4,})|\d{4,}M\d+|(\d+G)+\d{3}M\d+"  # noqa: RUF001
_CLEAR_THOUSANDS = r"[1-9]\d?\d?(G\d{3}){2,}"
_PLAIN_POINT = r"^\s*[+-]?\d+\.\d+([eE][+-]?\d+)?\s*$"
_EITHER = r"^\D*[1-9]\d?\d?M\d{3}[^\d.,]*$"


def with_rules(sheet: Sheet, rules: ValueRules, usual_decimal: str = "") -> Sheet:
    """Returns the sheet, ready to be read by these rules.

    Its decimal mark is the rules', or else the one that its numbers show, or else `usual_decimal`.
    """
    return replace(
        sheet, rules=rules, decimal=rules.decimal or sheet.remembered(_shown_mark) or usual_decimal
    )


def has_points_by_default(sheet: Sheet) -> bool:
    """Tells whether decimal commas would be unusual: among commas as separators, or in a typed table."""
    return sheet.separator in ("", ",")


def is_ambiguous(sheet: Sheet, texts: pa.Array) -> np.ndarray:
    """Tells the numbers whose one mark could be the decimal mark or group thousands."""
    if sheet.decimal:
        return np.zeros(len(texts), bool)
    has_point, has_comma = (matches(texts, _EITHER.replace("M", mark)) for mark in (r"\.", ","))
    # Spreadsheets separate with semicolons where a point groups thousands, and prices have two decimals.
    if sheet.separator != ";" and has_point.any():
        has_point &= matches(texts, CURRENCY)
    return has_point if has_points_by_default(sheet) else has_point | has_comma


def read_numbers(sheet: Sheet, texts: pa.Array, *, any_unit: bool = False) -> pa.Array:
    """Reads texts as float64, with a null for each that is no number.

    A currency or a percent sign is dropped. All texts must have the same one, unless `any_unit` is set.
    """
    parts = pc.extract_regex(texts, _pattern(sheet.decimal or ".", any_unit))
    part = functools.partial(pc.struct_field, parts)

    def joined(*pieces: pa.Array, between: str = "") -> pa.Array:
        return pc.binary_join_element_wise(*pieces, pa.scalar(between, texts.type))

    digits = pc.replace_substring_regex(part("whole"), r"\D", "")
    size = joined(joined(digits, part("fraction"), between="."), part("exponent"))
    sign = joined(part("outer"), part("inner"))
    is_number = matches(size, f"^{NUMBER}$") & matches(sign, "^.?$") & ~matches(texts, FORMULA_ERROR)
    values = pc.if_else(is_number, size, None).cast(pa.float64()).to_numpy(zero_copy_only=False)
    values = np.where(matches(sign, rf"[({_MINUS}]"), -values, values)
    if not any_unit:
        is_number &= matches(sign, r"\(") == matches(texts, r"\)")
        is_number &= ~(matches(part("before"), ".") & matches(part("after"), "."))
        units = joined(part("before"), part("after"))
        is_number &= _has_usual_unit(pc.if_else(is_number, units, None), values)
    return pa.array(values, mask=~is_number)


def _has_usual_unit(units: pa.Array, values: np.ndarray) -> np.ndarray:
    """Tells the numbers in the first unit that occurs. One without a unit counts, but 0.05 is not 0.05%."""
    usual = next((unit for unit in units.unique().to_pylist() if unit), "")
    is_bare = matches(units, "^$")
    is_usual = np.asarray(pc.equal(units, usual).fill_null(False))
    return is_usual | (is_bare & (values == 0) if usual == "%" else is_bare)


@functools.cache
def _pattern(decimal: str, any_unit: bool) -> str:
    group = rf"[{'.' if decimal == ',' else ','}'’\pZ]"  # noqa: RUF001
    whole = rf"[1-9]\d?\d?(?:{group}\d{{3}})+|[1-9]\d?(?:,\d\d)+{group}\d{{3}}|\d*"  # also in lakhs
    before, after = (_ANY_UNIT, _ANY_LAST_UNIT) if any_unit else (f"{CURRENCY}|%", f"{CURRENCY}|%")
    return (
        rf"^(?P<outer>[(+{_MINUS}]?)\pZ*(?P<before>{before})?\pZ*(?P<inner>[(+{_MINUS}]?)"
        rf"(?P<whole>{whole})(?:{re.escape(decimal)}(?P<fraction>\d*))?(?P<exponent>[eE][+-]?\d+)?"
        rf"\)?\pZ*(?P<after>{after})?\)?$"
    )


def _shown_mark(sheet: Sheet) -> str:
    """Finds the decimal mark that more columns clearly have, or "" if none has one."""
    samples = [column for column in sheet.head(_SAMPLED_ROWS) if is_text(column.type)]
    clear = f"{_CLEAR_DECIMAL}|{_CLEAR_THOUSANDS}"
    comma, point = clear.replace("M", ",").replace("G", r"\."), clear.replace("M", r"\.").replace("G", ",")
    if has_points_by_default(sheet):
        if any(matches(sample, _PLAIN_POINT).any() or _has_number(sample, point) for sample in samples):
            return "."
        return "," if any(_has_number(sample, comma) for sample in samples) else ""
    commas, points = (sum(_has_number(sample, pattern) for sample in samples) for pattern in (comma, point))
    return "," if commas > points else "." if points else ""


def _has_number(texts: pa.Array, pattern: str) -> bool:
    around = rf"(?:{CURRENCY}|[%()+{_MINUS}\s\pZ])*"
    return bool(matches(texts, rf"^{around}(?:{pattern})([eE][+-]?\d+)?{around}$").any())
