"""Robust scaling: stray values do no harm, and tables without any are scaled as usual."""

import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tables import cell_of

import sweep
from sweep.data.tables.strays import stray_rows

LINEAR = {
    "target": "y",
    "hidden": 0,
    "batch_size": "full",
    "epochs": 300,
    "learning_rate": 0.05,
    "record": 30,
}


def line(n=500):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"a": rng.normal(50, 10, n), "b": rng.normal(size=n)})
    return frame.assign(y=frame["a"] / 10 + frame["b"] + rng.normal(0, 0.4, n))


def run(frame, out, **settings):
    [found] = sweep.run(LINEAR | settings, data=frame, out=out, progress=False).itertuples()
    return found, sweep.model(out, found.run_id)


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    with warnings.catch_warnings(action="error"):
        return run(line(), tmp_path_factory.mktemp("clean"), keep="best")


@pytest.mark.parametrize("split", ["train", "val", "test"])
@pytest.mark.parametrize(("column", "value"), [("a", 99999), ("a", -999), ("y", 99999)])
def test_a_stray_value_is_named_and_hardly_changes_the_other_rows(clean, tmp_path, split, column, value):
    frame, (before, expected) = line(), clean
    row = expected.rows(split, frame)[0].index[3]
    frame.loc[row, column] = value
    with pytest.warns(sweep.DataWarning, match=f"{column} = {value} in row {row}. "):
        found, model = run(frame, tmp_path, keep="best")
    errors = [np.std(fitted.predict(line()) - line()["y"]) for fitted in (model, expected)]
    assert errors[0] < 1.1 * errors[1]
    X, y = model.rows("test", frame)
    assert found.test_rmse == pytest.approx(np.sqrt(np.mean((model.predict(X) - y) ** 2)), rel=1e-4)
    assert found.val_rmse < (2 if column == "y" else 1.2) * before.val_rmse
    assert (found.test_rmse < 1.2 * before.test_rmse) == ((column, split) != ("y", "test"))


def test_a_new_row_far_out_gets_a_bounded_prediction_and_a_warning(clean):
    _, model = clean
    with pytest.warns(sweep.DataWarning, match="range in 3 rows: a = 150 in row 1") as caught:
        predicted = model.predict(pd.DataFrame({"a": [85, 150, 99999, -1e30], "b": 0}))
    assert predicted[0] == pytest.approx(8.5, abs=0.2) and caught[0].filename == __file__
    assert 8.5 < predicted[1] < 12 and predicted[2] == predicted[3] == pytest.approx(5, abs=0.2)
    with warnings.catch_warnings(action="error"):
        model.predict(line(2000))


def test_frequent_codes_are_marked_and_keep_their_side(tmp_path):
    frame, kind = line(), np.arange(500) % 10
    low, high, empty = kind == 0, kind == 1, kind == 2
    coded = frame.assign(a=frame["a"].mask(low, -999).mask(high, 9999).mask(empty))
    a, marks, _ = cell_of(coded, target="y").data.source(0).inputs
    assert marks.sum() == 150 and np.unique(a[marks == 1], return_counts=True)[1].tolist() == [50, 50, 50]
    frame.loc[low, "a"] = -999
    _, model = run(frame, tmp_path)
    assert np.std(model.predict(frame[~low]) - frame["y"][~low]) < 0.43


def test_a_pair_of_codes_among_few_values_strays():
    assert stray_rows(np.r_[998, 999, 999, np.arange(1000.0) % 5]).tolist() == [0, 1, 2]


def test_a_trend_goes_on_into_the_test_rows_of_an_ordered_split(tmp_path):
    frame = line().assign(a=np.linspace(0, 1, 500)).eval("y = 10 * a + b")
    assert run(frame, tmp_path, split="ordered")[0].test_rmse < 0.01


SHAPES = {
    "normal": lambda rng: rng.normal(size=1000),
    "a long tail": lambda rng: rng.lognormal(0, 0.8, 1000),
    "mostly zeros": lambda rng: rng.normal(1000, 10, 1000) * (rng.random(1000) < 0.05),
    "a rare flag": lambda rng: 1.0 * (np.arange(1000) < 2),
    "two clusters": lambda rng: rng.normal(size=1000) + 1000 * (rng.random(1000) < 0.3),
    "two small clusters": lambda rng: (
        rng.normal(size=1000) + rng.choice([0, -99, 99], 1000, p=[0.9, 0.05, 0.05])
    ),
    "nearly all zeros": lambda rng: rng.lognormal(0, 1, 1000) * (rng.random(1000) < 0.015),
    "counts": lambda rng: 1.0 * rng.poisson(0.1, 1000),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_without_strays_training_rows_are_scaled_as_by_standard(shape):
    values = SHAPES[shape](np.random.default_rng(1))
    frame = line(1000).assign(a=values, y=values[::-1])
    robust, standard = (
        cell_of(frame, target="y", problem="regression", scale=scale).data.source(0)
        for scale in ("robust", "standard")
    )
    assert not len(stray_rows(values)) and (robust.targets == standard.targets).all()
    assert (robust.inputs[:, :640] == standard.inputs[:, :640]).all()


def test_a_few_percent_of_large_targets_are_learned_as_they_are():
    frame = line().assign(y=lambda rows: rows["y"] + 1e4 * (rows["b"] > 2))
    source = cell_of(frame, target="y").data.source(0)
    assert source.target_scaler.undo(source.targets.T).max() == pytest.approx(frame["y"].max())


@given(
    seed=st.integers(0, 99),
    n_rows=st.integers(100, 2000),
    strays=st.lists(st.floats(1e3, 1e30) | st.floats(-1e30, -1e3), min_size=1, max_size=5),
    scale=st.sampled_from([1e-20, 1, 1e20]),
)
def test_strays_are_found_whatever_their_size(seed, n_rows, strays, scale):
    values = np.r_[strays, np.nan, np.random.default_rng(seed).normal(50, 10, n_rows)] * scale
    assert stray_rows(values).tolist() == list(range(len(strays)))


@pytest.mark.parametrize("scale", ["robust", "standard", "minmax"])
def test_a_column_that_varies_only_by_rounding_in_training_is_no_input(scale):
    settings = {"target": "y", "split": "ordered", "scale": scale}
    rate = np.resize([0.3, 0.1 + 0.2], 500)
    assert cell_of(line().assign(rate=rate, zero=rate - 0.3), **settings).id == cell_of(line(), **settings).id
    assert cell_of(line().assign(tiny=line()["b"] * 1e-19), **settings).data.shapes[0].n_inputs == 3
    data = cell_of(line().assign(rate=np.r_[rate[1:], 0.31]), **settings).data
    assert data.shapes[0].n_inputs == 2 and data.content["rounded"]
    assert cell_of(line().assign(time=1.7e9 + line()["a"]), **settings).data.shapes[0].n_inputs == 3


def test_generated_tasks_keep_their_scaling():
    assert sweep.plan({"task": "polynomial"}).grid.cells[0].settings["scale"] == "standard"
    with pytest.raises(sweep.InputError, match='"robust" is for tables'):
        sweep.plan({"task": "polynomial", "scale": "robust"})
