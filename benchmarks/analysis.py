"""Times the commands that read a finished sweep: `sweep show` and `sweep report`."""

import tempfile
from pathlib import Path
from typing import Any

import sweep
from benchmarks.cli import time_command
from benchmarks.markdown import format_gigabytes, print_header, print_row
from sweep.runtime.workers import stop_workers

_QUICK = {"task": "polynomial", "n_train": 16, "n_test": 16, "hidden": 2, "optimizer": "sgd", "epochs": 50}
_GRIDS: dict[str, str | dict[str, Any]] = {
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
    print_header(
        "Reading a finished sweep", "Grid", "Runs", "`sweep show`", "`sweep report`", "Memory", "Page"
    )
    for name, grid in _GRIDS.items():
        with tempfile.TemporaryDirectory() as folder:
            n_runs = len(sweep.run(grid, out=folder, device=device, progress=False))
            stop_workers()
            showing = time_command("show", folder)
            reporting = time_command("report", folder)
            page_bytes = Path(folder, "report.html").stat().st_size
        print_row(
            name,
            f"{n_runs:,}",
            f"{showing.seconds:.1f} s",
            f"{reporting.seconds:.1f} s",
            format_gigabytes(reporting.peak_bytes),
            f"{page_bytes / 1e6:.1f} MB",
        )
