"""One grid through real processes in five ways, with the same runs.parquet from each."""

import contextlib
import os
import re

import pandas as pd
import psutil
import pyarrow.parquet as pq
import pytest
from frames import assert_same_runs
from services import dask_cluster, ended, has_ended, started, until
from tables import customers

import sweep
from sweep._util.locations import locate

GRID = """
epochs = 6
seeds = 5
batch_size = 8
dropout = 0.1
learning_rate = 0.01

[axes]
hidden = [3, 20]
activation = ["tanh", "mine:bent"]
optimizer = ["adam", "sgd"]

[axes.source]
signals = { task = "multifrequency", n_train = 50, n_test = 30, noise = 0.2, axes = { epochs = [2, 3, 4] } }
table = { data = "churn.csv", target = "churn", folds = 2, keep = "best" }
"""
N_RUNS = 5 * 8 * (3 + 2)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A folder with the grid, and in `one` its results from one process."""
    folder = tmp_path_factory.mktemp("project")
    (folder / "grid.toml").write_text(GRID)
    (folder / "mine.py").write_text("import jax.numpy as jnp\ndef bent(x):\n    return x + jnp.sin(x) / 2\n")
    customers().to_csv(folder / "churn.csv", index=False)
    with started(
        "run", "grid.toml", "--out", "one", "--device", "cpu", "--workers", 1, cwd=folder
    ) as process:
        ended(process)
    return folder


def run(project, out, *options):
    return started("run", "grid.toml", "--out", out, *options, cwd=project)


def check_same(project, out):
    for name in ("runs.parquet", "curves.parquet"):
        expected, found = pd.read_parquet(project / "one" / name), pd.read_parquet(f"{out}/{name}")
        assert_same_runs(found, expected, rtol=1e-4, atol=1e-6)
    assert found["run_id"].nunique() == N_RUNS


def test_the_default_device(project, two_cores, tmp_path):
    with run(project, tmp_path) as process:
        ended(process)
    check_same(project, tmp_path)


def test_three_shards_at_once(project, tmp_path):
    with contextlib.ExitStack() as stack:
        options = (["--shard", f"{index}/3", "--device", "cpu", "--workers", 1] for index in range(3))
        processes = [stack.enter_context(run(project, tmp_path, *shard)) for shard in options]
        printed = [ended(process) for process in processes]
    check_same(project, tmp_path)
    trained = [int(re.search(r"Trained (\d+) runs", text)[1]) for text in printed]
    assert min(trained) > 0
    assert (
        sum(trained)
        == sum(pq.read_metadata(part).num_rows for part in tmp_path.glob("parts/runs-*"))
        == N_RUNS
    )


def test_four_virtual_devices(project, tmp_path, monkeypatch):
    scratch = tmp_path / ("long" * 30)  # too long for a socket's path
    scratch.mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    with run(project, tmp_path, "--device", "virtual") as process:
        assert "Training on 4 x virtual device" in ended(process)
    check_same(project, tmp_path)


def test_a_dask_cluster_that_loses_a_worker(project, tmp_path):
    with (
        dask_cluster(2) as client,
        run(project, tmp_path, "--scheduler", client.scheduler.address, "--device", "cpu") as process,
    ):
        victim = psutil.Process(min(client.run(os.getpid).values()))
        helpers = until(
            lambda: [child for child in victim.children() if "LokyProcess" in str(child.cmdline())]
        )
        victim.kill()  # it has a tile by now, which it has not had the time to compile
        printed = ended(process)
        until(lambda: all(map(has_ended, helpers)))
    assert "Training on 2 CPU cores" in printed and "A worker was lost" in printed
    check_same(project, tmp_path)


def test_a_bucket(project, s3, command, tmp_path):
    out = f"{s3.url}/runs/a b#1"
    with run(project, out) as process:
        assert f"Results are in {out}" in ended(process)
    for name in ("runs.parquet", "curves.parquet"):
        (tmp_path / name).write_bytes((locate(out) / name).read_bytes())
    check_same(project, tmp_path)
    pd.testing.assert_frame_equal(sweep.load(out), pd.read_parquet(tmp_path / "runs.parquet"))
    assert f"{N_RUNS} of {N_RUNS} runs finished" in command("show", out).stdout
