"""What a metric's column name says of it: its split, its direction, and its best and worst values.

All of it follows from the declarations in `settings/metrics.py`, or from the direction that the user gave.
"""

import math

import numpy as np

from sweep.settings.columns import HELD_OUT, is_metric
from sweep.settings.metrics import METRICS, Metric, find_metric

EPOCH = "epoch"
FIRST_EPOCH = "first_epoch"  # the key of `attrs` under which `sweep.first_epoch` describes its result


class UserMetric(str):
    """The name of a column that has no declaration, with the direction that the user gave."""

    sign: int  # 0 where none was given


class ExtraMetric(UserMetric):
    """A column from the grid's `metrics`. It needs no direction to be looked at."""


class FirstEpoch(UserMetric):
    """The column of `sweep.first_epoch`, in which a null means never."""

    condition: str
    rows: str  # the split that the condition reads, if known


def as_first_epoch(column: str, sign: int, condition: str = "", split: str = "") -> FirstEpoch:
    metric = FirstEpoch(column)
    metric.sign = sign
    metric.condition = condition
    metric.rows = split
    return metric


# What stands in for the declaration of a column that has none, by its direction.
_UNDECLARED = {
    1: Metric(problem=None, perfect=0.0, worst=-math.inf, compute=None),
    -1: Metric(problem=None, perfect=0.0, worst=math.inf, compute=None),
    0: Metric(problem=None, perfect=0.0, worst=math.nan, compute=None),
}


def split_of(metric: str) -> str:
    """Names the rows that a metric is on. It is empty for a column whose name does not say."""
    if isinstance(metric, FirstEpoch):
        return metric.rows
    return metric.partition("_")[0] if is_metric(metric) else ""


def measure_of(metric: str) -> str:
    """Returns a metric's name without its split: `rmse` for `test_rmse` or `val_heldout_rmse`."""
    if metric.startswith(HELD_OUT):
        return metric.removeprefix(HELD_OUT)
    return metric.partition("_")[2]


def on_split(split: str, metric: str) -> str:
    """Names the same measure on another split."""
    return f"{split}_{measure_of(metric)}"


def is_declared(metric: str) -> bool:
    """Tells whether a column has the name of a declared metric on some split."""
    return is_metric(metric) and find_metric(measure_of(metric)) is not None


def declaration_of(metric: str) -> Metric:
    """Returns a metric's declaration.

    A user's own metric gets one with the given direction, and any other unknown name that of an error.
    """
    if isinstance(metric, UserMetric):
        return _UNDECLARED[metric.sign]
    return find_metric(measure_of(metric)) or _UNDECLARED[-1]


def direction(metric: str) -> int:
    """Returns 1 where higher is better, -1 where lower is, and 0 where neither is."""
    return metric.sign if isinstance(metric, UserMetric) else declaration_of(metric).direction


def needs_no_rows(metric: str) -> bool:
    """Tells an extra metric of the weights alone, such as `weight_norm`."""
    return isinstance(metric, ExtraMetric) and not split_of(metric)


def title_of(metric: str) -> str:
    """Names a metric for a reader."""
    if isinstance(metric, FirstEpoch) and metric.condition:
        return f"first epoch with {metric.condition}"
    return metric


def is_rate(metric: str) -> bool:
    """Tells whether a metric is a share from 0 to 1."""
    return declaration_of(metric).is_rate


def is_error(metric: str) -> bool:
    """Tells whether lower is better and nothing is worst, as with the RMSE."""
    return declaration_of(metric).worst == math.inf


def is_unbounded_score(metric: str) -> bool:
    """Tells whether higher is better up to a perfect score and nothing is worst, as with R²."""
    return not isinstance(metric, UserMetric) and declaration_of(metric).worst == -math.inf


def is_binomial(metric: str) -> bool:
    """Tells whether a metric is a plain share of all its split's rows, which that of one class is not."""
    return measure_of(metric) in METRICS and declaration_of(metric).is_binomial


def shortfall(metric: str, values: np.ndarray) -> np.ndarray:
    """Measures how far values are from a perfect score. Differences are relative to this."""
    return abs(declaration_of(metric).perfect - values)


def error_size(metric: str, values: np.ndarray) -> np.ndarray:
    """Measures the shortfall on a scale that doubles when a network's errors double."""
    distance = shortfall(metric, values)
    return np.sqrt(distance) if declaration_of(metric).is_squared else distance
