"""Line plots: an axis's effect, and learning curves."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from sweep.errors import InputError
from sweep.plot import style
from sweep.plot.drawing import draw_lines
from sweep.plot.scales import MetricScale, set_x_scale
from sweep.stats.design import Names, as_numbers, axes_of, codes, column_names, count, first_rows
from sweep.stats.effects import Effect, lines_for
from sweep.stats.function_names import with_short_names
from sweep.stats.intervals import quantiles
from sweep.stats.metric_info import FirstEpoch, direction
from sweep.stats.sampling import bin_sampled_axes
from sweep.stats.scores import is_diverged, require_one_epoch, resolve_metric, values_of
from sweep.stats.tuning import keep_best_settings, untuned_axes

MAX_ROWS = 40  # named values in one figure
_MAX_LINES = 24
_MAX_MARKERS = 20  # a line with more points gets a band in place of markers and error bars
_ROW_SPREAD = 0.7  # the part of a row's height over which its lines' points are spread
_DATA_SET = "rank"  # a temporary column, under a name that no axis can have


def effect(
    runs: pd.DataFrame,
    axis: str,
    by: Names = None,
    metric: str | None = None,
    ax: Axes | None = None,
    *,
    tune: Names = None,
    best: str | None = None,
) -> Axes:
    """Draws the metric at each value of an axis: the median over the other axes, with a 95% interval.

    A thick bar is the interval of the paired difference from the best value, laid around the point.
    There is a line for each group of `by`: by default, for each data set and each case that the axis is
    nested in. Of over 40 named values, the best 40 are shown. Sampled numbers are pooled into ranges.
    With `tune`, each value first gets its own best setting of those axes, as in `sweep.compare`.
    """
    runs, metric = resolve_metric(runs, metric, best, ranks=False)
    runs = with_short_names(runs)
    [axis] = column_names(runs, [axis], "axis")
    if by is None:
        axes = axes_of(runs)
        runs = bin_sampled_axes(runs)
        keys = lines_for(runs, axis, axes, metric)
    else:
        runs = bin_sampled_axes(runs)
        keys = column_names(runs, by, "by")
    require_one_epoch(runs, metric, [*keys, axis])
    runs = runs[runs[axis].notna()]
    _require_drawable(runs, keys)
    runs = keep_best_settings(runs, [*keys, axis], tune, metric).runs
    ax = draw_effect(Effect.of(runs, axis, keys, metric), ax)
    _remark_if_all_diverged(ax, runs)
    return ax


def draw_effect(effect: Effect, ax: Axes | None = None) -> Axes:
    """Draws a computed effect: numbers along the x axis, or named values in a row each."""
    table, axis, keys, metric, is_ranking, data_sets = effect
    table = table.assign(**{_DATA_SET: data_sets})
    if not is_ranking:
        table = table.drop(columns="paired_margin")
    ax = style.ensure_axes(ax)
    numbers = as_numbers(table[axis])
    if numbers is None:
        _draw_named_values(ax, table, axis, keys, metric)
        return ax
    positions = numbers.to_numpy()
    set_x_scale(ax, positions)
    has_bars = numbers.nunique() <= _MAX_MARKERS
    draw_lines(ax, table, keys, positions, metric, has_bars=has_bars, data_sets=table[_DATA_SET])
    ax.set(xlabel=style.plain_label(axis), ylabel=style.metric_label(metric, table["n_diverged"].any()))
    return ax


def _draw_named_values(ax: Axes, table: pd.DataFrame, axis: str, keys: Sequence[str], metric: str) -> None:
    """Draws an effect with a row for each value of the axis, and the metric along the x axis."""
    title = style.plain_label(axis)
    n_values = table[axis].nunique()
    if n_values > MAX_ROWS:
        higher_is_better = direction(metric) * table["mean"]
        best_values = higher_is_better.groupby(table[axis], sort=False).max().nlargest(MAX_ROWS).index
        table = table[table[axis].isin(best_values)]
        title += f": the {'best' if direction(metric) else 'first'} {MAX_ROWS} of {n_values:,}"
    row, names = pd.factorize(table[axis])
    line = codes(table, keys)
    offset_in_row = _ROW_SPREAD * ((line + 0.5) / (line.max() + 1) - 0.5)
    draw_lines(ax, table, keys, row + offset_in_row, metric, is_horizontal=True, data_sets=table[_DATA_SET])
    style.label_rows(ax, style.short_labels(names, 26))
    for odd_row in range(1, len(names), 2):
        ax.axhspan(odd_row - 0.5, odd_row + 0.5, color="black", alpha=0.04, linewidth=0)
    ax.set(xlabel=style.metric_label(metric, table["n_diverged"].any()), ylabel=title)


def curves(
    curves: pd.DataFrame,
    by: Names = None,
    metric: str | None = None,
    ax: Axes | None = None,
    *,
    tune: Names = None,
    best: str | None = None,
) -> Axes:
    """Draws learning curves: the median of each cell's or group's runs, in a band that holds the middle half.

    `curves` is from `sweep.load(folder, "curves")`. A diverged run counts as worst from then on. Under one of
    the grid's `metrics` without `best`, it is left out from then on.
    With `tune`, each line has its own best setting of those axes, by the last epoch.
    """
    curves, metric = resolve_metric(curves, metric, best, ranks=False)
    curves = with_short_names(curves)
    if "epoch" not in curves or isinstance(metric, FirstEpoch):
        raise InputError('curves: these are runs. Load their curves with sweep.load(folder, "curves").')
    tune = column_names(curves, tune, "tune")
    keys = untuned_axes(curves, tune) if by is None else column_names(curves, by, "by")
    _require_drawable(curves, keys)
    if tune:
        last_epochs = curves[curves["epoch"] == curves.groupby("cell_id")["epoch"].transform("max")]
        best_cells = keep_best_settings(last_epochs, keys, tune, metric).runs["cell_id"]
        curves = curves[curves["cell_id"].isin(best_cells)]
    table = _quartiles_by_epoch(curves, keys, metric)

    # A line on its way to diverging would squash the rest, so only those that end well set the scale.
    final_values = table["mean"].groupby(codes(table, keys)).transform("last", skipna=False).to_numpy()
    ends_well = MetricScale.of(final_values, metric).contains(final_values)
    epochs = table["epoch"].to_numpy(float)
    ax = style.ensure_axes(ax)
    set_x_scale(ax, epochs)
    draw_lines(
        ax,
        table,
        keys,
        epochs,
        metric,
        has_bars=len(np.unique(epochs)) == 1,
        sets_scale=ends_well if ends_well.any() else None,
    )
    ax.set(xlabel="epoch", ylabel=style.metric_label(metric, bool(is_diverged(curves).any())))
    _remark_if_all_diverged(ax, curves)
    return ax


def _quartiles_by_epoch(curves: pd.DataFrame, keys: Sequence[str], metric: str) -> pd.DataFrame:
    """Returns a row per line and epoch, in that order, with quartiles in the columns of `draw_lines`."""
    point = codes(curves, [*keys, "epoch"])
    values = values_of(curves, metric)
    table = curves[[*keys, "epoch"]].iloc[first_rows(point)].reset_index(drop=True)
    table["n"] = np.bincount(point)
    is_measured = ~np.isnan(values)
    measured_points, group = np.unique(point[is_measured], return_inverse=True)
    for name, share in [("mean", 0.5), ("ci_low", 0.25), ("ci_high", 0.75)]:
        table[name] = pd.Series(quantiles(group, values[is_measured], share), measured_points)
    # An epoch that only some of a line's runs recorded would make it jump.
    n_runs_of_line = table["n"].groupby(codes(table, keys)).transform("max")
    table = table[table["n"] == n_runs_of_line]
    return table.iloc[np.lexsort((table["epoch"], codes(table, keys)))]


def _remark_if_all_diverged(ax: Axes, runs: pd.DataFrame) -> None:
    if is_diverged(runs).all():
        style.add_remark(ax, "Every run diverged.")


def _require_drawable(runs: pd.DataFrame, keys: Sequence[str]) -> None:
    if runs.empty:
        raise InputError("runs: there are none to draw.")
    n_lines = count(runs, keys)
    if n_lines > _MAX_LINES:
        raise InputError(
            f"by: that makes {n_lines:,} lines, and a figure holds {_MAX_LINES}. Pick some runs, or group "
            "them."
        )
