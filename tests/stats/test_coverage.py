"""By simulation, 95% intervals cover about 95%. Each value of `trial` is one imagined sweep."""

import numpy as np
import pandas as pd
import pytest

import sweep

TRIALS = 2000


def runs_of(values, *dimensions, metric="test_accuracy"):
    index = pd.MultiIndex.from_product(map(range, values.shape), names=["trial", *dimensions])
    runs = index.to_frame(index=False).assign(status="ok", **{metric: values.ravel()})
    cells = runs.groupby([name for name in index.names if name not in ("seed", "fold")]).ngroup()
    return runs.assign(cell_id=cells, problem="classification" if "accuracy" in metric else "regression")


def coverage(table, truth):
    assert len(table) == TRIALS
    return ((table["ci_low"] <= truth) & (truth <= table["ci_high"])).mean()


@pytest.mark.parametrize("n_seeds", [5, 32])
def test_the_mean_of_pooled_cells_and_folds(n_seeds):
    random = np.random.default_rng(n_seeds)
    chance = random.beta(80, 20, (TRIALS, n_seeds, 1, 1))  # a seed's luck, shared by its cells and folds
    accuracy = random.binomial(500, chance, (TRIALS, n_seeds, 3, 2)) / 500
    summary = sweep.summarize(runs_of(accuracy, "seed", "size", "fold"), by="trial")
    assert coverage(summary, 0.8) == pytest.approx(0.95, abs=0.015)


@pytest.mark.parametrize("n_seeds", [5, 32])
def test_the_mean_of_a_skewed_error(n_seeds):
    errors = np.random.default_rng(n_seeds).lognormal(0, 0.25, (TRIALS, n_seeds))
    summary = sweep.summarize(runs_of(errors, "seed", metric="test_rmse"), by="trial")
    assert coverage(summary, np.exp(0.25**2 / 2)) == pytest.approx(0.95, abs=0.02)


@pytest.mark.parametrize("n_seeds", [5, 32])
def test_a_paired_difference(n_seeds):
    random = np.random.default_rng(n_seeds)
    values = random.normal(0.7, 0.05, (TRIALS, n_seeds, 1)) + random.normal(
        [0, 0.01], 0.01, (TRIALS, n_seeds, 2)
    )
    table = sweep.compare(runs_of(values, "seed", "size"), "size", by="trial")
    assert coverage(table, 0.01) == pytest.approx(0.95, abs=0.015)


@pytest.mark.parametrize("n_splits", [5, 32])
def test_splits_of_one_table(n_splits):
    """The model is the training rows' mean, and its squared error is 1 + 1/80 in expectation."""
    random = np.random.default_rng(n_splits)
    rows = random.permuted(np.repeat(random.normal(size=(TRIALS, 1, 100)), n_splits, axis=1), axis=2)
    errors = ((rows[..., 80:] - rows[..., :80].mean(2, keepdims=True)) ** 2).mean(2)
    runs = runs_of(errors[..., None], "split_seed", "seed", metric="test_loss").assign(test_fraction=0.2)
    assert coverage(sweep.summarize(runs, by="trial"), 1 + 1 / 80) == pytest.approx(0.95, abs=0.025)
    as_if_independent = sweep.summarize(runs_of(errors, "seed", metric="test_loss"), by="trial")
    assert coverage(as_if_independent, 1 + 1 / 80) < 0.9
