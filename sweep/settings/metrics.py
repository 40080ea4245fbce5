"""Each metric declared once: where it applies, its best and worst values, and how it is computed.

The runs table, `rank_by`, intervals, summaries and plots all read `METRICS`. A metric that is a function of
`Sums` needs one entry there and nothing else.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from sweep.settings.registry import CLASSIFICATION, REGRESSION

if TYPE_CHECKING:
    from jaxtyping import Float


@dataclass(frozen=True)
class Sums:
    """What evaluation has summed over some rows, and the means that follow from that.

    A *sample* is one network on one set of rows. Its axes vary with the caller, so a formula may only reduce
    the last axis, which runs over classes or targets. Fields broadcast against each other.
    """

    # The loss, and then either each class's hits, or each target's squared and then its absolute errors.
    terms: Float[np.ndarray, "*sample term"]
    n_rows: Float[np.ndarray, "*sample"]
    class_rows: Float[np.ndarray, "*sample class"]
    target_variance: Float[np.ndarray, "*sample target"]
    target_spread: Float[np.ndarray, "*sample target"]  # what the targets were divided by for training

    @property
    def loss(self) -> Float[np.ndarray, "*sample"]:
        return self.terms[..., 0]

    @property
    def hits(self) -> Float[np.ndarray, "*sample class"]:
        """The rows of each class that were predicted correctly."""
        return self.terms[..., 1:]

    @functools.cached_property
    def class_accuracy(self) -> Float[np.ndarray, "*sample class"]:
        """Each class's accuracy, or NaN for a class without rows."""
        return self.hits / self.class_rows

    @functools.cached_property
    def mean_squared_error(self) -> Float[np.ndarray, "*sample target"]:
        """Each target's mean squared error, in its own units."""
        squared, _ = np.split(self.terms[..., 1:], 2, axis=-1)
        return squared / self.n_rows[..., None] * self.target_spread**2

    @functools.cached_property
    def mean_absolute_error(self) -> Float[np.ndarray, "*sample target"]:
        """Each target's mean absolute error, in its own units."""
        _, absolute = np.split(self.terms[..., 1:], 2, axis=-1)
        return absolute / self.n_rows[..., None] * self.target_spread


@dataclass(frozen=True, kw_only=True)
class Metric:
    """One metric, which gives a column `<split>_<name>` for each split that has rows.

    Attributes:
        problem: The problem that it applies to, or None for both.
        perfect: The best possible value, which is finite. With `worst`, it gives the direction and limits.
        worst: The worst possible value, which a diverged run counts with.
        compute: Its formula, which gives NaN where it is undefined. Only the AUC has none.
        per_output: Its formula for each class or target, which gives columns `<split>_<name>_<output>`.
        effective_rows: Takes the rows of each class, and returns how many independent rows would give an
            accuracy the same variance. By default, that is all rows.
        is_squared: Whether its distance from `perfect` grows with the square of the errors.
        is_binomial: Whether it is a plain share of all rows, so that their number alone gives an interval.
    """

    problem: str | None
    perfect: float
    worst: float
    compute: Callable[[Sums], Float[np.ndarray, "*sample"]] | None
    per_output: Callable[[Sums], Float[np.ndarray, "*sample output"]] | None = None
    effective_rows: Callable[[Float[np.ndarray, "class"]], float] | None = None
    is_squared: bool = False
    is_binomial: bool = False

    @property
    def direction(self) -> int:
        """1 where higher is better, and -1 where lower is."""
        return 1 if self.perfect > self.worst else -1

    @property
    def limits(self) -> tuple[float, float]:
        """The lowest and the highest value that it can take."""
        return min(self.perfect, self.worst), max(self.perfect, self.worst)

    @property
    def is_rate(self) -> bool:
        """Whether it is a share from 0 to 1."""
        return self.limits == (0, 1)


def _balanced_accuracy(sums: Sums) -> Float[np.ndarray, "*sample"]:
    """Averages the accuracies of the classes that have rows."""
    return np.nansum(sums.class_accuracy, axis=-1) / (sums.class_rows > 0).sum(-1)


def _balanced_rows(class_rows: Float[np.ndarray, "class"]) -> float:
    """Counts each class that has rows as if it had the harmonic mean of their sizes."""
    present = class_rows[class_rows > 0]
    return len(present) ** 2 / (1 / present).sum()


def _r2_per_target(sums: Sums) -> Float[np.ndarray, "*sample target"]:
    """Computes the share of each target's variance that is explained, or NaN for a constant target."""
    return np.where(sums.target_variance > 0, 1 - sums.mean_squared_error / sums.target_variance, np.nan)


def _r2(sums: Sums) -> Float[np.ndarray, "*sample"]:
    """Averages R² over the targets that are not constant."""
    varies = sums.target_variance > 0
    return np.where(varies, _r2_per_target(sums), 0).sum(-1) / varies.sum(-1)


LOSS = "loss"
AUC = "auc"

# The order here is that of the columns. Those of single classes, and then the AUC, come last.
METRICS: dict[str, Metric] = {
    LOSS: Metric(
        problem=None,
        perfect=0.0,
        worst=math.inf,
        compute=lambda sums: sums.loss / sums.n_rows,
    ),
    "accuracy": Metric(
        problem=CLASSIFICATION,
        perfect=1.0,
        worst=0.0,
        compute=lambda sums: sums.hits.sum(-1) / sums.n_rows,
        per_output=lambda sums: sums.class_accuracy,
        is_binomial=True,
    ),
    "balanced_accuracy": Metric(
        problem=CLASSIFICATION,
        perfect=1.0,
        worst=0.0,
        compute=_balanced_accuracy,
        effective_rows=_balanced_rows,
    ),
    AUC: Metric(
        problem=CLASSIFICATION,
        perfect=1.0,
        worst=0.0,
        compute=None,  # no sum gives it: where `has_auc` holds, `data/scoring/auc.py` ranks single rows
        effective_rows=lambda class_rows: 3 * class_rows.prod() / class_rows.sum(),
    ),
    "rmse": Metric(
        problem=REGRESSION,
        perfect=0.0,
        worst=math.inf,
        compute=lambda sums: np.sqrt(sums.mean_squared_error.mean(-1)),
        per_output=lambda sums: np.sqrt(sums.mean_squared_error),
    ),
    "mae": Metric(
        problem=REGRESSION,
        perfect=0.0,
        worst=math.inf,
        compute=lambda sums: sums.mean_absolute_error.mean(-1),
        per_output=lambda sums: sums.mean_absolute_error,
    ),
    "r2": Metric(
        problem=REGRESSION,
        perfect=1.0,
        worst=-math.inf,
        compute=_r2,
        per_output=_r2_per_target,
        is_squared=True,
    ),
}

# What ranks cells when neither the user nor `rank_by` names a metric.
DEFAULT_SCORES = {CLASSIFICATION: "accuracy", REGRESSION: "rmse"}
SCORE_OF_BALANCED_CLASSES = "balanced_accuracy"
SCORE_OF_SEVERAL_TARGETS = "r2"  # an error would be decided by the target in the largest unit


def has_auc(is_table: bool, n_classes: int) -> bool:
    """Tells whether runs on such data get an AUC. Only a table's rows are scored one by one."""
    return is_table and n_classes == 2


def metrics_of(problem: str) -> dict[str, Metric]:
    """Returns the metrics that are declared for a problem, in order."""
    return {name: metric for name, metric in METRICS.items() if metric.problem in (None, problem)}


def find_metric(measure: str) -> Metric | None:
    """Finds the declaration behind a measure, such as `rmse` or `accuracy_cat`."""
    if measure in METRICS:
        return METRICS[measure]
    for name in sorted(METRICS, key=len, reverse=True):  # one name may begin with another
        output = measure.removeprefix(f"{name}_")
        if METRICS[name].per_output and output not in (measure, ""):
            return METRICS[name]
    return None
