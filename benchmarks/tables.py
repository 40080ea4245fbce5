"""Times whole commands on tables: a search beside scikit-learn's `GridSearchCV`, and a million rows."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from sklearn import datasets, metrics

import sweep
from benchmarks.cli import Usage, time_command, write_grid
from benchmarks.markdown import format_gigabytes, print_header, print_row
from sweep.spec.hardware import Hardware

SEARCHES = {"digits": "classification", "breast_cancer": "classification", "diabetes": "regression"}
_SEARCH = {
    "target": "target",
    "folds": 5,
    "seeds": 5,
    "epochs": 100,
    "batch_size": 32,
    "axes": {
        "hidden": [16, 32, 64],
        "activation": ["relu", "tanh"],
        "learning_rate": [0.0003, 0.001, 0.003, 0.01],
        "weight_decay": [0.0001, 0.01],
    },
}
_LARGE = {
    "target": "y",
    "seeds": 4,
    "epochs": 3,
    "batch_size": 256,
    "axes": {"hidden": [16, 64], "activation": ["relu", "tanh"], "learning_rate": "geomspace(3e-4, 1e-2, 4)"},
}


class _Search(NamedTuple):
    """The time of a search, and the scores of the cell that it chose."""

    seconds: float
    val_score: float
    test_score: float


def report_searches(names: list[str], hardware: Hardware) -> None:
    """Searches the same grid on the same folds of each named table, with sweep and with scikit-learn."""
    title = f"48 cells, 5 folds, 5 seeds and 100 epochs on {hardware}, with an empty compile cache"
    score_columns = ("Validation score", "Peer's", "Test score", "Peer's")
    print_header(title, "Table", "sweep", "`GridSearchCV`", "Ratio", *score_columns)
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            data = f"{folder}/{name}.csv"
            getattr(datasets, f"load_{name}")(as_frame=True).frame.to_csv(data, index=False)
            grid = {"data": data, "problem": SEARCHES[name], **_SEARCH}
            ours, splits = _search_with_sweep(grid, folder, hardware)
            cores = hardware.workers if hardware.platform == "cpu" else -1
            theirs = _search_with_sklearn({"grid": grid, **splits, "cores": cores}, folder)
        scores = (ours.val_score, theirs.val_score, ours.test_score, theirs.test_score)
        print_row(
            name,
            f"{ours.seconds:.1f} s",
            f"{theirs.seconds:.0f} s",
            f"{theirs.seconds / ours.seconds:.1f}x",
            *(f"{score:#.4g}" for score in scores),
        )


def report_large(hardware: Hardware) -> None:
    """Times a sweep on a million rows, from Parquet and from CSV."""
    title = f"64 runs of 3 epochs on 1,000,000 rows of 50 columns, on {hardware}"
    print_header(title, "File", "Its size", "Cold", "Peak memory, all processes")
    for suffix, write in [("parquet", pyarrow.parquet.write_table), ("csv", pyarrow.csv.write_csv)]:
        with tempfile.TemporaryDirectory() as folder:
            data = f"{folder}/large.{suffix}"
            write(_large_table(), data)
            usage = _time_cold_run({"data": data, **_LARGE}, folder, hardware, watch_memory=True)
            size = Path(data).stat().st_size
        print_row(
            suffix, format_gigabytes(size), f"{usage.seconds:.0f} s", format_gigabytes(usage.peak_bytes)
        )


def _large_table() -> pa.Table:
    rng = np.random.default_rng(0)
    x = rng.normal(size=(50, 1_000_000))
    y = x[0] * x[1] + np.sin(2 * x[2]) + x[3:10].sum(0) / 3 + rng.normal(0, 0.3, x.shape[1]) > 0
    return pa.table({f"x{index}": column for index, column in enumerate(x)} | {"y": y})


def _time_cold_run(grid: dict[str, Any], folder: str, hardware: Hardware, *, watch_memory: bool) -> Usage:
    """Times `sweep run` with an empty compile cache. Its results are in the folder's `out`."""
    file = write_grid(grid, folder)
    arguments = ["run", str(file), "--out", f"{folder}/out", "--device", hardware.platform]
    cache = {"JAX_COMPILATION_CACHE_DIR": f"{folder}/cache"}
    return time_command(*arguments, watch_memory=watch_memory, environment=cache)


def _search_with_sweep(
    grid: dict[str, Any], folder: str, hardware: Hardware
) -> tuple[_Search, dict[str, Any]]:
    """Returns the search's results, and the rows of its folds and of its test split."""
    seconds = _time_cold_run(grid, folder, hardware, watch_memory=False).seconds
    out = f"{folder}/out"
    val_score = sweep.summarize(sweep.load(out))["mean"][0]
    ensemble = sweep.model(out)
    X, y = ensemble.models[0].rows("test", grid["data"])
    score = metrics.accuracy_score if len(ensemble.classes) else metrics.root_mean_squared_error
    test_score = score(y, ensemble.predict(X))

    by_fold = {model.fold: model for model in ensemble.models}
    folds = [
        [model.rows(split, grid["data"])[0].index.tolist() for split in ("train", "val")]
        for model in by_fold.values()
    ]
    return _Search(seconds, val_score, test_score), {"folds": folds, "test": X.index.tolist()}


def _search_with_sklearn(job: dict[str, Any], folder: str) -> _Search:
    file = Path(folder, "job.json")
    file.write_text(json.dumps(job))
    script = Path(__file__).with_name("grid_search.py")
    began = time.perf_counter()
    done = subprocess.run([sys.executable, "-P", script, file], capture_output=True, text=True, check=True)
    return _Search(time.perf_counter() - began, *json.loads(done.stdout))
