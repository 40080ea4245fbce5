"""A user's model gives the same runs on folds of different sizes, after a stop, in shards and on Dask."""

import numpy as np
import pandas as pd
import pytest
from frames import assert_same_runs
from own_functions import features, smooth, step_decay
from services import dask_cluster

import sweep
from sweep.planning import jobs
from sweep.runtime import scheduler
from sweep.runtime.workers.backend import Backend
from sweep.store import Writer

x = np.linspace(-1, 1, 40)
kinds = ["rare"] + ["a", "b", "b"] * 13  # one fold does not train on the first, and so has fewer inputs
GRID = {"data": pd.DataFrame({"x": x, "kind": kinds, "y": np.sin(9 * x)}), "target": "y", "test_fraction": 0}
GRID |= {
    "model": features,
    "width": 3,
    "objective": smooth,
    "schedule": step_decay,
    "metrics": ["weight_norm"],
}
GRID |= {"folds": 2, "seeds": 2, "epochs": 6, "batch_size": 8, "keep": "best"}


def run(out, **options):
    return sweep.run(GRID, out=out, device="cpu", progress=False, **options)


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return run(tmp_path_factory.mktemp("whole"))


def test_folds_have_models_of_their_own_sizes(whole):
    [cell] = sweep.plan(GRID).grid.cells
    assert len({model.n_inputs for model in cell.models}) == 2
    assert whole["status"].tolist() == ["ok"] * 4


def test_a_stopped_sweep_goes_on_from_its_checkpoint(whole, monkeypatch, tmp_path):
    pause = Writer.pause

    def pause_and_stop(self, names, paused):
        pause(self, names, paused)
        if paused.progress > 0.5:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(scheduler, "_SLICE_SECONDS", 0)
        patch.setattr(jobs, "_SPAN_SECONDS", 0)
        patch.setattr(Writer, "pause", pause_and_stop)
        patch.setattr(Backend, "halt", lambda _: None)
        run(tmp_path)
    assert sweep.plan(GRID, out=tmp_path).n_resumed > 0
    pd.testing.assert_frame_equal(run(tmp_path), whole, check_exact=True)


def test_one_shard_here_and_one_on_dask(whole, tmp_path):
    assert 0 < len(run(tmp_path, shard="0/2")) < len(whole)
    with dask_cluster(1) as client:
        run(tmp_path, shard="1/2", executor=client)
    assert_same_runs(sweep.load(tmp_path), whole, rtol=1e-4)
