import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from frames import crossed, frame, of_cells
from matplotlib.figure import Figure
from scipy import stats

import sweep


@pytest.fixture
def ax():
    ax = Figure(layout="constrained").subplots()
    yield ax
    ax.figure.draw_without_rendering()


def test_an_effect_is_each_seeds_median_with_both_intervals(ax):
    values = 1 + np.random.default_rng(0).random((2, 3, 5)) + [[[0]], [[1]]]
    values[1, 0, 0] = np.inf

    def score(dropout, b, seed):
        value = values[int(dropout * 2), b, seed]
        return None if np.isinf(value) else value

    runs = crossed(score, metric="test_rmse", seeds=5, dropout=[0, 0.5], b=range(3))
    assert sweep.plot.effect(runs, "dropout", ax=ax) is ax
    best, other = np.median(values, axis=1)
    np.testing.assert_allclose(ax.lines[0].get_xydata(), [[0, best.mean()], [0.5, other.mean()]])
    thin, thick = (bars.get_segments()[1][:, 1] for bars in ax.collections)
    np.testing.assert_allclose(thin, stats.ttest_1samp(other, 0).confidence_interval())
    np.testing.assert_allclose(thick - best.mean(), stats.ttest_rel(other, best).confidence_interval())


@pytest.mark.parametrize(
    ("values", "scale"),
    [
        ([1e-4, 1e-3, 1e-2], "log"),
        ([8, 16, 32, 64], "log"),
        ([1e-3, 1e-1], "log"),
        ([0, 1e-4, 1e-3, 1e-2], "symlog"),
        (list(range(1, 9)), "linear"),
        ([0, 0.5, 0.9], "linear"),
        ([0.9, 0.99, 0.999], "logit"),
    ],
)
def test_axes_are_logarithmic_where_the_values_are(values, scale, ax):
    sweep.plot.effect(crossed(lambda rate, seed: 0.5 + seed / 10, rate=values), "rate", ax=ax)
    assert (ax.get_xscale(), ax.get_yscale()) == (scale, "linear")
    assert ax.get_xlim()[0] < min(values) and max(values) < ax.get_xlim()[1]


def test_failures_are_marked_and_do_not_squash_the_rest(ax):
    errors = {1: 0.001, 2: 0.01, 3: 0.1, 4: 1e15, 5: None}
    sweep.plot.effect(crossed(lambda a, seed: errors[a], metric="test_rmse", a=errors), "a", ax=ax)
    assert ax.get_yscale() == "log" and ax.get_ylim()[1] < 1
    assert [line.get_xdata().tolist() for line in ax.lines if line.get_marker() == "^"] == [[4, 5]]


def test_each_data_set_has_its_own_line(ax):
    runs = crossed(lambda noise, **_: 0.9 - noise / 2, noise=[0, 1], activation=["relu", "tanh"])
    sweep.plot.effect(runs, "activation", ax=ax)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["0", "1"]
    assert [tick.get_text() for tick in ax.get_yticklabels()] == ["relu", "tanh"]


def test_a_heat_map_orders_its_axes_and_shows_divergence(ax):
    runs = crossed(
        lambda x, y, seed: None if (x, y) == (3, 10) and seed == 0 else x + y,
        metric="test_rmse",
        x=[3, 1, 2],
        y=[20, 10],
    )
    sweep.plot.heatmap(runs, "x", "y", ax=ax)
    assert ax.images[0].get_array().tolist() == [[11, 12, None], [21, 22, 23]]
    assert (ax.images[1].get_array()[..., 3] > 0).tolist() == [[0, 0, 1], [0, 0, 0]]
    assert "1 div." in [text.get_text() for text in ax.texts]


def test_a_heat_map_is_at_most_512_wide(ax):
    x, y = np.indices((1024, 512)).reshape(2, -1)
    runs = pd.DataFrame({"x": x, "y": y, "test_accuracy": x / 1024, "cell_id": x * 512 + y})
    sweep.plot.heatmap(runs.assign(seed=0, status="ok", problem="classification"), "x", "y", ax=ax)
    np.testing.assert_allclose(ax.images[0].get_array(), np.tile(np.arange(0.5, 1024, 2) / 1024, (512, 1)))


def test_a_curve_counts_its_diverged_runs(ax):
    by_epoch = {1: [1, 2, 3, 4, 5], 2: [1, 2, 3, None, None], 3: [1, 2, None, None, None]}
    curves = pd.concat(frame({"a": values}, "test_rmse", epoch=epoch) for epoch, values in by_epoch.items())
    sweep.plot.curves(curves, ax=ax)
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), [3, 3, np.nan])
    assert ax.lines[1].get_xdata().tolist() == [3]


def test_bars(ax):
    runs = frame({"calm": [0.5] * 4, "wild": [0.5, None, None, None]})
    sweep.plot.divergence(runs, ax=ax)
    assert [
        (bar.get_width(), tick.get_text()) for bar, tick in zip(ax.patches, ax.get_yticklabels(), strict=True)
    ] == [(0.75, "name = wild")]
    ax.clear()
    sweep.plot.variance(runs, ax=ax)
    assert [bar.get_width() for bar in ax.patches] == pytest.approx([0.6, 0.4])


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda runs: sweep.plot.curves(runs), "these are runs"),
        (lambda runs: sweep.plot.effect(runs, "a", by="b"), "30 lines"),
        (lambda runs: sweep.plot.heatmap(runs, "a", "a"), "two different columns"),
    ],
)
def test_bad_arguments(draw, message):
    with pytest.raises(sweep.InputError, match=message):
        draw(crossed(lambda **_: 0.5, a=[1, 2], b=range(30)))


def test_without_an_ax_a_figure_is_made_and_jax_is_left_alone(tmp_path):
    frame({"a": [0.5, 0.6], "b": [0.7, 0.9]}).to_parquet(tmp_path / "runs")
    script = (
        "import sys, matplotlib, pandas, sweep; matplotlib.use('agg');"
        "sweep.plot.effect(pandas.read_parquet('runs'), 'name').figure.savefig('a.png');"
        "assert 'jax' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


def test_settings_at_which_everything_diverged_do_not_blank_an_effect(ax):
    runs = crossed(
        lambda a, rate, seed: a if rate == 1 else None, metric="test_rmse", a=[1, 2], rate=[1, 2, 3]
    )
    assert sweep.plot.effect(runs, "a", ax=ax).lines[0].get_ydata().tolist() == [1, 2]


@pytest.mark.parametrize(
    "values",
    [
        [f"recipe-with-lr-number-{index}-of-the-long-series" for index in range(12)],
        [f"{start}{'x' * 30}{middle}{'x' * 30}" for start in "ab" for middle in "cd"],
        [0.9, 0.99999, 0.999999],
    ],
)
def test_shortened_labels_stay_distinct(values, ax):
    sweep.plot.heatmap(crossed(lambda **_: 0.5, x=[1, 2], y=values), "x", "y", ax=ax)
    texts = {tick.get_text() for tick in ax.get_yticklabels()}
    assert len(texts) == len(values) and max(map(len, texts)) <= 22


def test_a_heat_map_keeps_a_nested_axis_in_its_cases(ax):
    cells = [
        {"optimizer": name, "learning_rate": rate, "x": x}
        for name, rates in [("adam", (0.03, 0.001)), ("sgd", (0.01,))]
        for rate in rates
        for x in (1, 2)
    ]
    sweep.plot.heatmap(of_cells(lambda **_: 0.5, cells), "x", "learning_rate", ax=ax)
    assert [tick.get_text() for tick in ax.get_yticklabels()] == ["adam, 0.001", "adam, 0.03", "sgd, 0.01"]


def test_folds_are_averaged_before_the_median_over_cells():
    runs = crossed(lambda rate, fold, seed: rate * (fold == 0), rate=[0.3, 0.6], fold=[0, 1, 2])
    ax = sweep.plot.effect(runs.assign(cell_id=runs["rate"].astype(str)), "rate")
    assert ax.lines[0].get_ydata() == pytest.approx([0.1, 0.2])
