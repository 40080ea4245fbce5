"""Screens a grid or its overrides first, so that later stages can safely walk, expand and print all of it."""

import os
import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

from sweep.errors import InputError
from sweep.settings.declared import PATHS
from sweep.settings.limits import MAX_NESTING, MAX_VALUES
from sweep.settings.ranges import count_in_ranges, is_range
from sweep.settings.values import format_count, format_value, is_list, is_table

# Each level of axes takes three keys (axes.NAME.CASE), and an axis of `frequencies` three lists.
MAX_KEY_DEPTH = 3 * MAX_NESTING + 8
TOO_DEEP = f"nested too deeply: axes may be nested at most {MAX_NESTING} deep. Flatten them."

_NOT_TEXT = re.compile("[\0\ud800-\udfff]")  # no path holds a NUL, and no UTF-8 file a surrogate
_MAX_INTEGER_BITS = 1024  # past any float

KeyPath = tuple[Any, ...]  # the keys that lead to a value


def screen(table: Mapping[Any, Any], prefix: str = "") -> None:
    """Refuses what is too large, contains itself, or cannot be stored. `prefix` leads each message."""
    _Screener(prefix).visit(table, path=(), depth=0)


class _Screener:
    """Walks a table, and keeps count of its keys and values."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self._totals: Counter[str] = Counter()

    def visit(self, value: Any, path: KeyPath, depth: int) -> None:
        if depth > MAX_KEY_DEPTH:
            raise self._error(path[:3], f"it is {TOO_DEEP}")  # the outermost case is enough to find it
        if path and _has_own_limit(path[-1], value):
            return
        if isinstance(value, Mapping):
            self._count(path, len(value), "keys")
            for key, item in value.items():
                self.visit(key, path, depth + 1)
                self.visit(item, (*path, key), depth + 1)
        elif is_list(value):
            self._count(path, _length(value), "values")
            for item in value:
                self.visit(item, path, depth + 1)
        elif isinstance(value, int) and value.bit_length() > _MAX_INTEGER_BITS:
            raise self._error(path, "a number here has hundreds of digits. Shorten it.")
        elif isinstance(value, str | os.PathLike):
            self._visit_text(str(value), path)

    def _visit_text(self, text: str, path: KeyPath) -> None:
        invalid = _NOT_TEXT.search(text)
        if invalid:
            raise self._error(
                path, f"{format_value(text)} holds {invalid[0]!a}, which is no text. Remove it."
            )
        n_values = max(count_in_ranges(text), text.count(","))  # overrides list their values with commas
        self._count(path, n_values, "values")

    def _count(self, path: KeyPath, count: int, what: str) -> None:
        self._totals[what] += count
        total = self._totals[what]
        if total > MAX_VALUES:
            raise self._error(
                path,
                f"this makes {format_count(total)} {what}, and a grid may list {MAX_VALUES:,} in all. "
                "Use fewer, or draw them under [sample].",
            )

    def _error(self, path: KeyPath, message: str) -> InputError:
        dotted = ".".join(map(str, path)) or "keys"
        return InputError(f"{self._prefix}{dotted}: {message}")


def _has_own_limit(key: Any, value: Any) -> bool:
    """Tells whether a value is a range of seeds or a table of data, whose sizes are checked elsewhere."""
    if key == "seeds":
        return isinstance(value, range) or is_range(value)
    return key in PATHS and is_table(value)


def _length(values: Any) -> int:
    """Returns a list's length, even that of a range so long that `len` overflows."""
    if isinstance(values, range):
        return max(0, -((values.start - values.stop) // values.step))
    return len(values)
