"""Whole commands: each shipped study from a cold start, and then again with nothing left to train."""

import tempfile

from benchmarks.command import timed
from sweep.spec.hardware import Hardware


def report(names: list[str], hardware: Hardware) -> None:
    print(f"\nWhole commands on {hardware}, with an empty compile cache\n")
    print("| Command | Cold | Peak memory, all processes | Run again |\n|---|--:|--:|--:|")
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            arguments = ["run", name, "--out", f"{folder}/out", "--device", hardware.platform]
            caches = {"JAX_COMPILATION_CACHE_DIR": f"{folder}/cache", "CUDA_CACHE_PATH": f"{folder}/cuda"}
            (cold, memory), (again, _) = (timed(*arguments, **caches) for _ in range(2))
        print(f"| `sweep run {name}` | {cold:.1f} s | {memory / 1e9:.1f} GB | {again:.1f} s |", flush=True)
