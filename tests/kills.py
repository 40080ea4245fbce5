"""Kills a sweep at random moments, and checks the folder after each. Run as a script, it does so 50 times.

The sweep stores and saves far more often than usual, so that many kills land in the middle of a write.
"""

import argparse
import json
import random
import subprocess
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pyarrow.parquet as pq
from services import ended, has_ended, started, until

import sweep

# Each number of epochs needs its own tiles, so there are several on any hardware.
GRID = """
task = "multifrequency"
hidden = 3
activation = "sigmoid+sinpi+gaussian"
batch_size = 1
dropout = 0.1
seeds = {seeds}
[axes]
epochs = "{epochs}"
"""
HASTY = """
import sweep.runtime.scheduler as s, sweep.store.writer as w
s._SLICE_SECONDS = w._CHECKPOINT_INTERVAL = w._FIRST_INTERVAL = 0.03
"""


def launched(folder, out):
    options = ["--device", "cpu", "--workers", "2"]
    return started("run", "grid.toml", "--out", out, *options, cwd=folder, before=HASTY)


def kill_repeatedly(folder, count, seed):
    """Returns whom it killed how often. Whenever a sweep is complete, it is compared and another begins."""
    (folder / "grid.toml").write_text(GRID.format(seeds=64, epochs="range(500, 508)"))
    began = time.monotonic()
    with launched(folder, whole := folder / "whole") as process:
        ended(process)
    draw, killed, seconds = random.Random(seed), Counter(), time.monotonic() - began
    while killed.total() < count:
        out, before = Path(tempfile.mkdtemp(dir=folder)), {}
        while killed.total() < count:
            victim, is_complete = kill_once(folder, out, draw.uniform(0, seconds), draw)
            killed.update([victim] if victim else [])
            before = check_readable(out, before)
            if is_complete:
                break
        with launched(folder, out) as process:
            ended(process)
        check_readable(out, before)
        check_same(out, whole)
    return killed


def kill_once(folder, out, delay, draw):
    """Whom it killed, if it came in time, and whether the command ended well."""
    with launched(folder, out) as process:
        parent = psutil.Process(process.pid)
        try:
            process.wait(delay)
            victim, children = None, []
        except subprocess.TimeoutExpired:
            children = parent.children(recursive=True)
            workers = [each for each in children if is_worker(each)]
            victim = "worker" if workers and draw.random() < 0.5 else "main"
            kill(draw.choice(workers) if victim == "worker" else parent)
        # The pipes stay open for as long as any of its children lives.
        errors = process.communicate(timeout=300)[1]
        assert victim == "main" or (process.returncode == 0 and "Traceback" not in errors), errors
    until(lambda: all(map(has_ended, children)))
    return victim, process.returncode == 0


def is_worker(process):
    try:
        return "LokyProcess" in str(process.cmdline())
    except psutil.NoSuchProcess:
        return False


def kill(process):
    if not has_ended(process):
        process.kill()


def check_readable(out, before):
    """Every file is whole, no part has changed or gone, and no run is stored twice."""
    parts = {path: path.read_bytes() for path in out.glob("parts/*.parquet")}
    assert before.items() <= parts.items()
    tables = {path: pq.read_table(path) for path in out.rglob("*.parquet")}
    ids = [each for path in out.glob("parts/runs-*") for each in tables[path]["run_id"].to_pylist()]
    assert len(ids) == len({*ids})
    if (out / "manifest.json").exists():
        assert json.loads((out / "manifest.json").read_text())["grid"]["runs"] == 512
    if parts:
        assert sorted(sweep.load(out)["run_id"]) == sorted(ids)
    return parts


def check_same(out, whole):
    for name in ("runs.parquet", "curves.parquet"):
        ours, theirs = (pd.read_parquet(each / name) for each in (out, whole))
        pd.testing.assert_frame_equal(ours, theirs, check_exact=True)
    for run_id in sweep.load(whole)["run_id"][::100]:
        np.testing.assert_equal(sweep.model(out, run_id).params, sweep.model(whole, run_id).params)
    assert not [*out.glob("checkpoints/state-*")]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        print("Survived:", dict(kill_repeatedly(Path(scratch), arguments.kills, arguments.seed)))
