import numpy as np
import pandas as pd
import pytest
from frames import crossed, frame, of_cells
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import sweep
from sweep.stats.selection import select


@given(st.lists(st.lists(st.integers(0, 1000), min_size=2, max_size=12), min_size=1, max_size=4))
def test_statistics_match_scipy(counts):
    cells = {str(index): np.array(values) / 1000 for index, values in enumerate(counts)}
    summary = sweep.summarize(frame(cells), by="name")
    assert summary["mean"].is_monotonic_decreasing or summary["n"].nunique() > 1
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
        assert (row.ci_low, row.ci_high) == pytest.approx(
            np.clip([values.mean() - margin, values.mean() + margin], 0, 1)
        )


@pytest.mark.parametrize(
    ("metric", "loss", "is_cut"),
    [("test_rmse", "my:loss", True), ("test_loss", "mse", True), ("test_loss", "my:loss", False)],
)
def test_the_interval_of_an_error_stops_at_0(metric, loss, is_cut):
    errors = [0.1, 0.2, 9]
    low, high = stats.ttest_1samp(errors, 0).confidence_interval()
    summary = sweep.summarize(frame({"a": errors}, metric, loss=loss))
    assert low < 0 and summary.loc[0, ["ci_low", "ci_high"]].tolist() == pytest.approx(
        [low * (not is_cut), high]
    )


def test_a_full_batch_is_one_size_whatever_the_number_of_rows():
    cells = [{"n_train": n, "batch_size": size} for n in (8, 16, 32) for size in (4, n)]
    runs = of_cells(lambda batch_size, seed, **_: 0.5 + 0.1 * (batch_size == 4) + seed / 100, cells)
    assert sweep.summarize(runs, "batch_size")[["batch_size", "n"]].values.tolist() == [
        ["4", 12],
        ["full", 12],
    ]
    assert sweep.compare(runs, "batch_size", 4)["difference"].tolist() == pytest.approx([-0.1])
    assert select(runs, "batch_size == 'full'")[0]["batch_size"].unique().tolist() == [8, 16, 32]
    written = crossed(lambda **_: 0.5, n_train=[8, 16], batch_size=[8, 16])
    assert sweep.summarize(written, "batch_size")["batch_size"].tolist() == [8, 16]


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
    runs = frame({"a": [0.5]}, train_auc=0.5, val_auc=0.5, test_auc=0.5)
    for word, nearest in [("roc_auc", "val_auc"), ("test_roc_auc", "test_auc"), ("Train_AUC", "train_auc")]:
        with pytest.raises(sweep.InputError, match=f'Did you mean "{nearest}"'):
            sweep.summarize(runs, metric=word)


def test_folds_are_not_more_samples():
    runs = frame({"a": [0.1, 0.2, 0.6]})
    folded = pd.concat(
        [
            runs.assign(fold=fold, test_accuracy=runs["test_accuracy"] + gap)
            for fold, gap in enumerate([-0.05, 0.05])
        ]
    )
    columns = ["mean", "ci_low", "ci_high"]
    np.testing.assert_allclose(sweep.summarize(folded)[columns], sweep.summarize(runs)[columns])
    assert sweep.summarize(folded).loc[0, ["n", "ci_over"]].tolist() == [6, "3 seeds"]


@pytest.mark.parametrize(
    ("shares", "overlap"),
    [
        ({"test_fraction": 0.25}, 1 / 3),
        ({"test_fraction": 0.2, "val_fraction": 0.2}, 0.2 / 0.64),
        ({"test_fraction": 0.2, "folds": 4}, 0.2 / 0.6),
    ],
)
def test_splits_are_the_unit_where_they_vary(shares, overlap):
    by_split = np.array([0.7, 0.9, 0.8, 0.6, 0.75])
    runs = crossed(
        lambda split_seed, seed, **_: by_split[split_seed] + 0.01 * (seed - 1),
        seeds=3,
        hidden=["4", "8"],
        split_seed=range(5),
    ).assign(**shares)
    summary = sweep.summarize(runs)
    margin = stats.t.ppf(0.975, 4) * by_split.std(ddof=1) * np.sqrt(1 / 5 + overlap)
    assert summary[["n", "ci_over"]].values.tolist() == [[15, "5 splits"]] * 2
    assert summary["ci_high"].tolist() == pytest.approx([0.75 + margin] * 2)
    alone = sweep.summarize(runs, by=["split_seed"])
    assert set(alone["ci_over"]) == {"nothing"} and set(alone["rank"]) == {1}


def test_validation_rows_choose_the_best():
    runs = frame({"a": [0.9, 0.9], "b": [0.5, 0.5]}, val_accuracy=[0.6, 0.6, 0.7, 0.7])
    assert sweep.summarize(runs)["name"].tolist() == ["b", "a"]
    balanced = runs.assign(class_weight="balanced", val_balanced_accuracy=[0.6, 0.6, 0.5, 0.5])
    assert sweep.summarize(balanced).attrs["metric"] == "val_balanced_accuracy"


@pytest.mark.parametrize(("metric", "scale"), [("test_accuracy", np.array), ("test_rmse", np.log)])
def test_ties_with_the_best_match_scipy(metric, scale):
    random = np.random.default_rng(1)
    values = (
        0.5 + random.normal(0, 0.05, 8) + np.linspace(0, 0.03, 20)[:, None] + random.normal(0, 0.01, (20, 8))
    )
    summary = sweep.summarize(frame(dict(enumerate(values)), metric))
    best, *others = scale(values[summary["name"]])
    p_values = stats.false_discovery_control([stats.ttest_rel(other, best).pvalue for other in others])
    assert summary["tied_with_best"].tolist() == [True, *(p_values >= 0.05)]
    assert set(p_values >= 0.05) == {True, False} and summary["rank"].tolist() == [*range(1, 21)]


def test_noise_from_failing_earns_no_tie():
    good = [1.0, 1.2, 0.9, 1.1]
    errors = {
        "best": good,
        "near": [1.1, 1.1, 1.0, 1.1],
        "blown": [*good[:3], 1e12],
        "lost": [*good[:3], None],
    }
    assert sweep.summarize(frame(errors, "test_rmse"))["tied_with_best"].tolist() == [
        True,
        True,
        False,
        False,
    ]
    rates = frame({"best": [0.9, 0.91, 0.92], "lost": [0.9, 0.91, None]})
    assert sweep.summarize(rates)["tied_with_best"].tolist() == [True, False]
    assert sweep.summarize(frame({"a": [0.9], "b": [0.1]}))["tied_with_best"].isna().tolist() == [False, True]


def test_a_negative_loss_can_be_tied():
    runs = frame({"best": [-1.0, -1.3, -1.1], "near": [-1.1, -1.1, -1.1]}, "test_loss", loss="my:loss")
    assert sweep.summarize(runs, metric="test_loss")["tied_with_best"].all()


def test_each_data_set_has_its_own_best():
    runs = crossed(
        lambda noise, hidden, seed: 0.9 - noise / 2 + int(hidden) / 100 + seed / 1000,
        noise=[0, 1],
        hidden=["1", "2"],
    )
    summary = sweep.summarize(runs)
    assert summary.loc[summary["tied_with_best"], ["noise", "hidden"]].values.tolist() == [[0, "2"], [1, "2"]]
    assert sweep.summarize(runs, "noise")["rank"].tolist() == [1, 1]
    assert sweep.summarize(runs, "hidden")["rank"].tolist() == [1, 2]


def test_a_loss_never_pools_classification_and_regression():
    runs = crossed(
        lambda **_: 1.0, metric="test_loss", task=["multifrequency", "polynomial"], hidden=["1", "2"]
    )
    runs.loc[runs["task"] == "multifrequency", "problem"] = "classification"
    assert sweep.summarize(runs, "hidden", "test_loss")["rank"].tolist() == [1, 2, 1, 2]
    assert len(sweep.compare(runs, "hidden", metric="test_loss")) == 2
    with pytest.raises(sweep.InputError, match="would pool"):
        sweep.variance_shares(runs, metric="test_loss")


def test_a_loss_on_targets_scaled_by_other_rows_is_not_ranked():
    for metric, ranks in [("test_loss", [1, 1]), ("test_rmse", [1, 2])]:
        runs = crossed(lambda **_: 1.0, metric=metric, n_train=[8, 64]).set_index("seed", drop=False)
        assert sweep.summarize(runs, metric=metric)["rank"].tolist() == ranks


def test_a_condition_on_results_picks_whole_cells():
    runs = frame({"lucky": [0.1, None, 9], "steady": [1, 1, 1], "bad": [5, 5, 5]}, "test_rmse")
    assert select(runs, "test_rmse < 2")[0]["name"].tolist() == ["lucky"] * 3 + ["steady"] * 3
    assert len(select(runs, "status == 'ok'")[0]) == 9 and len(select(runs, "seed < 1")[0]) == 3
