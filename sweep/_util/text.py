"""Formats numbers, lists and settings for people to read."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pandas as pd
from pandas.api.types import is_numeric_dtype

ROWS = {"train": "training rows", "val": "validation rows", "test": "test rows"}

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def counted(count: int, noun: str) -> str:
    """Formats a count with its noun, as in "1 run" or "2,048 runs"."""
    ending = "" if count == 1 else "s"
    return f"{count:,} {noun}{ending}"


def listed(words: Iterable[str]) -> str:
    """Joins one or more words, as in "a, b and c"."""
    *first, last = words
    return f"{', '.join(first)} and {last}" if first else last


def first_few(words: Sequence[str], count: int = 4) -> str:
    """Joins the first `count` words and counts the rest, as in "a, b, c, d and 7 more"."""
    if len(words) <= count:
        return listed(words)
    return listed([*words[:count], f"{len(words) - count:,} more"])


def number(value: float) -> str:
    """Formats a number to four significant digits, and NaN as a dash."""
    return "-" if math.isnan(value) else f"{value:#.4g}".removesuffix(".")


def interval(low: float, high: float) -> str:
    """Formats an interval, as in "0.1200 to 0.3400", and one without a finite lower end as a dash."""
    return f"{number(low)} to {number(high)}" if math.isfinite(low) else "-"


def percent(share: float) -> str:
    """Formats a share as a whole percentage, and NaN as a dash."""
    if math.isnan(share):
        return "-"
    if 0 < share < 0.005:  # it would round to 0%
        return "<1%"
    return f"{share:.0%}"


def label(value: object) -> str:
    """Formats a setting's value or a user's name on one line, with control characters escaped."""
    if pd.isna(value):
        return "-"
    text = f"{value:g}" if isinstance(value, float) else str(value)
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def assignments(values: Mapping[str, Any]) -> str:
    """Formats settings, as in "optimizer = sgd, momentum = 0.9". Those that do not apply are left out."""
    return ", ".join(f"{label(name)} = {label(value)}" for name, value in values.items() if pd.notna(value))


def as_csv(frame: pd.DataFrame, separator: str = ",") -> str:
    """Formats a table as CSV at full precision, safe to open in a spreadsheet."""
    frame = frame.apply(lambda column: column if is_numeric_dtype(column) else column.map(_escape_formula))
    frame = frame.rename(columns=_escape_formula)
    # Only with both in the line ending are a lone carriage return and a lone newline both quoted.
    return frame.to_csv(sep=separator, index=False, lineterminator="\r\n")


def _escape_formula(value: object) -> object:
    """Puts an apostrophe before text that a spreadsheet would run as a formula."""
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula and not _NUMBER.fullmatch(str(value)) else value
