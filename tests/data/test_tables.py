"""Whole sweeps on tables, against NumPy loops and scikit-learn."""

import zlib

import numpy as np
import pandas as pd
import pytest
import reference
from sklearn import metrics
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression
from tables import amounts, customers

import sweep
from sweep.planning import jobs
from sweep.runtime import scheduler
from sweep.settings.columns import is_metric

CHURN = {"target": "churn", "hidden": 4, "epochs": 3, "learning_rate": 0.03, "batch_size": 16}
SPEND = CHURN | {"target": ["spend", "visits"]}
CONVERGED = {
    "hidden": 0,
    "batch_size": "full",
    "epochs": 3000,
    "record": 1,
    "learning_rate": 0.05,
    "schedule": "cosine",
}


def run(grid, data, out):
    return sweep.run(grid, data=data, out=out, progress=False)


def weights(out, run_id):
    return np.concatenate(
        [part.ravel() for layer in sweep.model(out, run_id).params for part in layer.values()]
    )


@pytest.mark.parametrize("layout", ["lanes", "vmap", "serial", "kernel"])
@pytest.mark.parametrize("batch_size", [16, "full"])
def test_folds_of_unequal_rows_and_inputs_share_a_program(layout, batch_size, force_plan, tmp_path):
    force_plan(layout, 8, merged=True)
    frame = customers(121)
    frame.loc[9, "plan"] = "only once"
    grid = CHURN | {
        "folds": 3,
        "seeds": 2,
        "test_fraction": 0,
        "batch_size": batch_size,
        "activation": "tanh",
    }
    assert sweep.plan(grid, data=frame, out=tmp_path).n_compiles == 1
    initial, runs = run(grid | {"epochs": 0}, frame, tmp_path), run(grid, frame, tmp_path)
    assert runs[["seed", "fold"]].to_numpy().tolist() == [
        [seed, fold] for seed in (0, 1) for fold in range(3)
    ]
    for before, after in zip(initial["run_id"], runs.itertuples(), strict=True):
        model = sweep.model(tmp_path, after.run_id)
        network = reference.Network(model.settings, sweep.model(tmp_path, before).params)
        train, val = (
            (model.inputs(X).astype(float), 1.0 * (y[:, None] == model.classes))
            for X, y in (model.rows(split, frame) for split in ("train", "val"))
        )
        order = np.random.RandomState(np.random.PCG64([zlib.crc32(b"rows"), after.seed])).permutation(
            len(train[0])
        )
        network.train(train[0][order], train[1][order], reference.plain_update(model.settings))
        expected = np.concatenate([array.ravel() for array in network.arrays])
        np.testing.assert_allclose(weights(tmp_path, after.run_id), expected, rtol=1e-4, atol=2e-5)
        assert (after.train_loss, after.val_loss) == pytest.approx(
            (network.loss(*train), network.loss(*val)), rel=1e-4
        )


@pytest.mark.parametrize("layout", ["lanes", "vmap", "serial"])
def test_a_large_table_is_held_once_with_the_same_results(layout, force_plan, tmp_path):
    force_plan(layout)
    X = np.random.default_rng(0).normal(size=(70_000, 100))
    grid = CHURN | {"target": "y", "epochs": 1, "batch_size": 500, "activation": "tanh"}
    data = X, X[:, 0] > X[:, 1]
    assert all(program.spec.holds_one_copy for program in sweep.plan(grid, data=data, out=tmp_path).compiles)
    [found] = run(grid, data, tmp_path).itertuples()
    [model] = sweep.model(tmp_path).models
    X_test, y_test = model.rows("test", data)
    assert found.test_loss == pytest.approx(metrics.log_loss(y_test, model.predict_proba(X_test)), rel=1e-4)
    assert found.test_auc == pytest.approx(metrics.roc_auc_score(y_test, model.predict_proba(X_test)[:, 1]))
    assert found.test_accuracy > 0.95


def test_a_linear_model_is_least_squares(tmp_path):
    frame = amounts(300).dropna()
    run(SPEND | CONVERGED, frame, tmp_path)
    [model] = sweep.model(tmp_path).models
    (X, y), plain = model.rows("train", frame), pd.get_dummies(frame.drop(columns=["spend", "visits"]))
    expected = LinearRegression().fit(plain.iloc[X.index], y).predict(plain)
    np.testing.assert_allclose(model.predict(frame), expected, atol=2e-3)


@pytest.mark.parametrize("class_weight", ["none", "balanced"])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_linear_model_is_logistic_regression(class_weight, n_classes, tmp_path):
    rng = np.random.default_rng(0)
    X = rng.normal(3, [1, 10, 100], (400, 3))
    y = np.digitize(X[:, 0] - X[:, 1] / 10 + rng.normal(0, 1.5, 400), [4, 5.5][: n_classes - 1])
    run(CONVERGED | {"class_weight": class_weight, "problem": "classification"}, (X, y), tmp_path)
    [model] = sweep.model(tmp_path).models
    rows = model.rows("train", (X, y))[0].index
    scaled = 1000 * (X - X.mean(0)) / X.std(0)  # so large that the peer's penalty on weights is nothing
    peer = LogisticRegression(
        solver="newton-cg", tol=1e-8, class_weight=None if class_weight == "none" else class_weight
    )
    np.testing.assert_allclose(
        model.predict_proba(X), peer.fit(scaled[rows], y[rows]).predict_proba(scaled), atol=1e-4
    )


def test_metrics_are_of_the_kept_weights_and_match_scikit_learn(tmp_path):
    cases = {"classes": {"data": customers(), "target": "churn"}, "numbers": {"data": amounts(), **SPEND}}
    axes = {"kind": cases, "keep": ["last", "best"], "class_weight": ["none", "balanced"]}
    grid = CHURN | {"epochs": 40, "record": 20, "learning_rate": 0.1, "folds": 2, "axes": axes}
    grid["axes"]["kind"]["numbers"] = {key: cases["numbers"][key] for key in ("data", "target")}
    runs, curves = run(grid, None, tmp_path), sweep.load(tmp_path, "curves").set_index("epoch")
    assert len(runs) == 12 and runs["best_epoch"].min() < 40
    for row in runs.to_dict("records"):
        model, curve = (
            sweep.model(tmp_path, row["run_id"]),
            curves[curves["run_id"] == row["run_id"]]["val_loss"],
        )
        if row["keep"] == "best":
            assert (row["best_epoch"], row["val_loss"]) == (curve.idxmin(), curve.min())
        else:
            assert pd.isna(row["best_epoch"]) and row["val_loss"] == curve[40]
        for split in ("train", "val", "test"):
            X, y = model.rows(split, cases[row["kind"]]["data"])
            predicted = model.predict(X)
            if row["kind"] == "classes":
                trained_on = model.rows("train", cases["classes"]["data"])[1]
                shares = (y[:, None] == trained_on).mean(1) if row["class_weight"] == "balanced" else 0.5
                chances = model.predict_proba(X)
                expected = {
                    "loss": np.mean(-np.log(chances[y[:, None] == model.classes]) / (2 * shares)),
                    "accuracy": metrics.accuracy_score(y, predicted),
                    "balanced_accuracy": metrics.balanced_accuracy_score(y, predicted),
                    "accuracy_yes": metrics.recall_score(y, predicted, pos_label="yes"),
                    "auc": metrics.roc_auc_score(y, np.diff(model.outputs(X))[:, 0]),
                }
            else:
                expected = {
                    "rmse": np.sqrt(metrics.mean_squared_error(y, predicted)),
                    "mae": metrics.mean_absolute_error(y, predicted),
                    "r2": metrics.r2_score(y, predicted),
                }
            assert {name: row[f"{split}_{name}"] for name in expected} == pytest.approx(expected, rel=1e-3)


def test_the_rows_of_test_data_change_no_weight_and_no_choice(tmp_path):
    wild = customers(9000, 2).assign(income=1e30, plan="unseen")
    grid = CHURN | {
        "folds": 3,
        "keep": "best",
        "epochs": 8,
        "axes": {"batch_size": [16, "full"], "hidden": [2, 40]},
    }
    tame, other = (
        run(grid | {"test_data": test}, customers(121), tmp_path / name)
        for name, test in [("tame", customers(80, 1)), ("wild", wild)]
    )
    columns = ["best_epoch", *(name for name in tame if name.startswith(("train_", "val_")))]
    pd.testing.assert_frame_equal(tame[columns], other[columns], check_exact=True)
    assert (tame["test_accuracy"] != other["test_accuracy"]).any()
    for one, two in zip(tame["run_id"], other["run_id"], strict=True):
        assert one != two and (weights(tmp_path / "tame", one) == weights(tmp_path / "wild", two)).all()
    best = [sweep.model(tmp_path / name).settings for name in ("tame", "wild")]
    assert best[0] == best[1]


def test_a_run_that_diverges_after_its_best_epoch_has_no_metrics(tmp_path):
    grid = SPEND | {"optimizer": "sgd", "hidden": 0, "epochs": 200, "keep": "best"}
    ok, lost = run(grid | {"axes": {"learning_rate": [0.01, 1.5]}}, amounts(), tmp_path).to_dict("records")
    assert (ok["status"], lost["status"]) == ("ok", "diverged") and lost["diverged_epoch"] > 1
    assert all(pd.isna(value) for name, value in lost.items() if is_metric(name) or name == "best_epoch")


def test_pausing_keeps_the_best_epoch(tmp_path, monkeypatch):
    grid = CHURN | {"keep": "best", "epochs": 12, "learning_rate": 0.3, "seeds": 3}
    whole = run(grid, customers(), tmp_path / "whole")
    monkeypatch.setattr(scheduler, "_SLICE_SECONDS", 0)
    monkeypatch.setattr(jobs, "_SPAN_SECONDS", 0)
    pd.testing.assert_frame_equal(run(grid, customers(), tmp_path / "paused"), whole, check_exact=True)
    assert whole["best_epoch"].min() < 12


def test_cells_compete_only_on_the_same_rows_and_target(command, tmp_path):
    for name, frame in {"a": customers(), "b": customers(seed=1), "c": amounts()}.items():
        frame.to_csv(tmp_path / f"{name}.csv", index=False)
    (tmp_path / "grid.toml").write_text(
        """
        epochs = 2
        seeds = 2
        axes.drop = [[], "income"]
        axes.label_noise = [0, 0.25]
        axes.data."a.csv".target = "churn"
        axes.data."b.csv".target = "churn"
        axes.data."c.csv".target = "spend"
        """
    )
    printed = command("run", "grid.toml").stdout
    titles = [line for line in printed.splitlines() if line.startswith("val_")]
    assert titles == [
        *(
            f"val_accuracy for label_noise = {noise}, data = {name}.csv"
            for noise in (0, 0.25)
            for name in "ab"
        ),
        "val_rmse",
    ]
    out = tmp_path / "outputs/grid"
    with pytest.raises(sweep.InputError, match=r"(?s)5 best cells.*label_noise == 0.25 and data == 'b.csv'"):
        sweep.model(out)
    for where, frame, dummy, score in [
        ("data == 'c.csv'", amounts(), DummyRegressor(), metrics.root_mean_squared_error),
        (
            "label_noise == 0.25 and data == 'b.csv'",
            customers(seed=1),
            DummyClassifier(),
            metrics.accuracy_score,
        ),
    ]:
        model = sweep.model(out, where=where).models[0]
        train, (X, y) = model.rows("train", frame), model.rows("val", frame)
        trivial = f"{score(y, dummy.fit(*train).predict(X)):#.4g} and test_"
        assert trivial in command("show", out, "--where", where).stdout
    assert len(sweep.report(out).figures) > 4


def test_rank_by_is_the_default_metric_and_retrains_nothing(tmp_path):
    grid = CHURN | {"seeds": 2, "axes": {"hidden": [2, 4]}}
    before, runs = (run(grid | own, customers(), tmp_path) for own in ({}, {"rank_by": "val_auc"}))
    assert runs["run_id"].tolist() == before["run_id"].tolist()
    means = runs.groupby("hidden")["val_auc"].mean()
    assert sweep.summarize(runs)["mean"].tolist() == pytest.approx(
        means.sort_values(ascending=False).tolist()
    )
    assert sweep.model(tmp_path).settings["hidden"] == means.idxmax()
    pd.testing.assert_frame_equal(
        sweep.compare(runs, "hidden"), sweep.compare(runs, "hidden", metric="test_auc")
    )
    with pytest.raises(sweep.InputError, match='no metric "val_rmse"'):
        run(grid | {"rank_by": "val_rmse"}, customers(), tmp_path)


def test_splits_are_the_unit_where_split_seed_varies(tmp_path):
    frame = customers().assign(household=np.random.default_rng(0).integers(0, 50, 120))
    axes = {"split_seed": "range(4)", "hidden": [2, 4]}
    runs = run(
        CHURN | {"group": "household", "batch_size": "full", "seeds": 2, "axes": axes}, frame, tmp_path
    )
    summary, own = (
        sweep.summarize(runs, metric="test_accuracy").set_index("hidden"),
        runs[runs["hidden"] == "2"],
    )
    assert summary["ci_over"].tolist() == ["4 splits"] * 2
    means, overlap = (
        own.groupby("split_seed")["test_accuracy"].mean(),
        (own["rows_test"] / own["rows_train"]).mean(),
    )
    margin = 3.182446 * means.std() * (1 / 4 + overlap) ** 0.5
    without_blocks = sweep.summarize(own.drop(columns="block_scores"), metric="test_accuracy")
    assert without_blocks["ci_high"][0] - means.mean() == pytest.approx(margin)
    assert summary["ci_high"]["2"] - summary["ci_low"]["2"] > 2 * margin
    assert len(sweep.model(tmp_path).models) == 8
    ordered = run(CHURN | {"split": "ordered", "seeds": 2}, customers(), tmp_path)
    assert sweep.summarize(ordered)["ci_over"].tolist() == ["validation rows and 2 seeds"]


def test_init_writes_a_grid_that_runs(command, tmp_path):
    frame = customers().assign(who=[f"c{row}" for row in range(120)], stars=1 + np.arange(120) % 3)
    frame["children"] = ["0", "1", "2", "3+"] * 30
    frame["ticket"] = [f"PC {row}" if row % 4 == 0 else row for row in range(120)]
    frame.to_csv(tmp_path / 'my "table".csv', index=False)
    said = command("init", "grids/mine", "--data", 'my "table".csv', "--target", "Stars").stdout
    assert (
        'Set drop = ["who", "ticket"]: who has 120 different texts' in said
        and "classification is a guess" in said
    )
    done = command("run", "grids/mine.toml", "epochs=1", "seeds=1", "hidden=0")
    assert "classification into 3 classes (1: 40, 2: 40, 3: 40)" in done.stderr
    assert "Trivial predictor" in done.stdout and "Trained 30 runs" in done.stdout
    assert (
        "no column" in command("init", "other", "--data", 'my "table".csv', "--target", "x", status=2).stderr
    )
    frame.assign(stars=["a"] * 118 + ["b"] * 2).to_csv(tmp_path / "rare.csv", index=False)
    assert (
        'class "b" has 2 rows'
        in command("init", "other", "--data", "rare.csv", "--target", "stars", status=2).stderr
    )
    assert not (tmp_path / "other.toml").exists()
    (tmp_path / "bare.csv").write_text("".join(f"{row % 2},{4 + row},1\n" for row in range(30)))
    assert "30 rows" in command("init", "bare", "--data", "bare.csv", "--target", "0").stdout
