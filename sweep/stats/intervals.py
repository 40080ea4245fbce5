"""Student's t, the sign test and corrections for many tests, for many groups at once."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import bdtr, stdtr, stdtrit

ALPHA = 0.05

_ROUNDING_ERROR = 1e-12  # in a difference between two shares of infinite values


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

    def average(self, group: np.ndarray) -> Scores:
        """Averages within each group."""
        return Scores(means(group, self.finite), means(group, self.infinite))

    def minus(self, other: Scores) -> np.ndarray:
        """Subtracts other scores, where the side that diverged more often loses infinitely.

        Equal shares of diverged runs cancel. If all runs on both sides diverged, the result is NaN.
        """
        with np.errstate(all="ignore"):
            finite = (self.finite - other.finite) / (1 - abs(self.infinite))
        return Scores(finite, self.infinite - other.infinite).values()

    def values(self) -> np.ndarray:
        """Returns plain numbers, which are infinite wherever any share is."""
        is_infinite = abs(self.infinite) > _ROUNDING_ERROR
        return np.where(is_infinite, np.copysign(np.inf, self.infinite), self.finite)


class Estimate(NamedTuple):
    """Each group's mean and its standard error. There is none from one value, or where one is infinite."""

    n: np.ndarray
    mean: np.ndarray
    error: np.ndarray
    degrees: np.ndarray  # of freedom
    sign_test: np.ndarray  # its p-value, which stands in where the mean is infinite

    def margin(self, alpha: float = ALPHA) -> np.ndarray:
        """Returns half the width of the t interval."""
        return stdtrit(self.degrees, 1 - alpha / 2) * self.error

    def p_value(self) -> np.ndarray:
        """Tests, on both sides, that the mean is 0."""
        with np.errstate(all="ignore"):
            t = np.where((self.mean == 0) & (self.error == 0), 0, self.mean / self.error)
        return np.where(np.isfinite(self.mean), 2 * stdtr(self.degrees, -abs(t)), self.sign_test)


def estimate(group: np.ndarray, values: np.ndarray, size: int) -> Estimate:
    """Estimates the mean of each of `size` groups from independent values."""
    n = np.bincount(group, minlength=size)
    net_infinite = np.bincount(group, Scores.of(values).infinite, size).astype(int)
    mean = np.where(net_infinite != 0, np.copysign(np.inf, net_infinite), means(group, values, size))
    with np.errstate(all="ignore"):
        error = standard_deviations(group, values, size) / np.sqrt(n)

    n_above = np.bincount(group, values > 0, size).astype(int)
    n_below = np.bincount(group, values < 0, size).astype(int)
    # Only signs that agree with the mean are evidence for it.
    n_against = np.select(
        [net_infinite > 0, net_infinite < 0], [n_below, n_above], np.minimum(n_above, n_below)
    )
    sign_test = np.minimum(1, 2 * bdtr(n_against, n_above + n_below, 0.5))
    return Estimate(n, mean, error, n - 1.0, np.where(n < 2, np.nan, sign_test))


def wilson_interval(share: np.ndarray, z2_per_trial: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Computes Wilson's interval for a proportion, given the squared normal quantile over the trials."""
    centre = (share + z2_per_trial / 2) / (1 + z2_per_trial)
    with np.errstate(invalid="ignore"):
        margin = np.sqrt(z2_per_trial * share * (1 - share) + z2_per_trial**2 / 4) / (1 + z2_per_trial)
    return centre - margin, centre + margin


def mean_interval(values: np.ndarray, alpha: float = ALPHA) -> tuple[float, float, float]:
    """Returns the mean of one sample and the ends of its t interval."""
    result = estimate(np.zeros(len(values), int), values, 1)
    mean = result.mean[0]
    margin = result.margin(alpha)[0]
    return mean, mean - margin, mean + margin


def median_interval(values: np.ndarray, alpha: float = ALPHA) -> tuple[float, float, float]:
    """Returns the median of one sample and the ends of the sign test's interval for it.

    A 95% interval needs 6 values. It is defined for infinite ones too.
    """
    ranked = np.sort(values)
    n = len(values)
    median = quantiles(np.zeros(n, int), ranked, 0.5)[0]
    n_dropped = (bdtr(np.arange(n), n, 0.5) <= alpha / 2).sum() - 1  # at each end
    if n_dropped < 0:
        return median, np.nan, np.nan
    return median, ranked[n_dropped], ranked[-1 - n_dropped]


def holm(p_values: np.ndarray) -> np.ndarray:
    """Applies Holm's correction, which bounds the chance of any false finding. NaN stands for no test."""
    ranked = pd.Series(p_values).dropna().sort_values()
    scaled = (ranked * np.arange(len(ranked), 0, -1)).cummax()
    return scaled.clip(upper=1).reindex(range(len(p_values))).to_numpy()


def benjamini_hochberg(p_values: np.ndarray, family: np.ndarray) -> np.ndarray:
    """Applies the correction that bounds the share of false findings in each family. NaN is no test."""
    ranked = pd.Series(p_values).dropna().sort_values(ascending=False)
    families = ranked.groupby(family[ranked.index])
    scaled = ranked * families.transform("size") / (families.cumcount(ascending=False) + 1)
    return scaled.groupby(family[ranked.index]).cummin().reindex(range(len(p_values))).to_numpy()


def means(group: np.ndarray, values: np.ndarray, size: int = 0) -> np.ndarray:
    """Averages each group's values, or each column of them. The result has at least `size` groups."""
    if values.ndim > 1:
        n_groups = max(size, group.max(initial=-1) + 1)
        columns = [means(group, column, size) for column in values.T]
        return np.reshape(columns, (values.shape[1], n_groups)).T
    with np.errstate(invalid="ignore"):
        return np.bincount(group, values, size) / np.bincount(group, minlength=size)


def standard_deviations(group: np.ndarray, values: np.ndarray, size: int = 0) -> np.ndarray:
    """Computes each group's sample standard deviation: NaN for a single value, or where one is infinite."""
    with np.errstate(invalid="ignore", over="ignore"):
        squares = np.bincount(group, (values - means(group, values)[group]) ** 2, size)
        return np.sqrt(squares / np.maximum(np.bincount(group, minlength=size) - 1, 0))


def quantiles(group: np.ndarray, values: np.ndarray, share: float) -> np.ndarray:
    """Computes each group's quantile as the midpoint of the two nearest values.

    Unlike interpolation, that is defined for infinite values.
    """
    below, above = nearest_to_quantile(group, values, share)
    with np.errstate(invalid="ignore"):
        return (values[below] + values[above]) / 2


def nearest_to_quantile(group: np.ndarray, values: np.ndarray, share: float) -> tuple[np.ndarray, np.ndarray]:
    """Finds where each group has the values just below and just above its quantile."""
    n = np.bincount(group)
    order = np.lexsort((values, group))
    starts = n.cumsum() - n
    position = starts + share * (n - 1)
    return order[np.floor(position).astype(int)], order[np.ceil(position).astype(int)]


def interquartile_means(group: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Averages each group's values without their lowest and their highest quarter."""
    n = np.bincount(group)
    order = np.lexsort((values, group))
    sorted_group = group[order]
    starts = n.cumsum() - n
    rank = np.arange(len(values)) - starts[sorted_group]
    group_size = n[sorted_group]
    is_middle = (rank >= group_size // 4) & (rank < group_size - group_size // 4)
    return means(sorted_group[is_middle], values[order][is_middle])


def maxima(group: np.ndarray, values: np.ndarray, size: int) -> np.ndarray:
    """Finds each group's largest value, passing over NaN."""
    largest = np.full(size, np.nan)
    np.fmax.at(largest, group, values.astype(float))
    return largest
