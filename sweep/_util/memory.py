"""How much memory there is to use."""

import contextlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil

_LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}  # of cgroups v2 and v1, by controller


def machine_memory(root: Path = Path("/")) -> int:
    """Returns the bytes of memory that this process and its children may use.

    That is all of the machine's, unless a container or a job sets a lower limit.
    """
    return min([psutil.virtual_memory().total, *_cgroup_limits(root)])


def gigabytes(count: float) -> str:
    """Formats a number of bytes, as in "1.5 GB" or "24 GB"."""
    decimals = 1 if count < 1e10 else 0
    return f"{count / 1e9:,.{decimals}f} GB"


def _cgroup_limits(root: Path) -> Iterator[int]:
    """Yields the memory limits of this process's control group and of the groups above it.

    In a container the topmost is the container's.
    """
    with contextlib.suppress(OSError):  # only Linux has them
        for line in (root / "proc/self/cgroup").read_text("utf-8", "surrogateescape").splitlines():
            _, controller, group = line.split(":", 2)
            if controller not in _LIMIT_FILES:
                continue
            path = PurePosixPath(group.lstrip("/"))
            for folder in (path, *path.parents):
                file = root / "sys/fs/cgroup" / controller / folder / _LIMIT_FILES[controller]
                with contextlib.suppress(OSError, ValueError):  # it is not mounted here, or says "max"
                    yield int(file.read_bytes())


def is_out_of_memory(error: BaseException) -> bool:
    """Tells whether an error means that memory ran out. JAX has no type for that, only a message."""
    if isinstance(error, MemoryError):
        return True
    first_line = str(error).partition("\n")[0]
    return "RESOURCE_EXHAUSTED" in first_line or "out of memory" in first_line.lower()
