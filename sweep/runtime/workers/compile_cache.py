"""The folder in which compiled programs are kept between sweeps.

JAX can bound its cache, but then takes one lock file for every read and write, and waits 10 seconds each time
if that is stale. So JAX gets an unbounded cache, and sweep trims it. No lock is needed: a program that is
deleted, or read while it is being written, only costs a compile.
"""

import contextlib
import os
import re
import warnings
from pathlib import Path
from typing import Any

import platformdirs

_MAX_BYTES = 256 << 20
_CACHE_WARNING = r"Error (reading|writing) persistent compilation cache entry for '([\w.-]*)"


def cache_folder() -> Path:
    """Returns the user's cache folder for sweep, which may not exist yet."""
    return platformdirs.user_cache_path("jaxsweep")


def programs_folder() -> Path:
    """Returns the folder of compiled programs. Any file in it may be deleted at any time."""
    return cache_folder() / "programs"


def trim_compile_cache() -> None:
    """Deletes the least recently used files of the programs folder, until the rest fit its limit."""
    files = []
    for folder, _, names in os.walk(programs_folder()):
        for name in names:
            path = Path(folder, name)
            with contextlib.suppress(OSError):  # another sweep may be trimming too
                status = path.stat()
                last_used = max(status.st_atime, status.st_mtime)
                files.append((last_used, status.st_size, path))
    total_bytes = 0
    for _, size, path in sorted(files, reverse=True):
        total_bytes += size
        if total_bytes > _MAX_BYTES:
            _delete(path)


def handle_cache_warnings() -> None:
    """Silences JAX's warnings about its cache in this process, and deletes what it could not read.

    JAX never overwrites an entry, so one that a kill or a full disk has cut short would miss for ever.
    The warning names only the jitted function, so all entries of that function are deleted.
    """
    show_warning = warnings.showwarning
    is_own_cache = os.environ.get("JAX_COMPILATION_CACHE_DIR") == str(programs_folder())

    def handle(message: Warning | str, *details: Any, **named_details: Any) -> None:
        match = re.match(_CACHE_WARNING, str(message))
        if match is None:
            show_warning(message, *details, **named_details)
            return
        action, function_name = match.groups()
        if action == "reading" and is_own_cache:
            with contextlib.suppress(OSError):
                for path in programs_folder().glob(f"{function_name}-*"):
                    _delete(path)

    warnings.filterwarnings("always", _CACHE_WARNING)
    warnings.showwarning = handle


def _delete(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink()
