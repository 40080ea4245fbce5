"""A sweep as a scikit-learn estimator: `fit` runs the grid, and the best cell's runs predict together."""

import contextlib
import os
import tempfile
import warnings
from typing import Any, Self

import numpy as np
import pandas as pd

import sweep
from sweep.data.tables.frames import from_memory
from sweep.data.tables.kinds import is_absent
from sweep.data.tables.labels import labels
from sweep.data.tables.splits import may_go_unscored
from sweep.errors import InputError, missing_extra
from sweep.grid import GridSource
from sweep.grid.source import written_keys
from sweep.predict.loading import load_models
from sweep.predict.networks import Ensemble
from sweep.settings.registry import CLASSIFICATION, REGRESSION
from sweep.stats.design import cell_keys, codes, first_rows, repeats_of
from sweep.stats.metric_info import direction, split_of
from sweep.stats.scores import is_diverged, resolve_metric, values_of
from sweep.store import Folder

with missing_extra("sklearn"):
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils import Tags, check_array, check_consistent_length, column_or_1d
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, validate_data

__all__ = ["SweepClassifier", "SweepRegressor"]

DEFAULT_GRID = {"keep": "best", "axes": {"learning_rate": [0.003, 0.03], "weight_decay": [0.0001, 0.01]}}
_DEFAULT_FOLDS = 5
_TARGET = "<y>"  # the name of y's column
_LABELS_MERGED = (
    "y has labels that count as one, or as missing. Make them one, rename some, or leave their rows out."
)


class _SweepEstimator(BaseEstimator):
    # Each subclass puts its own first line in front of this.
    """
    Args:
        grid: A dict or a file, without `data` and `target`. Unless it says otherwise, there are no test rows
            and 5 folds. By default, a small search over the learning rate and the weight decay.
        metric: What cells are ranked by. By default, the accuracy or RMSE on validation rows.
        out: A folder that keeps the runs, so that fitting again trains only what is missing.
        device: As in `sweep.run`.
        workers: As in `sweep.run`.
    """

    def __init__(
        self,
        grid: GridSource | None = None,
        *,
        metric: str | None = None,
        out: str | os.PathLike[str] | None = None,
        device: str | None = None,
        workers: int | None = None,
    ) -> None:
        self.grid = grid
        self.metric = metric
        self.out = out
        self.device = device
        self.workers = workers

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _check_rows(self, X: Any, *, reset: bool) -> Any:
        """Validates `X`, and with `reset` records its columns.

        A DataFrame keeps its text columns. Anything else must be numbers.
        """
        if isinstance(X, pd.DataFrame):
            return validate_data(self, X, reset=reset, skip_check_array=True)
        min_rows = 2 if reset else 1
        return validate_data(self, X, reset=reset, ensure_all_finite="allow-nan", ensure_min_samples=min_rows)

    def _check_new_rows(self, X: Any) -> Any:
        check_is_fitted(self, "model_")
        return self._check_rows(X, reset=False)

    def _check_target(self, y: Any, dtype: type | None) -> np.ndarray:
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        return check_array(y, ensure_2d=False, dtype=dtype, input_name="y", estimator=self)

    def _fit(self, X: Any, y: np.ndarray, problem: str, max_folds: int) -> Self:
        """Runs the grid, and keeps the best cell's runs as `model_`."""
        check_consistent_length(X, y)
        grid: GridSource = DEFAULT_GRID if self.grid is None else self.grid
        target = _TARGET if y.ndim == 1 else [f"{_TARGET}{index}" for index in range(y.shape[1])]
        overrides = {"data": (X, y), "problem": problem, "target": target, **_default_split(grid, max_folds)}
        with contextlib.nullcontext(self.out) if self.out else tempfile.TemporaryDirectory() as out:
            self.runs_ = sweep.run(
                grid, overrides, out=out, device=self.device, workers=self.workers, progress=False
            )
            best_run_ids = self._rank_cells()
            self.model_ = Ensemble(load_models(Folder(out), best_run_ids))
        if self.metric is None and split_of(self.metric_) == "train" and len(self.cv_results_["params"]) > 1:
            warnings.warn("No rows are left to validate on, so training rows rank the cells.", stacklevel=3)
        return self

    def _rank_cells(self) -> list[str]:
        """Sets the attributes that `GridSearchCV` has, and returns the ids of the best cell's runs."""
        runs, self.metric_ = resolve_metric(self.runs_, self.metric)
        cell_of_run = codes(runs, cell_keys(runs))
        self.cv_results_ = _cv_results(runs, cell_of_run, self.metric_)
        self.best_index_ = int(self.cv_results_["rank_test_score"].argmin())
        self.best_params_ = self.cv_results_["params"][self.best_index_]
        self.best_score_ = float(self.cv_results_["mean_test_score"][self.best_index_])
        is_usable = (cell_of_run == self.best_index_) & ~is_diverged(runs)
        if not is_usable.any():
            raise InputError("grid: every run diverged. Lower the learning rate.")
        return runs["run_id"][is_usable].tolist()


class SweepClassifier(ClassifierMixin, _SweepEstimator):
    __doc__ = f"Searches a grid of small networks for the best classifier.\n{_SweepEstimator.__doc__}"

    def fit(self, X: Any, y: Any) -> Self:
        X = self._check_rows(X, reset=True)
        y = column_or_1d(self._check_target(y, None), warn=True)
        check_classification_targets(y)
        self.classes_, counts = np.unique(y, return_counts=True)
        self._class_columns = _model_columns(self.classes_)
        self._fit(X, y, CLASSIFICATION, _max_stratified_folds(counts))
        if len(self.model_.classes) < len(self.classes_):  # under `ignore_case` or `missing`
            raise InputError(_LABELS_MERGED)
        return self

    def predict(self, X: Any) -> np.ndarray:
        indexes = self.predict_proba(X).argmax(axis=1)
        return self.classes_[indexes]

    def predict_proba(self, X: Any) -> np.ndarray:
        X = self._check_new_rows(X)
        return self.model_.predict_proba(X)[:, self._class_columns]


class SweepRegressor(RegressorMixin, _SweepEstimator):
    __doc__ = f"Searches a grid of small networks for the best regressor.\n{_SweepEstimator.__doc__}"

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Any, y: Any) -> Self:
        X = self._check_rows(X, reset=True)
        y = self._check_target(y, np.float64)
        return self._fit(X, y, REGRESSION, max_folds=len(y) // 2)

    def predict(self, X: Any) -> np.ndarray:
        X = self._check_new_rows(X)
        return self.model_.predict(X)


def _default_split(grid: GridSource, max_folds: int) -> dict[str, Any]:
    """Returns overrides for no test rows and for cross-validation, unless the grid says how to split."""
    written = written_keys(grid)
    overrides: dict[str, Any] = {}
    if not written & {"test_fraction", "test_data"}:
        overrides["test_fraction"] = 0
    if not written & {"folds", "val_fraction", "split"}:
        if max_folds > 1:
            overrides["folds"] = min(_DEFAULT_FOLDS, max_folds)
        else:
            overrides |= {"val_fraction": 0, "keep": "last"}
    return overrides


def _max_stratified_folds(class_sizes: np.ndarray) -> int:
    """Returns the most folds that classes of these sizes allow, or 1 if they allow no validation."""
    scorable = class_sizes[class_sizes > 1]  # a class of one row stays in training
    n_unscored = int((class_sizes == 1).sum())
    can_validate = len(scorable) > 1 and may_go_unscored(n_unscored, int(class_sizes.sum()))
    return int(scorable.min()) if can_validate else 1


def _model_columns(classes: np.ndarray) -> np.ndarray:
    """Returns the index of each of scikit-learn's classes among the model's, whose order may differ."""
    sheet = from_memory(classes, "y")
    columns = labels(sheet, "0").codes
    if len(set(columns)) < len(classes):
        raise InputError(_LABELS_MERGED)
    if is_absent(sheet, "0").any():
        raise InputError("y has a label that stands for a missing value. Leave its rows out, or rename it.")
    return columns


def _cv_results(runs: pd.DataFrame, cell_of_run: np.ndarray, metric: str) -> dict[str, Any]:
    """Summarises each cell as `GridSearchCV.cv_results_` does. Greater scores are always better."""
    summary = sweep.summarize(runs.assign(cell=cell_of_run), "cell", metric).set_index("cell").sort_index()
    if (summary["rank"] == 1).sum() > 1:
        raise InputError("grid: its cells are scored on different rows or targets, so none is the best.")
    axes = [name for name in runs.attrs["axes"] if name != "split_seed"]
    cells = runs[axes].iloc[first_rows(cell_of_run)]
    params = [
        {name: value for name, value in row.items() if pd.notna(value)} for row in cells.to_dict("records")
    ]
    sign = direction(metric)
    split_of_run = codes(runs, repeats_of(runs)[1:])  # every kind of repeat but the seed
    scores = pd.Series(sign * values_of(runs, metric))
    by_split = scores.groupby([cell_of_run, split_of_run]).mean().unstack()

    results: dict[str, Any] = {"params": params or [{}]}
    for name in axes:
        results[f"param_{name}"] = np.ma.masked_array(cells[name].to_numpy(object), cells[name].isna())
    for index, split_scores in by_split.items():
        results[f"split{index}_test_score"] = split_scores.to_numpy()
    return results | {
        "mean_test_score": sign * summary["mean"].to_numpy(),
        "std_test_score": by_split.replace(-np.inf, np.nan).std(axis=1, ddof=0, skipna=False).to_numpy(),
        "rank_test_score": summary["rank"].to_numpy(),
        "n_diverged": summary["n_diverged"].to_numpy(),
    }
