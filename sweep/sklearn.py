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
from sweep.stats.scores import direction, is_diverged, scored, split_of, values_of
from sweep.store import Folder

with missing_extra("sklearn"):
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils import Tags, check_array, check_consistent_length, column_or_1d
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, validate_data

__all__ = ["SweepClassifier", "SweepRegressor"]

DEFAULT_GRID = {"keep": "best", "axes": {"learning_rate": [0.003, 0.03], "weight_decay": [0.0001, 0.01]}}
_FOLDS = 5
_TARGET = "<y>"
_ALIKE = "y has labels that count as one, or as missing. Make them one, rename some, or leave their rows out."


class _Sweep(BaseEstimator):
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
        self.grid, self.metric, self.out, self.device, self.workers = grid, metric, out, device, workers

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _checked(self, X: Any, *, reset: bool) -> Any:
        """A DataFrame keeps its text columns. Anything else must be numbers."""
        if isinstance(X, pd.DataFrame):
            return validate_data(self, X, reset=reset, skip_check_array=True)
        least = 2 if reset else 1
        return validate_data(self, X, reset=reset, ensure_all_finite="allow-nan", ensure_min_samples=least)

    def _fit(self, X: Any, y: np.ndarray, problem: str, most_folds: int) -> Self:
        check_consistent_length(X, y)
        grid: GridSource = DEFAULT_GRID if self.grid is None else self.grid
        written, settings = written_keys(grid), dict[str, Any](data=(X, y), problem=problem)
        settings["target"] = _TARGET if y.ndim == 1 else [f"{_TARGET}{index}" for index in range(y.shape[1])]
        if not written & {"test_fraction", "test_data"}:
            settings["test_fraction"] = 0
        if not written & {"folds", "val_fraction", "split"}:
            settings |= (
                {"folds": min(_FOLDS, most_folds)} if most_folds > 1 else {"val_fraction": 0, "keep": "last"}
            )
        with contextlib.nullcontext(self.out) if self.out else tempfile.TemporaryDirectory() as out:
            self.runs_ = sweep.run(
                grid, settings, out=out, device=self.device, workers=self.workers, progress=False
            )
            self.model_ = Ensemble(load_models(Folder(out), self._rank()))
        if self.metric is None and split_of(self.metric_) == "train" and len(self.cv_results_["params"]) > 1:
            warnings.warn("No rows are left to validate on, so training rows rank the cells.", stacklevel=3)
        return self

    def _rank(self) -> list[str]:
        """Sets the attributes that `GridSearchCV` has, and gives the best cell's runs."""
        runs, self.metric_ = scored(self.runs_, self.metric)
        cell = codes(runs, cell_keys(runs))
        summary = sweep.summarize(runs.assign(cell=cell), "cell", self.metric_).set_index("cell").sort_index()
        if (summary["rank"] == 1).sum() > 1:
            raise InputError("grid: its cells are scored on different rows or targets, so none is the best.")
        axes = [name for name in runs.attrs["axes"] if name != "split_seed"]
        cells, sign = runs[axes].iloc[first_rows(cell)], direction(self.metric_)
        params = [
            {name: value for name, value in row.items() if pd.notna(value)}
            for row in cells.to_dict("records")
        ]
        by_fold = (
            pd.Series(sign * values_of(runs, self.metric_))
            .groupby([cell, codes(runs, repeats_of(runs)[1:])])
            .mean()
            .unstack()
        )
        self.cv_results_ = {
            "params": params or [{}],
            **{
                f"param_{name}": np.ma.masked_array(cells[name].to_numpy(object), cells[name].isna())
                for name in axes
            },
            **{f"split{index}_test_score": scores.to_numpy() for index, scores in by_fold.items()},
            "mean_test_score": sign * summary["mean"].to_numpy(),
            "std_test_score": by_fold.replace(-np.inf, np.nan).std(axis=1, ddof=0, skipna=False).to_numpy(),
            "rank_test_score": summary["rank"].to_numpy(),
            "n_diverged": summary["n_diverged"].to_numpy(),
        }
        self.best_index_ = int(summary["rank"].argmin())
        self.best_params_ = self.cv_results_["params"][self.best_index_]
        self.best_score_ = float(self.cv_results_["mean_test_score"][self.best_index_])
        if not (run_ids := runs["run_id"][(cell == self.best_index_) & ~is_diverged(runs)].tolist()):
            raise InputError("grid: every run diverged. Lower the learning rate.")
        return run_ids

    def _rows(self, X: Any) -> Any:
        check_is_fitted(self, "model_")
        return self._checked(X, reset=False)


class SweepClassifier(ClassifierMixin, _Sweep):
    __doc__ = f"Searches a grid of small networks for the best classifier.\n{_Sweep.__doc__}"

    def fit(self, X: Any, y: Any) -> Self:
        X, y = self._checked(X, reset=True), column_or_1d(_required(self, y, None), warn=True)
        check_classification_targets(y)
        self.classes_, counts = np.unique(y, return_counts=True)
        sheet = from_memory(self.classes_, "y")
        self._places = labels(sheet, "0").codes  # of each among the model's classes
        if len({*self._places}) < len(self.classes_):
            raise InputError(_ALIKE)
        if is_absent(sheet, "0").any():
            raise InputError(
                "y has a label that stands for a missing value. Leave its rows out, or rename it."
            )
        scorable = counts[counts > 1]  # a class of one row stays in training
        can_validate = len(scorable) > 1 and may_go_unscored(int((counts == 1).sum()), len(y))
        self._fit(X, y, CLASSIFICATION, int(scorable.min()) if can_validate else 1)
        if len(self.model_.classes) < len(self.classes_):  # under `ignore_case` or `missing`
            raise InputError(_ALIKE)
        return self

    def predict(self, X: Any) -> np.ndarray:
        indexes = self.predict_proba(X).argmax(axis=1)
        return self.classes_[indexes]

    def predict_proba(self, X: Any) -> np.ndarray:
        X = self._rows(X)
        return self.model_.predict_proba(X)[:, self._places]


class SweepRegressor(RegressorMixin, _Sweep):
    __doc__ = f"Searches a grid of small networks for the best regressor.\n{_Sweep.__doc__}"

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Any, y: Any) -> Self:
        X, y = self._checked(X, reset=True), _required(self, y, np.float64)
        return self._fit(X, y, REGRESSION, len(y) // 2)

    def predict(self, X: Any) -> np.ndarray:
        X = self._rows(X)
        return self.model_.predict(X)


def _required(estimator: _Sweep, y: Any, dtype: type | None) -> np.ndarray:
    if y is None:
        raise ValueError(f"{type(estimator).__name__} requires y to be passed, but the target y is None.")
    return check_array(y, ensure_2d=False, dtype=dtype, input_name="y", estimator=estimator)
