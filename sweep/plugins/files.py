"""Which data files a function reads, and hashes of what they hold."""

import contextlib
import functools
import hashlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sweep.plugins.modules import is_users_file

_CACHED_FILES = 1 << 16

_OpenLog = dict[str, bool]  # for each file that was opened, whether it was first opened for reading


@contextlib.contextmanager
def files_read() -> Iterator[list[Path]]:
    """Records the data files that Python opens within this block, unless to write them.

    The list that it yields is filled when the block ends.
    """
    active_logs = _install_audit_hook()
    log: _OpenLog = {}
    files: list[Path] = []
    active_logs[id(log)] = log
    try:
        yield files
    finally:
        del active_logs[id(log)]
    folder = Path.cwd()
    compile_cache = os.environ.get("JAX_COMPILATION_CACHE_DIR")
    inputs = (name for name, is_input in log.items() if is_input)
    paths = dict.fromkeys(_data_path(name, folder, compile_cache) for name in inputs)
    files.extend(path for path in paths if path and path.is_file())


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def recent_digest(path: Path) -> str:
    """Returns `file_digest(path)`, but reads the file again only if its size or its times have changed."""
    status = path.stat()
    return _cached_digest(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@functools.lru_cache(_CACHED_FILES)
def _cached_digest(path: Path, *cache_key: int) -> str:
    return file_digest(path)


@functools.lru_cache(_CACHED_FILES)
def _data_path(name: str, folder: Path, compile_cache: str | None) -> Path | None:
    """Returns the full path of a file that was opened from `folder`, or None if it is not data.

    Code is hashed as such. What the system says of itself and what JAX has compiled are no data either.
    """
    path = folder / name
    if not is_users_file(str(path)) or path.suffix in (".py", ".pyc"):
        return None
    excluded_folders = filter(None, ("/proc", "/sys", compile_cache))
    if any(path.is_relative_to(folder / excluded) for excluded in excluded_folders):
        return None
    return path


@functools.cache
def _install_audit_hook() -> dict[int, _OpenLog]:
    """Starts to watch files being opened. Returns a dict, and notes each file in every log that is in it.

    An audit hook cannot be removed, so the process has just one.
    """
    active_logs: dict[int, _OpenLog] = {}

    def on_event(event: str, arguments: tuple[Any, ...]) -> None:
        if not active_logs or event != "open":
            return
        file = arguments[0]
        if isinstance(file, int):  # a file descriptor
            return
        flags = arguments[2]
        is_input = not flags & (os.O_WRONLY | os.O_CREAT)
        for log in list(active_logs.values()):
            log.setdefault(os.fsdecode(file), is_input)

    sys.addaudithook(on_event)
    return active_logs
