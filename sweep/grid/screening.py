"""A first look at a grid or its overrides, so that later stages can walk, expand and print all of it."""

import os
import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

from sweep.errors import InputError
from sweep.settings.declared import PATHS
from sweep.settings.limits import MAX_NESTING, MAX_VALUES
from sweep.settings.ranges import count_in_ranges, is_range
from sweep.settings.values import amount, is_list, is_table, shown

# Each level of axes takes three keys (axes.NAME.CASE), and an axis of `frequencies` three lists.
DEEPEST = 3 * MAX_NESTING + 8
TOO_DEEP = f"nested too deeply: axes may be nested at most {MAX_NESTING} deep. Flatten them."

_NOT_TEXT = re.compile("[\0\ud800-\udfff]")  # no path holds the first, and no UTF-8 file the others
_LONGEST_NUMBER = 1024  # bits: past any float

Where = tuple[Any, ...]  # the keys that lead to a value


def screen(table: Mapping[Any, Any], prefix: str = "") -> None:
    """Refuses what is too large, holds itself, or cannot be stored. `prefix` leads each message."""
    totals: Counter[str] = Counter()

    def refusal(where: Where, fault: str) -> InputError:
        return InputError(f"{prefix}{'.'.join(map(str, where)) or 'keys'}: {fault}")

    def add(where: Where, count: int, what: str) -> None:
        totals[what] += count
        if totals[what] > MAX_VALUES:
            fault = f"this makes {amount(totals[what])} {what}, and a grid may list {MAX_VALUES:,} in all."
            raise refusal(where, f"{fault} Use fewer, or draw them under [sample].")

    def visit(value: Any, where: Where, depth: int) -> None:
        if depth > DEEPEST:
            raise refusal(where[:3], f"it is {TOO_DEEP}")
        if where and _has_own_limit(where[-1], value):
            return
        if isinstance(value, Mapping):
            add(where, len(value), "keys")
            for key, item in value.items():
                visit(key, where, depth + 1)
                visit(item, (*where, key), depth + 1)
        elif is_list(value):
            add(where, _length(value), "values")
            for item in value:
                visit(item, where, depth + 1)
        elif isinstance(value, int) and value.bit_length() > _LONGEST_NUMBER:
            raise refusal(where, "a number here has hundreds of digits. Shorten it.")
        elif isinstance(value, str | os.PathLike):
            if found := _NOT_TEXT.search(text := str(value)):
                raise refusal(where, f"{shown(text)} holds {found[0]!a}, which is no text. Remove it.")
            add(where, max(count_in_ranges(text), text.count(",")), "values")  # overrides list with commas

    visit(table, (), 0)


def _has_own_limit(key: Any, value: Any) -> bool:
    if key == "seeds":
        return isinstance(value, range) or is_range(value)
    return key in PATHS and is_table(value)


def _length(values: Any) -> int:
    """`len` overflows on a long range."""
    if isinstance(values, range):
        return max(0, -((values.start - values.stop) // values.step))
    return len(values)
