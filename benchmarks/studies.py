"""Times each shipped study from a cold start, and then again with nothing left to train."""

import tempfile

from benchmarks.cli import time_command
from benchmarks.markdown import format_gigabytes, print_header, print_row
from sweep.spec.hardware import Hardware


def report(names: list[str], hardware: Hardware) -> None:
    title = f"Whole commands on {hardware}, with an empty compile cache"
    print_header(title, "Command", "Cold", "Peak memory, all processes", "Run again")
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            arguments = ["run", name, "--out", f"{folder}/out", "--device", hardware.platform]
            caches = {"JAX_COMPILATION_CACHE_DIR": f"{folder}/cache", "CUDA_CACHE_PATH": f"{folder}/cuda"}
            cold = time_command(*arguments, environment=caches)
            again = time_command(*arguments, environment=caches)
        memory = format_gigabytes(cold.peak_bytes)
        print_row(f"`sweep run {name}`", f"{cold.seconds:.1f} s", memory, f"{again.seconds:.1f} s")
