"""Which metric scores which runs, and what a diverged run is worth."""

import difflib
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from sweep._util.text import counted, label
from sweep.errors import InputError, suggest
from sweep.settings.columns import SPLITS, held_out_column, is_metric
from sweep.settings.metrics import DEFAULT_SCORES, LOSS, SCORE_OF_BALANCED_CLASSES, SCORE_OF_SEVERAL_TARGETS
from sweep.settings.registry import REGRESSION
from sweep.settings.values import columns_in
from sweep.stats.batches import with_full_batches
from sweep.stats.causes import cause_notes, has_known_cause
from sweep.stats.design import (
    column_names,
    decides,
    extra_metrics,
    first_rows,
    has_value,
    is_measured,
    loss_columns,
    repeats_of,
)
from sweep.stats.function_names import short_names
from sweep.stats.metric_info import (
    EPOCH,
    FIRST_EPOCH,
    ExtraMetric,
    FirstEpoch,
    UserMetric,
    as_first_epoch,
    declaration_of,
    direction,
    is_declared,
    measure_of,
    split_of,
)

AGAINST_DIVERGENCE = "Lower learning_rate or init_scale, or set clip_norm."

_RANKING_SPLITS = ("val", "test", "train")  # in order of preference
_SIGNS = {"min": -1, "max": 1}
_N_UNMEASURED = "n_unmeasured"  # the key of `attrs` that counts the runs left out for lack of a value


def resolve_metric(
    runs: pd.DataFrame,
    metric: str | None,
    best: str | None = None,
    splits: tuple[str, ...] = _RANKING_SPLITS,
    *,
    ranks: bool = True,
) -> tuple[pd.DataFrame, str]:
    """Checks or picks a metric, and returns the runs that have it together with its name.

    By default it is the problem's score on the first of `splits` that has rows. Where validation rows picked
    the epoch, their held-out scores take the place of their own. Unless the caller `ranks` by it, an extra
    metric may come back without a direction.
    """
    if not isinstance(runs, pd.DataFrame):
        raise InputError("runs: expected a table of runs, such as sweep.load(folder) returns.")
    column_names(runs, ["cell_id", "seed", "status", "problem"], "runs")
    runs = with_full_batches(runs.reset_index(drop=True))
    runs = _with_held_out_scores(runs)
    metric = metric or _default_metric(runs, splits)
    if not isinstance(metric, str) or metric not in runs:
        fix = _suggest_metric(str(metric), _metric_columns(runs), splits)
        raise InputError(f'metric: there is no "{label(str(metric))}". {fix}')
    metric = _with_direction(runs, metric, best)
    if ranks or not isinstance(metric, ExtraMetric):
        require_direction(metric)
    applies = has_metric(runs, metric)
    if len(runs) and not applies.any():
        raise InputError(f"metric: none of these runs has {label(metric)}.")
    if not applies.all():
        runs = runs[applies]
        if isinstance(metric, UserMetric):
            runs.attrs[_N_UNMEASURED] = int((~applies).sum())
    return runs, metric


def require_direction(metric: str) -> None:
    """Refuses a metric of which it is not known whether lower or higher is better."""
    if not direction(metric):
        raise InputError(
            f"metric: sweep does not know whether a lower or a higher {label(metric)} is better. Add "
            'best="min" or "max" (--best for a command).'
        )


def group_by_metric(
    runs: pd.DataFrame, metric: str | None, best: str | None = None, *, ranks: bool = True
) -> Iterator[tuple[pd.DataFrame, str]]:
    """Divides runs by the metric that ranks them, for a grid whose cells differ in problem or splits."""
    if metric:
        yield resolve_metric(runs, metric, best, ranks=ranks)
        return
    for _, alike in runs.groupby(["problem", _has_rows(runs, "val"), _has_rows(runs, "test")], sort=False):
        yield resolve_metric(alike, None, best)


def has_metric(runs: pd.DataFrame, metric: str) -> pd.Series:
    """Tells whether each run has this metric, or would have had it if it had not diverged."""
    if metric not in runs:
        return pd.Series(False, runs.index)
    if isinstance(metric, FirstEpoch):
        return pd.Series(True, runs.index)
    if isinstance(metric, UserMetric):
        applies = runs[metric].notna() | is_diverged(runs)
    else:
        applies = _has_rows(runs, split_of(metric))
    problem = declaration_of(metric).problem
    if problem:
        applies &= runs["problem"] == problem
    # Some are undefined for a whole cell, such as the accuracy of a class that it lacks.
    cell = pd.factorize(runs["cell_id"])[0]
    n_values = np.bincount(cell, runs[metric].notna())
    n_finished = np.bincount(cell, ~is_diverged(runs))
    return applies & ((n_values > 0) | (n_finished == 0))[cell]


def values_of(runs: pd.DataFrame, metric: str) -> np.ndarray:
    """Returns each run's value. A diverged run has the worst: 0 for an accuracy, infinity for an error.

    A metric without a direction has no worst value, and gives NaN.
    """
    values = runs[metric].astype(float)
    if isinstance(metric, FirstEpoch):
        values = values.mask(values.isna() & ~is_diverged(runs), np.inf)
    return values.fillna(declaration_of(metric).worst).to_numpy()


def count_never(runs: pd.DataFrame, group: np.ndarray) -> np.ndarray:
    """Counts each group's runs that have no first epoch."""
    return np.bincount(group, runs[EPOCH].isna()).astype(int)


def limits_of(runs: pd.DataFrame, metric: str) -> tuple[float, float]:
    """Returns the lowest and highest value that a metric can take. A plugged loss can take any."""
    if isinstance(metric, FirstEpoch):
        return 0, np.inf
    low, high = declaration_of(metric).limits
    is_plugged = measure_of(metric) == LOSS and _has_plugged_loss(runs)
    is_outside = (runs[metric] < low).any() or (runs[metric] > high).any()  # the caller has changed it
    if is_plugged or is_outside or isinstance(metric, UserMetric):
        return -np.inf, np.inf
    return low, high


def is_diverged(runs: pd.DataFrame) -> np.ndarray:
    return (runs["status"] == "diverged").to_numpy(bool)


def divergence_notes(runs: pd.DataFrame, metric: str = LOSS) -> list[str]:
    """Says how diverged runs count, if there are any, and what is known to have caused them."""
    diverged = is_diverged(runs)
    if not diverged.any() or isinstance(metric, FirstEpoch):
        return []
    if diverged.all():
        return [f"Every run diverged, so there is nothing to rank. {explain_divergence(runs)}"]
    if not direction(metric):
        return [f"A diverged run has no {label(metric)}, so it is counted but left out.", *cause_notes(runs)]
    return ["A diverged run counts with the metric's worst value.", *cause_notes(runs)]


def explain_divergence(runs: pd.DataFrame) -> str:
    """Gives the known causes of divergence, and the usual remedy for the cells that have none."""
    remedy = AGAINST_DIVERGENCE
    if not has_value(runs, "init_scale").any():  # a user's model need not have it
        remedy = remedy.replace(" or init_scale", "")
    notes = cause_notes(runs)
    if not notes:
        return remedy
    n_others = runs.loc[is_diverged(runs) & ~has_known_cause(runs), "cell_id"].nunique()
    if n_others:
        notes.append(f"For {counted(n_others, 'other cell')}, {remedy.lower()}")
    return " ".join(notes)


def missing_value_notes(runs: pd.DataFrame, metric: str) -> list[str]:
    """Says how the runs count that have no value, though they may not have diverged."""
    if isinstance(metric, FirstEpoch) and runs[metric].isna().any():
        return [
            f"{runs[metric].isna().sum():,} of {counted(len(runs), 'run')} never got there. Each counts as "
            "infinitely late, which makes a mean infinite. A median is finite if most runs got there."
        ]
    if _N_UNMEASURED in runs.attrs:
        return [f"Left out: {counted(runs.attrs[_N_UNMEASURED], 'run')} with no {label(metric)}."]
    return []


def count_runs(runs: pd.DataFrame, names: Sequence[str], group: np.ndarray) -> pd.DataFrame:
    """Builds a row per group, with these columns, `n` and `n_diverged`."""
    table = runs[list(names)].iloc[first_rows(group)].reset_index(drop=True)
    return table.assign(n=np.bincount(group), n_diverged=np.bincount(group, is_diverged(runs)).astype(int))


def require_one_epoch(runs: pd.DataFrame, metric: str, by: list[str]) -> None:
    """Refuses a table of curves whose epochs would be pooled."""
    if EPOCH in runs and EPOCH not in by and runs[EPOCH].nunique() > 1 and not isinstance(metric, FirstEpoch):
        raise InputError('by: these are curves. Add "epoch" to it, or pick one epoch first.')


def keep_problems_apart(runs: pd.DataFrame, keys: list[str]) -> list[str]:
    """Adds `problem` to the keys if a group would otherwise pool classification and regression.

    That can happen with a loss, which both have.
    """
    if runs["problem"].nunique() < 2 or decides(runs, keys, "problem"):
        return keys
    return ["problem", *keys]


def require_one_problem(runs: pd.DataFrame, metric: str, keys: list[str]) -> None:
    """Refuses keys under which a group would pool classification and regression."""
    if keep_problems_apart(runs, keys) != keys:
        raise InputError(
            f"metric: {metric} would pool classification and regression. Pick the runs of one, as with "
            "--where \"problem == 'regression'\"."
        )


def _with_held_out_scores(runs: pd.DataFrame) -> pd.DataFrame:
    """Replaces each validation score with its held-out version, in the runs that have one."""
    replaced = {
        name: runs[held_out_column(name)].fillna(runs[name])
        for name in map(str, runs.columns)
        if name.startswith("val_") and held_out_column(name) in runs
    }
    return runs.assign(**replaced) if replaced else runs


def _default_metric(runs: pd.DataFrame, splits: tuple[str, ...]) -> str:
    """Picks the most suitable measure that some run has, on the first of `splits` that has one."""
    if EPOCH in runs and all(measure_of(name) == EPOCH for name in _metric_columns(runs)):
        return EPOCH  # the result of `first_epoch`
    problems = runs["problem"].unique()
    if len(problems) > 1:
        raise InputError("metric: these runs mix classification and regression. Say which metric to use.")
    measures = []  # in order of preference
    if has_value(runs, "rank_by").any():
        rank_by = runs["rank_by"].dropna().iloc[0]
        measures.append(measure_of(rank_by))
        if splits == _RANKING_SPLITS:
            splits = (split_of(rank_by), *splits)
    if _has_several_targets(runs):
        measures.append(SCORE_OF_SEVERAL_TARGETS)
    if "class_weight" in runs and (runs["class_weight"] == "balanced").any():
        measures.append(SCORE_OF_BALANCED_CLASSES)
    measures += [DEFAULT_SCORES.get(problem, DEFAULT_SCORES[REGRESSION]) for problem in problems]
    for split in splits:
        for measure in measures:
            if has_metric(runs, f"{split}_{measure}").any():
                return f"{split}_{measure}"
    return next(iter(_metric_columns(runs)), f"test_{LOSS}")


def _with_direction(runs: pd.DataFrame, metric: str, best: str | None) -> str:
    """Returns a metric whose direction is known, or else a `UserMetric` with the direction `best`, if any."""
    if best not in (None, *_SIGNS):
        raise InputError(f'best: expected "min" or "max", got {best!r:.40}.')
    if not is_numeric_dtype(runs[metric]):
        raise InputError(f"metric: {label(metric)} does not hold numbers.")
    is_extra = metric in extra_metrics(runs)
    is_built_in = is_declared(metric) and metric in _built_in_columns(runs) and not is_extra
    is_known = is_built_in or isinstance(metric, UserMetric)
    if is_known and (best is None or _SIGNS[best] == direction(metric)):
        return metric
    if metric == EPOCH and not runs.duplicated(["cell_id", *repeats_of(runs)]).any():
        return as_first_epoch(EPOCH, _SIGNS[best or "min"], **runs.attrs.get(FIRST_EPOCH, {}))
    user_metric = ExtraMetric(metric) if is_extra else UserMetric(metric)
    user_metric.sign = _SIGNS[best] if best else 0
    return user_metric


def _metric_columns(runs: pd.DataFrame) -> list[str]:
    return [name for name in map(str, runs.columns) if is_measured(runs, name)]


def _built_in_columns(runs: pd.DataFrame) -> list[str]:
    """Lists sweep's columns. In a table that has lost its `attrs`, the user's follow the last of them."""
    if "columns" in runs.attrs:
        return runs.attrs["columns"]
    names = list(runs.columns)
    return names[: names.index("late_loss_ratio")] if "late_loss_ratio" in names else names


def _suggest_metric(word: str, known: list[str], splits: tuple[str, ...]) -> str:
    """Suggests the nearest measure, on the rows that were named or else on those that the default is on."""
    without_split = difflib.get_close_matches(word, [name for name in known if not is_metric(name)], 1, 0.8)
    if without_split:
        return suggest(word, without_split)
    named_splits = [split for split in SPLITS if word.lower().startswith(split)]
    wanted = measure_of(word) if named_splits else word
    spellings = {measure_of(name).lower(): measure_of(name) for name in known if is_metric(name)}
    nearest = difflib.get_close_matches(wanted.lower(), spellings, n=1)
    if not nearest:
        return suggest("", map(label, known))
    candidates = (f"{split}_{spellings[nearest[0]]}" for split in (*named_splits, *splits, *SPLITS))
    suggestion = next(name for name in candidates if name in known)
    return f'Did you mean "{label(suggestion)}"?'


def _has_rows(runs: pd.DataFrame, split: str) -> pd.Series:
    """Tells whether each run has rows in a split.

    A table's runs count their rows. A generated task has `n_test`, and never validation rows.
    """
    is_assumed_empty = split == "val" and "rows_val" in runs
    counts = pd.Series(0.0 if is_assumed_empty else 1.0, runs.index)
    count_columns = ["n_test", "rows_test"] if split == "test" else [f"rows_{split}"]
    for name in count_columns:
        if name in runs:
            counts = runs[name].astype(float).fillna(counts)
    return (counts > 0).rename(None)


def _has_several_targets(runs: pd.DataFrame) -> bool:
    """Tells whether any run has several targets.

    A table's runs name their targets, and those of a plugged task have a score for each.
    """
    if has_value(runs, f"train_{DEFAULT_SCORES[REGRESSION]}_0").any():
        return True
    return "target" in runs and any(len(columns_in(text)) > 1 for text in runs["target"].dropna().unique())


def _has_plugged_loss(runs: pd.DataFrame) -> bool:
    """Tells whether any run's loss or objective is a user's function."""
    return any(column in short_names(runs) for column in loss_columns(runs))
