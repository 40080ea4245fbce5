"""Chooses a figure's scales from its values: linear or logarithmic, their limits and their ticks."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis

from sweep.plot.style import short_labels
from sweep.stats.metric_info import direction, is_unbounded_score

# Ratios of the largest value to the smallest.
_MIN_LOG_RATIO_OF_ERRORS = 8
_MIN_LOG_RATIO_OF_SETTINGS = 4
_MIN_RATIO_FOR_DECADE_TICKS = 300

_LOWEST_R2 = -1
_MARGIN = 0.06  # of the range, at each end
_MAX_TICKS = 8
_AXIS_WIDTH = 48  # about this many characters fit along the x axis


class MetricScale(NamedTuple):
    """The range of a metric that a figure shows.

    Values outside `low` to `high` have diverged or blown up, and would squash the rest.
    """

    low: float
    high: float
    is_log: bool

    @classmethod
    def of(cls, values: np.ndarray, metric: str, max_ratio: float = 1000) -> MetricScale:
        """Fits a scale to the values, leaving out errors of more than `max_ratio` times the median."""
        kept = values[np.isfinite(values)]
        if direction(metric) < 0 and (kept > 0).any():
            median = np.quantile(abs(kept[kept != 0]), 0.5, method="lower")  # an objective may be negative
            kept = kept[kept <= max_ratio * median]
        elif is_unbounded_score(metric) and (kept >= _LOWEST_R2).any():
            kept = kept[kept >= _LOWEST_R2]
        if not len(kept):
            return cls(0.0, 1.0, is_log=False)
        low, high = kept.min(), kept.max()
        is_log = direction(metric) <= 0 and low > 0 and high >= _MIN_LOG_RATIO_OF_ERRORS * low
        return cls(low, high, bool(is_log))

    @classmethod
    def of_data_sets(cls, values: np.ndarray, data_sets: pd.Series | None, metric: str) -> MetricScale:
        """Fits a scale that covers the usual values of every data set, since their units may differ."""
        if data_sets is None or data_sets.nunique() < 2:
            return cls.of(values, metric)
        usual = []
        for _, group in pd.Series(values).groupby(data_sets.to_numpy()):
            own_values = group.to_numpy()
            usual.append(own_values[cls.of(own_values, metric).contains(own_values)])
        return cls.of(np.concatenate(usual), metric, max_ratio=np.inf)

    def contains(self, values: np.ndarray) -> np.ndarray:
        return (values >= self.low) & (values <= self.high)

    def apply(self, ax: Axes, axis: str, interval_ends: np.ndarray) -> tuple[float, float]:
        """Sets the "x" or "y" axis to this scale, and returns its limits.

        The limits widen to take in the ends of intervals, unless those reach very far.
        """
        transform: Callable[..., np.ndarray] = np.log if self.is_log else np.asarray
        inverse: Callable[..., np.ndarray] = np.exp if self.is_log else np.asarray
        low, high = transform([self.low, self.high])
        ends = interval_ends[np.isfinite(interval_ends)]
        if self.is_log:
            ends = np.log(np.maximum(ends, self.low / 10))  # an interval may reach below 0
            max_widening = 1.0
        else:
            max_widening = max(high - low, abs(high)) or 1.0
        low = max(ends.min(initial=low), low - max_widening)
        high = min(ends.max(initial=high), high + max_widening)
        margin = _MARGIN * (high - low or max_widening)
        limits = float(inverse(low - margin)), float(inverse(high + margin))
        ax.set(**{f"{axis}scale": "log" if self.is_log else "linear", f"{axis}lim": limits})
        if self.is_log:
            set_log_ticks(ax.xaxis if axis == "x" else ax.yaxis, limits[1] / limits[0])
        return limits


def set_log_ticks(axis: Axis, ratio: float) -> None:
    """Puts plain numbers on a logarithmic axis whose upper limit is `ratio` times its lower."""
    multiples = (1, 2, 5) if ratio < _MIN_RATIO_FOR_DECADE_TICKS else (1,)
    axis.set_major_locator(ticker.LogLocator(subs=multiples, numticks=_MAX_TICKS))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_locator(ticker.NullLocator())


def set_x_scale(ax: Axes, values: np.ndarray) -> None:
    """Gives the x axis the scale that spreads these values most evenly.

    That is a logarithmic one, with a place for 0 if needed, or a logit one for values that approach 1.
    """
    distinct = np.unique(values)
    positive = distinct[distinct > 0]
    ratio = positive[-1] / positive[0] if len(positive) and distinct[0] >= 0 else 1
    if ratio >= _MIN_LOG_RATIO_OF_SETTINGS and _is_geometric(positive):
        if distinct[0] > 0:
            ax.set_xscale("log")
            set_log_ticks(ax.xaxis, ratio)
        else:
            ax.set_xscale("symlog", linthresh=positive[0], linscale=max(0.5, np.log10(ratio) / 6))
            ax.xaxis.set_major_formatter("{x:g}")
    elif _approaches_one(distinct):
        ax.set_xscale("logit")
        ax.xaxis.set_major_formatter("{x:g}")
    ax.update_datalim(np.column_stack([distinct, distinct]), updatey=False)
    ax.autoscale(axis="x")
    _set_x_ticks(ax, distinct)


def _set_x_ticks(ax: Axes, distinct: np.ndarray) -> None:
    """Puts a tick at each value if their labels fit, and otherwise keeps the ticks of integers whole."""
    ax.xaxis.set_minor_locator(ticker.NullLocator())
    if 0 < len(distinct) <= _MAX_TICKS:
        texts = short_labels(distinct.tolist(), 12)
        label_width = 1 + max(map(len, texts))
        positions = ax.xaxis.get_transform().transform(distinct)
        if (_AXIS_WIDTH * np.diff(positions) >= label_width * np.ptp(positions)).all():
            ax.set_xticks(distinct, texts)
            return
    are_integers = not (distinct % 1).any()
    if ax.get_xscale() == "linear" and are_integers:
        ax.xaxis.set_major_locator(ticker.MaxNLocator(_MAX_TICKS, integer=True, steps=[1, 2, 5, 10]))


def _is_geometric(ascending: np.ndarray) -> bool:
    """Tells whether values are more evenly spaced by their logarithms. Two values count as such."""
    return len(ascending) == 2 or _unevenness(np.log(ascending)) < _unevenness(ascending)


def _approaches_one(ascending: np.ndarray) -> bool:
    """Tells whether values go like 0.9, 0.99, 0.999."""
    if len(ascending) <= 2:
        return False
    lowest, highest = ascending[0], ascending[-1]
    return lowest >= 0.5 and highest < 1 and 1 - lowest >= 10 * (1 - highest)


def _unevenness(ascending: np.ndarray) -> float:
    """Measures how far points lie from even spacing, on average, as a fraction of their range."""
    fractions = (ascending - ascending[0]) / (ascending[-1] - ascending[0])
    return abs(fractions - np.linspace(0, 1, len(ascending))).mean()
