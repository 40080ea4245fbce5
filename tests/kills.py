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
FREQUENT_WRITES = """
import sweep.runtime.scheduler as s, sweep.store.writer as w
s._SLICE_SECONDS = w._CHECKPOINT_INTERVAL = w._FIRST_INTERVAL = 0.03
"""


def launched(folder, out):
    options = ["--device", "cpu", "--workers", "2"]
    return started("run", "grid.toml", "--out", out, *options, cwd=folder, before=FREQUENT_WRITES)


def kill_repeatedly(folder, count, seed):
    """Kills and restarts a sweep `count` times, and returns how often the victim was "main" or a "worker".

    Whenever a sweep is complete, it is compared with an undisturbed one, and another begins.
    """
    (folder / "grid.toml").write_text(GRID.format(seeds=64, epochs="range(500, 508)"))
    began = time.monotonic()
    whole = folder / "whole"
    with launched(folder, whole) as process:
        ended(process)
    seconds = time.monotonic() - began
    draw = random.Random(seed)
    killed = Counter()
    while killed.total() < count:
        out = Path(tempfile.mkdtemp(dir=folder))
        before = {}
        while killed.total() < count:
            victim, is_complete = kill_once(folder, out, draw.uniform(0, seconds), draw)
            if victim:
                killed[victim] += 1
            before = check_readable(out, before)
            if is_complete:
                break
        with launched(folder, out) as process:
            ended(process)
        check_readable(out, before)
        check_same(out, whole)
    return killed


def kill_once(folder, out, delay, draw):
    """Runs the sweep, and kills it or one of its workers after `delay` seconds.

    Returns the victim, which is None if the sweep finished first, and whether the command succeeded.
    """
    with launched(folder, out) as process:
        parent = psutil.Process(process.pid)
        try:
            process.wait(delay)
            victim, children = None, []
        except subprocess.TimeoutExpired:
            children = parent.children(recursive=True)
            workers = [child for child in children if is_worker(child)]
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
    """Checks that every file is whole, no part has changed or gone, and no run is stored twice."""
    parts = {path: path.read_bytes() for path in out.glob("parts/*.parquet")}
    assert before.items() <= parts.items()
    tables = {path: pq.read_table(path) for path in out.rglob("*.parquet")}
    ids = [run_id for path in out.glob("parts/runs-*") for run_id in tables[path]["run_id"].to_pylist()]
    assert len(ids) == len(set(ids))
    if (out / "manifest.json").exists():
        assert json.loads((out / "manifest.json").read_text())["grid"]["runs"] == 512
    if parts:
        assert sorted(sweep.load(out)["run_id"]) == sorted(ids)
    return parts


def check_same(out, whole):
    for name in ("runs.parquet", "curves.parquet"):
        ours, theirs = (pd.read_parquet(folder / name) for folder in (out, whole))
        pd.testing.assert_frame_equal(ours, theirs, check_exact=True)
    for run_id in sweep.load(whole)["run_id"][::100]:
        np.testing.assert_equal(sweep.model(out, run_id).params, sweep.model(whole, run_id).params)
    assert not list(out.glob("checkpoints/state-*"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        print("Survived:", dict(kill_repeatedly(Path(scratch), arguments.kills, arguments.seed)))
