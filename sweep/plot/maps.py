"""A heat map of two axes."""

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import LogNorm, Normalize, to_rgba
from matplotlib.patches import Patch

from sweep.errors import InputError
from sweep.plot import style
from sweep.plot.scales import MetricScale, as_numbers, in_order, log_ticks
from sweep.stats.design import column_names
from sweep.stats.effects import effects
from sweep.stats.scores import direction, require_one_epoch, scored

MAX_SIDE = 512
_MOST_WRITTEN = (24, 8)  # rows and columns up to which each value is written out


def heatmap(runs: pd.DataFrame, x: str, y: str, metric: str | None = None, ax: Axes | None = None) -> Axes:
    """The metric for each pair of values: the median over the other axes, averaged over seeds.

    Brighter is better. Along an axis of over 512 values, neighbours are pooled.
    """
    runs, metric = scored(runs, metric)
    if len(column_names(runs, [x, y], "x and y")) < 2 or runs.empty:
        raise InputError("x and y: a heat map needs runs, and two different columns.")
    require_one_epoch(runs, [x, y])
    (column, x_names), (row, y_names) = _positions(runs[x]), _positions(runs[y])
    table = effects(runs.assign(cell_id=row * len(x_names) + column), ["cell_id"], metric)
    values, n, n_diverged = np.full((3, len(y_names), len(x_names)), np.nan)
    for image, name in [(values, "mean"), (n, "n"), (n_diverged, "n_diverged")]:
        image.flat[table["cell_id"].to_numpy()] = table[name].to_numpy()
    is_lost = np.isinf(values) | (2 * n_diverged >= n)
    shown = np.where(is_lost, np.nan, values)

    ax, scale = style.canvas(ax), MetricScale.of(shown, metric, reach=30)
    is_high_better = direction(metric) > 0
    colormap = mpl.colormaps["viridis" if is_high_better else "viridis_r"]
    norm = (LogNorm if scale.is_log else Normalize)(scale.low, scale.high)
    drawn = ax.imshow(shown, colormap, norm, aspect="auto", interpolation="nearest", origin="lower")
    if is_lost.any():
        red = is_lost[..., None] * np.array(to_rgba(style.DIVERGED))
        ax.imshow(red, aspect="auto", interpolation="nearest", origin="lower")
        style.legend(ax, [Patch(color=style.DIVERGED)], ["half or more diverged, for at least one seed"])
    is_cut = not scale.holds(shown[np.isfinite(shown)]).all()
    extend = "neither" if not is_cut else "min" if is_high_better else "max"
    bar = ax.figure.colorbar(drawn, ax=ax, label=style.plain(metric), extend=extend, aspect=30)
    if scale.is_log:
        log_ticks(bar.ax.yaxis, scale.high / scale.low)

    if len(y_names) <= _MOST_WRITTEN[0] and len(x_names) <= _MOST_WRITTEN[1]:
        for at in zip(*np.nonzero(n > 0), strict=True):
            text = [] if is_lost[at] else [f"{values[at]:#.3g}".removesuffix(".")]
            text += [f"{n_diverged[at]:.0f} div."] if n_diverged[at] else []
            is_light = not is_lost[at] and np.mean(drawn.to_rgba(values[at])[:2]) > 0.42
            ink = "black" if is_light else "white"
            ax.text(
                at[1],
                at[0],
                "\n".join(text),
                color=ink,
                ha="center",
                va="center",
                fontsize="small" if len(x_names) < 6 else "x-small",
            )
    _name_ticks(ax.xaxis, x_names, 16)
    _name_ticks(ax.yaxis, y_names, 24)
    if sum(len(tick.get_text()) + 2 for tick in ax.get_xticklabels()) > 36:
        for tick in ax.get_xticklabels():
            tick.set(rotation=45, ha="right", rotation_mode="anchor")
    if as_numbers(runs[y].drop_duplicates()) is None:
        ax.invert_yaxis()
    ax.set(xlabel=style.plain(x), ylabel=style.plain(y))
    ax.grid(False)
    return ax


def _positions(values: pd.Series) -> tuple[np.ndarray, list[object]]:
    """Each run's place along one side, and the first value of each place."""
    names = in_order(values)
    width = -(-len(names) // MAX_SIDE)
    code, distinct = pd.factorize(values, use_na_sentinel=False)
    place = pd.Index(names, dtype=values.dtype).get_indexer(distinct)[code]
    return place // width, names[::width]


def _name_ticks(axis: Axis, names: list[object], most: int) -> None:
    places = (
        range(len(names)) if len(names) <= most else np.linspace(0, len(names) - 1, 9).round().astype(int)
    )
    shown = np.array([style.plain(name, 22) for name in names])
    axis.set_ticks(places, shown[places])
