"""One entry in `METRICS` is all that a metric needs. These tests add some, and train nothing."""

import math

import numpy as np
import pandas as pd
import pytest

import sweep
from sweep.data.dataset import DataShape
from sweep.data.scoring.block_scores import encode_block_scores
from sweep.data.scoring.blocks import N_BLOCKS, SplitScorer
from sweep.settings.columns import TARGET_COLUMN, run_measures, target_measures
from sweep.settings.metrics import METRICS, Metric, find_metric
from sweep.settings.registry import CLASSIFICATION, REGRESSION

N_ROWS, N_SEEDS = 120, 4
NOISE = {"bad": 3.0, "good": 0.5}

NEW_METRICS = {
    "mse": Metric(
        problem=REGRESSION,
        perfect=0.0,
        worst=math.inf,
        compute=lambda sums: sums.mean_squared_error.mean(-1),
        is_squared=True,
    ),
    "worst_class_accuracy": Metric(
        problem=CLASSIFICATION,
        perfect=1.0,
        worst=0.0,
        compute=lambda sums: np.fmin.reduce(sums.class_accuracy, axis=-1),
    ),
    "error_rate": Metric(
        problem=CLASSIFICATION,
        perfect=0.0,
        worst=1.0,
        compute=lambda sums: 1 - sums.hits.sum(-1) / sums.n_rows,
    ),
}


@pytest.fixture(params=NEW_METRICS)
def new_metric(request, monkeypatch):
    monkeypatch.setitem(METRICS, request.param, NEW_METRICS[request.param])
    return request.param


def imagined_runs(measure):
    """Returns the runs of a bad and a good cell, and each run's value as computed from its rows."""
    random = np.random.default_rng(0)
    noise = np.repeat(list(NOISE.values()), N_SEEDS)[:, None]
    errors = noise * random.normal(size=(len(noise), N_ROWS))
    splits = (("train", 1), ("val", N_ROWS))
    if METRICS[measure].problem == REGRESSION:
        data = DataShape(1, 1, splits, is_table=True)
        targets = random.normal(size=(1, N_ROWS))
        terms = np.stack([errors**2, errors], 1)
        expected = (errors**2).mean(1)
    else:
        data = DataShape(1, 3, splits, ("a", "b", "c"), is_table=True)
        classes = np.arange(N_ROWS) % 3
        targets = np.eye(3)[:, classes]
        hits = abs(errors) < 1
        terms = np.stack([errors**2, hits], 1)
        worst_class = np.min([hits[:, classes == index].mean(1) for index in range(3)], axis=0)
        expected = 1 - hits.mean(1) if measure == "error_rate" else worst_class
    scorer = SplitScorer(data, random.integers(N_BLOCKS, size=N_ROWS), targets, np.ones(data.n_outputs))
    result = scorer.score(terms)[measure]
    column = f"val_{measure}"
    runs = pd.MultiIndex.from_product([NOISE, range(N_SEEDS)], names=["name", "seed"]).to_frame(index=False)
    runs = runs.assign(cell_id=runs["name"], status="ok", problem=data.problem, split="random")
    runs[column] = result.values
    runs["block_scores"] = encode_block_scores(
        {column: result.values}, {column: result.to_stored()}
    ).to_pylist()
    return runs, expected


def test_a_new_metric_is_computed_and_ranks_with_intervals_over_rows(new_metric):
    runs, expected = imagined_runs(new_metric)
    np.testing.assert_allclose(runs[f"val_{new_metric}"], expected)
    summary = sweep.summarize(runs.assign(rank_by=f"val_{new_metric}"))
    assert summary.attrs["metric"] == f"val_{new_metric}"
    assert summary["name"].tolist() == ["good", "bad"]
    assert set(summary["ci_over"]) == {f"validation rows and {N_SEEDS} seeds"}
    low, high = METRICS[new_metric].limits
    assert summary["ci_low"].between(low, summary["mean"], inclusive="left").all()
    assert summary["ci_high"].between(summary["mean"], high, inclusive="right").all()
    [gap] = sweep.compare(runs, "name", "bad", metric=f"val_{new_metric}").itertuples()
    assert (gap.wins, gap.losses) == (N_SEEDS, 0)


def test_a_diverged_run_has_a_new_metrics_worst_value(new_metric):
    runs, _ = imagined_runs(new_metric)
    runs.loc[runs["name"] == "good", ["status", f"val_{new_metric}"]] = "diverged", np.nan
    summary = sweep.summarize(runs, metric=f"val_{new_metric}")
    assert summary["name"].tolist() == ["bad", "good"]
    assert summary["mean"][1] == METRICS[new_metric].worst


def test_a_new_metric_has_columns_for_its_own_problem_only(new_metric):
    for problem in (CLASSIFICATION, REGRESSION):
        is_listed = new_metric in run_measures(problem, ["a", "b"], has_auc=False)
        assert is_listed == (problem == METRICS[new_metric].problem)


def test_the_columns_keep_their_order():
    of_classes = ["loss", "accuracy", "balanced_accuracy", "accuracy_a", "accuracy_b", "auc"]
    assert [name for name in run_measures(CLASSIFICATION, "ab", True) if name in of_classes] == of_classes
    assert run_measures(REGRESSION, (), False)[:4] == ["loss", "rmse", "mae", "r2"]
    assert target_measures("xy")[:6] == ["rmse_x", "rmse_y", "mae_x", "mae_y", "r2_x", "r2_y"]
    assert all(TARGET_COLUMN.fullmatch(f"val_{name}") for name in target_measures(range(2)))


def test_a_measure_of_one_class_or_target_finds_its_metric():
    assert find_metric("accuracy_not_sure") is METRICS["accuracy"]
    assert find_metric("r2_0") is METRICS["r2"]
    assert [find_metric(name) for name in ("loss_0", "accuracy_", "gap")] == [None] * 3


@pytest.mark.parametrize("name", METRICS)
def test_a_perfect_score_is_finite_and_not_the_worst(name):
    assert math.isfinite(METRICS[name].perfect)
    assert METRICS[name].perfect != METRICS[name].worst
