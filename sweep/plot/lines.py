"""An axis's effect, and learning curves."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.transforms import ScaledTranslation

from sweep.errors import InputError
from sweep.plot import style
from sweep.plot.scales import MetricScale, set_x_scale
from sweep.stats.design import Names, as_numbers, axes_of, codes, column_names, count, first_rows
from sweep.stats.effects import Effect, lines_for
from sweep.stats.intervals import quantiles
from sweep.stats.sampling import binned
from sweep.stats.scores import direction, is_diverged, require_one_epoch, scored, values_of
from sweep.stats.tuning import tuned, untuned_axes

MAX_ROWS = 40
_MOST_LINES = 24
_MOST_MARKERS = 20
_ALL = slice(None)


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
    """The metric at each value of an axis: the median over the other axes, with a 95% interval.

    A thick bar is the interval of the paired difference from the best value, laid around the point.
    There is a line for each group of `by`: by default, for each data set and each case that the axis is
    nested in. Of over 40 named values, the best 40 are shown. Sampled numbers are pooled into ranges.
    With `tune`, each value first gets its own best setting of those axes, as in `sweep.compare`.
    """
    runs, metric = scored(runs, metric, best)
    [axis] = column_names(runs, [axis], "axis")
    axes, runs = axes_of(runs) if by is None else [], binned(runs)
    keys = lines_for(runs, axis, axes, metric) if by is None else column_names(runs, by, "by")
    require_one_epoch(runs, [*keys, axis])
    runs = runs[runs[axis].notna()]
    _require_drawable(runs, keys)
    runs = tuned(runs, [*keys, axis], tune, metric).runs
    ax = draw_effect(Effect.of(runs, axis, keys, metric), ax)
    _mention_divergence(ax, runs)
    return ax


def draw_effect(effect: Effect, ax: Axes | None = None) -> Axes:
    table, axis, keys, metric, is_ranking, data = effect
    table = table.assign(rank=data)  # no axis can have this name
    name, ax = style.plain(axis), style.canvas(ax)
    if not is_ranking:
        table = table.drop(columns="paired_margin")
    if (numbers := as_numbers(table[axis])) is not None:
        set_x_scale(ax, numbers.to_numpy())
        _draw(ax, table, keys, numbers.to_numpy(), metric, has_bars=numbers.nunique() <= _MOST_MARKERS)
        ax.set(xlabel=name, ylabel=style.plain(metric))
        return ax
    if (n_values := table[axis].nunique()) > MAX_ROWS:
        leading = (
            (direction(metric) * table["mean"]).groupby(table[axis], sort=False).max().nlargest(MAX_ROWS)
        )
        table, name = table[table[axis].isin(leading.index)], f"{name}: the best {MAX_ROWS} of {n_values:,}"
    row, names = pd.factorize(table[axis])
    line = codes(table, keys)
    _draw(ax, table, keys, row + 0.7 * ((line + 0.5) / (line.max() + 1) - 0.5), metric, is_sideways=True)
    style.rows(ax, style.short_names(names, 26))
    for index in range(1, len(names), 2):
        ax.axhspan(index - 0.5, index + 0.5, color="black", alpha=0.04, linewidth=0)
    ax.set(xlabel=style.plain(metric), ylabel=name)
    return ax


def curves(
    curves: pd.DataFrame,
    by: Names = None,
    metric: str | None = None,
    ax: Axes | None = None,
    *,
    tune: Names = None,
    best: str | None = None,
) -> Axes:
    """Learning curves: the median of each cell's runs, or each group's, in a band that holds the middle half.

    `curves` is from `sweep.load(folder, "curves")`. A diverged run counts as worst from then on.
    With `tune`, each line has its own best setting of those axes, by the last epoch.
    """
    curves, metric = scored(curves, metric, best)
    if "epoch" not in curves:
        raise InputError('curves: these are runs. Load their curves with sweep.load(folder, "curves").')
    tune = column_names(curves, tune, "tune")
    keys = untuned_axes(curves, tune) if by is None else column_names(curves, by, "by")
    _require_drawable(curves, keys)
    if tune:
        last_epochs = curves[curves["epoch"] == curves.groupby("cell_id")["epoch"].transform("max")]
        curves = curves[curves["cell_id"].isin(tuned(last_epochs, keys, tune, metric).runs["cell_id"])]
    point, values = codes(curves, [*keys, "epoch"]), values_of(curves, metric)
    table = curves[[*keys, "epoch"]].iloc[first_rows(point)].reset_index(drop=True)
    table = table.assign(
        n=np.bincount(point),
        mean=quantiles(point, values, 0.5),
        ci_low=quantiles(point, values, 0.25),
        ci_high=quantiles(point, values, 0.75),
    )
    # An epoch that only some of a line's runs recorded would make it jump.
    table = table[table["n"] == table["n"].groupby(codes(table, keys)).transform("max")]
    table = table.iloc[np.lexsort((table["epoch"], codes(table, keys)))]
    last = table["mean"].groupby(codes(table, keys)).transform("last").to_numpy()
    # A line on its way to diverging would squash the rest.
    ends_well = MetricScale.of(last, metric).holds(last)
    epochs, ax = table["epoch"].to_numpy(float), style.canvas(ax)
    set_x_scale(ax, epochs)
    _draw(
        ax,
        table,
        keys,
        epochs,
        metric,
        has_bars=len(np.unique(epochs)) == 1,
        scaled_to=ends_well if ends_well.any() else _ALL,
    )
    ax.set(xlabel="epoch", ylabel=style.plain(metric))
    _mention_divergence(ax, curves)
    return ax


def _mention_divergence(ax: Axes, runs: pd.DataFrame) -> None:
    if is_diverged(runs).all():
        style.remark(ax, "Every run diverged.")


def _require_drawable(runs: pd.DataFrame, keys: Sequence[str]) -> None:
    if runs.empty:
        raise InputError("runs: there are none to draw.")
    if (n_lines := count(runs, keys)) > _MOST_LINES:
        raise InputError(
            f"by: that makes {n_lines:,} lines, and a figure holds {_MOST_LINES}. Pick some runs, or group "
            "them."
        )


class _Line(NamedTuple):
    name: str
    color: Any
    rows: np.ndarray


def _lines(table: pd.DataFrame, keys: Sequence[str], positions: np.ndarray) -> Iterator[_Line]:
    line = codes(table, keys)
    names = table[[*keys]].iloc[first_rows(line)]
    numbers = as_numbers(names[keys[0]]) if len(keys) == 1 else None
    order = np.arange(len(names)) if numbers is None else np.argsort(numbers.to_numpy())
    texts = [style.short_names(names[key], 26) for key in keys]
    for index, color in zip(order, style.colors(len(names), ordered=numbers is not None), strict=True):
        rows = np.flatnonzero(line == index)
        name = ", ".join(column[index] for column in texts)
        yield _Line(name, color, rows[np.argsort(positions[rows])])


def _draw(
    ax: Axes,
    table: pd.DataFrame,
    keys: Sequence[str],
    positions: np.ndarray,
    metric: str,
    *,
    has_bars: bool = True,
    is_sideways: bool = False,
    scaled_to: np.ndarray | slice = _ALL,
) -> None:
    """Lines with their intervals. A value that is off the scale is a triangle at its worse end."""
    mean, low, high = (table[name].to_numpy() for name in ("mean", "ci_low", "ci_high"))
    scale = MetricScale.of_each(mean[scaled_to], table.get("rank"), metric)
    is_shown = scale.holds(mean)
    margin = table["paired_margin"].to_numpy() if "paired_margin" in table else np.nan
    ends = np.where(is_shown, [low, high, mean - margin, mean + margin], np.nan)
    limits = scale.apply(ax, "x" if is_sideways else "y", ends.ravel())
    mean, (low, high, paired_low, paired_high) = np.where(is_shown, mean, np.nan), ends.clip(*limits)
    if not is_shown.any():
        (ax.set_xticks if is_sideways else ax.set_yticks)([])
    is_high_worse = direction(metric) < 0
    off: dict[str, Any] = {
        "linestyle": "",
        "marker": ["v^", "<>"][is_sideways][is_high_worse],
        "clip_on": False,
    }
    xy = slice(None, None, -1 if is_sideways else 1)

    handles: list[Artist] = []
    lines = list(_lines(table, keys, positions))
    for index, (_, color, rows) in enumerate(lines):
        # Lines stand a little apart, so that equal ones do not hide each other.
        shift = (index - (len(lines) - 1) / 2) * min(3, 16 / len(lines)) * (has_bars and not is_sideways)
        pen = {
            "color": color,
            "transform": ax.transData + ScaledTranslation(shift / 72, 0, ax.figure.dpi_scale_trans),
        }
        at = positions[rows]
        line: dict[str, Any] = {
            "marker": "o",
            "markevery": None if has_bars else [-1],
            "markersize": 5,
            "linestyle": "" if is_sideways else "-",
        }
        handles += ax.plot(*(at, mean[rows])[xy], **line | pen)
        if is_sideways and len(lines) > 1:
            ax.plot(mean[rows], at, linewidth=0.8, alpha=0.35, **pen)
        if has_bars:
            bars = ax.hlines if is_sideways else ax.vlines
            bars(at, low[rows], high[rows], linewidth=1, **pen)
            bars(at, paired_low[rows], paired_high[rows], linewidth=5, alpha=0.4, **pen)
        else:
            ax.fill_between(at, low[rows], high[rows], color=color, alpha=0.16, linewidth=0)
        if len(lost := at[~is_shown[rows]]):
            ax.plot(*(lost, np.full(len(lost), limits[is_high_worse]))[xy], **pen, **off)
    if "paired_margin" in table and len(lines) == 1 and is_shown.any():
        level = np.nanmin(mean) if is_high_worse else np.nanmax(mean)
        (ax.axvline if is_sideways else ax.axhline)(level, color=style.MUTED, linestyle=":", zorder=1)
    handles, names = (handles, [line.name for line in lines]) if keys else ([], [])
    if not is_shown.all():
        handles.append(Line2D([], [], color=style.MUTED, **off))
        names.append("off the scale")
    style.legend(ax, handles, names, ", ".join(style.plain(key, 26) for key in keys))
