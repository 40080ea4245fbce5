"""Paired differences between the values of an axis."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from sweep._util.text import counted, label, listed
from sweep.errors import InputError
from sweep.stats.cautions import convergence_notes, picked_epoch_notes
from sweep.stats.chance import Chance, Over
from sweep.stats.design import (
    Names,
    axes_of,
    cells_of,
    codes,
    column_names,
    combined,
    data_axes,
    data_columns,
    decides,
    first_rows,
    has_value,
    repeats_of,
)
from sweep.stats.inference import Difference, difference_of
from sweep.stats.intervals import holm, quantiles
from sweep.stats.metric_info import direction
from sweep.stats.pairing import Match, Matcher, Others, paired_samples
from sweep.stats.samples import Sample
from sweep.stats.scores import (
    count_runs,
    divergence_notes,
    is_diverged,
    keep_problems_apart,
    require_one_epoch,
    scored,
)
from sweep.stats.sides import comparisons_of, find_value
from sweep.stats.tuning import Tuned, tuned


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
    """
    runs, metric = scored(runs, metric, best, splits=("test", "val", "train"))
    if runs.empty:
        raise InputError("runs: there are none to compare.")
    [axis], by, tune = (
        column_names(runs, names, what) for names, what in [([axis], "axis"), (by, "by"), (tune, "tune")]
    )
    require_one_epoch(runs, by)
    if axis in by:
        raise InputError(f"by: {label(axis)} is the axis that is compared. Leave it out.")
    by = keep_problems_apart(runs, by)
    if axis in repeats_of(runs):
        raise InputError(f"axis: runs are paired by {axis}, so its values cannot be compared.")
    runs = runs[runs[axis].notna()]
    if runs[axis].nunique() < 2:
        have = f"the finished runs with {label(metric)} have {runs[axis].nunique()}"
        raise InputError(f"axis: {label(axis)} needs two values to compare, and {have}.")
    baseline = None if baseline is None else find_value(runs[axis], baseline)
    others = Others.of(runs, axis, by, tune)
    tuning = tuned(runs, [*by, axis], tune, metric)
    runs, chance = tuning.runs, Chance.of(tuning.runs, metric)

    side = codes(runs, [*by, axis])
    sides = count_runs(runs, [*by, axis], side)
    pairs = comparisons_of(sides, by, axis, baseline, data_columns(runs, metric))
    rows = np.split(np.argsort(side, kind="stable"), sides["n"].to_numpy().cumsum()[:-1])
    matcher = Matcher(runs, others)
    matches = [matcher.match(rows[value], rows[base]) for value, base, _ in pairs]
    values, baselines = paired_samples(chance.runs, matches)
    changes_data = bool((values.data != baselines.data).any())
    values = values._replace(data=combined(values.data, baselines.data))

    named = first_rows(side)[pairs.T]
    table, gaps = _rows(tuning, chance, [*by, axis], [], named, values, baselines)
    is_pooled, notes = gaps.gap.over == Over.DATA_SETS, list[str]()
    data = _data_sets(runs, [*by, axis], others, metric)
    if data:
        table, notes = _with_each_data_set(
            tuning, chance, [*by, axis], data, named[2], (values, baselines), table
        )
    table["p_holm"] = holm(table["p_value"].to_numpy())

    averaged = [
        name for name in others.shared + others.own if any(name in match.averaged for match in matches)
    ]
    table.attrs = {"metric": metric, "tuned": tune, "tuned_on": tuning.metric, "averaged_over": averaged}
    table.attrs["interval_notes"] = [*dict.fromkeys([*notes, *chance.notes(gaps.gap.over, gaps.gap.n)])]
    table.attrs["notes"] = [
        *(tuning.notes or ["Nothing was tuned."]),
        *convergence_notes(runs, axes_of(runs)),
        *picked_epoch_notes(runs, metric),
        *_pairing_notes(
            [name for name in averaged if name not in data],
            others,
            matches,
            [name for name in repeats_of(runs) if has_value(runs, name).any()],
        ),
    ]
    if is_pooled.any():
        table.attrs["notes"].append(
            "A pooled difference is a share of the two sides' mean error on each data set."
        )
    if changes_data:
        table.attrs["notes"].append(
            f"The values of {label(axis)} are scored on different data or scales, so this is no ranking."
        )
    if is_diverged(runs).all():
        table.attrs["notes"] = divergence_notes(runs)
    return table


def _data_sets(runs: pd.DataFrame, keys: list[str], others: Others, metric: str) -> list[str]:
    """Lists the columns that name the data sets which a comparison spans, and both of its sides share."""
    cells, names = cells_of(runs), data_axes(runs, [*others.shared, *others.own], metric)
    return [name for name in names if name not in others.own and not decides(cells, keys, name)]


def _with_each_data_set(
    tuning: Tuned,
    chance: Chance,
    keys: list[str],
    data: list[str],
    of_group: np.ndarray,
    samples: tuple[Sample, Sample],
    overall: pd.DataFrame,
) -> tuple[pd.DataFrame, list[str]]:
    """Gives each comparison a row for each of its data sets, and then its pooled row.

    `of_group` has a run of each comparison's `by` group. The notes on the new rows' intervals come second.
    """
    values, baselines = samples
    part = combined(values.group, values.data)
    first = first_rows(part)
    comparison = values.group[first]
    named = np.array([values.run[first], baselines.run[first], of_group[comparison]])
    parts, gaps = _rows(tuning, chance, keys, data, named, values._replace(group=part), baselines)
    pooled = np.flatnonzero(np.bincount(comparison, minlength=len(overall)) != 1)
    order = np.argsort(np.concatenate([comparison, pooled]), kind="stable")
    table = pd.concat([parts, overall.iloc[pooled]]).iloc[order].reset_index(drop=True)
    return table, chance.notes(gaps.gap.over, gaps.gap.n)


def _rows(
    tuning: Tuned,
    chance: Chance,
    keys: list[str],
    data: list[str],
    named: np.ndarray,
    values: Sample,
    baselines: Sample,
) -> tuple[pd.DataFrame, Difference]:
    """Builds a row for each group of the samples.

    `named` gives, for each row, a run of its value, one of its baseline, and one of its `by` group.
    """
    runs, (*by, axis), size = tuning.runs, keys, named.shape[1]
    side = codes(runs, [*keys, *data])
    value, base = side[named[:2]]
    table = runs[by].iloc[named[2]].reset_index(drop=True)
    table[[*data, axis]] = runs[[*data, axis]].iloc[named[0]].reset_index(drop=True)
    table["baseline"] = runs[axis].array[named[1]]
    if tuning.axes:
        settings = tuning.settings(side)
        table = table.assign(tuned=settings[value], baseline_tuned=settings[base])
    n, diverged = np.bincount(side), np.bincount(side, is_diverged(runs)).astype(int)
    is_lost = diverged == n
    counted_pairs = np.flatnonzero(~(is_lost[value] & is_lost[base])[values.group])
    found = difference_of(chance, values.take(counted_pairs), baselines.take(counted_pairs), size)
    gap, merit = found.gap, direction(chance.metric) * found.unit_gaps
    median = np.full(size, np.nan)
    having, unit_group = np.unique(found.unit_group, return_inverse=True)
    median[having] = quantiles(unit_group, found.unit_gaps, 0.5)
    return table.assign(
        n=n[value],
        n_diverged=diverged[value],
        baseline_n_diverged=diverged[base],
        mean=found.sides[0],
        baseline_mean=found.sides[1],
        difference=gap.mean,
        ci_low=gap.low,
        ci_high=gap.high,
        ci_over=chance.described(gap.over, gap.n),
        median_difference=median,
        wins=np.bincount(found.unit_group, merit > 0, size).astype(int),
        losses=np.bincount(found.unit_group, merit < 0, size).astype(int),
        p_value=found.p_value,
    ), found


def _pairing_notes(
    averaged: list[str], others: Others, matches: list[Match], repeats: list[str]
) -> Iterator[str]:
    names = [label(name) + " (each side over its own values)" * (name in others.own) for name in averaged]
    yield f"Averaged over {listed(names or ['no other axis'])}."
    if unpaired := max(match.n_unpaired for match in matches):
        narrowed = sorted({label(name) for match in matches for name in match.narrowed})
        alike = listed([*narrowed, *repeats])
        yield f"Left out: up to {counted(unpaired, 'run')} a row, with no counterpart of equal {alike}."
