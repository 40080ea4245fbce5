"""Student's t, the sign test and corrections for many tests, for many groups at once."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import bdtr, stdtr, stdtrit

ALPHA = 0.05


class Scores(NamedTuple):
    """Mean values, with the infinite ones of diverged runs kept apart so that the rest still count."""

    finite: np.ndarray
    infinite: np.ndarray  # the share of infinite values, with their sign

    @classmethod
    def of(cls, values: np.ndarray) -> Scores:
        is_infinite = np.isinf(values)
        return cls(np.where(is_infinite, 0, values), np.where(is_infinite, np.sign(values), 0))

    def take(self, rows: np.ndarray) -> Scores:
        return Scores(self.finite[rows], self.infinite[rows])

    def averaged(self, group: np.ndarray) -> Scores:
        return Scores(means(group, self.finite), means(group, self.infinite))

    def minus(self, other: Scores) -> np.ndarray:
        """The side that diverged more often loses infinitely. Equal shares cancel; NaN if all do."""
        with np.errstate(all="ignore"):
            finite = (self.finite - other.finite) / (1 - abs(self.infinite))
        return Scores(finite, self.infinite - other.infinite).values()

    def values(self) -> np.ndarray:
        return np.where(abs(self.infinite) > 1e-12, np.copysign(np.inf, self.infinite), self.finite)


class Estimate(NamedTuple):
    """Each group's mean and its standard error. There is none from one value, or where one is infinite."""

    n: np.ndarray
    mean: np.ndarray
    error: np.ndarray
    degrees: np.ndarray  # of freedom
    by_sign: np.ndarray  # the sign test's p-value, which stands in where the mean is infinite

    def margin(self, alpha: float = ALPHA) -> np.ndarray:
        """Returns half the width of the t interval."""
        return stdtrit(self.degrees, 1 - alpha / 2) * self.error

    def p_value(self) -> np.ndarray:
        """Tests, on both sides, that the mean is 0."""
        with np.errstate(all="ignore"):
            ratio = np.where((self.mean == 0) & (self.error == 0), 0, self.mean / self.error)
        return np.where(np.isfinite(self.mean), 2 * stdtr(self.degrees, -abs(ratio)), self.by_sign)


def estimate(group: np.ndarray, values: np.ndarray, size: int) -> Estimate:
    """Estimates the mean of each of `size` groups from independent values."""
    n, mean = np.bincount(group, minlength=size), means(group, values, size)
    with np.errstate(all="ignore"):
        error = deviations(group, values, size) / np.sqrt(n)
    above, below, net = (
        np.bincount(group, weights, size).astype(int)
        for weights in (values > 0, values < 0, Scores.of(values).infinite)
    )
    # Only signs that agree with the mean are evidence for it.
    against = np.select([net > 0, net < 0], [below, above], np.minimum(above, below))
    by_sign = np.where(n < 2, np.nan, np.minimum(1, 2 * bdtr(against, above + below, 0.5)))
    return Estimate(n, np.where(net != 0, np.copysign(np.inf, net), mean), error, n - 1.0, by_sign)


def wilson_interval(share: np.ndarray, pull: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Computes Wilson's interval for a proportion. `pull` is the squared quantile over the trials."""
    centre = (share + pull / 2) / (1 + pull)
    with np.errstate(invalid="ignore"):
        margin = np.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    return centre - margin, centre + margin


def mean_interval(values: np.ndarray, alpha: float = ALPHA) -> tuple[float, float, float]:
    """The mean of one sample and its t interval."""
    found = estimate(np.zeros(len(values), int), values, 1)
    mean, margin = found.mean[0], found.margin(alpha)[0]
    return mean, mean - margin, mean + margin


def median_interval(values: np.ndarray, alpha: float = ALPHA) -> tuple[float, float, float]:
    """The median and the sign test's interval for it (from 6 values), defined for infinite ones too."""
    ranked, n = np.sort(values), len(values)
    dropped = (bdtr(np.arange(n), n, 0.5) <= alpha / 2).sum() - 1
    low, high = (ranked[dropped], ranked[-1 - dropped]) if dropped >= 0 else (np.nan, np.nan)
    return quantiles(np.zeros(n, int), ranked, 0.5)[0], low, high


def holm(p_values: np.ndarray) -> np.ndarray:
    """Holm's correction, which bounds the chance of any false finding. NaN stands for no test."""
    ranked = pd.Series(p_values).dropna().sort_values()
    scaled = (ranked * np.arange(len(ranked), 0, -1)).cummax()
    return scaled.clip(upper=1).reindex(range(len(p_values))).to_numpy()


def benjamini_hochberg(p_values: np.ndarray, family: np.ndarray) -> np.ndarray:
    """The correction that bounds the share of false findings in each family. NaN stands for no test."""
    ranked = pd.Series(p_values).dropna().sort_values(ascending=False)
    families = ranked.groupby(family[ranked.index])
    scaled = ranked * families.transform("size") / (families.cumcount(ascending=False) + 1)
    return scaled.groupby(family[ranked.index]).cummin().reindex(range(len(p_values))).to_numpy()


def means(group: np.ndarray, values: np.ndarray, size: int = 0) -> np.ndarray:
    """Averages each group's values, or each column of them."""
    if values.ndim > 1:
        columns = [means(group, column, size) for column in values.T]
        return np.reshape(columns, (values.shape[1], max(size, group.max(initial=-1) + 1))).T
    with np.errstate(invalid="ignore"):
        return np.bincount(group, values, size) / np.bincount(group, minlength=size)


def deviations(group: np.ndarray, values: np.ndarray, size: int = 0) -> np.ndarray:
    """NaN for a single value, and where one is infinite."""
    with np.errstate(invalid="ignore", over="ignore"):
        squares = np.bincount(group, (values - means(group, values)[group]) ** 2, size)
        return np.sqrt(squares / np.maximum(np.bincount(group, minlength=size) - 1, 0))


def quantiles(group: np.ndarray, values: np.ndarray, share: float) -> np.ndarray:
    """The midpoint of the two nearest values, which unlike interpolation is defined for infinite ones."""
    below, above = nearest_to_quantile(group, values, share)
    with np.errstate(invalid="ignore"):
        return (values[below] + values[above]) / 2


def nearest_to_quantile(group: np.ndarray, values: np.ndarray, share: float) -> tuple[np.ndarray, np.ndarray]:
    """Finds where each group has the values just below and just above its quantile."""
    n, order = np.bincount(group), np.lexsort((values, group))
    position = n.cumsum() - n + share * (n - 1)
    return order[np.floor(position).astype(int)], order[np.ceil(position).astype(int)]


def maxima(group: np.ndarray, values: np.ndarray, size: int) -> np.ndarray:
    """Finds each group's largest value, passing over NaN."""
    found = np.full(size, np.nan)
    np.fmax.at(found, group, values.astype(float))
    return found
