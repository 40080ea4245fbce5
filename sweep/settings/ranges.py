"""Ranges of numbers, written as in NumPy: "range(a, b, step)", "linspace(a, b, n)", "geomspace(a, b, n)"."""

import contextlib
import math
import re
from fractions import Fraction
from typing import Any

import numpy as np

from sweep.settings.limits import MAX_SEED, MAX_SEEDS
from sweep.settings.values import integer, is_list, number, shown

_RANGE = re.compile(r"(range|linspace|geomspace)\s*\(([^()]*)\)", re.IGNORECASE | re.ASCII)


def is_range(value: Any) -> bool:
    return isinstance(value, str) and _RANGE.fullmatch(value.strip()) is not None


def count_in_ranges(text: str) -> int:
    """How many values the valid ranges within a text have. None of them is made."""
    count = 0
    for match in _RANGE.finditer(text):
        with contextlib.suppress(ValueError):
            count += _parse(match[0])[-1]
    return count


def expand_range(text: str, *, whole: bool) -> list[float]:
    """The caller has checked its length."""
    function, first, second, count = _parse(text)
    if function == "range":
        start, step = _exact(first), _exact(second)
        scale = start.denominator * step.denominator
        origin, gap = int(start * scale), int(step * scale)
        values = [(origin + gap * index) / scale for index in range(count)]
    else:
        with np.errstate(all="ignore"):  # an overflow is refused below, as not a number
            if function == "linspace":
                spaced = np.linspace(first, second, count)
            else:
                spaced = np.geomspace(first, second, count)
        if first * second < 0:  # rounding would leave 1e-17 in place of 0
            spaced[1:-1][abs(spaced[1:-1]) < 1e-12 * abs(first)] = 0
        values = spaced.tolist()
    rounded = [number(value) for value in values]
    return [round(value) for value in rounded] if whole else rounded


def seed_list(value: Any) -> range | tuple[int, ...]:
    """Seeds from a count, a list or a range, in rising order."""
    seed = integer(0, MAX_SEED)
    if is_range(value):
        function, start, step, count = _parse(value)
        if function != "range" or step % 1:
            raise ValueError(f'expected whole numbers, such as "range(8, 16)", got {shown(value)}.')
        value = range(seed(start), seed(start) + int(step) * count, int(step))
    if not is_list(value):
        return range(integer(1, MAX_SEEDS)(value))
    if not 0 < len(value[: MAX_SEEDS + 1]) <= MAX_SEEDS:
        raise ValueError(f"a cell may have 1 to {MAX_SEEDS:,} seeds. Give a count in that range.")
    if isinstance(value, range):
        return value if seed(value[0]) <= seed(value[-1]) else value[::-1]
    return tuple(sorted(set(map(seed, value))))


def _parse(text: str) -> tuple[str, float, float, int]:
    """The function, its first value, its step (of a range) or else its last value, and its length."""
    match = _RANGE.fullmatch(text.strip())
    assert match is not None
    function, arguments = match[1].lower(), [number(part.strip()) for part in match[2].split(",")]
    if function == "range":
        if len(arguments) > 3 or arguments[2:] == [0]:
            raise ValueError("write range(stop), range(start, stop) or range(start, stop, step), step not 0.")
        start, stop, step = [0, *arguments, 1] if len(arguments) == 1 else [*arguments, 1][:3]
        return function, start, step, max(0, math.ceil((_exact(stop) - _exact(start)) / _exact(step)))
    if len(arguments) != 3 or arguments[2] < 1 or arguments[2] % 1:
        raise ValueError(f"write {function}(first, last, count) with a whole count, not {shown(text)}.")
    first, last, length = arguments
    if function == "geomspace" and not (min(first, last) > 0 or max(first, last) < 0):
        raise ValueError("the ends of geomspace must have the same sign and cannot be 0.")
    return function, first, last, int(length)


def _exact(value: float) -> Fraction:
    """As it was written: in binary, 0.3 - 3 * 0.1 is not 0."""
    return Fraction(str(value))
