"""Summaries of cells or groups, best first."""

import numpy as np
import pandas as pd

from sweep.stats.cautions import picked_epoch_notes
from sweep.stats.chance import Chance, Over
from sweep.stats.design import (
    SPLIT,
    Names,
    cell_keys,
    codes,
    column_names,
    combined,
    data_columns,
    first_rows,
    redraws_test_rows,
    repeats_of,
    varying,
)
from sweep.stats.inference import differs_by_factors, mean_of
from sweep.stats.intervals import deviations, means, quantiles
from sweep.stats.metric_info import split_of
from sweep.stats.scores import (
    count_runs,
    divergence_notes,
    keep_problems_apart,
    require_one_epoch,
    scored,
    values_of,
)
from sweep.stats.standings import Contests, leaders
from sweep.stats.tuning import tuned, untuned_axes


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
    `attrs["notes"]` and `attrs["interval_notes"]` say what a reader should know.
    """
    runs, metric = scored(runs, metric, best)
    tune = column_names(runs, tune, "tune")
    if by is None:
        within = split_keys(runs, metric)
        keys = [*within, *(untuned_axes(runs, tune) if tune else cell_keys(runs))]
        shown = column_names(runs, keys if tune else [*within, *varying(runs), *keys], "runs")
    else:
        keys = shown = column_names(runs, by, "by")
    require_one_epoch(runs, keys)
    keys = keep_problems_apart(runs, keys)
    shown = [*(name for name in keys if name not in shown), *shown]
    tuning = tuned(runs, keys, tune, metric)
    runs = tuning.runs
    group, values = codes(runs, keys), values_of(runs, metric)
    table, chance = count_runs(runs, shown, group), Chance.of(runs, metric)
    if tune:
        table["tuned"] = tuning.settings(group)
    sample = chance.grouped(group)
    found = mean_of(chance, sample, len(table))
    table = table.assign(
        mean=found.mean,
        std=deviations(group, values),
        median=quantiles(group, values, 0.5),
        iqm=_interquartile_means(group, values),
        ci_low=found.low,
        ci_high=found.high,
        ci_over=chance.described(found.over, found.n),
    )
    table.loc[table["n_diverged"] == table["n"], ["ci_low", "ci_high"]] = np.nan

    interval_notes = chance.notes(found.over, found.n)
    if (is_pooled := found.over == Over.DATA_SETS).any() and differs_by_factors(metric, sample):
        table.loc[is_pooled, ["std", "median", "iqm"]] = np.nan
        interval_notes.append(
            "Their mean is geometric, and has no interval: `compare` gives those of differences."
        )

    league = _leagues(runs, group, [*data_columns(runs, metric), *({SPLIT} & {*keys})])
    failures = (table["n_diverged"] / table["n"]).to_numpy()
    contests = Contests(metric, sample, combined(sample.data, codes(runs, repeats_of(runs))), league)
    order = contests.order(found.mean, failures)
    undecided = contests.undecided(chance, leaders(order, league), found.mean, failures)
    rank = np.arange(len(order)) - first_rows(league[order])[league[order]] + 1
    summary = table.iloc[order].reset_index(drop=True).assign(rank=rank, tied_with_best=undecided[order])
    notes = [*tuning.notes, *picked_epoch_notes(runs, metric), *divergence_notes(runs)]
    if not contests.are_complete:
        notes.append(
            "Some rows lack seeds or folds. Rows are ranked on those that they share, and last without any."
        )
    summary.attrs.update(metric=metric, notes=notes, interval_notes=interval_notes)
    return summary


def split_keys(runs: pd.DataFrame, metric: str) -> list[str]:
    """Names `split_seed` if each split must choose for itself, since others validate on its test rows."""
    return [SPLIT] if split_of(metric) == "val" and redraws_test_rows(runs) else []


def _leagues(runs: pd.DataFrame, group: np.ndarray, columns: list[str]) -> np.ndarray:
    """A number per group, equal for those that were scored on the same data sets."""
    data = codes(runs, columns)
    once = first_rows(group << 32 | data)
    fingerprint = np.zeros(group.max(initial=-1) + 1, np.uint64)
    np.add.at(fingerprint, group[once], pd.util.hash_array(data[once] + 1))
    return pd.factorize(fingerprint)[0]


def _interquartile_means(group: np.ndarray, values: np.ndarray) -> np.ndarray:
    n, order = np.bincount(group), np.lexsort((values, group))
    owner = group[order]
    rank = np.arange(len(values)) - (n.cumsum() - n)[owner]
    middle = (rank >= n[owner] // 4) & (rank < n[owner] - n[owner] // 4)
    return means(owner[middle], values[order][middle])
