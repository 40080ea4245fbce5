"""One `sweep` command in its own process, timed."""

import contextlib
import os
import subprocess
import sys
import time

import psutil


def timed(*arguments: str, watch: bool = True, status: int = 0, **environment: str) -> tuple[float, int]:
    """Seconds, and the peak of the summed resident memory. Watching that takes some CPU time."""
    began, peak = time.perf_counter(), 0
    process = psutil.Popen(
        [sys.executable, "-m", "sweep", *arguments],
        env=os.environ | environment,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    while watch and process.poll() is None:
        with contextlib.suppress(psutil.Error):
            peak = max(
                peak, sum(each.memory_info().rss for each in [process, *process.children(recursive=True)])
            )
        time.sleep(0.05)
    if process.wait() != status:
        raise SystemExit(f"`sweep {' '.join(arguments)}` failed. Run it to see why.")
    return time.perf_counter() - began, peak
