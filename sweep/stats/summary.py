"""Summaries of cells or groups, best first."""

import numpy as np
import pandas as pd

from sweep.stats.cautions import picked_epoch_notes
from sweep.stats.design import (
    SPLIT,
    Names,
    cell_keys,
    codes,
    column_names,
    combine_codes,
    data_columns,
    first_rows,
    pack_codes,
    redraws_test_rows,
    repeats_of,
    varying,
)
from sweep.stats.inference import differs_by_factors, estimate_means
from sweep.stats.intervals import interquartile_means, quantiles, standard_deviations
from sweep.stats.leaderboard import Leaderboard, find_leaders
from sweep.stats.metric_info import FirstEpoch, direction, split_of
from sweep.stats.samples import Sample
from sweep.stats.scores import (
    count_never,
    count_runs,
    divergence_notes,
    keep_problems_apart,
    missing_value_notes,
    require_one_epoch,
    resolve_metric,
    values_of,
)
from sweep.stats.tuning import keep_best_settings, untuned_axes
from sweep.stats.uncertainty import Scope, Uncertainty


def summarize(
    runs: pd.DataFrame,
    by: Names = None,
    metric: str | None = None,
    *,
    tune: Names = None,
    best: str | None = None,
) -> pd.DataFrame:
    """Gives a row per cell, or per group of the `by` columns, best first among those on the same data.

    Args:
        runs: A table of runs.
        by: Columns whose groups are summarised. By default, each cell is.
        metric: Any column of numbers. By default, the accuracy or RMSE on validation or else test rows.
        tune: Axes on which each row first gets its own best setting, on validation rows.
        best: "min" or "max", for a metric whose direction sweep does not know.

    The columns are n, n_diverged, mean, std, median, iqm (the interquartile mean), ci_low, ci_high,
    ci_over (what the 95% interval covers), rank and tied_with_best (true for the best and the undecided).
    A diverged run counts with the metric's worst value: 0 for an accuracy, infinity for an error.
    One of the grid's `metrics` needs no `best`. Without it, rows are in the grid's order and have no rank,
    and diverged runs are counted but left out. For `first_epoch`, n_never counts the runs without an epoch.
    `attrs["notes"]` and `attrs["interval_notes"]` say what a reader should know.
    """
    runs, metric = resolve_metric(runs, metric, best, ranks=False)
    tune = column_names(runs, tune, "tune")
    keys, shown = _grouping_columns(runs, by, tune, metric)
    tuning = keep_best_settings(runs, keys, tune, metric)
    runs = tuning.runs

    group = codes(runs, keys)
    values = values_of(runs, metric)
    measured = np.flatnonzero(~np.isnan(values))
    table = count_runs(runs, shown, group)
    if isinstance(metric, FirstEpoch):
        table["n_never"] = count_never(runs, group)
    if tune:
        table["tuned"] = tuning.describe_choices(group)
    uncertainty = Uncertainty.of(runs, metric)
    sample = uncertainty.group_by(group).take(measured)
    interval = estimate_means(uncertainty, sample, len(table))
    table = table.assign(
        mean=interval.mean,
        **_describe_runs(group[measured], values[measured]),
        ci_low=interval.low,
        ci_high=interval.high,
        ci_over=uncertainty.describe(interval.scope, interval.n),
    )
    table.loc[table["n_diverged"] == table["n"], ["ci_low", "ci_high"]] = np.nan

    interval_notes = uncertainty.notes(interval.scope, interval.n)
    is_pooled = interval.scope == Scope.DATA_SETS
    if is_pooled.any() and differs_by_factors(metric, sample):
        table.loc[is_pooled, ["std", "median", "iqm"]] = np.nan
        interval_notes.append(
            "Their mean is geometric, and has no interval: `compare` gives those of differences."
        )

    notes = [
        *tuning.notes,
        *picked_epoch_notes(runs, metric),
        *divergence_notes(runs, metric),
        *missing_value_notes(runs, metric),
    ]
    if direction(metric):
        table, ranking_notes = _rank_rows(table, runs, keys, uncertainty, sample)
        notes += ranking_notes
    table.attrs.update(metric=metric, notes=notes, interval_notes=interval_notes)
    return table


def _describe_runs(group: np.ndarray, values: np.ndarray) -> dict[str, pd.Series]:
    """Computes the statistics that are over runs, indexed by the groups that have any."""
    present, group = np.unique(group, return_inverse=True)
    return {
        "std": pd.Series(standard_deviations(group, values), present),
        "median": pd.Series(quantiles(group, values, 0.5), present),
        "iqm": pd.Series(interquartile_means(group, values), present),
    }


def _rank_rows(
    table: pd.DataFrame, runs: pd.DataFrame, keys: list[str], uncertainty: Uncertainty, sample: Sample
) -> tuple[pd.DataFrame, list[str]]:
    """Sorts a summary best first, and adds `rank` and `tied_with_best`. Also returns any note on those."""
    family = _find_families(runs, sample.group, keys, uncertainty.metric)
    trial = combine_codes(sample.data, codes(runs, repeats_of(runs)))
    mean = table["mean"].to_numpy()
    diverged_share = (table["n_diverged"] / table["n"]).to_numpy()
    leaderboard = Leaderboard(uncertainty.metric, sample, trial, family)
    order = leaderboard.order(mean, diverged_share)
    is_tied = leaderboard.is_tied_with(find_leaders(order, family), uncertainty, mean, diverged_share)
    sorted_family = family[order]
    rank = np.arange(len(order)) - first_rows(sorted_family)[sorted_family] + 1
    summary = table.iloc[order].reset_index(drop=True).assign(rank=rank, tied_with_best=is_tied[order])

    note = "Some rows lack seeds or folds. Rows are ranked on those that they share, and last without any."
    return summary, [] if leaderboard.is_complete else [note]


def split_keys(runs: pd.DataFrame, metric: str) -> list[str]:
    """Names `split_seed` if each split must choose for itself, since others validate on its test rows."""
    return [SPLIT] if split_of(metric) == "val" and redraws_test_rows(runs) else []


def _grouping_columns(
    runs: pd.DataFrame, by: Names, tune: list[str], metric: str
) -> tuple[list[str], list[str]]:
    """Returns the columns that a summary groups by, and those that it shows."""
    if by is not None:
        keys = shown = column_names(runs, by, "by")
    elif tune:
        keys = [*split_keys(runs, metric), *untuned_axes(runs, tune)]
        shown = column_names(runs, keys, "runs")
    else:
        splits = split_keys(runs, metric)
        keys = [*splits, *cell_keys(runs)]
        shown = column_names(runs, [*splits, *varying(runs), *keys], "runs")
    require_one_epoch(runs, metric, keys)
    keys = keep_problems_apart(runs, keys)
    added = [name for name in keys if name not in shown]
    return keys, [*added, *shown]


def _find_families(runs: pd.DataFrame, group: np.ndarray, keys: list[str], metric: str) -> np.ndarray:
    """Gives each group a number, which is equal for those that were scored on the same data sets."""
    columns = data_columns(runs, metric)
    if SPLIT in keys:
        columns.append(SPLIT)
    data = codes(runs, columns)
    once = first_rows(pack_codes(group, data))
    # A sum of hashes identifies a set of data sets, whatever their order.
    fingerprint = np.zeros(group.max(initial=-1) + 1, np.uint64)
    np.add.at(fingerprint, group[once], pd.util.hash_array(data[once] + 1))
    return pd.factorize(fingerprint)[0]
