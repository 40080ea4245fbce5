"""Values as people read them."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pandas as pd
from pandas.api.types import is_numeric_dtype

ROWS = {"train": "training rows", "val": "validation rows", "test": "test rows"}

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(words: Iterable[str]) -> str:
    *first, last = words
    return f"{', '.join(first)} and {last}" if first else last


def first_few(words: Sequence[str], count: int = 4) -> str:
    """As in "a, b, c, d and 7 more"."""
    return listed([*words[:count], f"{len(words) - count:,} more"] if len(words) > count else words)


def number(value: float) -> str:
    """Four significant digits."""
    return "-" if math.isnan(value) else f"{value:#.4g}".removesuffix(".")


def interval(low: float, high: float) -> str:
    return f"{number(low)} to {number(high)}" if math.isfinite(low) else "-"


def percent(share: float) -> str:
    return "-" if math.isnan(share) else "<1%" if 0 < share < 0.005 else f"{share:.0%}"


def label(value: object) -> str:
    """A setting's value or a user's name, on one line and free of control characters."""
    if pd.isna(value):
        return "-"
    text = f"{value:g}" if isinstance(value, float) else str(value)
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def assignments(values: Mapping[str, Any]) -> str:
    """As in "optimizer = sgd, momentum = 0.9". Settings that do not apply are left out."""
    return ", ".join(f"{label(name)} = {label(value)}" for name, value in values.items() if pd.notna(value))


def as_csv(frame: pd.DataFrame, separator: str = ",") -> str:
    """At full precision. Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def inert(value: object) -> object:
        is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
        return f"'{value}" if is_formula and not _NUMBER.fullmatch(str(value)) else value

    frame = frame.apply(lambda column: column if is_numeric_dtype(column) else column.map(inert))
    # Only with both in the line ending are a lone carriage return and a lone newline both quoted.
    return frame.rename(columns=inert).to_csv(sep=separator, index=False, lineterminator="\r\n")
