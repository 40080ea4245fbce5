"""Parsers from any spelling of a value to its one stored form. They raise ValueError with the fix."""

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

Value = int | float | str | bool
Parser = Callable[[Any], Any]
Settings = Mapping[str, Any]

MAX_RANGE = 1_000_000
MAX_SEED = 2**32 - 1
_RANGE = re.compile(r"\s*(range|linspace|geomspace)\s*\((.*)\)\s*", re.IGNORECASE | re.DOTALL)


def shown(value: Any) -> str:
    """A value as a grid file would spell it, cut short for a message."""
    text = json.dumps(value, default=str, ensure_ascii=False, skipkeys=True)
    return text if len(text) <= 60 else f"{text[:57]}..."


def is_list(value: Any) -> bool:
    """Arrays count too: NumPy's, pandas' or JAX's."""
    return isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) > 0


def is_range(value: Any) -> bool:
    return isinstance(value, str) and _RANGE.fullmatch(value) is not None


def number(value: Any) -> float:
    """A finite number, rounded to 12 significant digits so that computed and typed values agree."""
    try:
        parsed = float(value) if isinstance(value, Real | str) and not isinstance(value, bool) else math.nan
    except (ValueError, OverflowError):
        parsed = math.nan
    if not math.isfinite(parsed):
        raise ValueError(f"expected a number, got {shown(value)}.")
    return float(f"{parsed:.12g}") + 0.0  # adding zero turns -0.0 into 0.0


def real(low: float, *, below: float = 1e30) -> Parser:
    def parse(value: Any) -> float:
        parsed = number(value)
        if not low <= parsed < below:
            raise ValueError(f"must be at least {low:g} and less than {below:g}, got {parsed:g}.")
        return parsed

    return parse


def integer(low: int, high: int, *, or_word: str = "") -> Parser:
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
                f"expected a whole number from {low:,} to {high:,}{alternative}, got {shown(value)}."
            )
        return int(parsed)

    return parse


def choice(names: Collection[str]) -> Parser:
    def parse(value: Any) -> str:
        name = value.strip().lower() if isinstance(value, str) else shown(value)
        if name not in names:
            raise ValueError(f"unknown value {shown(value)}. {suggest(name, names)}")
        return name

    return parse


def boolean(value: Any) -> bool:
    word = str(value).strip().lower()
    if word not in ("true", "false"):
        raise ValueError(f"expected true or false, got {shown(value)}.")
    return word == "true"


def expand_range(text: str, *, whole: bool) -> list[float]:
    """The values of "range(a, b, step)", "linspace(a, b, n)" or "geomspace(a, b, n)", as in NumPy."""
    match = _RANGE.fullmatch(text)
    assert match is not None
    function, arguments = match[1].lower(), [number(part.strip()) for part in match[2].split(",")]
    if function == "range":
        values = _arange(arguments)
    elif len(arguments) != 3:
        raise ValueError(f"write {function}(first, last, count), not {shown(text)}.")
    else:
        first, last, count = arguments
        if function == "geomspace" and not (min(first, last) > 0 or max(first, last) < 0):
            raise ValueError("the ends of geomspace must have the same sign and cannot be 0.")
        space = np.linspace if function == "linspace" else np.geomspace
        with np.errstate(all="ignore"):  # an overflow is refused below, as not a number
            values = space(first, last, integer(1, MAX_RANGE)(count)).tolist()
    rounded = [number(value) for value in values]
    return [round(value) for value in rounded] if whole else rounded


def _arange(arguments: list[float]) -> list[float]:
    if len(arguments) > 3 or arguments[2:] == [0]:
        raise ValueError("write range(stop), range(start, stop) or range(start, stop, step), step not 0.")
    start, stop, step = [0, *arguments, 1] if len(arguments) == 1 else [*arguments, 1][:3]
    count = max((stop - start) / step, 0)
    if count > MAX_RANGE:
        raise ValueError(f"a range may have at most {MAX_RANGE:,} values.")
    first, gap = Decimal(str(start)), Decimal(str(step))  # in binary, 0.3 - 3 * 0.1 is not 0
    return [float(first + gap * index) for index in range(math.ceil(number(count)))]


def seed_list(value: Any) -> tuple[int, ...]:
    """Seeds from a count, a list or a range."""
    if is_range(value):
        value = expand_range(value, whole=True)
    if not is_list(value):
        return tuple(range(integer(1, MAX_RANGE)(value)))
    if not 0 < len(value) <= MAX_RANGE:
        raise ValueError(f"expected 1 to {MAX_RANGE:,} seeds, got {len(value):,}.")
    return tuple(sorted(set(map(integer(0, MAX_SEED), value))))


def frequency_lists(value: Any) -> str:
    """A list of frequencies per class, stored as JSON text so that tables can be grouped by it."""
    if isinstance(value, str) and value.lstrip().startswith("["):
        value = json.loads(value)
    if not (is_list(value) and len(value) > 1 and all(is_list(each) and len(each) for each in value)):
        raise ValueError(
            f"expected a list of frequencies for each of two or more classes, such as [[1, 2], [1.5, 2.5]], "
            f"got {shown(value)}."
        )
    return json.dumps([sorted(map(real(0), each)) for each in value])


def text(value: Any) -> str:
    """A path or a column's name. A number can name a column."""
    if (
        isinstance(value, bool)
        or not isinstance(value, str | os.PathLike | Integral)
        or not str(value).strip()
    ):
        raise ValueError(f"expected a name in quotes, got {shown(value)}.")
    return str(value).strip()


def column_list(value: Any) -> str:
    """One column or several, stored as text so that tables can be grouped by it: a name, or else JSON."""
    names = [*dict.fromkeys(map(text, value if is_list(value) else [value]))]
    return names[0] if len(names) == 1 and names[0][0] != "[" else json.dumps(names, ensure_ascii=False)


def columns_in(stored: str | None) -> tuple[str, ...]:
    """Undoes `column_list`."""
    return () if stored is None else tuple(json.loads(stored)) if stored[0] == "[" else (stored,)
