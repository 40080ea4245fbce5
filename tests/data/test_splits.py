"""Which rows go where, and what is fitted on them."""

import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.compose import make_column_transformer
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from tables import cell_of, customers

from sweep import InputError
from sweep.data.tables.splits import Splitter


def splits_of(y, groups=None, **settings):
    """The splitter, and each fold's rows."""
    frame = pd.DataFrame({"x": np.sin(np.arange(len(y))), "y": y})
    if groups is not None:
        frame, settings = frame.assign(who=groups), settings | {"group": "who"}
    data = cell_of(frame, target="y", **settings).data
    splitter = Splitter(data.table, data.settings)
    return splitter, [splitter.used_rows(fold) for fold in range(len(data.shapes))]


@given(st.lists(st.integers(10, 90), min_size=2, max_size=5), st.integers(2, 5), st.integers(0, 99))
def test_stratified_folds_divide_the_rows_that_are_not_test_rows(counts, folds, split_seed):
    y = np.repeat(list("abcde")[: len(counts)], counts)  # sorted by class
    _, found = splits_of(y, folds=folds, split_seed=split_seed)
    test = found[0]["test"]
    assert abs(len(test) - 0.2 * len(y)) <= 0.5
    assert sorted([*test, *(row for fold in found for row in fold["val"])]) == list(range(len(y)))
    for fold in found:
        assert sorted(np.concatenate(list(fold.values()))) == list(range(len(y)))
        assert (fold["test"] == test).all()
    assert abs(np.unique(y[test], return_counts=True)[1] - 0.2 * np.array(counts)).max() < 1.5
    held = np.array([np.unique(y[fold["val"]], return_counts=True)[1] for fold in found])
    assert np.ptp(held, axis=0).max() <= 1 and np.ptp(held.sum(1)) <= 1


def test_the_split_is_pinned_and_follows_split_seed():
    y = np.arange(20) / 7
    [first], [second] = (splits_of(y, split_seed=seed)[1] for seed in (0, 1))
    assert (first["test"].tolist(), first["val"].tolist()) == ([2, 5, 9, 12], [6, 13, 19])
    assert second["test"].tolist() != first["test"].tolist()


def test_a_class_of_three_rows_reaches_every_split():
    y = np.array(["common"] * 500 + ["rare"] * 3)
    assert [(y[rows] == "rare").sum() for rows in splits_of(y)[1][0].values()] == [1, 1, 1]


@given(st.integers(0, 99), st.sampled_from([{}, {"folds": 3}, {"split": "ordered"}]))
def test_a_group_stays_whole(seed, settings):
    groups = np.random.default_rng(seed).integers(0, 40, 300)
    for found in splits_of(np.arange(300) / 7, groups, **settings)[1]:
        assert sum(len(set(groups[rows])) for rows in found.values()) == len(set(groups))
        assert sum(map(len, found.values())) == 300 and abs(len(found["test"]) - 60) < 10


def test_groups_are_stratified_too():
    groups = np.arange(400) // 4
    y = np.where(groups < 20, "ill", "well")
    assert [(y[rows] == "ill").mean() for rows in splits_of(y, groups, folds=4)[1][0].values()] == [0.2] * 3


def test_an_ordered_split_tests_on_the_latest_rows():
    [found], [fewer] = (
        splits_of(np.arange(100) / 7, split="ordered", **more)[1] for more in ({}, {"n_train": 10})
    )
    assert [(rows[0], rows[-1]) for rows in found.values()] == [(0, 63), (64, 79), (80, 99)]
    assert fewer["train"].tolist() == [*range(54, 64)]


def test_subsets_are_nested_and_stratified_and_leave_the_other_splits():
    y = np.repeat(["a", "b"], [150, 50])
    small, large, whole = (splits_of(y, n_train=n)[1][0] for n in (8, 40, 128))
    assert {*small["train"]} < {*large["train"]} < {*whole["train"]}
    assert [(y[splits["train"]] == "b").sum() for splits in (small, large)] == [2, 10]
    assert all((small[split] == whole[split]).all() for split in ("val", "test"))


def test_label_noise_changes_its_share_of_the_training_labels_only():
    X, y = np.arange(300.0)[:, None], np.arange(300) % 3
    clean, some, more = (
        cell_of((X, y), problem="classification", label_noise=share).data.source(0).targets.argmax(0)
        for share in (0, 0.125, 0.5)
    )
    assert [(noisy != clean)[:192].sum() for noisy in (some, more)] == [24, 96]
    assert (more[some != clean] == some[some != clean]).all() and (more[192:] == clean[192:]).all()
    assert {*(more - clean)[:192] % 3} == {0, 1, 2}


def test_each_fold_is_encoded_from_its_own_training_rows():
    frame = customers()
    frame.loc[9, "plan"] = "only once"
    frame["income"] += 1.7e9
    data = cell_of(frame, target="churn", folds=3, test_fraction=0).data
    assert sorted(shape.n_inputs for shape in data.shapes) == [8, 9, 9]
    for fold in range(3):
        rows = Splitter(data.table, data.settings).rows(fold)
        number = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
        encoder = make_column_transformer(
            (number, ["age"]),
            (MissingIndicator(), ["age"]),
            (number, ["income"]),
            (OneHotEncoder(handle_unknown="ignore"), ["plan", "member"]),
        ).fit(frame.iloc[rows["train"]])
        expected = encoder.transform(frame.iloc[np.concatenate(list(rows.values()))])
        np.testing.assert_allclose(data.source(fold).inputs.T, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n_train": 100}, "has only 77 training rows"),
        ({"folds": 60}, "none is among the validation rows of fold"),
        ({"folds": 3, "split": "ordered"}, "folds: it applies to no cell"),
        ({"folds": 3, "val_fraction": 0.1}, "val_fraction: it applies to no cell"),
        ({"val_fraction": 0, "keep": "best"}, "needs validation rows"),
        ({"target": "income", "label_noise": 0.1}, "label_noise: it applies to no cell"),
        ({"target": "income", "class_weight": "balanced"}, "class_weight: it applies to no cell"),
        ({"target": "income", "group": "member"}, "its 2 groups leave no"),
        ({"group": "income", "test_data": customers()[:9]}, "must stay in one split"),
        ({"drop": "churn"}, "is the target"),
        ({"target": ["churn", "income"]}, 'column "churn"'),
        ({"test_data": customers().assign(churn="maybe")}, "is a class that"),
        ({"test_data": customers().drop(columns="age")}, 'no column "age"'),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_splits_that_are_refused(settings, message):
    with pytest.raises(InputError, match=re.escape(message)):
        cell_of(customers(), **{"target": "churn"} | settings)
