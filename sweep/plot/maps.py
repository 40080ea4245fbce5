"""A heat map of two axes."""

from typing import NamedTuple

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import LogNorm, Normalize, to_rgb
from matplotlib.patches import Patch

from sweep.errors import InputError
from sweep.plot import style
from sweep.plot.scales import MetricScale, log_ticks
from sweep.stats.design import Names, as_numbers, codes, column_names, first_rows, nesting, varying
from sweep.stats.effects import effects
from sweep.stats.sampling import binned
from sweep.stats.scores import direction, require_one_epoch, scored
from sweep.stats.tuning import tuned

MAX_SIDE = 512
_MOST_WRITTEN = (24, 8)  # rows and columns up to which each value is written out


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
    """The metric for each pair of values: the median over the other axes, averaged over seeds.

    Brighter is better. Along an axis of over 512 values, neighbours are pooled, as sampled numbers are.
    With `tune`, each pair first gets its own best setting of those axes.
    """
    runs, metric = scored(runs, metric, best)
    if len(column_names(runs, [x, y], "x and y")) < 2 or runs.empty:
        raise InputError("x and y: a heat map needs runs, and two different columns.")
    require_one_epoch(runs, [x, y])
    runs = tuned(binned(runs), [x, y], tune, metric).runs
    across, down = (_Side.of(runs, name, other) for name, other in [(x, y), (y, x)])
    table = effects(runs.assign(rank=down.place * len(across.names) + across.place), ["rank"], metric)
    values, n, n_diverged = np.full((3, len(down.names), len(across.names)), np.nan)
    for image, name in [(values, "mean"), (n, "n"), (n_diverged, "n_diverged")]:
        image.flat[table["rank"].to_numpy()] = table[name].to_numpy()
    is_lost = np.isinf(values) | (2 * n_diverged >= n)
    shown, redness = np.where(is_lost, np.nan, values), np.where(is_lost, 0.3 + 0.7 * n_diverged / n, 0)

    ax, scale = style.canvas(ax), MetricScale.of(shown, metric, reach=30)
    is_high_better = direction(metric) > 0
    colormap = mpl.colormaps["viridis" if is_high_better else "viridis_r"]
    norm = (LogNorm if scale.is_log else Normalize)(scale.low, scale.high)
    drawn = ax.imshow(shown, colormap, norm, aspect="auto", interpolation="nearest", origin="lower")
    if is_lost.any():
        red = np.dstack([np.full((*shown.shape, 3), to_rgb(style.DIVERGED)), redness])
        ax.imshow(red, aspect="auto", interpolation="nearest", origin="lower")
        style.legend(ax, [Patch(color=style.DIVERGED)], ["diverged; darker where more runs did"])
    is_cut = not scale.holds(shown[np.isfinite(shown)]).all()
    extend = "neither" if not is_cut else "min" if is_high_better else "max"
    if np.isfinite(shown).any():
        bar = ax.figure.colorbar(drawn, ax=ax, label=style.plain(metric), extend=extend, aspect=30)
        if scale.is_log:
            log_ticks(bar.ax.yaxis, scale.high / scale.low)

    if len(down.names) <= _MOST_WRITTEN[0] and len(across.names) <= _MOST_WRITTEN[1]:
        for at in zip(*np.nonzero(n > 0), strict=True):
            text = [] if is_lost[at] else [f"{values[at]:#.3g}".removesuffix(".")]
            text += [f"{n_diverged[at]:.0f} div."] if n_diverged[at] else []
            is_light = redness[at] < 0.7 if is_lost[at] else np.mean(drawn.to_rgba(values[at])[:2]) > 0.42
            ink = "black" if is_light else "white"
            ax.text(
                at[1],
                at[0],
                "\n".join(text),
                color=ink,
                ha="center",
                va="center",
                fontsize="small" if len(across.names) < 6 else "x-small",
            )
    _name_ticks(ax.xaxis, across.names, 16)
    _name_ticks(ax.yaxis, down.names, 24)
    if sum(len(tick.get_text()) + 2 for tick in ax.get_xticklabels()) > 36:
        for tick in ax.get_xticklabels():
            tick.set(rotation=45, ha="right", rotation_mode="anchor")
    if not down.is_numeric:
        ax.invert_yaxis()
    ax.set(xlabel=across.title, ylabel=down.title)
    ax.grid(False)
    return ax


class _Side(NamedTuple):
    place: np.ndarray  # of each run
    names: list[str]  # of each place
    title: str
    is_numeric: bool

    @classmethod
    def of(cls, runs: pd.DataFrame, axis: str, other: str) -> _Side:
        """Numbers ascend, and names keep the grid's order. A nested axis is shown within its cases."""
        above = varying(runs, [name for name in nesting(runs).get(axis, []) if name != other])
        code = codes(runs, [*above, axis])
        distinct = runs[[*above, axis]].iloc[first_rows(code)]
        numbers = as_numbers(distinct[axis])
        order = np.lexsort((np.arange(len(distinct)) if numbers is None else numbers, codes(distinct, above)))
        width = -(-len(order) // MAX_SIDE)
        texts = [style.short_names(distinct[name].iloc[order[::width]], 22) for name in distinct]
        names, title = [*map(", ".join, zip(*texts, strict=True))], ", ".join(map(style.plain, distinct))
        return cls(np.argsort(order)[code] // width, names, title, numbers is not None and not above)


def _name_ticks(axis: Axis, names: list[str], most: int) -> None:
    places = (
        range(len(names)) if len(names) <= most else np.linspace(0, len(names) - 1, 9).round().astype(int)
    )
    axis.set_ticks(places, [names[place] for place in places])
