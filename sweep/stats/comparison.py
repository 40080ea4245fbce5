"""Paired differences between the values of an axis."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sweep._util.text import counted, label, listed
from sweep.errors import InputError
from sweep.stats.causes import cause_notes
from sweep.stats.cautions import convergence_notes, picked_epoch_notes
from sweep.stats.design import (
    Names,
    axes_of,
    cells_of,
    codes,
    column_names,
    combine_codes,
    data_axes,
    data_columns,
    decides,
    first_rows,
    has_value,
    repeats_of,
)
from sweep.stats.inference import Interval, estimate_differences
from sweep.stats.intervals import holm, quantiles
from sweep.stats.metric_info import FirstEpoch, direction
from sweep.stats.model_shape import without_depth
from sweep.stats.pairing import AveragedAxes, Match, Matcher, paired_samples
from sweep.stats.samples import Sample
from sweep.stats.scores import (
    count_never,
    count_runs,
    divergence_notes,
    is_diverged,
    keep_problems_apart,
    missing_value_notes,
    require_one_epoch,
    resolve_metric,
    values_of,
)
from sweep.stats.sides import find_value, list_comparisons
from sweep.stats.tuning import Tuning, keep_best_settings
from sweep.stats.uncertainty import Scope, Uncertainty


def compare(
    runs: pd.DataFrame,
    axis: str,
    baseline: Any = None,
    tune: Names = None,
    by: Names = None,
    metric: str | None = None,
    *,
    best: str | None = None,
) -> pd.DataFrame:
    """Gives the paired differences between the values of an axis: a row per value and baseline.

    Args:
        runs: A table of runs.
        axis: The column whose values are compared. Cells that it does not apply to are left out.
        baseline: The value that the others are compared with. By default, every pair is compared.
        tune: Axes on which each value first gets its own best setting, on validation rows (without any, on
            training rows). All other axes are averaged over.
        by: Columns whose groups are compared separately. A value that they do not apply to joins each group.
        metric: Any column of numbers. By default, the accuracy or RMSE on test rows.
        best: "min" or "max", for a metric whose direction sweep does not know.

    `difference` is the value's mean minus the baseline's, with a 95% interval. `p_holm` corrects `p_value`
    for all rows of the table. `attrs["notes"]` says what was tuned and what was averaged over.
    Over several data sets there is a row for each, and then a pooled row, whose difference is relative.
    One of the grid's `metrics` needs no `best`. Without it nothing wins, and diverged runs are left out.
    """
    runs, metric = resolve_metric(runs, metric, best, splits=("test", "val", "train"), ranks=False)
    if runs.empty:
        raise InputError("runs: there are none to compare.")
    [axis] = column_names(runs, [axis], "axis")
    by = column_names(runs, by, "by")
    tune = column_names(runs, tune, "tune")
    require_one_epoch(runs, metric, by)
    _check_axis(runs, axis, by, metric)
    by = keep_problems_apart(runs, by)
    keys = [*by, axis]
    runs = runs[runs[axis].notna()]
    if baseline is not None:
        baseline = find_value(runs, axis, baseline)
    others = AveragedAxes.of(runs, axis, by, tune)
    tuning = keep_best_settings(runs, keys, tune, metric)
    runs = tuning.runs
    uncertainty = Uncertainty.of(runs, metric)

    # A side is one value of the axis within one group of `by`.
    side = codes(runs, keys)
    sides = count_runs(runs, keys, side)
    comparisons = list_comparisons(sides, by, axis, baseline, data_columns(runs, metric))
    runs_of_side = np.split(np.argsort(side, kind="stable"), sides["n"].to_numpy().cumsum()[:-1])
    is_measured = ~np.isnan(values_of(runs, metric))
    runs_of_side = [rows[is_measured[rows]] for rows in runs_of_side]
    matcher = Matcher(without_depth(runs, [*keys, *others.shared]), others)
    matches = [matcher.match(runs_of_side[value], runs_of_side[base]) for value, base, _ in comparisons]
    values, baselines = paired_samples(uncertainty.sample, matches)
    changes_data = bool((values.data != baselines.data).any())
    values = values._replace(data=combine_codes(values.data, baselines.data))

    pairs = _Pairs(values, baselines, *first_rows(side)[comparisons.T])
    table, intervals = _build_table(tuning, uncertainty, keys, [], pairs)
    interval_notes = uncertainty.notes(intervals.scope, intervals.n)
    data = _data_set_columns(runs, keys, others, metric)
    if data:
        table, notes_of_parts = _add_data_set_rows(table, tuning, uncertainty, keys, data, pairs)
        interval_notes = notes_of_parts + interval_notes
    table["p_holm"] = holm(table["p_value"].to_numpy())

    varied = set[str]().union(*(match.averaged for match in matches))
    averaged = [name for name in others.shared + others.per_side if name in varied]
    notes = [
        *(tuning.notes or ["Nothing was tuned."]),
        *convergence_notes(runs, axes_of(runs)),
        *picked_epoch_notes(runs, metric),
        *_pairing_notes(runs, [name for name in averaged if name not in data], others, matches),
        *(cause_notes(runs) if direction(metric) else divergence_notes(runs, metric)),
        *missing_value_notes(runs, metric),
    ]
    if (intervals.scope == Scope.DATA_SETS).any():
        notes.append("A pooled difference is a share of the two sides' mean error on each data set.")
    if changes_data:
        notes.append(
            f"The values of {label(axis)} are scored on different data or scales, so this is no ranking."
        )
    table.attrs = {
        "metric": metric,
        "tuned": tune,
        "tuned_on": tuning.metric,
        "averaged_over": averaged,
        "interval_notes": list(dict.fromkeys(interval_notes)),
        "notes": divergence_notes(runs) if _lacks_value(runs, metric).all() else notes,
    }
    return table


class _Pairs(NamedTuple):
    """Paired entries with a group for each row of the table, and the runs whose settings name that row."""

    values: Sample
    baselines: Sample
    value_run: np.ndarray
    baseline_run: np.ndarray
    group_run: np.ndarray  # a run of the row's `by` group


def _lacks_value(runs: pd.DataFrame, metric: str) -> np.ndarray:
    """Tells the diverged runs, except those that had their first epoch by then."""
    return is_diverged(runs) & runs[metric].isna().to_numpy()


def _check_axis(runs: pd.DataFrame, axis: str, by: list[str], metric: str) -> None:
    """Refuses an axis whose values cannot be compared."""
    if axis in by:
        raise InputError(f"by: {label(axis)} is the axis that is compared. Leave it out.")
    if axis in repeats_of(runs):
        raise InputError(f"axis: runs are paired by {axis}, so its values cannot be compared.")
    n_values = runs[axis].nunique()
    if n_values < 2:
        have = f"the finished runs with {label(metric)} have {n_values}"
        raise InputError(f"axis: {label(axis)} needs two values to compare, and {have}.")


def _data_set_columns(runs: pd.DataFrame, keys: list[str], others: AveragedAxes, metric: str) -> list[str]:
    """Lists the columns that name the data sets which a comparison spans, and both of its sides share."""
    cells = cells_of(runs)
    names = data_axes(runs, [*others.shared, *others.per_side], metric)
    names = [name for name in names if name not in others.per_side and not decides(cells, keys, name)]
    # Some values of the axis may lack a column altogether, as a loss lacks the options of an objective.
    axis = keys[-1]
    return [name for name in names if cells[name].notna().groupby(cells[axis]).any().all()]


def _add_data_set_rows(
    overall: pd.DataFrame,
    tuning: Tuning,
    uncertainty: Uncertainty,
    keys: list[str],
    data: list[str],
    pairs: _Pairs,
) -> tuple[pd.DataFrame, list[str]]:
    """Gives each comparison a row for each of its data sets, and then its pooled row from `overall`.

    Also returns the notes on the new rows' intervals.
    """
    part = combine_codes(pairs.values.group, pairs.values.data)
    first = first_rows(part)
    comparison_of_part = pairs.values.group[first]
    pairs_by_part = _Pairs(
        values=pairs.values._replace(group=part),
        baselines=pairs.baselines,
        value_run=pairs.values.run[first],
        baseline_run=pairs.baselines.run[first],
        group_run=pairs.group_run[comparison_of_part],
    )
    parts, intervals = _build_table(tuning, uncertainty, keys, data, pairs_by_part)
    pooled = np.flatnonzero(np.bincount(comparison_of_part, minlength=len(overall)) != 1)
    order = np.argsort(np.concatenate([comparison_of_part, pooled]), kind="stable")
    table = pd.concat([parts, overall.iloc[pooled]]).iloc[order].reset_index(drop=True)
    return table, uncertainty.notes(intervals.scope, intervals.n)


def _build_table(
    tuning: Tuning, uncertainty: Uncertainty, keys: list[str], data: list[str], pairs: _Pairs
) -> tuple[pd.DataFrame, Interval]:
    """Builds a row for each group of the pairs, and also returns the intervals of their differences."""
    runs = tuning.runs
    *by, axis = keys
    size = len(pairs.value_run)
    side = codes(runs, [*keys, *data])
    value_side = side[pairs.value_run]
    baseline_side = side[pairs.baseline_run]

    table = runs[by].iloc[pairs.group_run].reset_index(drop=True)
    table[[*data, axis]] = runs[[*data, axis]].iloc[pairs.value_run].reset_index(drop=True)
    table["baseline"] = runs[axis].array[pairs.baseline_run]
    if tuning.axes:
        choices = tuning.describe_choices(side)
        table["tuned"] = choices[value_side]
        table["baseline_tuned"] = choices[baseline_side]

    n_runs = np.bincount(side)
    n_diverged = np.bincount(side, is_diverged(runs)).astype(int)
    all_diverged = np.bincount(side, _lacks_value(runs, uncertainty.metric)) == n_runs
    both_diverged = all_diverged[value_side] & all_diverged[baseline_side]
    kept = np.flatnonzero(~both_diverged[pairs.values.group])
    result = estimate_differences(uncertainty, pairs.values.take(kept), pairs.baselines.take(kept), size)
    interval = result.interval
    gains = direction(uncertainty.metric) * result.unit_differences
    medians = np.full(size, np.nan)
    rows_with_units, unit_group = np.unique(result.unit_group, return_inverse=True)
    medians[rows_with_units] = quantiles(unit_group, result.unit_differences, 0.5)

    table = table.assign(
        n=n_runs[value_side],
        n_diverged=n_diverged[value_side],
        baseline_n_diverged=n_diverged[baseline_side],
        mean=result.side_means[0],
        baseline_mean=result.side_means[1],
        difference=interval.mean,
        ci_low=interval.low,
        ci_high=interval.high,
        ci_over=uncertainty.describe(interval.scope, interval.n),
        median_difference=medians,
        wins=np.bincount(result.unit_group, gains > 0, size).astype(int),
        losses=np.bincount(result.unit_group, gains < 0, size).astype(int),
        p_value=result.p_value,
    )
    if isinstance(uncertainty.metric, FirstEpoch):
        n_never = count_never(runs, side)
        after_counts = list(table).index("mean")
        table.insert(after_counts, "n_never", n_never[value_side])
        table.insert(after_counts + 1, "baseline_n_never", n_never[baseline_side])
    if not direction(uncertainty.metric):
        table = table.drop(columns=["wins", "losses"])
    return table, interval


def _pairing_notes(
    runs: pd.DataFrame, averaged: list[str], others: AveragedAxes, matches: list[Match]
) -> Iterator[str]:
    """Says what was averaged over, and how many runs had no counterpart."""
    names = [
        f"{label(name)} (each side over its own values)" if name in others.per_side else label(name)
        for name in averaged
    ]
    yield f"Averaged over {listed(names or ['no other axis'])}."
    n_unpaired = max(match.n_unpaired for match in matches)
    if n_unpaired:
        narrowed = sorted({label(name) for match in matches for name in match.narrowed})
        repeats = [name for name in repeats_of(runs) if has_value(runs, name).any()]
        alike = listed([*narrowed, *repeats])
        yield f"Left out: up to {counted(n_unpaired, 'run')} a row, with no counterpart of equal {alike}."
