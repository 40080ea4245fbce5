"""Reads a grid file's TOML, and suggests a fix for common mistakes."""

import os
import re
import tomllib
from pathlib import Path
from typing import Any

from sweep.errors import InputError
from sweep.grid.screening import MAX_KEY_DEPTH, TOO_DEEP
from sweep.settings.limits import MAX_FILE_BYTES

# The time and memory that tomllib takes grow with the square of a key's parts.
_KEY_PART = r"""(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')"""  # bare, or in either kind of quotes
_LONG_KEY = re.compile(rf"(?:\.[ \t]*+{_KEY_PART}[ \t]*+){{{MAX_KEY_DEPTH}}}")

_MAX_SEARCHED_CHARS = 1000  # of a faulty line
_OTHER_FORMAT = 'A grid is TOML, not JSON or YAML: write lines such as task = "polynomial".'
# Fixes for a line that is not TOML. The first pattern that is found in the line wins.
_FIXES = {
    r'^\s*(\{|---|\[\s*(\{|$)|"?\w+"?\s*:(\s|$|["\[{]))': _OTHER_FORMAT,
    "[\u2018\u2019\u201c\u201d\u201e\u00ab\u00bb]": 'Replace its curly quotes with straight ones: "relu".',
    r"[^\S \t]|[\u200b-\u200f\ufeff\u2013\u2212]": "It has an unusual space or dash. Type the line anew.",
    r"\\": "Write a path with forward slashes, or in single quotes: 'C:\\data\\sales.csv'.",
    r"\b(True|False|TRUE|FALSE)\b": "Write true and false in lower case.",
    r"\d\s*(\*\*|\^)\s*-?\d": "Write a power as 1e3 or 1e-3.",
    "": 'Write key = value, with text in straight quotes, as in activation = "relu", and numbers like 0.5.',
}


def is_file(name: str) -> bool:
    """Tells whether any text names a file.

    pathlib would raise for text that cannot be a file's name.
    """
    return os.path.isfile(os.path.expanduser(name))  # noqa: PTH111, PTH113


def read_toml(path: Path) -> tuple[str, dict[str, Any]]:
    """Returns a TOML file's text and its parsed content."""
    text = _read_text(path)
    long_key = _LONG_KEY.search(text)
    if long_key:
        line = text.count("\n", 0, long_key.start()) + 1
        raise InputError(f"{path}: the key in line {line} is {TOO_DEEP}")
    try:
        return text, tomllib.loads(text + "\n")  # so that a fault in the last line has its number
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path}: not valid TOML: {error}. {_suggest_fix(str(error), text)}") from None
    except RecursionError:
        raise InputError(f"{path}: its brackets are {TOO_DEEP}") from None
    except ValueError:  # from int()
        raise InputError(f"{path}: a number has thousands of digits. Shorten it.") from None


def _read_text(path: Path) -> str:
    not_text = InputError(f"{path}: the file is not UTF-8 text, as a TOML grid is. Save it as UTF-8.")
    try:
        size = path.stat().st_size
        if size > MAX_FILE_BYTES:
            raise InputError(
                f"{path}: it has {size:,} bytes, and a grid file may have {MAX_FILE_BYTES:,}. Write long "
                'axes as ranges. If it is a table, name it in a grid: data = "FILE".'
            )
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise not_text from None
    except OSError as error:
        raise InputError(f"{path}: cannot read it: {error.strerror}. Check its permissions.") from None
    if "\0" in text:
        raise not_text
    return text


def _suggest_fix(error: str, text: str) -> str:
    """Suggests a fix for an error of tomllib's, from the line that it points to."""
    if re.match("Cannot (overwrite|declare)|Duplicate", error):
        return "Give each key and each [table] once."
    line_number = re.search(r"at line (\d+)", error)
    line = text.split("\n")[int(line_number[1]) - 1] if line_number else ""
    return next(fix for pattern, fix in _FIXES.items() if re.search(pattern, line[:_MAX_SEARCHED_CHARS]))
