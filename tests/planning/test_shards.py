import collections
import shutil

import numpy as np
import pandas as pd
import pytest
from frames import assert_same_runs
from hypothesis import given, settings
from hypothesis import strategies as st
from tables import customers
from test_planning import CPU, GPU, some

import sweep
from sweep.grid import read_grid
from sweep.planning.groups import run_sets_of
from sweep.planning.planner import make_plan
from sweep.planning.shards import Shard
from sweep.store import Folder, tables

GRID = {"task": "polynomial", "n_train": 20, "n_test": 10, "hidden": 3, "epochs": 2, "seeds": 5}
GRID |= {"axes": {"learning_rate": [0.1, 0.01]}}
DATA = [{"task": "multifrequency"}, {"data": customers(), "target": "churn", "folds": 3}]


def run(out, shard=None):
    return sweep.run(GRID, out=out, shard=shard, progress=False)


def planned(grid, shard, hardware=CPU, missing=None):
    missing = np.ones(grid.n_runs, bool) if missing is None else missing
    jobs = make_plan(grid, missing, lambda: hardware, shard).jobs
    return [
        (cell, int(seed), int(fold))
        for job in jobs
        for cell, seed, fold in zip(*job.tile().names, strict=True)
    ]


@settings(max_examples=25)
@given(
    st.sampled_from(DATA),
    st.fixed_dictionaries({"hidden": some(2, 64, "3x9"), "epochs": some(0, 1, 500)}),
    st.sampled_from([1, 7, [3, 4, 90], 700]),
    st.integers(1, 5),
)
def test_each_run_is_in_one_share_whatever_the_hardware_or_the_progress(data, axes, seeds, count):
    grid = read_grid({**data, "seeds": seeds, "axes": axes})
    shares = [planned(grid, Shard(index, count)) for index in range(count)]
    assert sorted(run for share in shares for run in share) == sorted(planned(grid, None))
    missing = np.random.default_rng(0).random(grid.n_runs) < 0.5
    left = set(planned(grid, None, missing=missing))
    assert set(planned(grid, Shard(0, count), GPU._replace(workers=3), missing)) == set(shares[0]) & left


@pytest.mark.parametrize("count", [2, 3, 16])
def test_shares_cost_about_the_same(count):
    axes = {"hidden": [3, 16, 64], "epochs": [100, 3000], "optimizer": ["sgd", "adam"]}
    own = {"task": "multifrequency", "seeds": 1000, "axes": axes}
    for grid in (read_grid(own), read_grid("pomerat", {"epochs": 1000, "seeds": 100})):
        plans = (
            make_plan(grid, np.ones(grid.n_runs, bool), lambda: CPU, Shard(index, count))
            for index in range(count)
        )
        seconds = [sum(job.seconds for job in plan.jobs) for plan in plans]
        assert max(seconds) < 1.25 * np.mean(seconds)


def test_a_share_keeps_cells_together():
    share = Shard(1, 3).share(run_sets_of(read_grid("hara").cells))
    assert collections.Counter(len(run_set.seeds) for run_set in share).most_common(1)[0][0] == 32


def test_shards_can_be_retried_or_rerun_with_another_count(tmp_path):
    whole = run(tmp_path / "whole")
    assert len(run(tmp_path, "0/3")) == len(run(tmp_path, (0, 3))) == 3
    plan = sweep.plan(GRID, out=tmp_path, shard="0/2")
    assert (plan.n_runs, plan.n_share, plan.n_done, plan.n_missing) == (10, 5, 3, 2)
    run(tmp_path, "1/2")
    assert_same_runs(run(tmp_path, "0/2"), whole, rtol=1e-5)
    assert len(tables.stored_ids(Folder(tmp_path))) == 10


def test_a_slow_shard_that_writes_last_leaves_the_table_whole(tmp_path, monkeypatch):
    run(tmp_path, "0/3")
    read = tables.runs_table
    faster_shards = ["1/3", "2/3"]

    def read_slowly(*arguments):
        found = read(*arguments)
        if faster_shards:
            with monkeypatch.context() as others:
                others.setattr(tables, "runs_table", read)
                run(tmp_path, faster_shards.pop())
        return found

    monkeypatch.setattr(tables, "runs_table", read_slowly)
    assert len(run(tmp_path, "0/3")) == len(pd.read_parquet(tmp_path / "runs.parquet")) == 10
    assert pd.read_parquet(tmp_path / "curves.parquet")["run_id"].nunique() == 10


def test_folders_merge_by_copying_parts(tmp_path):
    for index in range(2):
        run(tmp_path / str(index), (index, 2))
        shutil.copytree(tmp_path / f"{index}/parts", tmp_path / "merged/parts", dirs_exist_ok=True)
    assert sweep.plan(GRID, out=tmp_path / "merged").n_missing == 0
    assert_same_runs(sweep.load(tmp_path / "merged"), run(tmp_path / "whole"), rtol=1e-5)


def test_a_share_may_be_empty(command):
    assert "Trained 0 runs" in command("run", "hara", "seeds=1", "--shard", "0/5000").stdout
    assert "Shard     1/2 has " in command("plan", "hara", "--shard", "1/2").stdout


@pytest.mark.parametrize(
    "shard", ["3/3", "-1/3", "0/0", "1", "/3", "0/3/4", "0.5/2", (1.0, 2), 0, f"0/{10**30}"]
)
def test_bad_shards(shard, tmp_path):
    with pytest.raises(sweep.InputError, match=r"shard: (expected I/N|I counts from 0)"):
        run(tmp_path, shard)
