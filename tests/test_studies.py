import numpy as np
import pytest

import sweep
from sweep.grid import read_grid

# Test accuracy in percent, the mean of the two classes' rates: Tables 1 and 3, and Tables 2 (B) and 4.
NETWORKS = [*"ABCDEFGHIJKLM", "sigmoid1", "sinpi1", "gaussian1"]
PUBLISHED = {
    "clean": [
        98.7,
        96.3,
        99.5,
        99.1,
        97.5,
        98.7,
        90.6,
        98.9,
        97.9,
        98.1,
        97.2,
        92.1,
        99.1,
        73.95,
        89.4,
        99.05,
    ],
    "noisy": [
        80.8,
        81.3,
        75.0,
        77.6,
        74.4,
        74.9,
        78.2,
        78.3,
        74.7,
        79.8,
        75.3,
        76.4,
        75.4,
        60.65,
        74.7,
        68.8,
    ],
}


def test_hara_is_within_3_points_of_the_paper(tmp_path):
    runs = sweep.run("hara", out=tmp_path, progress=False)
    assert len(runs) == 16 * 3 * 32 and (runs["status"] == "ok").all()
    medians = 100 * runs.pivot_table("test_accuracy", "combination", "condition", "median").loc[NETWORKS]
    for condition, published in PUBLISHED.items():
        assert abs(medians[condition] - published).mean() < 3
    assert medians["noisy_test"].between(45, 72).all()
    clean, tested_noisy = (
        runs.loc[runs["condition"] == name, "train_loss"] for name in ("clean", "noisy_test")
    )
    assert np.median(abs(clean.to_numpy() / tested_noisy.to_numpy() - 1)) < 1e-3  # they train alike


def test_pomerat_has_its_full_grid():
    grid = read_grid("pomerat")
    assert (len(grid.cells), grid.n_runs) == (3 * 3 * 8 * 4 * 3, 6912)


def test_pomerat_as_written_learns_only_the_mean_with_tanh_and_relu(tmp_path):
    overrides = {"degree": 1, "hidden": "8x8", "optimizer": "adam", "reading": ["written", "standard"]}
    runs = sweep.run("pomerat", overrides, out=tmp_path, progress=False)
    fit = runs.pivot_table("test_r2", "activation", "reading")
    assert fit.loc[["tanh", "relu"], "written"].tolist() == pytest.approx([0, 0], abs=0.01)
    assert fit.loc["sigmoid", "written"] > 0.1
    assert runs.query("reading == 'standard'")["test_rmse"].mean() == pytest.approx(1, abs=0.03)  # the noise
