"""Summaries over seeds, best first."""

import numpy as np
import pandas as pd

from sweep.stats.design import (
    Names,
    cell_keys,
    codes,
    column_names,
    data_columns,
    first_rows,
    splits_of,
    varying,
)
from sweep.stats.intervals import (
    ALPHA,
    Replicates,
    Units,
    benjamini_hochberg,
    deviations,
    means,
    quantiles,
)
from sweep.stats.scores import (
    direction,
    divergence_notes,
    keep_problems_apart,
    require_one_epoch,
    scored,
    tally,
    values_of,
)


def summarize(runs: pd.DataFrame, by: Names = None, metric: str | None = None) -> pd.DataFrame:
    """A row per cell, or per group of the `by` columns, best first among those scored on the same data.

    The columns are n, n_diverged, mean, std, median, iqm (the interquartile mean), ci_low, ci_high,
    ci_over (what the interval is over), rank and tied_with_best.
    A diverged run counts with the metric's worst value: 0 for an accuracy, infinity for an error.
    The seed is the unit of replication: the mean and its 95% t interval are over each seed's own mean.
    The interval stops at the metric's limits, such as 0 for an error.
    Where `split_seed` varies, splits take the place of seeds, with the Nadeau-Bengio correction.
    The default metric is the accuracy or RMSE on validation rows, or else on test rows.
    """
    runs, metric = scored(runs, metric)
    keys = cell_keys(runs) if by is None else column_names(runs, by, "by")
    require_one_epoch(runs, keys)
    keys = keep_problems_apart(runs, keys)
    group, values = codes(runs, keys), values_of(runs, metric)
    shown = column_names(runs, [*varying(runs), *keys], "runs") if by is None else keys

    units = Units.of(runs, group, metric)
    mean, replicates = units.mean(values)
    table = tally(runs, shown, group).assign(
        mean=mean.mean,
        std=deviations(group, values),
        median=quantiles(group, values, 0.5),
        iqm=_interquartile_means(group, values),
        ci_low=mean.low,
        ci_high=mean.high,
        ci_over=units.described(mean.n),
    )
    table.loc[table["n_diverged"] == table["n"], ["ci_low", "ci_high"]] = np.nan

    league, worse = _leagues(runs, group, metric), -direction(metric)
    failures = (table["n_diverged"] / table["n"]).to_numpy()
    order = np.lexsort((worse * table["median"], failures, worse * mean.mean, league))
    starts = first_rows(league[order])
    best = order[starts][league]
    tied = _tied(replicates, units, best, league, metric)
    has_failed = (failures > failures[best]) | (failures == 1)
    tied[has_failed | _is_far_worse(mean.mean, mean.mean[best], metric)] = False
    summary = table.iloc[order].reset_index(drop=True)
    summary = summary.assign(
        rank=np.arange(len(order)) - starts[league[order]] + 1, tied_with_best=tied[order]
    )
    summary.attrs.update(metric=metric, notes=divergence_notes(runs), interval_notes=units.notes(mean.n))
    return summary


def _leagues(runs: pd.DataFrame, group: np.ndarray, metric: str) -> np.ndarray:
    """A number per group, equal for those that were scored on the same data sets."""
    data = codes(runs, [*data_columns(runs, metric), *splits_of(runs)])
    once = first_rows(group << 32 | data)
    fingerprint = np.zeros(group.max(initial=-1) + 1, np.uint64)
    np.add.at(fingerprint, group[once], pd.util.hash_array(data[once] + 1))
    return pd.factorize(fingerprint)[0]


def _tied(
    replicates: Replicates, units: Units, best: np.ndarray, league: np.ndarray, metric: str
) -> pd.arrays.BooleanArray:
    """Whether a paired test fails to tell each group from its best; null where there are too few pairs."""
    scores = replicates.scores
    if direction(metric) < 0 and (scores.finite >= 0).all():  # errors differ by factors, not by amounts
        scores = scores._replace(finite=np.log(np.maximum(scores.finite, np.finfo(np.float32).tiny)))
    gap = replicates._replace(scores=scores).against(best, units.overlap)
    # Holm's correction would leave nearly all of some hundred cells tied, even those that learnt nothing.
    p_values = benjamini_hochberg(gap.p_value, league)
    is_best = best == np.arange(len(best))
    is_worse = (p_values < ALPHA) & (direction(metric) * gap.mean < 0)
    return pd.arrays.BooleanArray(~is_worse, np.isnan(p_values) & ~is_best)


def _is_far_worse(mean: np.ndarray, best: np.ndarray, metric: str) -> np.ndarray:
    """An error that has blown up varies too much for a t test to see it."""
    if direction(metric) < 0:
        return (mean > 10 * best) & (best >= 0)  # a plugged loss can be negative
    return 1 - mean > 100 * (1 - best) if metric.endswith("_r2") else np.zeros(len(mean), bool)


def _interquartile_means(group: np.ndarray, values: np.ndarray) -> np.ndarray:
    n, order = np.bincount(group), np.lexsort((values, group))
    owner = group[order]
    rank = np.arange(len(values)) - (n.cumsum() - n)[owner]
    middle = (rank >= n[owner] // 4) & (rank < n[owner] - n[owner] // 4)
    return means(owner[middle], values[order][middle])
