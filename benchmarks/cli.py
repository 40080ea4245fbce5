"""Times a `sweep` command in a process of its own."""

import contextlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import psutil

_POLL_SECONDS = 0.05


class Usage(NamedTuple):
    seconds: float
    peak_bytes: (
        int  # of resident memory, summed over the process and its descendants. 0 unless it was watched
    )


def time_command(
    *arguments: str,
    watch_memory: bool = True,
    expected_status: int = 0,
    environment: dict[str, str] | None = None,
) -> Usage:
    """Runs `sweep` with these arguments. Watching its memory takes some CPU time."""
    began = time.perf_counter()
    process = psutil.Popen(
        [sys.executable, "-m", "sweep", *arguments],
        env=os.environ | (environment or {}),
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    peak_bytes = 0
    while watch_memory and process.poll() is None:
        with contextlib.suppress(psutil.Error):
            processes = [process, *process.children(recursive=True)]
            peak_bytes = max(peak_bytes, sum(member.memory_info().rss for member in processes))
        time.sleep(_POLL_SECONDS)
    if process.wait() != expected_status:
        raise SystemExit(f"`sweep {' '.join(arguments)}` failed. Run it to see why.")
    return Usage(time.perf_counter() - began, peak_bytes)


def write_grid(grid: dict[str, Any], folder: str) -> Path:
    """Writes a grid file into a folder, and returns its path."""
    lines = [f"{name} = {json.dumps(value)}" for name, value in grid.items() if name != "axes"]
    lines += [f"axes.{name} = {json.dumps(values)}" for name, values in grid.get("axes", {}).items()]
    file = Path(folder, "grid.toml")
    file.write_text("\n".join(lines))
    return file
