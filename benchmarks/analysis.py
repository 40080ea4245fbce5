"""Whole commands that read a finished sweep: `sweep show` and `sweep report`."""

import tempfile
from pathlib import Path

import sweep
from benchmarks.command import timed
from sweep.runtime.workers import stop_workers

_QUICK = {"task": "polynomial", "n_train": 16, "n_test": 16, "hidden": 2, "optimizer": "sgd", "epochs": 50}
_GRIDS = {
    "`hara`": "hara",
    "`pomerat`": "pomerat",
    "1,000 cells of 100 seeds": _QUICK
    | {
        "seeds": 100,
        "axes": {
            "learning_rate": "geomspace(1e-3, 3, 10)",
            "momentum": [0, 0.5, 0.8, 0.9, 0.99],
            "activation": ["relu", "tanh", "gelu", "sin"],
            "weight_decay": [0, "geomspace(1e-4, 0.1, 4)"],
        },
    },
    "512 x 512 cells of one seed": _QUICK
    | {"axes": {"learning_rate": "geomspace(0.01, 10, 512)", "init_scale": "linspace(0.1, 8, 512)"}},
}


def report(device: str) -> None:
    print("\nReading a finished sweep\n")
    print("| Grid | Runs | `sweep show` | `sweep report` | Memory | Page |\n|---|--:|--:|--:|--:|--:|")
    for name, grid in _GRIDS.items():
        with tempfile.TemporaryDirectory() as folder:
            n_runs = len(sweep.run(grid, out=folder, device=device, progress=False))
            stop_workers()
            (show, _), (seconds, memory) = timed("show", folder), timed("report", folder)
            size = Path(folder, "report.html").stat().st_size
        figures = f"{show:.1f} s | {seconds:.1f} s | {memory / 1e9:.1f} GB | {size / 1e6:.1f} MB"
        print(f"| {name} | {n_runs:,} | {figures} |", flush=True)
