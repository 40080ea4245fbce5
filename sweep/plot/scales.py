"""Linear or logarithmic, and how far: scales chosen from the values."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis

from sweep.plot.style import short_names
from sweep.stats.scores import direction, is_r2

_LOG_FROM = 8  # the ratio of the largest error to the smallest
_MOST_TICKS = 8


class MetricScale(NamedTuple):
    """Values outside `low` to `high` have diverged or blown up, and would squash the rest."""

    low: float
    high: float
    is_log: bool

    @classmethod
    def of(cls, values: np.ndarray, metric: str, reach: float = 1000) -> MetricScale:
        """The scale ends at `reach` times the median error."""
        kept = values[np.isfinite(values)]
        if len(kept) and direction(metric) < 0 and (positive := kept[kept > 0]).size:
            kept = kept[kept <= reach * np.quantile(positive, 0.5, method="lower")]
        elif is_r2(metric) and (kept >= -1).any():
            kept = kept[kept >= -1]
        if not len(kept):
            return cls(0.0, 1.0, False)
        low, high = kept.min(), kept.max()
        return cls(low, high, bool(direction(metric) < 0 < low and high >= _LOG_FROM * low))

    @classmethod
    def of_each(cls, values: np.ndarray, data: pd.Series | None, metric: str) -> MetricScale:
        """Makes room for the usual values of each data set, since their units may differ."""
        if data is None or data.nunique() < 2:
            return cls.of(values, metric)
        parts = [some for _, some in pd.Series(values).groupby(data.to_numpy())]
        usual = [some[cls.of(some.to_numpy(), metric).holds(some.to_numpy())] for some in parts]
        return cls.of(np.concatenate(usual), metric, reach=np.inf)

    def holds(self, values: np.ndarray) -> np.ndarray:
        return (values >= self.low) & (values <= self.high)

    def apply(self, ax: Axes, axis: str, bounds: np.ndarray) -> tuple[float, float]:
        """Sets the "x" or "y" axis, with room for these ends of intervals unless they reach very far."""
        forward: Callable[..., np.ndarray] = np.log if self.is_log else np.asarray
        back: Callable[..., np.ndarray] = np.exp if self.is_log else np.asarray
        bounds = bounds[np.isfinite(bounds)]
        low, high = forward([self.low, self.high])
        bounds = forward(np.maximum(bounds, self.low / 10) if self.is_log else bounds)
        reach = 1.0 if self.is_log else max(high - low, abs(high)) or 1.0
        low, high = max(bounds.min(initial=low), low - reach), min(bounds.max(initial=high), high + reach)
        margin = 0.06 * (high - low or reach)
        limits = float(back(low - margin)), float(back(high + margin))
        ax.set(**{f"{axis}scale": "log" if self.is_log else "linear", f"{axis}lim": limits})
        if self.is_log:
            log_ticks(ax.xaxis if axis == "x" else ax.yaxis, limits[1] / limits[0])
        return limits


def log_ticks(axis: Axis, ratio: float) -> None:
    axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if ratio < 300 else (1,), numticks=_MOST_TICKS))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_locator(ticker.NullLocator())


def set_x_scale(ax: Axes, values: np.ndarray) -> None:
    """Logarithmic if that spreads these values more evenly. Also near 1, and with a place for 0."""
    distinct = np.unique(values)
    positive = distinct[distinct > 0]
    ratio = positive[-1] / positive[0] if len(positive) and distinct[0] >= 0 else 1
    if ratio >= 4 and (_unevenness(np.log(positive)) < _unevenness(positive) or len(positive) == 2):
        if distinct[0] > 0:
            ax.set_xscale("log")
            log_ticks(ax.xaxis, ratio)
        else:
            ax.set_xscale("symlog", linthresh=positive[0], linscale=max(0.5, np.log10(ratio) / 6))
            ax.xaxis.set_major_formatter("{x:g}")
    elif (
        len(distinct) > 2
        and distinct[0] >= 0.5
        and distinct[-1] < 1
        and 1 - distinct[0] >= 10 * (1 - distinct[-1])
    ):
        ax.set_xscale("logit")
        ax.xaxis.set_major_formatter("{x:g}")
    ax.update_datalim(np.column_stack([distinct, distinct]), updatey=False)
    ax.autoscale(axis="x")
    ax.xaxis.set_minor_locator(ticker.NullLocator())
    texts = short_names(distinct.tolist(), 12) if len(distinct) <= _MOST_TICKS else []
    places = ax.xaxis.get_transform().transform(distinct)
    # About 48 characters fit along the axis.
    if texts and (48 * np.diff(places) >= (1 + max(map(len, texts))) * np.ptp(places)).all():
        ax.set_xticks(distinct, texts)
    elif ax.get_xscale() == "linear" and not (distinct % 1).any():
        ax.xaxis.set_major_locator(ticker.MaxNLocator(_MOST_TICKS, integer=True, steps=[1, 2, 5, 10]))


def _unevenness(points: np.ndarray) -> float:
    return abs((points - points[0]) / (points[-1] - points[0]) - np.linspace(0, 1, len(points))).mean()
