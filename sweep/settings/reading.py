"""Parsers of the settings that say how a table is read."""

import codecs
import json
from numbers import Real
from typing import Any

from sweep.settings.limits import MAX_VALUES
from sweep.settings.values import BOOLEAN_WORDS, column_list, format_value, integer, is_list, json_list, text

WHITESPACE = "whitespace"

_MAX_ROW_NUMBER = 2**40
_SEPARATOR_NAMES = {
    **dict.fromkeys([WHITESPACE, "space", " ", r"\s+"], WHITESPACE),
    **dict.fromkeys(["tab", r"\t"], "\t"),
    "comma": ",",
    "semicolon": ";",
}


def encoding(value: Any) -> str:
    """Parses the name of a text encoding into Python's standard name for it."""
    name = text(value)
    try:
        "a".encode(name)  # unlike a lookup, this refuses codecs that are not for text
    except LookupError, UnicodeError:
        raise ValueError(
            f'{format_value(value)} is no encoding. Give one such as "utf-8" or "cp1250".'
        ) from None
    return codecs.lookup(name).name


def separator(value: Any) -> str:
    """Parses one character, or a name such as "tab"."""
    if isinstance(value, str):
        if value.lower() in _SEPARATOR_NAMES:
            return _SEPARATOR_NAMES[value.lower()]
        if len(value) == 1 and value.isascii() and not value.isalnum() and value not in '"\r\n':
            return value
    raise ValueError(f'expected one sign such as ";", or "tab" or "{WHITESPACE}", got {format_value(value)}.')


def decimal(value: Any) -> str:
    """Parses a decimal mark."""
    if not isinstance(value, str) or value not in (".", ","):
        raise ValueError(f'expected "." or ",", got {format_value(value)}.')
    return value


def all_or_columns(value: Any) -> str:
    """Parses true or false into those words, and one column or several as `column_list` does."""
    word = str(value).strip().lower()
    return word if word in BOOLEAN_WORDS else column_list(value)


def markers(value: Any) -> str:
    """Parses one word or number, or a list of them, into a JSON list of texts."""
    items = value if is_list(value) else [value]
    texts = (str(item) if isinstance(item, Real) else text(item) for item in items)
    return json.dumps(list(dict.fromkeys(texts)), ensure_ascii=False)


def skipped_rows(value: Any) -> str:
    """Parses a count of leading rows, or a list of rows counted from 0, into JSON."""
    if isinstance(value, str) and value.lstrip().startswith("["):
        value = json_list(value)
    if is_list(value):
        rows = set(map(integer(0, _MAX_ROW_NUMBER), value))
        return json.dumps(sorted(rows))
    return json.dumps(integer(0, MAX_VALUES)(value))
