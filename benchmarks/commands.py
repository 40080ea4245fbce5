"""Times whole commands, from one cell to a million runs, beside the time that `sweep plan` estimates."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import sweep
from benchmarks.cli import Usage, time_command, write_grid
from benchmarks.markdown import TIMES, format_gigabytes, print_header, print_row
from benchmarks.workloads import WORKLOADS
from sweep.spec.hardware import Hardware

_ONE_CELL = {"task": "polynomial", "epochs": 10}
_SHAPES = {
    **{"task": "polynomial", "noise": 1, "n_train": 1024, "n_test": 256, "loss": "mse", "batch_size": 32},
    **{"learning_rate": 0.001, "epochs": 5, "seeds": 4},
    "axes": {
        "hidden": [4, 6, 8, 12, 16, 24, 32, 48, 64, 96],
        "depth": [1, 2, 3],
        "activation": ["relu", "tanh", "sigmoid", "gelu"],
        "optimizer": ["adam", "sgd", "rmsprop"],
    },
}
_MILLION = WORKLOADS["tiny"].settings | {"epochs": 1, "seeds": 1000}
_MILLION["axes"] = {"learning_rate": "geomspace(1e-4, 1e-2, 1000)"}
_SCALED: dict[str, Any] = {
    "task": "polynomial",
    "noise": 1,
    "n_train": 4000,
    "n_test": 0,
    "seeds": 64,
    "epochs": 500,
}


_WHOLE_NUMBERS = ("degree", "n_train", "n_test", "hidden", "depth", "batch_size", "epochs", "record")
_FRACTIONS = (
    "noise",
    "x_std",
    "init_scale",
    "bias_scale",
    "learning_rate",
    "b1",
    "b2",
    "eps",
    "weight_decay",
    "dropout",
    "clip_norm",
    "warmup",
)
_TWENTY_AXES = dict.fromkeys(_WHOLE_NUMBERS, "range(1, 11)")
_TWENTY_AXES |= dict.fromkeys(_FRACTIONS, "linspace(0.05, 0.5, 10)")
_INPUT_ERROR_STATUS = 2
_TOO_LARGE: dict[str, dict[str, Any]] = {
    "Refusing a range of 10¹² values": {"axes": {"epochs": f"range({10**12})"}},
    "Refusing twenty axes of ten values": {"schedule": "cosine", "axes": _TWENTY_AXES},
    "Refusing `hidden = 1000000`": {"hidden": 1_000_000},
}
_LARGEST: dict[str, dict[str, Any]] = {
    "Planning a million cells": {
        "axes": dict.fromkeys(("learning_rate", "b1"), "geomspace(1e-4, 0.9, 1000)")
    },
    "Planning ten million runs": {"seeds": 1_000_000, "axes": {"epochs": "range(1, 11)"}},
}


class _Sweep:
    """A grid file, its output folder and a compile cache, all new."""

    def __init__(self, grid: dict[str, Any], hardware: Hardware) -> None:
        self._folder = tempfile.TemporaryDirectory()
        self._device = hardware.platform
        self.file = write_grid(grid, self._folder.name)
        self.out = Path(self._folder.name, "out")
        self._estimate = sweep.plan(self.file, out=self.out, device=self._device).seconds

    def time_command(self, command: str, *, out_suffix: str = "", watch_memory: bool = False) -> Usage:
        """Times a command on the grid. An `out_suffix` gives it another output folder."""
        arguments = [command, str(self.file), "--out", f"{self.out}{out_suffix}", "--device", self._device]
        cache = {"JAX_COMPILATION_CACHE_DIR": f"{self._folder.name}/cache"}
        return time_command(*arguments, watch_memory=watch_memory, environment=cache)

    def report_run(self, name: str, *, watch_memory: bool = True) -> float:
        """Times `sweep run`, prints its row, and returns its seconds."""
        usage = self.time_command("run", watch_memory=watch_memory)
        memory = format_gigabytes(usage.peak_bytes) if watch_memory else ""
        print_row(name, f"{usage.seconds:.1f} s", f"{self._estimate:.1f} s", memory)
        return usage.seconds


def _print_header(hardware: Hardware) -> None:
    print_header(f"Whole commands on {hardware}", "Command", "Time", "Estimated", "Peak memory")


def _print_time(name: str, seconds: float) -> None:
    print_row(name, f"{seconds:.1f} s", "", "")


def report_start(hardware: Hardware) -> None:
    """Times commands that are so short that starting up and compiling dominate."""
    _print_header(hardware)
    _print_time("`sweep --help`", time_command("--help", watch_memory=False).seconds)
    one_cell = _Sweep(_ONE_CELL, hardware)
    one_cell.report_run("One cell, cold", watch_memory=False)
    _print_time("The same, with the compile cache warm", one_cell.time_command("run", out_suffix="2").seconds)
    many_runs = _Sweep(_MILLION | {"seeds": 10}, hardware)
    many_runs.report_run("10,000 one-epoch runs of `tiny`, cold")
    _print_time("`sweep show` of them", time_command("show", str(many_runs.out), watch_memory=False).seconds)


def report_shapes(hardware: Hardware) -> None:
    """Times a grid of many network shapes, beside a script that compiles each cell."""
    _print_header(hardware)
    shapes = _Sweep(_SHAPES, hardware)
    seconds = shapes.report_run("360 cells of 30 shapes, cold", watch_memory=False)
    script = [sys.executable, "-m", "benchmarks.cell_by_cell", str(shapes.file), str(hardware.workers)]
    began = time.perf_counter()
    subprocess.run(script, check=True)
    peer_seconds = time.perf_counter() - began
    ratio = peer_seconds / seconds
    _print_time(f"A script that compiles each cell, {ratio:.1f}{TIMES} as long", peer_seconds)


def report_million(hardware: Hardware) -> None:
    """Times planning, running, resuming and loading a million runs."""
    _print_header(hardware)
    million = _Sweep(_MILLION, hardware)
    _print_time("Planning 1,000,000 one-epoch runs of `tiny`", million.time_command("plan").seconds)
    million.report_run("Running them, cold")
    _print_time("Finding them all done", million.time_command("run").seconds)
    began = time.perf_counter()
    sweep.load(million.out)
    _print_time("`sweep.load` of them", time.perf_counter() - began)


def report_scaling(hardware: Hardware) -> None:
    """Times one sweep, and then the same with ten times the runs, the rows or the epochs."""
    _print_header(hardware)
    _Sweep(_SCALED, hardware).report_run("1-32-1: 64 runs, 4,000 rows, 500 epochs, cold")
    for name, setting in {"runs": "seeds", "rows": "n_train", "epochs": "epochs"}.items():
        _Sweep(_SCALED | {setting: 10 * _SCALED[setting]}, hardware).report_run(f"10{TIMES} the {name}")


def report_limits(hardware: Hardware) -> None:
    """Times refusing grids that are too large, and planning the largest that are allowed."""
    _print_header(hardware)
    with tempfile.TemporaryDirectory() as folder:
        for command, status, grids in [("run", _INPUT_ERROR_STATUS, _TOO_LARGE), ("plan", 0, _LARGEST)]:
            for name, grid in grids.items():
                file = write_grid({"task": "polynomial", **grid}, folder)
                usage = time_command(command, str(file), "--out", folder, expected_status=status)
                print_row(name, f"{usage.seconds:.1f} s", "", f"{usage.peak_bytes / 1e9:.2f} GB")


REPORTS = {
    "start": report_start,
    "shapes": report_shapes,
    "million": report_million,
    "scaling": report_scaling,
    "limits": report_limits,
}
