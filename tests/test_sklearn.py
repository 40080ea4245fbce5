"""The scikit-learn estimators."""

import numpy as np
import pytest
from sklearn.datasets import load_diabetes, load_wine
from sklearn.decomposition import PCA
from sklearn.exceptions import SkipTestWarning
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator
from tables import customers

import sweep
from sweep.sklearn import SweepClassifier, SweepRegressor

SMALL = {"hidden": 0, "epochs": 30, "record": 1, "learning_rate": 0.1, "batch_size": "full"}


@pytest.mark.filterwarnings("ignore", category=SkipTestWarning)
@pytest.mark.parametrize("estimator", [SweepClassifier, SweepRegressor])
def test_scikit_learns_checks(estimator):
    check_estimator(estimator(SMALL, workers=1))


def test_results_are_those_of_the_sweep(tmp_path):
    X, y = load_diabetes(return_X_y=True)
    grid = SMALL | {"seeds": 2, "optimizer": "sgd", "axes": {"learning_rate": [0.001, 0.1, 1e9]}}
    search = SweepRegressor(grid, out=tmp_path).fit(X, y)
    runs, results = sweep.load(tmp_path), search.cv_results_
    by_fold = -runs.pivot_table("val_rmse", "learning_rate", "fold")
    assert search.best_params_ == {"learning_rate": 0.1} and search.best_index_ == 1
    assert search.best_score_ == pytest.approx(by_fold.loc[0.1].mean())
    assert results["rank_test_score"].tolist() == [2, 1, 3] and results["mean_test_score"][2] == -np.inf
    np.testing.assert_allclose(results["split4_test_score"][:2], by_fold[4])
    np.testing.assert_allclose(results["std_test_score"][:2], by_fold.std(axis=1, ddof=0))
    np.testing.assert_allclose(search.predict(X), sweep.model(tmp_path).predict(X), rtol=1e-12)
    assert search.score(X, y) > 0.48


def test_the_default_search_in_a_pipeline():
    X, y = load_wine(return_X_y=True)
    assert cross_val_score(make_pipeline(PCA(8), SweepClassifier()), X, y, cv=2).min() > 0.85


def test_a_dataframe_keeps_its_text_and_gaps():
    X, y = customers(400).drop(columns="churn"), customers(400)["churn"]
    y = y.replace("yes", "Yes")  # which NumPy sorts first
    search = SweepClassifier(
        SMALL | {"val_fraction": 0.3, "test_data": (X, y)}, metric="val_accuracy_Yes"
    ).fit(X, y)
    assert search.score(X, y) == search.runs_["test_accuracy"][0]
    assert search.score(X, y) > 0.8 and search.classes_.tolist() == ["Yes", "no"] and len(search.runs_) == 1
    assert search.feature_names_in_.tolist() == list(X)
