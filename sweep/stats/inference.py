"""Means and paired differences with their 95% intervals, on one data set or pooled over several."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from sweep.stats.design import combine_codes, first_rows
from sweep.stats.intervals import ALPHA, Estimate, estimate, wilson_interval
from sweep.stats.metric_info import declaration_of, direction, is_error, is_rate, shortfall
from sweep.stats.samples import TINY, Sample
from sweep.stats.uncertainty import Scope, Uncertainty
from sweep.stats.variation import Variation, estimate_variation

_MAX_RELATIVE_DIFFERENCE = 2  # a difference over the mean of its two sides cannot be larger


class Interval(NamedTuple):
    """Each group's mean with its 95% interval."""

    n: np.ndarray  # seeds, splits or data sets
    scope: np.ndarray
    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray


class Difference(NamedTuple):
    """Each group's paired difference, which is relative where it spans several data sets.

    The last two fields have an entry per unit instead: a seed, a split or a data set.
    """

    interval: Interval
    p_value: np.ndarray
    p_of_rows: np.ndarray  # that these very networks are equal on new rows. NaN without blocks of rows
    side_means: list[np.ndarray]  # of the values and of their baselines. NaN over several data sets
    unit_group: np.ndarray
    unit_differences: np.ndarray


def differs_by_factors(metric: str, sample: Sample) -> bool:
    """Tells an error without negative values, which is best compared and pooled as a logarithm."""
    return is_error(metric) and bool((sample.scores.finite >= 0).all())


def estimate_means(uncertainty: Uncertainty, sample: Sample, size: int) -> Interval:
    """Estimates each group's mean. Over data sets, that of an error is geometric and has no interval."""
    strata = _Strata.of(sample, size)
    variation = estimate_variation(uncertainty, len(strata.group), sample._replace(group=strata.of_entry))
    stratum_means = variation.total.mean
    low, high = _interval_ends(uncertainty, variation)
    by_stratum = Interval(variation.total.n, variation.scope, stratum_means, low, high)
    result = Interval(*map(strata.to_groups, by_stratum))
    if strata.is_pooled.any():
        if differs_by_factors(uncertainty.metric, sample):
            pooled = estimate(strata.group, np.log(np.maximum(stratum_means, TINY)), size)
            mean = np.exp(pooled.mean)
            margin = np.full(size, np.nan)  # an interval would show only how the data sets' units differ
        else:
            pooled = strata.pool(uncertainty, stratum_means, np.ones(len(stratum_means)), sample)
            mean = pooled.mean
            margin = pooled.margin()
        result = strata.replace_pooled(result, pooled.n, mean, mean - margin, mean + margin)
    limits = uncertainty.limits
    return result._replace(low=result.low.clip(*limits), high=result.high.clip(*limits))


def estimate_differences(
    uncertainty: Uncertainty, sample: Sample, baseline: Sample, size: int, *, are_relative: bool = False
) -> Difference:
    """Estimates each group's mean difference from the paired entries of `baseline`.

    Over several data sets, each one's difference is divided by its two sides' mean shortfall, unless the
    values `are_relative` already, as logarithms are.
    """
    strata = _Strata.of(sample, size)
    stratified = sample._replace(group=strata.of_entry)
    variation = estimate_variation(uncertainty, len(strata.group), stratified, baseline)
    differences = variation.total.mean
    margin = variation.total.margin()
    by_stratum = Interval(
        variation.total.n, variation.scope, differences, differences - margin, differences + margin
    )
    interval = Interval(*map(strata.to_groups, by_stratum))
    p_value = strata.to_groups(variation.total.p_value())
    unit_group = strata.group[variation.unit_group]
    unit_differences = variation.unit_values

    if strata.is_pooled.any():
        scale = np.ones(len(differences)) if are_relative else _mean_shortfall(uncertainty.metric, variation)
        relative = differences / scale
        pooled = strata.pool(uncertainty, relative, scale, sample, baseline)
        margin = pooled.margin()
        limit = _MAX_RELATIVE_DIFFERENCE
        low, high = np.clip([pooled.mean - margin, pooled.mean + margin], -limit, limit)
        interval = strata.replace_pooled(interval, pooled.n, pooled.mean, low, high)
        p_value = np.where(strata.is_pooled, pooled.p_value(), p_value)
        # In a pooled group, data sets take the place of seeds or splits as the units.
        stays_unit = ~strata.is_pooled[unit_group]
        becomes_unit = strata.is_pooled[strata.group] & ~np.isnan(differences)
        unit_group = np.concatenate([unit_group[stays_unit], strata.group[becomes_unit]])
        unit_differences = np.concatenate([unit_differences[stays_unit], relative[becomes_unit]])

    def unless_pooled(values: np.ndarray) -> np.ndarray:
        return np.where(strata.is_pooled, np.nan, strata.to_groups(values))

    p_of_rows = unless_pooled(variation.of_rows.p_value())
    side_means = [unless_pooled(means) for means in variation.side_means]
    return Difference(interval, p_value, p_of_rows, side_means, unit_group, unit_differences)


class _Strata(NamedTuple):
    """Divides a sample's groups by data set. A stratum is one group on one data set."""

    of_entry: np.ndarray  # the stratum of each of the sample's entries
    group: np.ndarray  # of each stratum
    is_pooled: np.ndarray  # whether each group has several

    @classmethod
    def of(cls, sample: Sample, size: int) -> _Strata:
        stratum = combine_codes(sample.group, sample.data)
        group = sample.group[first_rows(stratum)]
        return cls(stratum, group, np.bincount(group, minlength=size) > 1)

    def to_groups(self, values: np.ndarray) -> np.ndarray:
        """Gives each group the value of one of its strata. Without any, it gets NaN, or 0 for a count."""
        missing = np.nan if values.dtype.kind == "f" else 0
        by_group = np.full(len(self.is_pooled), missing, values.dtype)
        by_group[self.group] = values
        return by_group

    def pool(
        self, uncertainty: Uncertainty, values: np.ndarray, scale: np.ndarray, *samples: Sample
    ) -> Estimate:
        """Estimates each group's mean of its strata's values, with the data set as the unit.

        Data sets can share their rows or seeds, and then agree by chance. So the error is at least what
        rows and seeds alone would give.
        """
        size = len(self.is_pooled)
        is_known = ~np.isnan(values)
        between = estimate(self.group[is_known], values[is_known], size)
        scaled = [sample.divide(scale[self.of_entry]) for sample in samples]
        within = estimate_variation(uncertainty, size, *scaled).total
        return between._replace(error=np.maximum(between.error, np.nan_to_num(within.error)))

    def replace_pooled(
        self, interval: Interval, n: np.ndarray, mean: np.ndarray, low: np.ndarray, high: np.ndarray
    ) -> Interval:
        """Gives the groups with several data sets these results, and leaves the others as they are."""
        pooled = Interval(n, np.array(Scope.DATA_SETS), mean, low, high)
        fields = zip(pooled, interval, strict=True)
        return Interval(*(np.where(self.is_pooled, new, old) for new, old in fields))


def _mean_shortfall(metric: str, variation: Variation) -> np.ndarray:
    """Averages the two sides' shortfalls. It gives 1 where nothing could be divided by that."""
    mean = shortfall(metric, np.array(variation.side_means)).mean(0)
    return np.where(np.isfinite(mean) & (mean > 0), mean, 1)


def _interval_ends(uncertainty: Uncertainty, variation: Variation) -> tuple[np.ndarray, np.ndarray]:
    """Gives the t interval, or one that suits the metric's skew where rows were sampled.

    Few rows can all be right, or lack the rare large errors, and then seem to vary less than they do.
    """
    mean = variation.total.mean
    margin = variation.total.margin()
    has_rows = variation.n_rows > 0
    with np.errstate(all="ignore"):
        if not has_rows.any() or np.isinf(uncertainty.limits).all():
            return mean - margin, mean + margin
        if is_rate(uncertainty.metric):
            binomial = ndtri(ALPHA / 2) ** 2 / variation.n_rows
            observed = margin**2 / (mean * (1 - mean))
            low, high = wilson_interval(mean, np.fmax(observed, binomial))
            has_rows &= ~np.isnan(margin) | (variation.scope == Scope.BINOMIAL)
        else:
            low, high = _log_interval(uncertainty.metric, mean, margin)
        return np.where(has_rows, low, mean - margin), np.where(has_rows, high, mean + margin)


def _log_interval(metric: str, mean: np.ndarray, margin: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Gives the interval that is symmetric in the logarithm of the distance from a perfect score."""
    distance = shortfall(metric, mean)
    factor = np.exp(np.where(distance > 0, margin / distance, margin))
    nearer = distance / factor
    further = distance * factor
    perfect = declaration_of(metric).perfect
    if direction(metric) < 0:
        return perfect + nearer, perfect + further
    return perfect - further, perfect - nearer
