"""Which metric scores which runs, which way is better, and what a diverged run is worth."""

import difflib
import re
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from sweep._util.text import label
from sweep.errors import InputError, suggest
from sweep.settings.columns import HELD_OUT, SPLITS, held_out_column, is_metric, score_of
from sweep.settings.registry import CLASSIFICATION, REGRESSION
from sweep.settings.values import columns_in
from sweep.stats.batches import with_full_batches
from sweep.stats.design import column_names, decides, first_rows

_RANKED_ON = ("val", "test", "train")
_SIGNS = {"min": -1, "max": 1}
_BUILT_IN = re.compile(
    r"(train|val|val_heldout|test)_(loss|balanced_accuracy|auc|(accuracy|rmse|mae|r2)(_.+)?)", re.DOTALL
)
AGAINST_DIVERGENCE = "Lower learning_rate or init_scale, or set clip_norm."


class OwnMetric(str):
    """The name of a column that sweep did not measure, with the direction that the user gave."""

    sign: int


def scored(
    runs: pd.DataFrame, metric: str | None, best: str | None = None, splits: tuple[str, ...] = _RANKED_ON
) -> tuple[pd.DataFrame, str]:
    """Returns the runs that have the metric, and the metric: by default the score on the first of `splits`.

    Where validation rows picked the epoch, their held-out scores take the place of their own.
    """
    if not isinstance(runs, pd.DataFrame):
        raise InputError("runs: expected a table of runs, such as sweep.load(folder) returns.")
    column_names(runs, ["cell_id", "seed", "status", "problem"], "runs")
    runs = _with_held_out_scores(with_full_batches(runs.reset_index(drop=True)))
    metric = metric or _default_metric(runs, splits)
    if not isinstance(metric, str) or metric not in runs:
        fix = _nearest_metric(str(metric), [*filter(is_metric, map(str, runs.columns))], splits)
        raise InputError(f'metric: there is no "{label(str(metric))}". {fix}')
    metric = _directed(runs, metric, best)
    has = has_metric(runs, metric)
    if len(runs) and not has.any():
        raise InputError(f"metric: none of these runs has {label(metric)}.")
    return runs if has.all() else runs[has], metric


def _with_held_out_scores(runs: pd.DataFrame) -> pd.DataFrame:
    names = [
        name for name in map(str, runs.columns) if name.startswith("val_") and held_out_column(name) in runs
    ]
    return (
        runs.assign(**{name: runs[held_out_column(name)].fillna(runs[name]) for name in names})
        if names
        else runs
    )


def _directed(runs: pd.DataFrame, metric: str, best: str | None) -> str:
    """Checks that a column is a metric whose direction is known, or else given by `best`."""
    if best not in (None, *_SIGNS):
        raise InputError(f'best: expected "min" or "max", got {best!r:.40}.')
    if not is_numeric_dtype(runs[metric]):
        raise InputError(f"metric: {label(metric)} does not hold numbers.")
    is_built_in = _BUILT_IN.fullmatch(metric) and metric in _own_columns(runs)
    if (is_built_in or isinstance(metric, OwnMetric)) and (best is None or _SIGNS[best] == direction(metric)):
        return metric
    if best is None:
        raise InputError(
            f"metric: sweep does not know whether a lower or a higher {label(metric)} is better. Add "
            'best="min" or "max" (--best for a command).'
        )
    own = OwnMetric(metric)
    own.sign = _SIGNS[best]
    return own


def _own_columns(runs: pd.DataFrame) -> list[str]:
    """Lists sweep's columns. In a table that has lost its `attrs`, the user's follow the last of them."""
    if "columns" in runs.attrs:
        return runs.attrs["columns"]
    names = [*runs.columns]
    return names[: names.index("late_loss_ratio")] if "late_loss_ratio" in names else names


def _nearest_metric(word: str, known: list[str], splits: tuple[str, ...]) -> str:
    """The nearest measure, on the rows that were named or else on those that the default is on."""
    named = [split for split in SPLITS if word.lower().startswith(split)]
    measures = {measure_of(name).lower(): measure_of(name) for name in known}
    for nearest in difflib.get_close_matches((measure_of(word) if named else word).lower(), measures, n=1):
        names = (f"{split}_{measures[nearest]}" for split in (*named, *splits, *SPLITS))
        return f'Did you mean "{label(next(filter(known.__contains__, names)))}"?'
    return suggest("", map(label, known))


def by_metric(
    runs: pd.DataFrame, metric: str | None, best: str | None = None
) -> Iterator[tuple[pd.DataFrame, str]]:
    """Divides runs by the metric that ranks them, for a grid whose cells differ in problem or splits."""
    if metric:
        yield scored(runs, metric, best)
        return
    for _, alike in runs.groupby(["problem", _has_rows(runs, "val"), _has_rows(runs, "test")], sort=False):
        yield scored(alike, None, best)


def require_one_epoch(runs: pd.DataFrame, by: list[str]) -> None:
    if "epoch" in runs and "epoch" not in by and runs["epoch"].nunique() > 1:
        raise InputError('by: these are curves. Add "epoch" to it, or pick one epoch first.')


def keep_problems_apart(runs: pd.DataFrame, keys: list[str]) -> list[str]:
    """A loss is the one metric of both classification and regression, which no group may pool."""
    return keys if runs["problem"].nunique() < 2 or decides(runs, keys, "problem") else ["problem", *keys]


def require_one_problem(runs: pd.DataFrame, metric: str, keys: list[str]) -> None:
    if keep_problems_apart(runs, keys) != keys:
        raise InputError(
            f"metric: {metric} would pool classification and regression. Pick the runs of one, as with "
            "--where \"problem == 'regression'\"."
        )


def has_metric(runs: pd.DataFrame, metric: str) -> pd.Series:
    """Whether each run has this metric, or would have had it if it had not diverged."""
    if metric not in runs:
        return pd.Series(False, runs.index)
    if isinstance(metric, OwnMetric):
        return runs[metric].notna() | is_diverged(runs)
    applies = _has_rows(runs, split_of(metric))
    if measure_of(metric) != "loss":
        applies &= runs["problem"] == (CLASSIFICATION if is_rate(metric) else REGRESSION)
    # Some are undefined for a whole cell, such as the accuracy of a class that it lacks.
    cell = pd.factorize(runs["cell_id"])[0]
    has, finished = np.bincount(cell, runs[metric].notna()), np.bincount(cell, ~is_diverged(runs))
    return applies & ((has > 0) | (finished == 0))[cell]


def values_of(runs: pd.DataFrame, metric: str) -> np.ndarray:
    """A diverged run has the worst value: 0 for an accuracy, and an infinity for the rest."""
    worst = 0.0 if is_rate(metric) else -direction(metric) * np.inf
    return runs[metric].astype(float).fillna(worst).to_numpy()


def is_diverged(runs: pd.DataFrame) -> np.ndarray:
    return (runs["status"] == "diverged").to_numpy(bool)


def divergence_notes(runs: pd.DataFrame) -> list[str]:
    if not (diverged := is_diverged(runs)).any():
        return []
    if diverged.all():
        return [f"Every run diverged, so there is nothing to rank. {AGAINST_DIVERGENCE}"]
    return ["A diverged run counts with the metric's worst value."]


def limits_of(runs: pd.DataFrame, metric: str) -> tuple[float, float]:
    """The values that a metric can take. A plugged loss can take any."""
    low, high = (-np.inf if is_r2(metric) else 0.0), (1.0 if direction(metric) > 0 else np.inf)
    is_plugged = measure_of(metric) == "loss" and any(
        ":" in str(name) for name in pd.unique(runs.get("loss", np.array([])))
    )
    is_outside = (runs[metric] < low).any() or (runs[metric] > high).any()  # the caller has changed it
    return (-np.inf, np.inf) if is_plugged or is_outside or isinstance(metric, OwnMetric) else (low, high)


def tally(runs: pd.DataFrame, names: Sequence[str], group: np.ndarray) -> pd.DataFrame:
    """A row per group: these columns, `n` and `n_diverged`."""
    table = runs[[*names]].iloc[first_rows(group)].reset_index(drop=True)
    return table.assign(n=np.bincount(group), n_diverged=np.bincount(group, is_diverged(runs)).astype(int))


def direction(metric: str) -> int:
    """1 where higher is better, and -1 where lower is."""
    if isinstance(metric, OwnMetric):
        return metric.sign
    return 1 if is_rate(metric) or is_r2(metric) else -1


def shortfall(metric: str, values: np.ndarray) -> np.ndarray:
    """Measures how far values are from a perfect score. Differences are relative to this."""
    return abs(float(is_rate(metric) or is_r2(metric)) - values)


def split_of(metric: str) -> str:
    """Names the rows that a metric is on. It is empty for a column whose name does not say."""
    return metric.partition("_")[0] if is_metric(metric) else ""


def measure_of(metric: str) -> str:
    return metric.removeprefix(HELD_OUT) if metric.startswith(HELD_OUT) else metric.partition("_")[2]


def on_split(split: str, metric: str) -> str:
    return f"{split}_{measure_of(metric)}"


def is_rate(metric: str) -> bool:
    """Tells a share from 0 to 1."""
    return not isinstance(metric, OwnMetric) and measure_of(metric).startswith(
        ("accuracy", "balanced_", "auc")
    )


def is_r2(metric: str) -> bool:
    return not isinstance(metric, OwnMetric) and measure_of(metric).startswith("r2")


def _has_rows(runs: pd.DataFrame, split: str) -> pd.Series:
    """A table's runs count their rows. A generated task has `n_test`, and never validation rows."""
    counts = pd.Series(float(split != "val" or "rows_val" not in runs), runs.index)
    for name in (name for name in ["n_test"] * (split == "test") + [f"rows_{split}"] if name in runs):
        counts = runs[name].astype(float).fillna(counts)
    return (counts > 0).rename(None)


def _has_several_targets(runs: pd.DataFrame) -> pd.Series:
    """A table's runs name their targets, and those of a plugged task have a score for each."""
    found = runs["train_rmse_0"].notna() if "train_rmse_0" in runs else pd.Series(False, runs.index)
    if "target" in runs:
        found |= runs["target"].isin(
            [text for text in runs["target"].dropna().unique() if len(columns_in(text)) > 1]
        )
    return found


def _default_metric(runs: pd.DataFrame, splits: tuple[str, ...]) -> str:
    problems = runs["problem"].unique()
    if len(problems) > 1:
        raise InputError("metric: these runs mix classification and regression. Say which metric to use.")
    is_balanced = "class_weight" in runs and (runs["class_weight"] == "balanced").any()
    measures = [score_of(problem) for problem in problems]
    if is_balanced:
        measures.insert(0, "balanced_accuracy")
    if _has_several_targets(runs).any():  # an error would be decided by the target in the largest unit
        measures.insert(0, "r2")
    for chosen in runs["rank_by"].dropna().iloc[:1] if "rank_by" in runs else ():
        measures.insert(0, measure_of(chosen))
        splits = (split_of(chosen), *splits) if splits == _RANKED_ON else splits
    names = (f"{split}_{measure}" for split in splits for measure in measures)
    has_rows = (name for name in names if has_metric(runs, name).any())
    return next(has_rows, None) or next(filter(is_metric, map(str, runs.columns)), "test_loss")
