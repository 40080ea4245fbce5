"""Parsers from any spelling of a value to its one stored form. They raise ValueError with the fix."""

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

# Stricter than float(), to which "8_8" is 88.
_NUMBER = re.compile(r"[+-]?((\d{1,3}(_\d{3})+|\d++)(\.\d*+)?|\.\d++)(e[+-]?\d++)?", re.IGNORECASE | re.ASCII)
_TWO_DEEP = re.compile(r"\[([^][{}]++|\[[^][{}]*+])*+]")  # deeper brackets could exhaust json's stack
_POWER = re.compile(r"\d\s*(\*\*|\^)")


def shown(value: Any) -> str:
    """A value as a grid file would spell it, cut short for a message."""
    spelt = json.dumps(value, default=str, ensure_ascii=False, skipkeys=True)
    spelt = spelt if len(spelt) <= 60 else f"{spelt[:57]}..."
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in spelt)


def amount(count: int) -> str:
    """A count of any size, for a message."""
    return f"{count:,}" if count < 10**15 else f"{Decimal(count):.0e}"


def is_list(value: Any) -> bool:
    """Arrays count too: NumPy's, pandas' or JAX's."""
    return isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) > 0


def is_table(value: Any) -> bool:
    """Whether a value of `data` holds rows. A tuple of two that are no paths or tuples is `(X, y)`."""
    if isinstance(value, tuple):
        return len(value) == 2 and not any(isinstance(each, str | os.PathLike | tuple) for each in value)
    return not isinstance(value, str) and (hasattr(value, "shape") or hasattr(value, "__arrow_c_stream__"))


def number(value: Any) -> float:
    """A finite number, rounded to 12 significant digits so that computed and typed values agree."""
    if not math.isfinite(parsed := _as_float(value)):
        raise ValueError(f"expected a number, got {shown(value)}.{_spelling_fix(value)}")
    return float(f"{parsed:.12g}") + 0.0  # adding zero turns -0.0 into 0.0


def _as_float(value: Any) -> float:
    """NaN for what is no number."""
    if getattr(value, "shape", None) == () and np.asarray(value).dtype.kind in "iuf":
        value = str(np.asarray(value)[()])  # as a float32 prints: 0.1, not 0.10000000149
    if isinstance(value, str):
        return float(value) if _NUMBER.fullmatch(value := value.strip()) else math.nan
    if isinstance(value, float | int | Decimal | Real) and not isinstance(value, bool | np.generic):
        with contextlib.suppress(OverflowError, ValueError):
            return float(value)
    return math.nan


def _spelling_fix(value: Any) -> str:
    return " Write a power as 1e3 or 1e-3." if isinstance(value, str) and _POWER.search(value) else ""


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
                + _spelling_fix(value)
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


def json_list(spelt: str) -> list[Any]:
    """A list, or a list of lists, of numbers."""
    with contextlib.suppress(ValueError):
        if _TWO_DEEP.fullmatch(spelt.strip()):
            return json.loads(spelt)
    raise ValueError(f"cannot read {shown(spelt)} as a list of numbers, such as [8, 16].")


def frequency_lists(value: Any) -> str:
    """A list of frequencies per class, stored as JSON text so that tables can be grouped by it."""
    if isinstance(value, str) and value.lstrip().startswith("["):
        value = json_list(value)
    if not (is_list(value) and len(value) > 1 and all(is_list(each) and len(each) for each in value)):
        raise ValueError(
            f"expected a list of frequencies for each of two or more classes, such as [[1, 2], [1.5, 2.5]], "
            f"got {shown(value)}."
        )
    if len(value) > MAX_CLASSES or max(map(len, value)) > MAX_FREQUENCIES:
        raise ValueError(f"give at most {MAX_CLASSES:,} classes of {MAX_FREQUENCIES} frequencies each.")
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


def file_name(value: Any) -> str:
    if re.search("[\b\t\n\f\r]", name := text(value)):  # TOML's reading of "data\train.csv"
        raise ValueError(f"{shown(name)} holds a control character. Write a path with forward slashes.")
    return name


def column_list(value: Any) -> str:
    """One column or several, stored as text so that tables can be grouped by it: a name, or else JSON."""
    names = [*dict.fromkeys(map(text, value if is_list(value) else [value]))]
    return names[0] if len(names) == 1 and names[0][0] != "[" else json.dumps(names, ensure_ascii=False)


def columns_in(stored: str | None) -> tuple[str, ...]:
    """Undoes `column_list`."""
    return () if stored is None else tuple(json.loads(stored)) if stored[0] == "[" else (stored,)
