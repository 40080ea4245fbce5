"""Which axis matters: the shares of a metric's variance."""

from collections.abc import Sequence
from typing import NamedTuple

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
    parent_axes,
    repeats_of,
    splits_of,
)
from sweep.stats.intervals import means
from sweep.stats.metric_info import (
    declaration_of,
    direction,
    error_size,
    is_error,
    is_unbounded_score,
    title_of,
)
from sweep.stats.sampling import bin_sampled_axes
from sweep.stats.scores import require_one_epoch, require_one_problem, resolve_metric, values_of
from sweep.stats.tuning import keep_best_settings, untuned_axes

_BLOWN_UP = 100  # times the median error
_RANK_OFFSET = 2  # from 2 to 3, no metric looks blown up


class _Source(NamedTuple):
    """One source of variance."""

    name: str
    kind: str
    within: tuple[str, ...]
    sum_of_squares: float


def variance_shares(
    runs: pd.DataFrame,
    axes: Names = None,
    metric: str | None = None,
    *,
    tune: Names = None,
    best: str | None = None,
) -> pd.DataFrame:
    """Gives each axis's share of a metric's variance, largest first, then the interactions' and the seeds'.

    The columns are source, kind ("axis", "interactions" or "seeds"), within and share. The shares add up to
    1. A nested or conditional axis has what it explains `within` the axes that it depends on.
    Sampled numbers are pooled into ranges first.
    Where an error is infinite or over 100 times the median, which would drown all else, the variance is that
    of the runs' ranks. `attrs["of"]` says which.
    `tune` and `best` are as in `summarize`.
    """
    runs, metric = resolve_metric(runs, metric, best, ranks=False)
    require_one_epoch(runs, metric, [])
    require_one_problem(runs, metric, [])
    tune = column_names(runs, tune, "tune")
    if tune:
        untuned = untuned_axes(runs, tune)
        axes = [name for name in axes_of(runs, axes) if name in untuned]
        runs = keep_best_settings(runs, untuned, tune, metric).runs
    is_measured = ~np.isnan(values_of(runs, metric))
    quantity = title_of(metric) if is_measured.all() else f"{metric}, without diverged runs"
    runs = runs[is_measured]
    names = axes_of(runs, axes) + [name for name in splits_of(runs) if runs[name].nunique() > 1]

    values = values_of(runs, metric)
    if _is_blown_up(values, metric):
        values = pd.Series(values).rank().to_numpy()
        quantity = f"the ranks of {quantity}"
    runs = bin_sampled_axes(runs)
    repeat = codes(runs, ["cell_id", "seed"])
    values = means(repeat, values)  # over folds
    cell = codes(runs, ["cell_id"])[first_rows(repeat)]
    values = values - values[:1]  # a constant becomes exactly 0
    values -= values.sum() / max(len(values), 1)

    sources = _decompose(cells_of(runs), names, cell, values)
    shares = pd.DataFrame(sources, columns=["source", "kind", "within", "share"])
    shares["share"] /= values @ values or np.nan
    shares.attrs.update(metric=metric, of=quantity)
    return shares


def shares_within_data(runs: pd.DataFrame, axes: Sequence[str], metric: str) -> pd.DataFrame:
    """Gives the shares once each run is ranked among those of its own data set and seed."""
    trial = codes(runs, [*data_columns(runs, metric), *repeats_of(runs)])
    ranks = pd.Series(values_of(runs, metric)).groupby(trial).rank(pct=True).to_numpy()
    data = data_axes(runs, axes, metric)
    ranked = runs.drop(columns=held_out_column(metric), errors="ignore")
    ranked = ranked.assign(**{metric: _RANK_OFFSET + ranks})
    return variance_shares(ranked, [name for name in axes if name not in data], metric)


def source_names(shares: pd.DataFrame) -> list[str]:
    """Names each row of `variance_shares`, as in "momentum within optimizer"."""
    return [
        f"{label(source)} within {listed(map(label, within))}" if within else label(source)
        for source, within in zip(shares["source"], shares["within"], strict=True)
    ]


def _decompose(cells: pd.DataFrame, axes: list[str], cell: np.ndarray, values: np.ndarray) -> list[_Source]:
    """Divides the sum of squares of centred values, one per cell and seed, among its sources.

    Each axis in turn explains what it can of what those before it have left.
    """
    n_seeds = np.bincount(cell)
    cell_means = means(cell, values)
    residuals = cell_means
    sources = []
    for index, axis in enumerate(axes):
        earlier = axes[:index]
        if "nested" in cells.attrs and cells[axis].notna().all():  # cells that are only missing nest nothing
            outer = nesting(cells).get(axis, [])
            earlier = [name for name in earlier if name in outer]
        within = parent_axes(cells, axis, earlier)
        group = codes(cells, [*within, axis])
        effect = (np.bincount(group, n_seeds * residuals) / np.bincount(group, n_seeds))[group]
        sources.append(_Source(axis, "axis", tuple(within), n_seeds @ effect**2))
        residuals = residuals - effect
    sources.sort(key=lambda source: -source.sum_of_squares)

    if len(cells) > 1 and (len(axes) != 1 or count(cells, axes) < len(cells)):
        sources.append(_Source("interactions", "interactions", (), n_seeds @ residuals**2))
    has_repeats = len(values) > len(cells)
    of_seeds = ((values - cell_means[cell]) ** 2).sum() if has_repeats else np.nan
    return [*sources, _Source("seeds", "seeds", (), of_seeds)]


def _is_blown_up(values: np.ndarray, metric: str) -> bool:
    """Tells whether some errors are so large that they would drown the rest."""
    if np.isinf(values).any():
        return True
    if not len(values) or not (is_error(metric) or is_unbounded_score(metric) or not direction(metric)):
        return False
    is_plain_error = is_error(metric) and not declaration_of(metric).is_squared
    errors = values if is_plain_error else error_size(metric, values)  # a plugged loss keeps its sign
    return bool(errors.max() > _BLOWN_UP * np.median(abs(errors)))
