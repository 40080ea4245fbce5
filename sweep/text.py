"""Values as people read them."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

ROWS = {"train": "training rows", "val": "validation rows", "test": "test rows"}


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(words: Iterable[str]) -> str:
    *first, last = words
    return f"{', '.join(first)} and {last}" if first else last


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
