import numpy as np
import pandas as pd
import pytest
from frames import crossed
from matplotlib.figure import Figure
from scipy import stats

import sweep
from sweep.cli import display
from sweep.stats.selection import select

NORMS = {"big": [7, 9, 8, 12], "shaky": [3, 5, None, 4], "small": [1, 2, 2, 4], "gone": [None] * 4}


@pytest.fixture
def runs():
    runs = crossed(lambda a, seed, **_: NORMS[a][seed] and 0.5, a=NORMS, rate=[1, 2])
    norms = [NORMS[run.a][run.seed] for run in runs.itertuples()]
    runs["weight_norm"] = np.array(norms, float) * runs["rate"]
    runs["train_accuracy_gap"] = -runs["rate"] * runs["test_accuracy"]  # named like a class's accuracy
    runs["test_accuracy_gap"] = runs["rate"] * runs["test_accuracy"]
    runs.attrs = {"columns": list(runs), "metrics": list(runs)[-3:]}
    return runs


def test_looking_needs_no_direction_and_leaves_out_diverged_runs(runs):
    runs = runs[runs["rate"] == 1]
    table = sweep.summarize(runs, metric="weight_norm")
    assert table["a"].tolist() == list(NORMS) and "rank" not in table and "weight_norm" not in table
    assert table["n_diverged"].tolist() == [0, 1, 0, 4] and "left out" in table.attrs["notes"][0]
    np.testing.assert_array_equal(table[["mean", "median"]].T, [[9, 4, 2.25, np.nan], [8.5, 4, 2, np.nan]])
    expected = stats.ttest_1samp([3, 5, 4], 0).confidence_interval()
    np.testing.assert_allclose(table.loc[1, ["ci_low", "ci_high"]].astype(float), expected)

    table = sweep.compare(runs, "a", baseline="big", metric="weight_norm")
    assert table["p_value"][0] == pytest.approx(stats.ttest_rel([3, 5, 4], [7, 9, 12]).pvalue)
    assert "wins" not in table and np.isnan(table["difference"][2])

    groups = [[norm for norm in norms if norm] for norms in NORMS.values() if any(norms)]
    within = sum(np.var(group) * len(group) for group in groups)
    shares = sweep.variance_shares(runs, metric="weight_norm")
    assert shares["share"].iloc[-1] == pytest.approx(within / (11 * np.concatenate(groups).var()))


def test_figures_need_no_direction(runs):
    effect, heatmap, lines = Figure().subplots(3)
    sweep.plot.effect(runs, "a", metric="weight_norm", ax=effect)
    np.testing.assert_allclose(effect.lines[0].get_xdata(), [13.5, 6, 3.375, np.nan])
    assert "without diverged runs" in effect.get_xlabel() and len(effect.lines) == 1  # no best level
    sweep.plot.heatmap(runs, "rate", "a", "weight_norm", ax=heatmap)
    np.testing.assert_allclose(
        heatmap.images[0].get_array().filled(0), [[9, 18], [4, 8], [2.25, 4.5], [0, 0]]
    )
    curves = pd.concat([runs.assign(epoch=1, weight_norm=5.0), runs.assign(epoch=2)])
    sweep.plot.curves(curves[curves["rate"] == 1], metric="weight_norm", ax=lines)
    np.testing.assert_array_equal(
        [line.get_ydata() for line in lines.lines], [[5, 8.5], [5, 4], [5, 2], [5, np.nan]]
    )


@pytest.mark.parametrize("metric", ["weight_norm", "test_accuracy_gap"])
def test_choosing_asks_for_the_direction(runs, metric):
    for choose in [
        lambda: sweep.summarize(runs, "a", metric, tune="rate"),
        lambda: sweep.plot.effect(runs, "a", metric=metric, tune="rate"),
        lambda: display.print_summary(runs, ["a", "rate"], metric=metric, top=1),
    ]:
        with pytest.raises(sweep.InputError, match='best="min" or "max"'):
            choose()
    table = sweep.summarize(runs, "a", metric, tune="rate", best="max")
    assert table["tuned"][0] == ("rate = 2" if metric == "weight_norm" else "rate = 1")  # not by test rows
    assert table["mean"].tolist()[2:] == [-np.inf, -np.inf]


@pytest.mark.parametrize("picked", ["seed >= 0", "a == 'gone' or a == 'shaky' and seed == 2"])
def test_the_commands_print_them(runs, picked, capsys):
    runs = runs.query(picked)
    for form in ("text", "csv", "latex"):
        display.print_summary(runs, ["a", "rate"], metric="weight_norm", form=form)
    display.print_summary(runs, ["a", "rate"], ["a"], "weight_norm")
    display.print_comparison(runs, "a", None, [], [], "weight_norm", "text")
    display.print_variance(runs, ["a", "rate"], "weight_norm", "text")
    text = capsys.readouterr().out
    assert "weight_norm by a, paired" in text and "worst" not in text and " won " not in text
    sweep.plot.heatmap(runs, "rate", "a", "weight_norm", ax=Figure().subplots())
    sweep.plot.effect(runs, "a", metric="weight_norm", ax=Figure().subplots())


def test_they_are_results(runs):
    assert len(select(runs, "weight_norm > 20")[0]) == 4
    with pytest.raises(sweep.InputError, match='Did you mean "weight_norm"'):
        sweep.summarize(runs, metric="weigth_norm")
    on_a_table = runs.assign(split="random")
    assert sweep.summarize(on_a_table, metric="weight_norm")["ci_over"][0] == "4 seeds on one split"
    assert sweep.summarize(on_a_table, metric="test_accuracy_gap")["ci_over"][0] == "nothing"


def test_objectives_are_ranked_apart_by_their_losses_alone():
    scores = {"mse": 1.0, "mine:elbo": -5.0}
    runs = crossed(
        lambda objective, a, seed, **_: scores[objective] + a + seed / 10,
        metric="test_loss",
        task=["polynomial"],
        objective=scores,
        a=[0, 1],
    )
    runs = runs.assign(test_sharpness=runs["test_loss"], test_pde_loss=runs["test_loss"])
    runs.attrs["metrics"] = ["test_sharpness", "test_pde_loss"]
    for metric, ranks in [("loss", [1, 2, 1, 2]), ("sharpness", [1, 2, 1, 2]), ("pde_loss", [1, 2, 3, 4])]:
        assert sweep.summarize(runs, metric=f"test_{metric}", best="min")["rank"].tolist() == ranks
    negative = sweep.summarize(runs, metric="test_loss").iloc[2]
    assert negative["ci_low"] < -4.85 < negative["ci_high"] < 0
    labelled = runs[["objective", *runs.columns.drop("objective")]]  # a label stands before `task`
    assert sweep.summarize(labelled, metric="test_loss")["rank"].tolist() == [1, 2, 3, 4]
