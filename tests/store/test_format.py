"""A folder written by the first release must load, resume and predict in every later one."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import sweep

STORED = Path(__file__).parents[1] / "format-1"
EXPECTED = json.loads((STORED / "expected.json").read_text())
AS_THEN = {"scale": "standard"}  # the upgrade step


@pytest.fixture
def out(tmp_path):
    return shutil.copytree(STORED, tmp_path / "moved") / "folder"


def check_holds(frame, then):
    """A later release may add columns."""
    pd.testing.assert_frame_equal(frame[list(then)], then, check_exact=True)


def test_it_loads_whole(out):
    check_holds(sweep.load(out), pd.read_parquet(STORED / "folder/runs.parquet"))
    check_holds(sweep.load(out, "curves"), pd.read_parquet(STORED / "folder/curves.parquet"))
    runs, curves = sweep.load(out, all=True), sweep.load(out, "curves", all=True)
    assert runs["run_id"].tolist() == list(EXPECTED)
    for _, run in runs.iterrows():
        then = EXPECTED[run["run_id"]]
        assert run[list(then["row"])].tolist() == list(then["row"].values())
        losses = curves.loc[curves["run_id"] == run["run_id"], "train_loss"]
        np.testing.assert_array_equal(losses, np.array(then["train_loss"], float))
    assert "thrives" in sweep.report(out).html


def test_it_resumes_without_training(out, monkeypatch):
    assert sweep.plan(out.parent / "table.toml", {"seeds": 2, **AS_THEN}, out=out).n_missing == 4
    monkeypatch.setattr("sweep.runtime.scheduler.train", None)
    assert len(sweep.run(out.parent / "generated.toml", out=out, progress=False)) == 4
    runs = sweep.run(out.parent / "table.toml", AS_THEN, out=out, progress=False)
    check_holds(runs, pd.read_parquet(STORED / "folder/runs.parquet"))


@pytest.mark.parametrize("run_id", [name for name, then in EXPECTED.items() if "inputs" in then])
def test_it_predicts(run_id, out):
    then = EXPECTED[run_id]
    inputs = pd.DataFrame(then["inputs"]) if isinstance(then["inputs"], dict) else np.array(then["inputs"])
    model = sweep.model(out, run_id)
    predicted = pd.Series(model.predict(inputs).tolist())
    pd.testing.assert_series_equal(predicted, pd.Series(then["predicted"]), rtol=1e-4)
    np.testing.assert_allclose(model.outputs(inputs), then["outputs"], rtol=1e-4, atol=1e-5)


def test_the_new_default_trains_anew_and_leaves_the_old_runs(out):
    runs = sweep.run(out.parent / "table.toml", {"target": "height"}, out=out, progress=False)
    assert set(runs["run_id"]).isdisjoint(EXPECTED)
    assert set(EXPECTED) < set(sweep.load(out, all=True)["run_id"])


def test_its_tables_give_their_rows_again(out):
    for run in sweep.load(out).query("target == 'thrives'").itertuples():
        model = sweep.model(out, run.run_id)
        X, y = model.rows("test", out.parent / "plants.csv")
        assert (model.predict(X) == y).mean() == pytest.approx(run.test_accuracy)


def test_a_network_can_be_read_as_the_docs_describe():
    *_, (run_id, then) = EXPECTED.items()
    parts = (pq.read_table(part).to_pylist() for part in STORED.glob("folder/parts/runs-*"))
    [run] = [row for rows in parts for row in rows if row["run_id"] == run_id]
    x = (np.array(then["inputs"]) - run["model.input_center"]) / run["model.input_spread"]
    w1, b1, w2, b2 = np.split(np.array(run["model.weights"]), [3, 6, 9])
    y = 2 / (1 + (x @ w1.reshape(1, 3) + b1) ** 2) @ w2 + b2
    predicted = y * run["model.target_spread"] + run["model.target_center"]
    np.testing.assert_allclose(predicted, then["predicted"], rtol=1e-4)
