"""A heat map of two axes."""

import math
from typing import NamedTuple

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import LogNorm, Normalize, to_rgb
from matplotlib.image import AxesImage
from matplotlib.patches import Patch

from sweep.errors import InputError
from sweep.plot import style
from sweep.plot.scales import MetricScale, set_log_ticks
from sweep.stats.design import Names, as_numbers, codes, column_names, first_rows, nesting, varying
from sweep.stats.effects import effects
from sweep.stats.function_names import with_short_names
from sweep.stats.metric_info import FirstEpoch, direction
from sweep.stats.sampling import bin_sampled_axes
from sweep.stats.scores import count_never, require_one_epoch, resolve_metric
from sweep.stats.tuning import keep_best_settings

MAX_SIDE = 512  # pixels
_PIXEL = "rank"  # a temporary column, under a name that no axis can have

# Up to this size, each pixel's value is written on it.
_MAX_ANNOTATED_ROWS = 24
_MAX_ANNOTATED_COLUMNS = 8

_MAX_X_TICKS = 16
MAX_Y_TICKS = 24
_N_SPARSE_TICKS = 9  # for an axis with more values than those
_MAX_UNROTATED_WIDTH = 36  # characters of all the x labels


def heatmap(
    runs: pd.DataFrame,
    x: str,
    y: str,
    metric: str | None = None,
    ax: Axes | None = None,
    *,
    tune: Names = None,
    best: str | None = None,
) -> Axes:
    """Draws the metric for each pair of values: the median over the other axes, averaged over seeds.

    Brighter is better, or else higher where the metric has no direction.
    Along an axis of over 512 values, neighbours are pooled, as sampled numbers are.
    With `tune`, each pair first gets its own best setting of those axes.
    """
    runs, metric = resolve_metric(runs, metric, best, ranks=False)
    runs = with_short_names(runs)
    if len(column_names(runs, [x, y], "x and y")) < 2 or runs.empty:
        raise InputError("x and y: a heat map needs runs, and two different columns.")
    require_one_epoch(runs, metric, [x, y])
    runs = keep_best_settings(bin_sampled_axes(runs), [x, y], tune, metric).runs
    x_side = _Side.of(runs, x, other_axis=y)
    y_side = _Side.of(runs, y, other_axis=x)
    pixels = _Pixels.of(runs, x_side, y_side, metric)

    ax = style.ensure_axes(ax)
    image = _draw_pixels(ax, pixels, metric)
    if len(y_side.labels) <= _MAX_ANNOTATED_ROWS and len(x_side.labels) <= _MAX_ANNOTATED_COLUMNS:
        _annotate_pixels(ax, pixels, image, metric)
    _label_sides(ax, x_side, y_side)
    ax.grid(False)
    return ax


class _Side(NamedTuple):
    """How an axis of the grid is laid out along one side of the map."""

    positions: np.ndarray  # of each run
    labels: list[str]  # of each position
    title: str
    is_numeric: bool

    @classmethod
    def of(cls, runs: pd.DataFrame, axis: str, other_axis: str) -> _Side:
        """Orders an axis's values: numbers ascend, and names keep the grid's order.

        A nested axis is shown within its cases.
        """
        outer_axes = varying(runs, [name for name in nesting(runs).get(axis, []) if name != other_axis])
        code = codes(runs, [*outer_axes, axis])
        distinct = runs[[*outer_axes, axis]].iloc[first_rows(code)]
        numbers = as_numbers(distinct[axis])
        sort_key = np.arange(len(distinct)) if numbers is None else numbers
        order = np.lexsort((sort_key, codes(distinct, outer_axes)))
        values_per_pixel = math.ceil(len(order) / MAX_SIDE)
        labelled = distinct.iloc[order[::values_per_pixel]]
        labels_by_axis = [style.short_labels(labelled[name], 22) for name in labelled]
        return cls(
            positions=np.argsort(order)[code] // values_per_pixel,
            labels=[", ".join(parts) for parts in zip(*labels_by_axis, strict=True)],
            title=", ".join(map(style.plain_label, distinct)),
            is_numeric=numbers is not None and not outer_axes,
        )


class _Pixels(NamedTuple):
    """The map's contents. Each array has the map's shape, and its numbers are NaN where there is no run."""

    values: np.ndarray
    n_runs: np.ndarray
    n_diverged: np.ndarray  # for first epochs, the runs that have none
    is_diverged: np.ndarray  # whether it is drawn in red, in place of its value
    red_opacity: np.ndarray

    @classmethod
    def of(cls, runs: pd.DataFrame, x_side: _Side, y_side: _Side, metric: str) -> _Pixels:
        flat_index = y_side.positions * len(x_side.labels) + x_side.positions
        table = effects(runs.assign(**{_PIXEL: flat_index}), [_PIXEL], metric)

        def as_image(column: str) -> np.ndarray:
            image = np.full((len(y_side.labels), len(x_side.labels)), np.nan)
            image.flat[table[_PIXEL].to_numpy()] = table[column].to_numpy()
            return image

        if isinstance(metric, FirstEpoch):
            table["n_diverged"] = count_never(runs, pd.factorize(flat_index)[0])
        values, n_runs, n_diverged = map(as_image, ("mean", "n", "n_diverged"))
        is_diverged = np.isinf(values) | (2 * n_diverged >= n_runs)
        red_opacity = np.where(is_diverged, 0.3 + 0.7 * n_diverged / n_runs, 0)
        return cls(values, n_runs, n_diverged, is_diverged, red_opacity)


def _draw_pixels(ax: Axes, pixels: _Pixels, metric: str) -> AxesImage:
    """Draws the values with their colour bar, and divergence in red. Returns the image of the values."""
    shown = np.where(pixels.is_diverged, np.nan, pixels.values)
    scale = MetricScale.of(shown, metric, max_ratio=30)
    is_high_better = direction(metric) >= 0
    colormap = mpl.colormaps["viridis" if is_high_better else "viridis_r"]
    norm = LogNorm(scale.low, scale.high) if scale.is_log else Normalize(scale.low, scale.high)
    image = ax.imshow(shown, colormap, norm, aspect="auto", interpolation="nearest", origin="lower")

    if pixels.is_diverged.any():
        red = np.full((*shown.shape, 3), to_rgb(style.DIVERGED))
        overlay = np.dstack([red, pixels.red_opacity])
        ax.imshow(overlay, aspect="auto", interpolation="nearest", origin="lower")
        meaning = style.NEVER if isinstance(metric, FirstEpoch) else "diverged; darker where more runs did"
        style.add_legend(ax, [Patch(color=style.DIVERGED)], [meaning])

    finite = shown[np.isfinite(shown)]
    if len(finite):
        worse_end = "min" if is_high_better else "max"
        extend = "neither" if scale.contains(finite).all() else worse_end
        name = style.metric_label(metric, bool((pixels.n_diverged > 0).any()))
        colorbar = ax.figure.colorbar(image, ax=ax, label=name, extend=extend, aspect=30)
        if scale.is_log:
            set_log_ticks(colorbar.ax.yaxis, scale.high / scale.low)
    return image


def _annotate_pixels(ax: Axes, pixels: _Pixels, image: AxesImage, metric: str) -> None:
    """Writes on each pixel its value and how many runs diverged, in black or white to suit its colour."""
    n_columns = pixels.values.shape[1]
    failure = "never" if isinstance(metric, FirstEpoch) else "div."
    fontsize = "small" if n_columns < 6 else "x-small"
    for row, column in np.argwhere(pixels.n_runs > 0).tolist():
        value = pixels.values[row, column]
        n_diverged = pixels.n_diverged[row, column]
        lines = []
        if pixels.is_diverged[row, column]:
            is_light = pixels.red_opacity[row, column] < 0.7
        else:
            red_and_green = image.to_rgba(value)[:2]
            is_light = np.mean(red_and_green) > 0.42
            lines.append(f"{value:#.3g}".removesuffix("."))
        if n_diverged:
            lines.append(f"{n_diverged:.0f} {failure}")
        color = "black" if is_light else "white"
        ax.text(column, row, "\n".join(lines), color=color, ha="center", va="center", fontsize=fontsize)


def _label_sides(ax: Axes, x_side: _Side, y_side: _Side) -> None:
    _set_ticks(ax.xaxis, x_side.labels, _MAX_X_TICKS)
    _set_ticks(ax.yaxis, y_side.labels, MAX_Y_TICKS)
    x_ticks = ax.get_xticklabels()
    if sum(len(tick.get_text()) + 2 for tick in x_ticks) > _MAX_UNROTATED_WIDTH:
        for tick in x_ticks:
            tick.set(rotation=45, ha="right", rotation_mode="anchor")
    if not y_side.is_numeric:
        ax.invert_yaxis()  # names read from the top down
    ax.set(xlabel=x_side.title, ylabel=y_side.title)


def _set_ticks(axis: Axis, labels: list[str], max_ticks: int) -> None:
    """Labels every position, or a few evenly spaced ones if there are too many."""
    n_ticks = len(labels) if len(labels) <= max_ticks else _N_SPARSE_TICKS
    positions = np.linspace(0, len(labels) - 1, n_ticks).round().astype(int)
    axis.set_ticks(positions, [labels[position] for position in positions])
