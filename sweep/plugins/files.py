"""Which data files a function reads."""

import contextlib
import functools
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sweep.plugins.modules import is_users_file


@contextlib.contextmanager
def files_read() -> Iterator[list[Path]]:
    """The user's data files that Python opens within this block. The list is filled at its end."""
    opened, files = _watch_opening(), list[Path]()
    opened.append(seen := list[str]())
    try:
        yield files
    finally:
        opened.pop()
    paths = (Path(name).absolute() for name in dict.fromkeys(seen) if is_users_file(name))
    paths = (
        each for each in paths if each.suffix not in (".py", ".pyc") and each.parts[1] not in ("proc", "sys")
    )
    files += filter(Path.is_file, paths)


@functools.cache
def _watch_opening() -> list[list[str]]:
    """An audit hook cannot be removed, so there is one, which adds to the lists that are in here."""
    watchers: list[list[str]] = []

    def note(event: str, arguments: tuple[Any, ...]) -> None:
        if (
            watchers
            and event == "open"
            and not isinstance(arguments[0], int)
            and not arguments[2] & (os.O_WRONLY | os.O_RDWR)
        ):
            watchers[-1].append(os.fsdecode(arguments[0]))

    sys.addaudithook(note)
    return watchers
