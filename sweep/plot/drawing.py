"""Draws lines with their intervals, for both effects and learning curves."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.transforms import ScaledTranslation, Transform

from sweep.plot import style
from sweep.plot.scales import MetricScale
from sweep.stats.design import as_numbers, codes, first_rows
from sweep.stats.metric_info import FirstEpoch, direction

_MAX_NAME_LENGTH = 26

# Lines with error bars stand a little apart, so that equal ones do not hide each other.
_MAX_GAP = 3  # points between neighbours
_MAX_SPREAD = 16  # points for all of them
_POINTS_PER_INCH = 72


class _Line(NamedTuple):
    name: str
    color: Any
    rows: np.ndarray  # of the table, in order of position


def draw_lines(
    ax: Axes,
    table: pd.DataFrame,
    keys: Sequence[str],
    positions: np.ndarray,
    metric: str,
    *,
    has_bars: bool = True,
    is_horizontal: bool = False,
    data_sets: pd.Series | None = None,
    sets_scale: np.ndarray | None = None,
) -> None:
    """Draws a line for each group of `keys`, with its intervals and a legend.

    A value that is off the scale is drawn as a triangle at the scale's worse end, and NaN leaves a gap.

    Args:
        table: A row per point, with `mean`, `ci_low`, `ci_high` and, for thick bars, `paired_margin`.
        positions: Where each point lies along the axis that is not the metric's.
        has_bars: Whether intervals are error bars, rather than a band.
        is_horizontal: Whether the metric runs along the x axis.
        data_sets: Each point's data set. The scale covers the usual values of them all.
        sets_scale: A mask of the points that the scale is fitted to, by default all.
    """
    mean, low, high = (table[name].to_numpy() for name in ("mean", "ci_low", "ci_high"))
    is_paired = "paired_margin" in table
    margin = table["paired_margin"].to_numpy() if is_paired else np.nan

    scale = MetricScale.of_data_sets(mean if sets_scale is None else mean[sets_scale], data_sets, metric)
    is_shown = scale.contains(mean)
    is_off_scale = ~is_shown & ~np.isnan(mean)
    interval_ends = np.where(is_shown, [low, high, mean - margin, mean + margin], np.nan)
    limits = scale.apply(ax, "x" if is_horizontal else "y", interval_ends.ravel())
    mean = np.where(is_shown, mean, np.nan)
    low, high, paired_low, paired_high = interval_ends.clip(*limits)
    if not is_shown.any():
        set_metric_ticks = ax.set_xticks if is_horizontal else ax.set_yticks
        set_metric_ticks([])

    is_high_worse = direction(metric) <= 0
    worse_limit = limits[1] if is_high_worse else limits[0]
    off_scale_style = _off_scale_style(is_horizontal, is_high_worse)
    line_style: dict[str, Any] = {
        "marker": "o",
        "markevery": None if has_bars else [-1],
        "markersize": 5,
        "linestyle": "" if is_horizontal else "-",
    }

    def plot(along: np.ndarray, values: np.ndarray, **options: Any) -> list[Line2D]:
        return ax.plot(values, along, **options) if is_horizontal else ax.plot(along, values, **options)

    handles: list[Artist] = []
    lines = list(_split_into_lines(table, keys, positions))
    for index, (_, color, rows) in enumerate(lines):
        shift = _dodge(index, len(lines)) if has_bars and not is_horizontal else 0.0
        pen: dict[str, Any] = {"color": color, "transform": _shifted_transform(ax, shift)}
        along = positions[rows]
        handles += plot(along, mean[rows], **line_style, **pen)
        if is_horizontal and len(lines) > 1:
            plot(along, mean[rows], linewidth=0.8, alpha=0.35, **pen)
        if has_bars:
            draw_bars = ax.hlines if is_horizontal else ax.vlines
            draw_bars(along, low[rows], high[rows], linewidth=1, **pen)
            draw_bars(along, paired_low[rows], paired_high[rows], linewidth=5, alpha=0.4, **pen)
        else:
            ax.fill_between(along, low[rows], high[rows], color=color, alpha=0.16, linewidth=0)
        off_scale = along[is_off_scale[rows]]
        if len(off_scale):
            plot(off_scale, np.full(len(off_scale), worse_limit), **pen, **off_scale_style)

    if is_paired and len(lines) == 1 and is_shown.any():
        best_level = np.nanmin(mean) if is_high_worse else np.nanmax(mean)
        draw_level = ax.axvline if is_horizontal else ax.axhline
        draw_level(best_level, color=style.MUTED, linestyle=":", zorder=1)

    names = [line.name for line in lines]
    if not keys:  # the only line needs no entry in the legend
        handles.clear()
        names.clear()
    if is_off_scale.any():
        handles.append(Line2D([], [], color=style.MUTED, **off_scale_style))
        names.append(style.NEVER if isinstance(metric, FirstEpoch) else "off the scale")
    title = ", ".join(style.plain_label(key, _MAX_NAME_LENGTH) for key in keys)
    style.add_legend(ax, handles, names, title)


def _split_into_lines(table: pd.DataFrame, keys: Sequence[str], positions: np.ndarray) -> Iterator[_Line]:
    """Yields a line for each group of `keys`: ascending for one numeric key, else in the table's order."""
    line = codes(table, keys)
    key_values = table[list(keys)].iloc[first_rows(line)]
    numbers = as_numbers(key_values[keys[0]]) if len(keys) == 1 else None
    order = np.arange(len(key_values)) if numbers is None else np.argsort(numbers.to_numpy())
    colors = style.line_colors(len(key_values), ordered=numbers is not None)
    labels_by_key = [style.short_labels(key_values[key], _MAX_NAME_LENGTH) for key in keys]
    for index, color in zip(order, colors, strict=True):
        rows = np.flatnonzero(line == index)
        name = ", ".join(labels[index] for labels in labels_by_key)
        yield _Line(name, color, rows[np.argsort(positions[rows])])


def _off_scale_style(is_horizontal: bool, is_high_worse: bool) -> dict[str, Any]:
    """Returns the style of a triangle that points out of the scale's worse end."""
    towards_low, towards_high = ("<", ">") if is_horizontal else ("v", "^")
    return {"linestyle": "", "marker": towards_high if is_high_worse else towards_low, "clip_on": False}


def _dodge(index: int, n_lines: int) -> float:
    """Returns how many points to the right of its true place a line stands."""
    gap = min(_MAX_GAP, _MAX_SPREAD / n_lines)
    return (index - (n_lines - 1) / 2) * gap


def _shifted_transform(ax: Axes, points: float) -> Transform:
    return ax.transData + ScaledTranslation(points / _POINTS_PER_INCH, 0, ax.figure.dpi_scale_trans)
