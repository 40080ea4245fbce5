"""Ranges of numbers, written as in NumPy: "range(a, b, step)", "linspace(a, b, n)", "geomspace(a, b, n)"."""

import contextlib
import math
import re
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from sweep.settings.limits import MAX_SEED, MAX_SEEDS
from sweep.settings.values import format_value, integer, is_list, number, split_call

_RANGE = re.compile(r"(range|linspace|geomspace)\s*\(([^()]*)\)", re.IGNORECASE | re.ASCII)
_ROUNDING_ERROR = 1e-12  # relative to a range's first value


class _Stepped(NamedTuple):
    """A parsed "range(...)"."""

    start: float
    step: float
    length: int

    def values(self) -> list[float]:
        # Counting in whole multiples of a common denominator keeps rounding errors from adding up.
        start = _as_written(self.start)
        step = _as_written(self.step)
        denominator = start.denominator * step.denominator
        whole_start = int(start * denominator)
        whole_step = int(step * denominator)
        return [(whole_start + whole_step * index) / denominator for index in range(self.length)]


class _Spaced(NamedTuple):
    """A parsed "linspace(...)" or "geomspace(...)"."""

    function: str
    first: float
    last: float
    length: int

    def values(self) -> list[float]:
        with np.errstate(all="ignore"):  # an overflow is refused later, as not a number
            if self.function == "linspace":
                spaced = np.linspace(self.first, self.last, self.length)
            else:
                spaced = np.geomspace(self.first, self.last, self.length)
        if self.first * self.last < 0:  # rounding would leave 1e-17 in place of 0
            inner = spaced[1:-1]
            inner[abs(inner) < _ROUNDING_ERROR * abs(self.first)] = 0
        return spaced.tolist()


def is_range(value: Any) -> bool:
    return isinstance(value, str) and _RANGE.fullmatch(value.strip()) is not None


def count_in_ranges(text: str) -> int:
    """Counts the values of all the valid ranges within a text, without making any."""
    count = 0
    for match in _RANGE.finditer(text):
        with contextlib.suppress(ValueError):
            count += _parse_range(match[0]).length
    return count


def expand_range(text: str, *, whole: bool) -> list[float]:
    """Lists a range's values, rounded to integers if `whole`. The caller must have checked its length."""
    values = [number(value) for value in _parse_range(text).values()]
    return [round(value) for value in values] if whole else values


def seed_list(value: Any) -> range | tuple[int, ...]:
    """Parses a count, a list or a range into seeds, in rising order."""
    parse_seed = integer(0, MAX_SEED)
    if is_range(value):
        parsed = _parse_range(value)
        if not isinstance(parsed, _Stepped) or parsed.step % 1:
            raise ValueError(f'expected whole numbers, such as "range(8, 16)", got {format_value(value)}.')
        start = parse_seed(parsed.start)
        step = int(parsed.step)
        value = range(start, start + step * parsed.length, step)
    if not is_list(value):
        return range(integer(1, MAX_SEEDS)(value))
    capped_length = len(value[: MAX_SEEDS + 1])  # `len` overflows on a long range
    if not 0 < capped_length <= MAX_SEEDS:
        raise ValueError(f"a cell may have 1 to {MAX_SEEDS:,} seeds. Give a count in that range.")
    if isinstance(value, range):
        return value if parse_seed(value[0]) <= parse_seed(value[-1]) else value[::-1]
    return tuple(sorted(set(map(parse_seed, value))))


def _parse_range(text: str) -> _Stepped | _Spaced:
    function, arguments = split_call(_RANGE, text)
    if function == "range":
        return _parse_stepped(arguments)
    if len(arguments) != 3 or arguments[2] < 1 or arguments[2] % 1:
        raise ValueError(
            f"write {function}(first, last, count) with a whole count, not {format_value(text)}."
        )
    first, last, length = arguments
    has_one_sign = min(first, last) > 0 or max(first, last) < 0
    if function == "geomspace" and not has_one_sign:
        raise ValueError("the ends of geomspace must have the same sign and cannot be 0.")
    return _Spaced(function, first, last, int(length))


def _parse_stepped(arguments: list[float]) -> _Stepped:
    if len(arguments) == 1:
        arguments = [0, *arguments]
    if len(arguments) == 2:
        arguments = [*arguments, 1]
    if len(arguments) > 3 or arguments[2] == 0:
        raise ValueError("write range(stop), range(start, stop) or range(start, stop, step), step not 0.")
    start, stop, step = arguments
    length = math.ceil((_as_written(stop) - _as_written(start)) / _as_written(step))
    return _Stepped(start, step, max(0, length))


def _as_written(value: float) -> Fraction:
    """Returns a number's exact decimal value. In binary, 0.3 - 3 * 0.1 is not 0."""
    return Fraction(str(value))
