"""Whole commands: each shipped study from a cold start, and then again with nothing left to train."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time

import psutil

from sweep.planning.hardware import Hardware


def report(names: list[str], hardware: Hardware) -> None:
    print(f"\nWhole commands on {hardware}, with an empty compile cache\n")
    print("| Command | Cold | Peak memory, all processes | Run again |\n|---|--:|--:|--:|")
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            (cold, memory), (again, _) = (_command(name, hardware, folder) for _ in range(2))
        print(f"| `sweep run {name}` | {cold:.1f} s | {memory / 1e9:.1f} GB | {again:.1f} s |", flush=True)


def _command(name: str, hardware: Hardware, folder: str) -> tuple[float, int]:
    """Seconds, and the peak of the summed resident memory."""
    arguments = ["run", name, "--out", f"{folder}/out", "--device", hardware.platform]
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": f"{folder}/cache"}
    began, peak = time.perf_counter(), 0
    process = psutil.Popen(
        [sys.executable, "-m", "sweep", *arguments],
        env=environment,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            peak = max(
                peak, sum(each.memory_info().rss for each in [process, *process.children(recursive=True)])
            )
        time.sleep(0.05)
    if process.returncode:
        raise SystemExit(f"`sweep run {name}` failed. Run it to see why.")
    return time.perf_counter() - began, peak
