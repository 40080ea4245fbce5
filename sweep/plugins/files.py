"""Which data files a function reads, and what they hold."""

import contextlib
import functools
import hashlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sweep.plugins.modules import is_users_file


@contextlib.contextmanager
def files_read() -> Iterator[list[Path]]:
    """The data files that Python opens within this block, unless to write them. It is filled at the end."""
    watchers, opened, files = _watch_opening(), dict[str, bool](), list[Path]()
    watchers[id(files)] = opened
    try:
        yield files
    finally:
        del watchers[id(files)]
    where = Path.cwd(), os.environ.get("JAX_COMPILATION_CACHE_DIR")
    paths = dict.fromkeys(_data_path(name, *where) for name, is_input in opened.items() if is_input)
    files += [path for path in paths if path and path.is_file()]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def recent_digest(path: Path) -> str:
    """The file is read again only if its size or its times have changed."""
    status = path.stat()
    return _digest_at(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@functools.lru_cache(1 << 16)
def _digest_at(path: Path, *status: int) -> str:
    return file_digest(path)


@functools.lru_cache(1 << 16)
def _data_path(name: str, folder: Path, compile_cache: str | None) -> Path | None:
    """Code is hashed as such. What the system says of itself and what JAX has compiled are no data."""
    path, others = folder / name, filter(None, ("/proc", "/sys", compile_cache))
    is_code = not is_users_file(str(path)) or path.suffix in (".py", ".pyc")
    return None if is_code or any(path.is_relative_to(folder / each) for each in others) else path


@functools.cache
def _watch_opening() -> dict[int, dict[str, bool]]:
    """An audit hook cannot be removed, so there is one, which tells the watchers that are in here."""
    watchers: dict[int, dict[str, bool]] = {}

    def note(event: str, arguments: tuple[Any, ...]) -> None:
        if watchers and event == "open" and not isinstance(arguments[0], int):
            for opened in [*watchers.values()]:
                opened.setdefault(os.fsdecode(arguments[0]), not arguments[2] & (os.O_WRONLY | os.O_CREAT))

    sys.addaudithook(note)
    return watchers
