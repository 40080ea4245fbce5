"""`[sample]`."""

import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sweep
from sweep.grid import read_grid

SAMPLE = {
    "learning_rate": "loguniform(1e-4, 1e-1)",
    "dropout": "uniform(0, 0.5)",
    "hidden": "integers(4, 12)",
    "activation": ["relu", "tanh"],
}


def cells(n, overrides=None, sample=SAMPLE, **grid):
    return read_grid({"task": "polynomial", "sample": {"n": n, **sample}, **grid}, overrides).cells


def column(found, name):
    return np.array([cell.settings[name] for cell in found])


def test_points_fill_each_range_evenly():
    found = cells(64)
    assert sorted((np.log10(column(found, "learning_rate")) + 4) / 3 * 64 // 1) == [*range(64)]
    assert sorted(column(found, "dropout") * 128 // 1) == [*range(64)]
    assert np.bincount(column(found, "hidden").astype(int))[4:].tolist() == [8] * 8
    assert (column(found, "activation") == "relu").sum() == 32
    assert column(found, "learning_rate")[:2].tolist() == [0.000837298, 0.00408979]


@given(st.integers(1, 40), st.integers(0, 40))
def test_raising_n_keeps_the_earlier_points(n, more):
    larger = cells(1, {"sample.n": n + more}, dict(reversed(SAMPLE.items())))
    assert [cell.id for cell in larger[:n]] == [cell.id for cell in cells(n)]


def test_points_are_crossed_with_the_axes_and_follow_their_seed():
    found, rates = cells(5, axes={"optimizer": ["adam", "sgd"]}), column(cells(5), "learning_rate").tolist()
    assert column(found, "learning_rate").tolist() == rates * 2
    assert not set(column(cells(5, {"sample.seed": 1}), "learning_rate")) & set(rates)
    fixed = cells(5, {"dropout": 0.1})
    assert column(fixed, "learning_rate").tolist() == rates and {*column(fixed, "dropout")} == {0.1}


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ({"sample": {"dropout": "uniform(0, 1)"}}, "give the number of points"),
        ({"sample": {"n": 4, "dropout": "uniform(0, 2)"}}, "sample.dropout: must be at least 0"),
        ({"sample": {"n": 4, "dropout": "uniform(0.5, 0.1)"}}, "low below high"),
        ({"sample": {"n": 4, "dropout": "loguniform(0, 1)"}}, "above 0"),
        ({"sample": {"n": 4, "dropout": "normal(0, 1)"}}, "expected a list, uniform(a, b)"),
        ({"sample": {"n": 4, "droput": [0.1]}}, 'Did you mean "dropout"?'),
        ({"sample": {"n": 4, "momentum": "uniform(0, 1)"}}, "applies to no cell"),
        ({"sample": {"n": 10**12, "dropout": [0.1]}}, "sample.n: expected a whole number"),
        ({"sample": {"n": 4, "hidden": [2]}, "axes": {"hidden": [3]}}, 'the axis "hidden" sets it too'),
        ({"axes": {"dropout": "uniform(0, 0.5)"}}, "belongs under [sample]"),
    ],
)
def test_bad_samples(grid, message):
    with pytest.raises(sweep.InputError, match=re.escape(message)):
        read_grid({"task": "polynomial", **grid})


def test_only_new_points_train_and_the_axis_that_matters_is_found(tmp_path):
    sample = {
        "n": 16,
        "eps": "loguniform(1e-9, 1e-8)",
        "learning_rate": "loguniform(1e-4, 3e-2)",
        "b2": [0.99, 0.999],
    }
    grid = {
        "task": "polynomial",
        "degree": 1,
        "n_train": 200,
        "n_test": 50,
        "hidden": 4,
        "epochs": 10,
        "sample": sample,
    }
    sweep.run(grid, out=tmp_path, progress=False)
    assert sweep.plan(grid, {"sample.n": 64}, out=tmp_path).n_missing == 48
    runs = sweep.run(grid, {"sample.n": 64, "seeds": 2}, out=tmp_path, progress=False)
    shares = sweep.variance_shares(runs, metric="test_loss").set_index("source")["share"]
    assert shares["learning_rate"] > 10 * shares["eps"]
    assert sweep.compare(runs, "b2")["ci_over"].tolist() == ["2 seeds"]
    assert len(sweep.plot.effect(runs, "learning_rate").lines[0].get_xdata()) == 8
    assert "pooled into ranges" in sweep.report(tmp_path).html
