"""Parsers from any spelling of a value to its one stored form.

A parser is named after what it accepts, and raises a ValueError that suggests the fix.
"""

import contextlib
import json
import math
import os
import re
from collections.abc import Callable, Collection, Mapping
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import numpy as np

from sweep.errors import suggest
from sweep.settings.limits import MAX_CLASSES, MAX_FREQUENCIES

Value = int | float | str | bool
Parser = Callable[[Any], Any]
Settings = Mapping[str, Any]

BOOLEAN_WORDS = ("true", "false")

_MAX_SHOWN_CHARS = 60
_MAX_SPELT_COUNT = 10**15  # from here on, a count is shown as a power of ten

# Stricter than float(), to which "8_8" is 88.
_NUMBER = re.compile(r"[+-]?((\d{1,3}(_\d{3})+|\d++)(\.\d*+)?|\.\d++)(e[+-]?\d++)?", re.IGNORECASE | re.ASCII)
# A list nested at most two deep. Deeper brackets could exhaust json's stack.
_SHALLOW_LIST = re.compile(r"\[([^][{}]++|\[[^][{}]*+])*+]")
_POWER = re.compile(r"\d\s*(\*\*|\^)")


def format_value(value: Any) -> str:
    """Formats a value for a message: as a grid file would spell it, and cut short."""
    spelt = json.dumps(value, default=str, ensure_ascii=False, skipkeys=True)
    if len(spelt) > _MAX_SHOWN_CHARS:
        spelt = spelt[: _MAX_SHOWN_CHARS - len("...")] + "..."
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in spelt)


def format_count(count: int) -> str:
    """Formats a count of any size for a message."""
    return f"{count:,}" if count < _MAX_SPELT_COUNT else f"{Decimal(count):.0e}"


def is_list(value: Any) -> bool:
    """Tells whether a value is a list, a tuple, a range, or an array of NumPy, pandas or JAX."""
    return isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) > 0


def is_table(value: Any) -> bool:
    """Tells whether a value of `data` holds rows, rather than naming a file or listing alternatives.

    A pair is `(X, y)`, unless it holds paths or tuples.
    """
    if isinstance(value, tuple):
        return len(value) == 2 and not any(isinstance(item, str | os.PathLike | tuple) for item in value)
    return not isinstance(value, str) and (hasattr(value, "shape") or hasattr(value, "__arrow_c_stream__"))


def number(value: Any) -> float:
    """Parses a finite number, rounded to 12 significant digits so that computed and typed values agree."""
    parsed = _as_float(value)
    if not math.isfinite(parsed):
        raise ValueError(f"expected a number, got {format_value(value)}.{_power_hint(value)}")
    return float(f"{parsed:.12g}") + 0.0  # adding zero turns -0.0 into 0.0


def _as_float(value: Any) -> float:
    """Converts a number or its text to a float, and anything else to NaN."""
    if getattr(value, "shape", None) == () and np.asarray(value).dtype.kind in "iuf":
        value = str(np.asarray(value)[()])  # as a float32 prints: 0.1, not 0.10000000149
    if isinstance(value, str):
        value = value.strip()
        return float(value) if _NUMBER.fullmatch(value) else math.nan
    if isinstance(value, float | int | Decimal | Real) and not isinstance(value, bool | np.generic):
        with contextlib.suppress(OverflowError, ValueError):
            return float(value)
    return math.nan


def _power_hint(value: Any) -> str:
    """Returns a sentence for an error message if the value looks like 10**3 or 10^3."""
    return " Write a power as 1e3 or 1e-3." if isinstance(value, str) and _POWER.search(value) else ""


def split_call(pattern: re.Pattern[str], call: str) -> tuple[str, list[float]]:
    """Splits text such as "range(1, 5)" into the function's name and its numbers.

    The text must match `pattern`, whose two groups are the name and what the brackets hold.
    """
    match = pattern.fullmatch(call.strip())
    assert match is not None
    function, arguments = match.groups()
    return function.lower(), [number(argument.strip()) for argument in arguments.split(",")]


def real(low: float, *, below: float = 1e30) -> Parser:
    """Returns a parser of numbers from `low` up to, but not including, `below`."""

    def parse(value: Any) -> float:
        parsed = number(value)
        if not low <= parsed < below:
            raise ValueError(f"must be at least {low:g} and less than {below:g}, got {parsed:g}.")
        return parsed

    return parse


def integer(low: int, high: int, *, or_word: str = "") -> Parser:
    """Returns a parser of whole numbers from `low` to `high` inclusive. It also accepts `or_word`."""

    def parse(value: Any) -> int | str:
        if or_word and isinstance(value, str) and value.strip().lower() == or_word:
            return or_word
        try:
            parsed = number(value)
        except ValueError:
            parsed = math.nan
        if not (parsed.is_integer() and low <= parsed <= high):
            alternative = f' or "{or_word}"' if or_word else ""
            raise ValueError(
                f"expected a whole number from {low:,} to {high:,}{alternative}, got {format_value(value)}."
                + _power_hint(value)
            )
        return int(parsed)

    return parse


def choice(names: Collection[str]) -> Parser:
    """Returns a parser that accepts one of these names, in any letter case."""

    def parse(value: Any) -> str:
        name = value.strip().lower() if isinstance(value, str) else format_value(value)
        if name not in names:
            raise ValueError(f"unknown value {format_value(value)}. {suggest(name, names)}")
        return name

    return parse


def boolean(value: Any) -> bool:
    word = str(value).strip().lower()
    if word not in BOOLEAN_WORDS:
        raise ValueError(f"expected true or false, got {format_value(value)}.")
    return word == "true"


def json_list(spelt: str) -> list[Any]:
    """Parses the text of a list, or of a list of lists, of numbers."""
    with contextlib.suppress(ValueError):
        if _SHALLOW_LIST.fullmatch(spelt.strip()):
            return json.loads(spelt)
    raise ValueError(f"cannot read {format_value(spelt)} as a list of numbers, such as [8, 16].")


def frequency_lists(value: Any) -> str:
    """Parses a list of frequencies per class into JSON text, by which tables can be grouped."""
    if isinstance(value, str) and value.lstrip().startswith("["):
        value = json_list(value)
    has_classes = is_list(value) and len(value) > 1
    if not (has_classes and all(is_list(frequencies) and len(frequencies) for frequencies in value)):
        raise ValueError(
            f"expected a list of frequencies for each of two or more classes, such as [[1, 2], [1.5, 2.5]], "
            f"got {format_value(value)}."
        )
    if len(value) > MAX_CLASSES or max(map(len, value)) > MAX_FREQUENCIES:
        raise ValueError(f"give at most {MAX_CLASSES:,} classes of {MAX_FREQUENCIES} frequencies each.")
    return json.dumps([sorted(map(real(0), frequencies)) for frequencies in value])


def text(value: Any) -> str:
    """Parses a path or a column's name. A number can name a column."""
    is_name = isinstance(value, str | os.PathLike | Integral) and not isinstance(value, bool)
    if not (is_name and str(value).strip()):
        raise ValueError(f"expected a name in quotes, got {format_value(value)}.")
    return str(value).strip()


def file_name(value: Any) -> str:
    """Parses a path, and refuses one whose backslashes were read as escapes."""
    name = text(value)
    if re.search("[\b\t\n\f\r]", name):  # as when TOML reads "data\train.csv"
        raise ValueError(
            f"{format_value(name)} holds a control character. Write a path with forward slashes."
        )
    return name


def column_list(value: Any) -> str:
    """Parses one column or several into text, by which tables can be grouped.

    That is the name itself if there is only one and it does not look like JSON, and otherwise a JSON list.
    """
    items = value if is_list(value) else [value]
    names = list(dict.fromkeys(map(text, items)))
    if len(names) == 1 and not names[0].startswith("["):
        return names[0]
    return json.dumps(names, ensure_ascii=False)


def columns_in(stored: str | None) -> tuple[str, ...]:
    """Returns the names in what `column_list` stored."""
    if stored is None:
        return ()
    if stored.startswith("["):
        return tuple(json.loads(stored))
    return (stored,)
