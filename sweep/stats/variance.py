"""Which axis matters: the shares of a metric's variance."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from sweep._util.text import label, listed
from sweep.settings.columns import held_out_column
from sweep.stats.design import (
    Names,
    axes_of,
    cells_of,
    codes,
    column_names,
    count,
    data_axes,
    data_columns,
    first_rows,
    nesting,
    parents,
    repeats_of,
    splits_of,
)
from sweep.stats.intervals import means
from sweep.stats.metric_info import declaration_of, error_size, is_error, is_r2
from sweep.stats.sampling import binned
from sweep.stats.scores import require_one_epoch, require_one_problem, scored, values_of
from sweep.stats.tuning import tuned, untuned_axes

_BLOWN_UP = 100  # times the median error


def variance_shares(
    runs: pd.DataFrame,
    axes: Names = None,
    metric: str | None = None,
    *,
    tune: Names = None,
    best: str | None = None,
) -> pd.DataFrame:
    """Each axis's share of a metric's variance, the largest first, then the interactions' and the seeds'.

    The columns are source, kind ("axis", "interactions" or "seeds"), within and share. The shares add up to
    1. A nested or conditional axis has what it explains `within` the axes that it depends on.
    Sampled numbers are pooled into ranges first.
    Where an error is infinite or over 100 times the median, which would drown all else, the variance is that
    of the runs' ranks. `attrs["of"]` says which.
    `tune` and `best` are as in `summarize`.
    """
    runs, metric = scored(runs, metric, best)
    require_one_epoch(runs, [])
    require_one_problem(runs, metric, [])
    if tune := column_names(runs, tune, "tune"):
        untuned = untuned_axes(runs, tune)
        axes = [name for name in axes_of(runs, axes) if name in untuned]
        runs = tuned(runs, untuned, tune, metric).runs
    names = axes_of(runs, axes) + [name for name in splits_of(runs) if runs[name].nunique() > 1]
    runs, values, of = binned(runs), values_of(runs, metric), metric
    if _is_blown_up(values, metric):
        values, of = pd.Series(values).rank().to_numpy(), f"the ranks of {metric}"
    repeat = codes(runs, ["cell_id", "seed"])
    values, cell = means(repeat, values), codes(runs, ["cell_id"])[first_rows(repeat)]  # folds are averaged
    cells, weights = cells_of(runs), np.bincount(cell)
    values = values - values[:1]  # a constant becomes exactly 0
    values -= values.sum() / max(len(values), 1)
    left = means(cell, values)
    seeds = ((values - left[cell]) ** 2).sum() if len(values) > len(cells) else np.nan

    rows = []
    for index, name in enumerate(names):
        above = names[:index]
        if "nested" in runs.attrs and cells[name].notna().all():  # cells that are only missing nest nothing
            above = [axis for axis in above if axis in nesting(cells).get(name, [])]
        within = parents(cells, name, above)
        group = codes(cells, [*within, name])
        effect = (np.bincount(group, weights * left) / np.bincount(group, weights))[group]
        rows.append((name, "axis", tuple(within), weights @ effect**2))
        left = left - effect
    rows.sort(key=lambda row: -row[-1])
    if len(cells) > 1 and (len(names) != 1 or count(cells, names) < len(cells)):
        rows.append(("interactions", "interactions", (), weights @ left**2))
    shares = pd.DataFrame(
        [*rows, ("seeds", "seeds", (), seeds)], columns=["source", "kind", "within", "share"]
    )
    shares["share"] /= values @ values or np.nan
    shares.attrs.update(metric=metric, of=of)
    return shares


def shares_within_data(runs: pd.DataFrame, axes: Sequence[str], metric: str) -> pd.DataFrame:
    """The shares once each run is ranked among those of its own data set and seed."""
    contest = codes(runs, [*data_columns(runs, metric), *repeats_of(runs)])
    ranks = pd.Series(values_of(runs, metric)).groupby(contest).rank(pct=True).to_numpy()
    data = data_axes(runs, axes, metric)
    # From 2 to 3, no metric looks blown up.
    ranked = runs.drop(columns=held_out_column(metric), errors="ignore").assign(**{metric: 2 + ranks})
    return variance_shares(ranked, [name for name in axes if name not in data], metric)


def source_names(shares: pd.DataFrame) -> list[str]:
    return [
        label(source) + (f" within {listed(map(label, within))}" if within else "")
        for source, within in zip(shares["source"], shares["within"], strict=True)
    ]


def _is_blown_up(values: np.ndarray, metric: str) -> bool:
    if not len(values) or not (is_error(metric) or is_r2(metric)):
        return False
    errors = error_size(metric, values) if declaration_of(metric).is_squared else values
    return bool(np.isinf(errors).any() or errors.max() > _BLOWN_UP * np.median(abs(errors)))
