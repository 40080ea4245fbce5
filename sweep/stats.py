"""Summaries over seeds."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from sweep.columns import CELL_COLUMNS, RUN_COLUMNS, is_metric, score_of
from sweep.errors import InputError, suggest
from sweep.settings.registry import CLASSIFICATION, REGRESSION, TASKS


def summarize(
    runs: pd.DataFrame, by: str | Sequence[str] | None = None, metric: str | None = None
) -> pd.DataFrame:
    """A row per cell, or per group of the `by` columns, best first within each data set.

    The columns are n, n_diverged, mean, std, median, iqm (the interquartile mean), ci_low and ci_high.
    A diverged run counts with the metric's worst value: 0 for an accuracy, infinity for an error.
    The seed is the unit of replication: the mean and its 95% t interval are over each seed's own mean.
    The default metric is the accuracy or RMSE on validation rows, or else on test rows.
    """
    require_columns(runs, ["cell_id", "seed", "status", "problem"], "runs")
    by = by if by is None else [by] if isinstance(by, str) else [*dict.fromkeys(by)]
    if "epoch" in runs and "epoch" not in (by or ()) and runs["epoch"].nunique() > 1:
        raise InputError('by: these are curves. Add "epoch" to it, or pick one epoch first.')
    metric = metric or default_metric(runs)
    runs = scored_by(runs, metric)
    keys = [*_varying(runs), "cell_id"] if by is None else by
    require_columns(runs, keys, "by")
    group = (
        runs.groupby(keys, dropna=False, sort=False).ngroup().to_numpy() if keys else np.zeros(len(runs), int)
    )
    diverged = (runs["status"] == "diverged").to_numpy()
    values = runs[metric].astype(float).fillna(_worst(metric)).to_numpy()
    table = runs[keys].iloc[np.unique(group, return_index=True)[1]].reset_index(drop=True)
    statistics = _statistics(group, runs["seed"].to_numpy(), values, diverged)
    if taken := [key for key in keys if key in statistics]:
        raise InputError(f'by: "{taken[0]}" is also the name of a statistic. Rename that column.')
    sign = -1 if is_higher_better(metric) else 1
    data = runs.groupby(data_columns(runs, metric), dropna=False, sort=False).ngroup().groupby(group)
    data_set = data.first() if (data.nunique() == 1).all() else np.zeros(len(table))
    failures = statistics["n_diverged"] / statistics["n"]
    order = np.lexsort((sign * statistics["median"], failures, sign * statistics["mean"], data_set))
    summary = table.assign(**statistics).iloc[order].reset_index(drop=True)
    summary.attrs["metric"] = metric
    return summary


def default_metric(runs: pd.DataFrame) -> str:
    problems = runs["problem"].unique()
    if len(problems) > 1:
        raise InputError("metric: these runs mix classification and regression. Say which metric to use.")
    names = [f"{split}_{score_of(problem)}" for split in ("val", "test", "train") for problem in problems]
    has_rows = (name for name in names if name in runs and _has_metric(runs, name).any())
    return next(has_rows, None) or next(filter(is_metric, runs.columns))


def scored_by(runs: pd.DataFrame, metric: str) -> pd.DataFrame:
    """The runs that have this metric, or would have had it if they had not diverged."""
    if metric not in runs or not is_metric(metric):
        raise InputError(
            f'metric: there is no "{metric}". {suggest(metric, filter(is_metric, runs.columns))}'
        )
    return runs[_has_metric(runs, metric)]


def data_columns(runs: pd.DataFrame, metric: str) -> list[str]:
    """Cells can be ranked against each other only if they agree in these."""
    names = dict.fromkeys(["task", *(name for task in TASKS.values() for name in task.defaults)])
    if not metric.startswith("train_"):
        del names["n_train"]  # the other rows are the same whatever it is
    if metric.endswith("_loss"):
        names["loss"] = None
    else:
        del names["scale"]  # only a loss is on scaled targets
    return ["problem", *(name for name in names if name in runs)]


def is_higher_better(metric: str) -> bool:
    return "accuracy" in metric or metric.endswith("_r2")


def _worst(metric: str) -> float:
    return 0.0 if "accuracy" in metric else -np.inf if is_higher_better(metric) else np.inf


def _has_metric(runs: pd.DataFrame, metric: str) -> pd.Series:
    applies = pd.Series(True, runs.index)
    if not metric.endswith("_loss"):
        applies &= runs["problem"] == (CLASSIFICATION if "accuracy" in metric else REGRESSION)
    if metric.startswith("test_") and "n_test" in runs:
        applies &= (runs["n_test"] != 0).fillna(True).astype(bool)
    # Some are undefined for a whole cell, such as the accuracy of a class that it lacks.
    cells = runs.assign(has=runs[metric].notna(), ok=runs["status"] == "ok").groupby("cell_id")
    return applies & (cells["has"].transform("any") | ~cells["ok"].transform("any"))


def _varying(runs: pd.DataFrame) -> list[str]:
    described = (
        name for name in runs.columns if name not in CELL_COLUMNS + RUN_COLUMNS and not is_metric(name)
    )
    cells = runs.drop_duplicates("cell_id")
    return [name for name in described if cells[name].nunique(dropna=False) > 1]


def require_columns(runs: pd.DataFrame, names: Sequence[str], what: str) -> None:
    for name in names:
        if name not in runs:
            raise InputError(f'{what}: there is no column "{name}". {suggest(name, runs.columns)}')


def _statistics(
    group: np.ndarray, seed: np.ndarray, values: np.ndarray, diverged: np.ndarray
) -> dict[str, np.ndarray]:
    n = np.bincount(group)
    units, unit = np.unique(group << 32 | seed, return_inverse=True)
    seed_means, group_of_unit = _means(unit, values), units >> 32
    n_seeds, mean = np.bincount(group_of_unit), _means(group_of_unit, seed_means)
    margin = stdtrit(n_seeds - 1, 0.975) * _deviations(group_of_unit, seed_means) / np.sqrt(n_seeds)

    order, start = np.lexsort((values, group)), n.cumsum() - n
    ranked, owner = values[order], group[order]
    rank = np.arange(len(values)) - start[owner]
    middle = (rank >= n[owner] // 4) & (rank < n[owner] - n[owner] // 4)
    return {
        "n": n,
        "n_diverged": np.bincount(group, diverged).astype(int),
        "mean": mean,
        "std": _deviations(group, values),
        "median": (ranked[start + (n - 1) // 2] + ranked[start + n // 2]) / 2,
        "iqm": _means(owner[middle], ranked[middle]),
        "ci_low": mean - margin,
        "ci_high": mean + margin,
    }


def _means(group: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.bincount(group, values) / np.bincount(group)


def _deviations(group: np.ndarray, values: np.ndarray) -> np.ndarray:
    """NaN for a single value, and where one is infinite."""
    with np.errstate(invalid="ignore"):
        squares = np.bincount(group, (values - _means(group, values)[group]) ** 2)
        return np.sqrt(squares / (np.bincount(group) - 1))
