"""Conclusions from real sweeps on tables hold on new rows. `tests/simulation.py` is the long version."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy import stats
from simulation import Scenario, simulate

import sweep
from sweep.cli import display
from sweep.sklearn import SweepClassifier


def run(grid, out):
    return sweep.run({"target": "y", "record": 20} | grid, out=out, progress=False)


def weak_table(seed, n_rows=100, signal=0.3):
    values = np.random.default_rng(seed).normal(size=(n_rows, 6))
    return pd.DataFrame(values[:, 1:]).add_prefix("x").assign(y=values[:, 0] + signal * values[:, 1])


def shown(runs, capsys, **options):
    display.print_summary(runs, runs.attrs["axes"], **options)
    return capsys.readouterr().out


@pytest.mark.parametrize("split", ["folds", "groups"])
def test_coin_flips_give_few_discoveries_whatever_the_seeds(split):
    shares = simulate(Scenario(400, has_classes=True, has_signal=False, split=split, seeds=6), 60)
    assert shares["test found"] <= 0.12 and shares["val found"] <= 0.12
    assert shares["test mean"] >= 0.9 and shares["val mean"] >= 0.9


def test_errors_are_covered_and_a_real_difference_is_found():
    shares = simulate(Scenario(1000, has_classes=False, has_signal=True, split="holdout"), 50)
    assert shares["test mean"] >= 0.88 and shares["test difference"] >= 0.88 and shares["test found"] >= 0.9


def test_picking_the_epoch_does_not_reward_jumpy_training(tmp_path):
    tables = {str(seed): {"data": weak_table(seed)} for seed in range(20)}
    grid = {"hidden": 0, "folds": 5, "seeds": 3, "keep": "best", "record": 50}
    runs = run(grid | {"axes": {"table": tables, "learning_rate": [0.01, 1.0]}}, tmp_path)
    flattered = runs.pivot_table("val_rmse", "table", "learning_rate")
    assert (flattered[1.0] < flattered[0.01]).sum() >= 18
    leaders = sweep.summarize(runs).query("rank == 1")
    assert (leaders["learning_rate"] == 1).sum() <= 3
    chosen = sweep.summarize(runs, "table", "test_rmse", tune="learning_rate").set_index("table")["tuned"]
    assert chosen[leaders["table"]].tolist() == [
        f"learning_rate = {rate:g}" for rate in leaders["learning_rate"]
    ]


def test_each_split_chooses_for_itself(tmp_path, capsys):
    frame = weak_table(0, signal=0).eval("y = y > 0")
    axes = {"split_seed": range(6), "learning_rate": [0.001, 0.01, 0.1], "init_scale": [0.3, 3]}
    runs = run({"data": frame, "hidden": 0, "epochs": 5, "axes": axes}, tmp_path)
    highest = runs.groupby("split_seed")["val_accuracy"].transform("max")
    leaders = sweep.summarize(runs).query("rank == 1")
    assert leaders["split_seed"].tolist() == list(range(6))
    chosen = runs[runs["run_id"].isin(model.run_id for model in sweep.model(tmp_path).models)]
    assert chosen["val_accuracy"].tolist() == highest[chosen.index].tolist() and len(chosen) == 6
    assert f"a mean test_accuracy of {chosen['test_accuracy'].mean():.4f}" in shown(runs, capsys)
    assert "test_accuracy" not in shown(runs, capsys, by=["learning_rate"]).split("Trivial")[0]
    assert sweep.summarize(runs, metric="test_accuracy")["ci_over"].tolist() == ["6 splits"] * 6


def test_the_largest_unit_does_not_pick_the_cell(tmp_path):
    frame = (
        weak_table(0, 300).drop(columns="y").eval("dollars = 1e6 * (x0 + 0.3 * x2)").eval("ratio = x1 / 1e3")
    )
    frame = frame.drop(columns="x3").assign(x3=frame["x2"]).drop(columns="x2")
    cases = {"blind": {"drop": "x1"}, "rough": {"drop": "x3"}}
    grid = {"data": frame, "target": ["dollars", "ratio"], "hidden": 0, "learning_rate": 0.03}
    runs = run(grid | {"axes": {"inputs": cases}}, tmp_path).set_index("inputs", drop=False)
    assert runs["val_rmse"].idxmin() == "blind" and runs.loc["blind", "val_r2_ratio"] < 0.1
    assert sweep.summarize(runs)["inputs"][0] == "rough"
    model = sweep.model(tmp_path).models[0]
    X, y = model.rows("test", frame)
    errors = np.sqrt(((model.predict(X) - y) ** 2).mean(0))
    assert runs.loc["rough", "test_rmse_dollars"] == pytest.approx(errors[0], rel=1e-3)
    renamed = run(
        grid
        | {"data": frame.rename(columns={"ratio": "share"}), "target": ["dollars", "share"], "drop": "x3"},
        tmp_path,
    )
    assert renamed["val_r2_share"][0] == runs.loc["rough", "val_r2_ratio"]


def test_cells_that_still_improve_are_named(tmp_path, capsys):
    grid = {"data": weak_table(0, 300, signal=3), "hidden": 0, "seeds": 3, "optimizer": "sgd"}
    runs = run(grid | {"axes": {"learning_rate": [1e-5, 1e-4, 0.03, 0.9]}}, tmp_path)
    text = shown(runs, capsys)
    assert "Not converged: 2 of 4 cells, among them all with learning_rate = 1e-05 and all with" in text
    assert "tried" not in text
    text = shown(runs.query("learning_rate < 0.1"), capsys)
    assert "the largest tried, 0.03" in text
    assert "Not converged" not in shown(runs.query("learning_rate == 0.03"), capsys)


def test_a_class_of_one_row_leaves_the_others_validated():
    frame = weak_table(0, signal=3)
    y = np.where(frame.pop("y") > 0, "high", "low")
    y[7] = "odd"
    search = SweepClassifier({"hidden": 0, "epochs": 5, "axes": {"learning_rate": [0.01, 0.1]}}).fit(frame, y)
    assert search.metric_ == "val_accuracy" and search.runs_["fold"].nunique() == 5
    assert search.runs_["val_accuracy_odd"].isna().all() and search.runs_["train_accuracy_odd"].notna().all()
    assert search.predict_proba(frame).shape == (100, 3)


def test_an_older_folder_claims_no_more_than_it_knows(tmp_path):
    out = shutil.copytree(Path(__file__).parents[1] / "format-1", tmp_path / "copy") / "folder"
    runs, curves = sweep.load(out), sweep.load(out, "curves").query("epoch == epochs")
    summary = sweep.summarize(runs, metric="test_accuracy")
    [row] = summary.itertuples()
    n_rows = runs["rows_test"][0]
    wilson = stats.binomtest(round(row.mean * n_rows), n_rows).proportion_ci(method="wilson")
    assert (row.ci_low, row.ci_high) == pytest.approx(tuple(wilson), abs=0.03)
    assert "binomial" in summary.attrs["interval_notes"][0]
    errors = sweep.summarize(runs, metric="val_loss")
    assert errors["ci_low"].isna().all() and "lack the scores of blocks" in errors.attrs["interval_notes"][0]
    assert errors["mean"].tolist() == pytest.approx(
        curves.groupby("target", sort=False)["val_loss"].mean().tolist()
    )


def test_two_versions_of_a_function_keep_apart(tmp_path):
    grid = {"task": "polynomial", "n_train": 8, "n_test": 8, "epochs": 0}
    for slope, scale in [(1, 1), (1, 2), (3, 1)]:
        (tmp_path / "mine.py").write_text(f"def ramp(x):\n    return {slope} * x * x\n")
        text = "".join(f"{key} = {value!r}\n" for key, value in (grid | {"init_scale": scale}).items())
        (tmp_path / "grid.toml").write_text(text + "[axes]\nactivation = ['relu', 'mine:ramp']\n")
        sweep.run(tmp_path / "grid.toml", out=tmp_path / "out", progress=False)
    counts = sweep.load(tmp_path / "out", all=True)["activation"].value_counts().to_dict()
    assert counts == {"relu": 2, "mine:ramp": 1, "mine:ramp (earlier 1)": 2}


def test_leaving_one_site_out_covers_the_sites(tmp_path):
    frame = weak_table(0, 120).assign(site=np.arange(120) % 6).eval("y = y + 2 * site")
    runs = run(
        {"data": frame, "group": "site", "folds": 5, "hidden": 0, "seeds": 3, "keep": "best"}, tmp_path
    )
    tested = sweep.summarize(runs, metric="test_rmse")
    assert tested["ci_low"].isna().all() and "one group" in tested.attrs["interval_notes"][0]
    last = sweep.load(tmp_path, "curves").query("epoch == epochs")
    np.testing.assert_allclose(runs["val_heldout_rmse"], last["val_rmse"], rtol=1e-4)
    by_site, [row] = (
        runs.groupby("fold")["val_heldout_mae"].mean(),
        sweep.summarize(runs, metric="val_mae").itertuples(),
    )
    low, high = stats.ttest_1samp(by_site, 0).confidence_interval()
    assert high - low < row.ci_high - row.ci_low < 3 * (high - low)


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """Two tables, with folds, splits, a picked epoch, and a rate at which runs diverge."""
    tables = {"one": {"data": weak_table(0)}, "other": {"data": weak_table(1).eval("y = 1000 * y")}}
    axes = {"table": tables, "split_seed": [0, 1], "learning_rate": [0.01, 0.1, 1e9], "init_scale": [1, 2]}
    grid = {"hidden": 0, "optimizer": "sgd", "epochs": 3, "seeds": 2, "folds": 2, "keep": "best"}
    return run(grid | {"axes": axes}, tmp_path_factory.mktemp("mixed"))


@settings(max_examples=25)
@given(
    st.integers(0, 2**32 - 1),
    st.sampled_from([0.03, 0.2, 0.9]),
    st.sampled_from(["val_rmse", "test_r2", "train_loss"]),
    st.sampled_from([None, "learning_rate"]),
)
def test_any_part_of_a_sweep_gives_sound_tables(mixed, seed, share, metric, tune):
    runs = mixed.sample(frac=share, random_state=seed)
    assume(not tune or runs.groupby(["table", "split_seed"])[tune].nunique().max() > 1)
    for by in (None, "init_scale"):
        summary = sweep.summarize(runs, by, metric, tune=tune)
        assert (
            not (summary["mean"] < summary["ci_low"]).any()
            and not (summary["mean"] > summary["ci_high"]).any()
        )
        assert summary["rank"][0] == 1 and (tune or summary["n"].sum() == len(runs))
    if runs["init_scale"].nunique() > 1:
        table = sweep.compare(runs, "init_scale", tune=tune, metric=metric).dropna(subset="ci_low")
        assert ((table["p_value"] < 0.05) == (table["ci_low"] * table["ci_high"] > 0)).all()
