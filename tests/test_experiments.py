"""The experiments in grids/ run, draw their figures, and show their effects in a few runs."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from matplotlib import pyplot

import sweep

GRIDS = Path(__file__).parent.parent / "grids"


@pytest.fixture
def experiment(tmp_path, monkeypatch):
    """Runs a grid with overrides and then its script. Returns the runs and the script's variables."""
    monkeypatch.chdir(tmp_path)

    def run(name, **overrides):
        runs = sweep.run(GRIDS / f"{name}.toml", overrides, device="cpu", workers=1, progress=False)
        script = runpy.run_path(str(GRIDS / f"{name}.py"), run_name="__main__")
        assert pyplot.imread(f"outputs/{name}.png").std() > 0
        return runs, script

    yield run
    pyplot.close("all")


def test_grokking_generalises_long_after_it_has_memorised(experiment):
    _, script = experiment("grokking", fraction=0.45, epochs=80, record="all", seeds=1)
    curves = script["curves"]
    memorised = curves[curves["train_accuracy"] > 0.99].iloc[0]
    assert memorised["test_accuracy"] < 0.05
    assert script["reached"]["epoch"].item() > 3 * memorised["epoch"]

    X_train, y_train, X_test, _ = script["modular_addition"](np.random.default_rng(0), modulus=7)
    assert len(np.unique([*X_train, *X_test], axis=0)) == len(X_train) + len(X_test) == 49
    np.testing.assert_array_equal(X_train @ np.tile(range(7), 2) % 7, y_train)


def test_sharpness_rises_to_two_over_the_rate_and_stays(experiment):
    _, script = experiment("edge_of_stability", learning_rate=[0.1, 0.2], record=30, seeds=3)
    medians = script["curves"].groupby(["epoch", "learning_rate"])["train_sharpness"].median().unstack()
    assert medians.iloc[0].max() < 5
    np.testing.assert_allclose(medians.tail(3), [[20, 10]] * 3, rtol=0.1)


def test_two_dimensions_hold_more_features_if_they_are_sparse(experiment):
    runs, _ = experiment("superposition", density=[1, 0.3, 0.05], record=1, seeds=5)
    assert runs.groupby("density")["features_kept"].median().to_dict() == {1: 2, 0.3: 4, 0.05: 5}


def test_double_descent_spans_the_width_that_fits_the_noisy_labels(experiment):
    # The peak in test error needs the whole data set.
    runs, script = experiment("double_descent", n_signals=500, hidden=[4, 48], seeds=1)
    narrow, wide = runs["train_accuracy"]
    assert narrow < 0.7 and wide == 1

    _, noisy, _, y_test = script["noisy_digits"](np.random.default_rng(0), n_signals=500, noise=0.5)
    clean = script["mnist1d"](500)
    assert (noisy != clean["y"]).mean() == pytest.approx(0.5 * 0.9, abs=0.07)
    np.testing.assert_array_equal(y_test, clean["y_test"])
