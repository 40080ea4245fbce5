"""Data sets as the unit, unfinished sweeps, tuning in figures, and the user's own columns."""

import numpy as np
import pandas as pd
import pytest
from frames import crossed, frame, of_cells
from matplotlib.figure import Figure
from scipy import stats

import sweep
from sweep.cli import display

UNITS = np.array([20_000, 0.002, 1, 30])
FACTORS = np.array([0.8, 1.05, 1.1, 1.04])


def four_data_sets(units=UNITS):
    """The new method wins where errors are largest, and loses on the other three."""

    def error(degree, method, seed):
        return (
            units[degree]
            * (FACTORS[degree] if method == "new" else 1)
            * (1 + 0.001 * ((seed * 7 + len(method) * degree + (method == "new") * seed) % 5))
        )

    return crossed(error, metric="test_rmse", seeds=8, degree=range(4), method=["old", "new"])


def test_the_data_set_is_the_unit_and_differences_are_relative():
    runs = four_data_sets()
    table = sweep.compare(runs, "method", "old")
    *by_degree, pooled = table.itertuples()
    assert [row.degree for row in by_degree] == list(range(4)) and pd.isna(pooled.degree)
    for row in by_degree:
        old, new = (
            runs.query(f"degree == {row.degree} and method == '{name}'")["test_rmse"]
            for name in ("old", "new")
        )
        assert row.p_value == pytest.approx(stats.ttest_rel(new, old).pvalue) and row.n == 8
    relative = [2 * row.difference / (row.mean + row.baseline_mean) for row in by_degree]
    test = stats.ttest_1samp(relative, 0)
    assert (pooled.ci_low, pooled.ci_high, pooled.p_value) == pytest.approx(
        (*test.confidence_interval(), test.pvalue)
    )
    assert (pooled.wins, pooled.losses, pooled.ci_over) == (1, 3, "4 data sets") and pooled.p_value > 0.5
    rescaled = sweep.compare(four_data_sets(UNITS[::-1]), "method", "old")
    assert rescaled["difference"].iloc[-1] == pytest.approx(pooled.difference)


def test_a_pooled_mean_is_free_of_units_and_each_data_set_is_shown(capsys):
    runs = four_data_sets()
    summary = sweep.summarize(runs, "method").set_index("method")
    expected = runs.groupby(["method", "degree"])["test_rmse"].mean().groupby("method").agg(stats.gmean)
    assert summary["mean"].to_dict() == pytest.approx(expected.to_dict()) and summary["tied_with_best"].all()
    display.print_summary(runs, ["degree", "method"], ["method"])
    display.print_comparison(runs, "method", "old", [], [], None, "text")
    shown = capsys.readouterr().out
    assert all(f"test_rmse for degree = {degree}" in shown for degree in range(4))
    assert "pooled over 4 data sets" in shown and "undecided" in shown and "\nall " in shown


def test_data_sets_that_share_their_luck_are_no_evidence():
    luck = np.random.default_rng(0).normal(0, 0.05, 6)
    runs = crossed(
        lambda noise, method, seed: 0.7 + luck[seed] * (method == "b"), seeds=6, noise=range(9), method="ab"
    )
    assert sweep.compare(runs, "method")["p_value"].min() > 0.05


@pytest.mark.parametrize("metric", ["val_accuracy", "val_rmse"])
@pytest.mark.parametrize("is_better", [False, True])
def test_a_cell_with_only_the_easiest_fold_competes_on_that_fold(metric, is_better):
    def score(name, fold, seed):
        error = (
            [0.1, 0.3, 0.4][fold]
            + {"a": 0, "b": 0.02, "late": -0.01 if is_better else 0.01}[name]
            + seed / 1e3
        )
        return error if metric == "val_rmse" else 1 - error

    runs = crossed(score, metric=metric, name=["a", "b", "late"], fold=range(3)).eval("cell_id = name")
    summary = sweep.summarize(runs.query("name != 'late' or fold == 0"))
    assert summary["name"][0] == ("late" if is_better else "a")


def test_a_cell_that_loses_every_run_by_far_is_not_undecided():
    cells = {"best": [1, 1.1, 0.9], "erratic": [1.3, 4, 1.5], "near": [1.05, 1.08, 1.0]}
    summary = sweep.summarize(frame(cells, "test_rmse")).set_index("name")
    assert stats.ttest_rel(*np.log([cells["best"], cells["erratic"]])).pvalue > 0.05
    assert summary["tied_with_best"].to_dict() == {"best": True, "near": True, "erratic": False}


def peaked():
    """SiLU is better at its best rate, and worse at the others."""
    errors = {"relu": [2, 1.5, 2], "silu": [3, 3, 1]}
    runs = crossed(
        lambda activation, learning_rate, hidden, seed: errors[activation][learning_rate - 1] + seed / 100,
        metric="val_rmse",
        activation=list(errors),
        learning_rate=[1, 2, 3],
        hidden=["4", "8"],
    )
    return runs.assign(test_rmse=runs["val_rmse"])


def test_tuned_figures_and_summaries_agree_with_the_comparison():
    runs = peaked()
    [row] = sweep.compare(runs, "activation", tune="learning_rate").itertuples()
    expected = pytest.approx([row.baseline_mean, row.mean])
    summary = sweep.summarize(runs, "activation", tune="learning_rate")
    assert summary["mean"][::-1].tolist() == expected and summary["tuned"][0] == "learning_rate = 3"
    assert sweep.summarize(runs, tune="learning_rate")[["activation", "hidden"]].shape == (4, 2)
    lines, image = Figure().subplots(2)
    assert (
        sweep.plot.effect(runs, "activation", ax=lines, tune="learning_rate").lines[0].get_xdata() == expected
    )
    drawn = sweep.plot.heatmap(runs, "activation", "hidden", ax=image, tune="learning_rate")
    assert drawn.images[0].get_array()[0].tolist() == expected
    shares = sweep.variance_shares(runs, tune="learning_rate")
    assert shares["source"][0] == "activation" and "learning_rate" not in set(shares["source"])


def test_an_edge_of_a_tuned_axis_is_named():
    notes = sweep.compare(peaked(), "activation", tune="learning_rate").attrs["notes"]
    assert "The best learning_rate is sometimes the largest tried, 3. A larger one may be better." in notes
    assert "tried" not in str(
        sweep.summarize(peaked().query("activation == 'relu'"), [], tune="learning_rate").attrs
    )


def test_the_users_columns_are_no_axes():
    runs = peaked()
    added = runs.assign(gap=np.random.default_rng(0).random(len(runs)), score=runs["val_rmse"].round())
    pd.testing.assert_frame_equal(sweep.summarize(added), sweep.summarize(runs))
    pd.testing.assert_frame_equal(sweep.compare(added, "activation"), sweep.compare(runs, "activation"))
    pd.testing.assert_frame_equal(sweep.variance_shares(added), sweep.variance_shares(runs))


@pytest.mark.parametrize("name", ["test_adjusted_r2", "skill"])
def test_the_users_metric_needs_its_direction(name):
    runs = peaked()
    runs[name] = 1 - runs["test_rmse"]
    for analyse in (sweep.summarize, sweep.variance_shares):
        with pytest.raises(sweep.InputError, match='best="min" or "max"'):
            analyse(runs, metric=name)
    assert sweep.summarize(runs, metric=name, best="max").loc[
        0, ["activation", "learning_rate"]
    ].tolist() == ["silu", 3]
    [row] = sweep.compare(runs, "activation", tune="learning_rate", metric=name, best="max").itertuples()
    assert (row.difference, row.wins) == (pytest.approx(0.5), 4)
    assert (
        sweep.plot.effect(runs, "activation", metric=name, best="max", ax=Figure().subplots()).get_xlabel()
        == name
    )


@pytest.mark.parametrize("baseline", ["relu", None])
def test_a_value_without_the_setting_joins_every_group(baseline):
    cells = [{"activation": name, "beta": None} for name in ("relu", "tanh")]
    cells += [{"activation": "swish", "beta": beta} for beta in (1, 2)]
    runs = of_cells(lambda activation, beta, seed: 0.5 + (beta or 0) / 10 + seed / 100, cells)
    table = sweep.compare(runs, "activation", baseline, by="beta").query("baseline == 'relu'")
    assert table["activation"].tolist() == ["tanh", "swish", "swish"]
    assert table["beta"].tolist()[1:] == [1, 2] and table["difference"].tolist() == pytest.approx(
        [0, 0.1, 0.2]
    )


def test_a_figure_uses_the_folds_that_every_cell_has():
    runs = crossed(
        lambda name, fold, seed: 1 + fold + (name == "late") / 10,
        metric="val_rmse",
        name=["a", "late"],
        fold=range(3),
    )
    some = runs.eval("cell_id = name").query("name == 'a' or fold == 0")
    assert sweep.plot.effect(some, "name", ax=Figure().subplots()).lines[0].get_xdata() == pytest.approx(
        [1, 1.1]
    )
    assert "lack seeds or folds" in sweep.summarize(some).attrs["notes"][0]


def test_a_figure_has_room_for_every_unit():
    drawn = sweep.plot.effect(four_data_sets(), "method", ax=Figure().subplots())
    assert drawn.get_xlim()[0] < UNITS.min() and UNITS.max() < drawn.get_xlim()[1]


def test_the_only_shared_data_set_is_named():
    [row] = sweep.compare(four_data_sets().query("method == 'old' or degree == 2"), "method").itertuples()
    assert row.degree == 2 and row.difference == pytest.approx(0.1, abs=0.01)
