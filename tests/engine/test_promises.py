"""A run depends on its own settings alone, and divergence is a result."""

import re

import numpy as np
import pandas as pd
import pytest

import sweep
from sweep.runtime import scheduler
from sweep.settings.columns import is_metric

BASE = {"task": "multifrequency", "n_train": 50, "n_test": 60, "noise": 0.2, "batch_size": 8, "epochs": 5}


def run(grid, out, **options):
    return sweep.run(grid, out=out, progress=False, **options)


def weights(out, run_id):
    return np.concatenate(
        [part.ravel() for layer in sweep.model(out, run_id).params for part in layer.values()]
    )


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    axes = {
        "hidden": [3, 7, 40, "4x6", "6x4"],
        "activation": ["relu", "sigmoid+sinpi", "mish"],
        "optimizer": {"adam": {}, "sgd": {"axes": {"momentum": [0, 0.9]}}},
        "extra": {
            "none": {},
            "dropout": {"dropout": 0.25},
            "cosine": {"schedule": "cosine", "weight_decay": 0.01},
        },
        "noise": [0, 0.2],
        "epochs": [2, 5],
    }
    out = tmp_path_factory.mktemp("mixed")
    return out, run({**BASE, "learning_rate": 0.01, "seeds": 5, "axes": axes}, out)


@pytest.mark.parametrize(
    "settings",
    [
        {"hidden": 3, "activation": "sigmoid+sinpi", "optimizer": "sgd"},
        {"hidden": 7, "activation": "relu", "dropout": 0.25},
        {"hidden": "4x6", "activation": "mish", "optimizer": "sgd", "momentum": 0.9, "dropout": 0.25},
        {"hidden": 40, "schedule": "cosine", "weight_decay": 0.01, "epochs": 2},
    ],
)
def test_a_run_alone_equals_the_same_run_in_a_mixed_grid(settings, mixed, tmp_path):
    out, runs = mixed
    alone = run({**BASE, "learning_rate": 0.01, "seeds": [3], **settings}, tmp_path).iloc[0]
    among, metrics = runs.set_index("run_id").loc[alone["run_id"]], list(filter(is_metric, runs.columns))
    assert len(runs) == 2700
    assert alone[metrics].tolist() == pytest.approx(among[metrics].tolist(), rel=1e-5)
    np.testing.assert_allclose(weights(tmp_path, alone["run_id"]), weights(out, alone["run_id"]), atol=1e-5)


def test_dropout_is_the_same_in_every_layout_and_off_in_evaluation(force_plan, tmp_path):
    grid = {**BASE, "hidden": "5x4", "seeds": 2, "axes": {"dropout": [0, 0.5], "epochs": [0, 5]}}
    losses = []
    ways = [("lanes", {}), ("lanes", {"chunk": 2}), ("vmap", {})]
    ways += [("serial", {"transposed_from": transposed_from, "chunk": 4}) for transposed_from in (0, 1, 3)]
    for layout, options in [*ways, ("kernel", {"chunk": 3})]:
        force_plan(layout, merged=True, **options)
        losses.append(
            run(grid, tmp_path / str(len(losses))).set_index(["epochs", "dropout"])["train_loss"].sort_index()
        )
    np.testing.assert_allclose(losses[1:], [losses[0]] * 6, rtol=1e-5)
    np.testing.assert_array_equal(losses[0][0, 0], losses[0][0, 0.5])
    assert (abs(losses[0][5, 0].to_numpy() - losses[0][5, 0.5].to_numpy()) > 1e-4).all()


def cosine_distance(outputs, targets):
    return 1 - (outputs * targets).sum(1) / (outputs**2).sum(1) ** 0.5


def table_with(largest):
    inputs = np.random.default_rng(0).normal(size=(40, 16))
    inputs[::5, 0] = largest
    return pd.DataFrame(inputs).add_prefix("x").assign(y=np.tile([*"abcd"], 10))


@pytest.mark.parametrize(
    "settings",
    [
        {"data": table_with(1), "loss": cosine_distance, "dropout": 0.5},  # 0 / 0 if every unit is dropped
        {"data": table_with(1e39), "scale": "none"},
    ],
    ids=["filling rows", "infinite inputs"],
)
def test_the_same_runs_diverge_in_every_layout(settings, force_plan, tmp_path):
    grid = {"target": "y", "hidden": 4, "activation": "tanh", "batch_size": 9, "epochs": 1, "seeds": 12}
    statuses = []
    for layout, options in [
        ("vmap", {}),
        ("serial", {"chunk": 32}),
        ("lanes", {"chunk": 4}),
        ("kernel", {}),
    ]:
        force_plan(layout, **options)
        statuses.append(run(grid | settings, tmp_path / layout)["status"].tolist())
    assert statuses == [statuses[0]] * 4 and "diverged" in statuses[0]


@pytest.mark.parametrize("first", [1, 2])
def test_padding_does_not_spoil_a_test_row_that_overflows(first, force_plan, tmp_path):
    grid = {"data": table_with(1), "test_data": table_with(3e38), "target": "y", "scale": "none", "seeds": 8}
    grid |= {"hidden": [first, 5], "activation": "relu/tanh", "init_scale": 8, "epochs": 0}
    force_plan("lanes")
    exact = run(grid, tmp_path / "exact")["test_loss"]
    force_plan("serial", transposed_from=3)
    np.testing.assert_allclose(run(grid, tmp_path / "padded")["test_loss"], exact, rtol=1e-5)
    assert first > 1 or exact.notna().all()


def test_the_curve_at_epoch_3_equals_a_run_of_3_epochs(tmp_path):
    grid = {**BASE, "seeds": 3, "dropout": 0.1, "axes": {"task": ["multifrequency", "polynomial"]}}
    short = run({**grid, "epochs": 3}, tmp_path)
    run({**grid, "epochs": 10}, tmp_path)
    third = sweep.load(tmp_path, "curves").query("epoch == 3")
    columns = ["seed", "train_loss", "test_loss", "train_accuracy", "test_accuracy", "test_rmse"]
    np.testing.assert_allclose(third[columns], short[columns], rtol=1e-6)


def test_recording_and_pausing_change_nothing(monkeypatch, force_plan, tmp_path):
    force_plan("lanes")
    grid = {**BASE, "seeds": 6, "dropout": 0.1, "schedule": "linear"}
    whole = run({**grid, "record": 1}, tmp_path)
    monkeypatch.setattr(scheduler, "_SLICE_SECONDS", 0)
    paused = run({**grid, "record": "all"}, tmp_path)
    np.testing.assert_array_equal(whole["test_loss"], paused["test_loss"])
    assert sweep.load(tmp_path, "curves")["epoch"].tolist() == [1, 2, 3, 4, 5] * 6


@pytest.mark.parametrize("layout", ["lanes", "vmap", "serial", "kernel"])
def test_a_diverging_run_leaves_its_tile_unchanged(layout, force_plan, tmp_path):
    force_plan(layout, runs=48, merged=True)
    grid = {
        "task": "polynomial",
        "n_train": 40,
        "n_test": 10,
        "batch_size": 4,
        "epochs": 4,
        "optimizer": "sgd",
    }

    def with_rates(*rates):
        axes = {"learning_rate": rates, "hidden": [2, 5], "activation": ["identity", "softplus"]}
        out = tmp_path / str(rates)
        assert len(sweep.plan({**grid, "seeds": 3, "axes": axes}, out=out).jobs) == 1
        return out, run({**grid, "seeds": 3, "axes": axes}, out).set_index("run_id")

    (calm_out, calm), (wild_out, wild) = with_rates(0.01, 0.02), with_rates(0.01, 1e20)
    ok, diverged = wild.query("learning_rate == 0.01"), wild.query("learning_rate > 1")
    pd.testing.assert_frame_equal(ok, calm.loc[ok.index], check_exact=True)
    np.testing.assert_array_equal(weights(wild_out, ok.index[0]), weights(calm_out, ok.index[0]))
    assert (ok["status"] == "ok").all() and ok["diverged_epoch"].isna().all()
    assert (diverged["status"] == "diverged").all() and (diverged["diverged_epoch"] == 1).all()
    assert diverged[list(filter(is_metric, wild.columns))].isna().all(axis=None)
    with pytest.raises(sweep.InputError, match="diverged at epoch 1"):
        sweep.model(wild_out, diverged.index[0])


def test_a_late_divergence_keeps_the_curve_before_it(tmp_path):
    # Gradient descent on a line, past the stable rate: the loss grows 81-fold with each step.
    grid = {"task": "polynomial", "hidden": 0, "batch_size": "full", "optimizer": "sgd", "learning_rate": 5}
    epoch = run({**grid, "n_train": 10, "epochs": 40}, tmp_path)["diverged_epoch"][0]
    losses = pd.read_parquet(tmp_path / "curves.parquet").set_index("epoch")["train_loss"]
    assert losses[11] / losses[10] == pytest.approx(81, rel=1e-3)
    assert 18 <= epoch <= 22
    assert losses.notna().tolist() == [recorded < epoch for recorded in range(1, 41)]


def test_overflow_on_test_rows_does_not_touch_training(tmp_path):
    runs = run({**BASE, "loss": "mse", "axes": {"test_noise": [0, 1e29]}}, tmp_path)
    assert runs["status"].tolist() == ["ok", "ok"]
    assert runs["train_loss"][0] == runs["train_loss"][1]
    assert runs["test_loss"][1] == np.inf


def test_numbers_seeds_and_epochs_cost_no_compile(command, tmp_path):
    (tmp_path / "grid.toml").write_text(
        'task = "polynomial"\nn_train = 20\nn_test = 20\nhidden = 4\nseeds = 25\n[axes]\n'
        'learning_rate = "geomspace(1e-4, 1e-1, 5)"\nweight_decay = [0.1, 0.2]\n'
        "degree = [1, 2]\nepochs = [1, 3]\n"
        'init = ["he", "lecun"]\n[axes.optimizer]\nadam = { axes = { b1 = [0.8, 0.9] } }\nsgd = {}\n'
    )
    done = command("run", "grid.toml", "--workers", 1, JAX_LOG_COMPILES="1")
    compiled = re.findall(r"Compiling (?:jit\()?(\w+)", done.stderr)
    assert "6,000 of 6,000 runs finished" in done.stdout
    assert compiled.count("advance") == compiled.count("start") == 2  # one for each optimizer
    assert 1 <= compiled.count("evaluate") <= 2
    assert len(compiled) <= 8  # and two that try compiler options
