import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import sweep


def frame(cells, metric="test_accuracy", **columns):
    """Runs from each cell's values by seed; None is a run that diverged."""
    problem = "classification" if "accuracy" in metric else "regression"
    rows = [
        {
            "name": name,
            "cell_id": name,
            "seed": seed,
            "status": "diverged" if value is None else "ok",
            metric: value,
        }
        for name, values in cells.items()
        for seed, value in enumerate(values)
    ]
    return pd.DataFrame(rows).astype({metric: float}).assign(problem=problem, **columns)


@given(st.lists(st.lists(st.integers(0, 1000), min_size=2, max_size=12), min_size=1, max_size=4))
def test_statistics_match_scipy(counts):
    cells = {str(index): np.array(values) / 1000 for index, values in enumerate(counts)}
    summary = sweep.summarize(frame(cells), by="name")
    assert summary["mean"].is_monotonic_decreasing
    for row in summary.itertuples():
        values = cells[row.name]
        margin = stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)
        expected = (
            len(values),
            values.mean(),
            values.std(ddof=1),
            np.median(values),
            stats.trim_mean(values, 0.25),
        )
        assert (row.n, row.mean, row.std, row.median, row.iqm) == pytest.approx(expected)
        assert (row.ci_low, row.ci_high) == pytest.approx((values.mean() - margin, values.mean() + margin))


def test_pooled_cells_are_not_more_samples():
    one = sweep.summarize(frame({"a": [0.1, 0.2, 0.6]}), by=[])
    copies = sweep.summarize(frame(dict.fromkeys("abcd", (0.1, 0.2, 0.6))), by=[])
    assert copies["n"][0] == 12
    assert copies["ci_low"][0] == pytest.approx(one["ci_low"][0])
    assert (
        sweep.summarize(frame({"a": [0.1], "b": [0.3]}), by=[])[["ci_low", "ci_high"]].isna().all(axis=None)
    )


def test_a_cell_never_gains_by_diverging():
    errors = frame({"dead": [None] * 3, "lucky": [0.1, 0.2, None], "steady": [5, 5, 5]}, "test_rmse")
    summary = sweep.summarize(errors)
    assert summary[["name", "n", "n_diverged", "mean", "median"]].values.tolist() == [
        ["steady", 3, 0, 5, 5],
        ["lucky", 3, 1, np.inf, 0.2],
        ["dead", 3, 3, np.inf, np.inf],
    ]
    assert sweep.summarize(frame({"lucky": [0.9, None], "steady": [0.6, 0.6]}))["mean"].tolist() == [
        0.6,
        0.45,
    ]


def test_cells_are_ranked_within_their_data_set():
    runs = frame({"a": [0.5], "b": [0.9], "c": [0.6], "d": [0.8]}, noise=[1, 0, 1, 0])
    assert sweep.summarize(runs)["name"].tolist() == ["c", "a", "b", "d"]


def test_null_keys_form_a_group():
    runs = frame({"a": [0.5], "b": [0.9]}, momentum=[None, 0.9])
    assert sweep.summarize(runs, by=["momentum"])["n"].tolist() == [1, 1]


def test_classification_and_regression_do_not_mix():
    runs = pd.concat([frame({"a": [0.5, 0.7]}), frame({"b": [None, None]}, "test_rmse")])
    assert sweep.summarize(runs, [], "test_accuracy").loc[0, ["n", "n_diverged", "mean"]].tolist() == [
        2,
        0,
        0.6,
    ]
    with pytest.raises(sweep.InputError, match="mix classification and regression"):
        sweep.summarize(runs)


def test_curves_are_not_pooled_over_epochs():
    curves = frame({"a": [0.5, 0.7]}, epoch=[1, 2], epochs=2)
    assert sweep.summarize(curves, by=pd.Index(["epoch"]))["mean"].tolist() == [0.7, 0.5]
    with pytest.raises(sweep.InputError, match="these are curves"):
        sweep.summarize(curves, by="epochs")


def test_no_runs_give_no_rows():
    assert sweep.summarize(frame({"a": [0.5]}).iloc[:0], by="name").empty


def test_unknown_names():
    with pytest.raises(sweep.InputError, match='Did you mean "name"'):
        sweep.summarize(frame({"a": [0.5]}), by=["nam"])
    with pytest.raises(sweep.InputError, match='Did you mean "test_accuracy"'):
        sweep.summarize(frame({"a": [0.5]}), metric="accuracy")
