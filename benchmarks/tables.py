"""Whole commands on tables: a search beside scikit-learn's `GridSearchCV`, and a million rows."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from sklearn import datasets, metrics

import sweep
from benchmarks.command import timed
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


def report_searches(names: list[str], hardware: Hardware) -> None:
    print(f"\n48 cells, 5 folds, 5 seeds and 100 epochs on {hardware}, with an empty compile cache\n")
    print("| Table | sweep | `GridSearchCV` | Ratio | Validation score | Peer's | Test score | Peer's |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            data, out = f"{folder}/{name}.csv", f"{folder}/out"
            getattr(datasets, f"load_{name}")(as_frame=True).frame.to_csv(data, index=False)
            grid = {"data": data, "problem": SEARCHES[name], **_SEARCH}
            seconds, _ = _cold(grid, folder, hardware, watch=False)
            model = sweep.model(out)
            X, y = model.models[0].rows("test", data)
            score = metrics.accuracy_score if len(model.classes) else metrics.root_mean_squared_error
            ours = sweep.summarize(sweep.load(out))["mean"][0], score(y, model.predict(X))

            by_fold = {each.fold: each for each in model.models}
            folds = [
                [each.rows(split, data)[0].index.tolist() for split in ("train", "val")]
                for each in by_fold.values()
            ]
            job = {
                "grid": grid,
                "folds": folds,
                "test": X.index.tolist(),
                "cores": hardware.workers if hardware.platform == "cpu" else -1,
            }
            peer_seconds, theirs = _grid_search(job, folder)
        scores = " | ".join(f"{each:#.4g}" for pair in zip(ours, theirs, strict=True) for each in pair)
        print(
            f"| {name} | {seconds:.1f} s | {peer_seconds:.0f} s | {peer_seconds / seconds:.1f}x | {scores} |",
            flush=True,
        )


def report_large(hardware: Hardware) -> None:
    print(f"\n64 runs of 3 epochs on 1,000,000 rows of 50 columns, on {hardware}\n")
    print("| File | Its size | Cold | Peak memory, all processes |\n|---|--:|--:|--:|")
    for suffix, write in [("parquet", pyarrow.parquet.write_table), ("csv", pyarrow.csv.write_csv)]:
        with tempfile.TemporaryDirectory() as folder:
            write(_large_table(), data := f"{folder}/large.{suffix}")
            seconds, memory = _cold({"data": data, **_LARGE}, folder, hardware, watch=True)
            size = Path(data).stat().st_size
        print(f"| {suffix} | {size / 1e9:.1f} GB | {seconds:.0f} s | {memory / 1e9:.1f} GB |", flush=True)


def _large_table() -> pa.Table:
    rng = np.random.default_rng(0)
    x = rng.normal(size=(50, 1_000_000))
    y = x[0] * x[1] + np.sin(2 * x[2]) + x[3:10].sum(0) / 3 + rng.normal(0, 0.3, x.shape[1]) > 0
    return pa.table({f"x{index}": column for index, column in enumerate(x)} | {"y": y})


def _cold(grid: dict[str, Any], folder: str, hardware: Hardware, *, watch: bool) -> tuple[float, int]:
    lines = [f"{key} = {json.dumps(value)}" for key, value in grid.items() if key != "axes"]
    lines += [f"axes.{key} = {json.dumps(values)}" for key, values in grid["axes"].items()]
    (file := Path(folder, "grid.toml")).write_text("\n".join(lines))
    arguments = ["run", str(file), "--out", f"{folder}/out", "--device", hardware.platform]
    return timed(*arguments, watch=watch, JAX_COMPILATION_CACHE_DIR=f"{folder}/cache")


def _grid_search(job: dict[str, Any], folder: str) -> tuple[float, list[float]]:
    (file := Path(folder, "job.json")).write_text(json.dumps(job))
    began, script = time.perf_counter(), Path(__file__).with_name("grid_search.py")
    done = subprocess.run([sys.executable, "-P", script, file], capture_output=True, text=True, check=True)
    return time.perf_counter() - began, json.loads(done.stdout)
