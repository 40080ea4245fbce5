"""Whole commands, from one cell to a million runs, each beside the time that `sweep plan` estimates."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import sweep
from benchmarks.command import timed
from benchmarks.steady import TIMES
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
_SCALED = {"task": "polynomial", "noise": 1, "n_train": 4000, "n_test": 0, "seeds": 64, "epochs": 500}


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
_TWENTY_AXES = dict.fromkeys(_WHOLE_NUMBERS, "range(1, 11)") | dict.fromkeys(
    _FRACTIONS, "linspace(0.05, 0.5, 10)"
)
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


def _write(grid: dict[str, Any], file: Path) -> None:
    lines = [f"{name} = {json.dumps(value)}" for name, value in grid.items() if name != "axes"]
    lines += [f"axes.{name} = {json.dumps(values)}" for name, values in grid.get("axes", {}).items()]
    file.write_text("\n".join(lines))


class _Sweep:
    """A grid file, its output folder and a compile cache, all new."""

    def __init__(self, grid: dict[str, Any], hardware: Hardware) -> None:
        self._folder, self._device = tempfile.TemporaryDirectory(), hardware.platform
        self.file, self.out = Path(self._folder.name, "grid.toml"), Path(self._folder.name, "out")
        _write(grid, self.file)
        self.estimate = sweep.plan(self.file, out=self.out, device=self._device).seconds

    def timed(self, command: str, suffix: str = "", *, watch: bool = False) -> tuple[float, int]:
        arguments = command, str(self.file), "--out", f"{self.out}{suffix}", "--device", self._device
        return timed(*arguments, watch=watch, JAX_COMPILATION_CACHE_DIR=f"{self._folder.name}/cache")

    def row(self, name: str, *, watch: bool = True) -> float:
        seconds, memory = self.timed("run", watch=watch)
        size = f"{memory / 1e9:.1f} GB" if watch else ""
        print(f"| {name} | {seconds:.1f} s | {self.estimate:.1f} s | {size} |", flush=True)
        return seconds


def _heading(hardware: Hardware) -> None:
    print(
        f"\nWhole commands on {hardware}\n\n| Command | Time | Estimated | Peak memory |\n|---|--:|--:|--:|"
    )


def _row(name: str, seconds: float) -> None:
    print(f"| {name} | {seconds:.1f} s | | |", flush=True)


def report_small(hardware: Hardware) -> None:
    _heading(hardware)
    _row("`sweep --help`", timed("--help", watch=False)[0])
    (one := _Sweep(_ONE_CELL, hardware)).row("One cell, cold", watch=False)
    _row("The same, with the compile cache warm", one.timed("run", "2")[0])
    (many := _Sweep(_MILLION | {"seeds": 10}, hardware)).row("10,000 one-epoch runs of `tiny`, cold")
    _row("`sweep show` of them", timed("show", str(many.out), watch=False)[0])


def report_shapes(hardware: Hardware) -> None:
    _heading(hardware)
    ours = (shapes := _Sweep(_SHAPES, hardware)).row("360 cells of 30 shapes, cold", watch=False)
    began, script = time.perf_counter(), [sys.executable, "-m", "benchmarks.cell_by_cell"]
    subprocess.run([*script, shapes.file, str(hardware.workers)], check=True)
    theirs = time.perf_counter() - began
    _row(f"A script that compiles each cell, {theirs / ours:.1f}{TIMES} as long", theirs)


def report_million(hardware: Hardware) -> None:
    _heading(hardware)
    _row(
        "Planning 1,000,000 one-epoch runs of `tiny`",
        (million := _Sweep(_MILLION, hardware)).timed("plan")[0],
    )
    million.row("Running them, cold")
    _row("Finding them all done", million.timed("run")[0])
    began = time.perf_counter()
    sweep.load(million.out)
    _row("`sweep.load` of them", time.perf_counter() - began)


def report_scaling(hardware: Hardware) -> None:
    _heading(hardware)
    _Sweep(_SCALED, hardware).row("1-32-1: 64 runs, 4,000 rows, 500 epochs, cold")
    for name, setting in {"runs": "seeds", "rows": "n_train", "epochs": "epochs"}.items():
        _Sweep(_SCALED | {setting: 10 * _SCALED[setting]}, hardware).row(f"10{TIMES} the {name}")


def report_limits(hardware: Hardware) -> None:
    _heading(hardware)
    with tempfile.TemporaryDirectory() as folder:
        for command, status, grids in [("run", 2, _TOO_LARGE), ("plan", 0, _LARGEST)]:
            for name, grid in grids.items():
                _write({"task": "polynomial", **grid}, file := Path(folder, "grid.toml"))
                seconds, memory = timed(command, str(file), "--out", folder, status=status)
                print(f"| {name} | {seconds:.1f} s | | {memory / 1e9:.2f} GB |", flush=True)


REPORTS = {
    "start": report_small,
    "shapes": report_shapes,
    "million": report_million,
    "scaling": report_scaling,
    "limits": report_limits,
}
