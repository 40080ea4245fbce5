"""Means and paired differences with their 95% intervals, on one data set or pooled over several."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from sweep.stats.chance import Chance, Over
from sweep.stats.design import combined, first_rows
from sweep.stats.intervals import ALPHA, Estimate, estimate, wilson_interval
from sweep.stats.metric_info import declaration_of, direction, is_error, is_rate, shortfall
from sweep.stats.samples import TINY, Sample
from sweep.stats.variation import Variation, variation

_MOST_RELATIVE = 2  # a difference over the mean of its two sides


class Inference(NamedTuple):
    """Has an entry per group."""

    n: np.ndarray  # seeds, splits or data sets
    over: np.ndarray
    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray


class Difference(NamedTuple):
    """Has an entry per group, but for the last two fields. Over several data sets, it is relative."""

    gap: Inference
    p_value: np.ndarray
    p_of_rows: np.ndarray  # that these very networks are equal on new rows. NaN without blocks of rows
    sides: list[np.ndarray]  # the two means. NaN over several data sets
    unit_group: np.ndarray
    unit_gaps: np.ndarray  # for each seed, split or data set


def differs_by_factors(metric: str, sample: Sample) -> bool:
    """Tells an error, which is best compared and pooled as a logarithm."""
    return is_error(metric) and bool((sample.scores.finite >= 0).all())


def mean_of(chance: Chance, sample: Sample, size: int) -> Inference:
    """Estimates each group's mean. Over data sets, that of an error is geometric and has no interval."""
    parts = _Parts.of(sample, size)
    found = variation(chance, len(parts.group), sample._replace(group=parts.of_entry))
    alone = Inference(found.total.n, found.over, found.total.mean, *_interval(chance, found))
    result = Inference(*map(parts.of_first, alone))
    if parts.is_pooled.any():
        values = found.total.mean
        if differs_by_factors(chance.metric, sample):  # an interval would show only how their units differ
            pooled = estimate(parts.group, np.log(np.maximum(values, TINY)), size)
            mean, margin = np.exp(pooled.mean), np.full(size, np.nan)
        else:
            pooled = parts.pooled(chance, values, np.ones(len(values)), sample)
            mean, margin = pooled.mean, pooled.margin()
        result = parts.with_pooled(result, pooled.n, mean, mean - margin, mean + margin)
    return result._replace(low=result.low.clip(*chance.limits), high=result.high.clip(*chance.limits))


def difference_of(
    chance: Chance, sample: Sample, baseline: Sample, size: int, *, are_relative: bool = False
) -> Difference:
    """Estimates each group's mean difference from the paired entries of `baseline`.

    Over several data sets, each one's difference is divided by its two sides' mean shortfall, unless the
    values `are_relative` already, as logarithms are.
    """
    parts = _Parts.of(sample, size)
    found = variation(chance, len(parts.group), sample._replace(group=parts.of_entry), baseline)
    gap, margin = found.total.mean, found.total.margin()
    result = Inference(*map(parts.of_first, (found.total.n, found.over, gap, gap - margin, gap + margin)))
    p_value = parts.of_first(found.total.p_value())
    unit_group, unit_gaps = parts.group[found.unit_group], found.unit_values
    if parts.is_pooled.any():
        scale = _usable(shortfall(chance.metric, np.array(found.sides)).mean(0))
        scale = np.ones(len(gap)) if are_relative else scale
        pooled = parts.pooled(chance, gap / scale, scale, sample, baseline)
        margin = pooled.margin()
        ends = np.clip([pooled.mean - margin, pooled.mean + margin], -_MOST_RELATIVE, _MOST_RELATIVE)
        result = parts.with_pooled(result, pooled.n, pooled.mean, *ends)
        p_value = np.where(parts.is_pooled, pooled.p_value(), p_value)
        is_alone, is_unit = ~parts.is_pooled[unit_group], parts.is_pooled[parts.group] & ~np.isnan(gap)
        unit_group = np.concatenate([unit_group[is_alone], parts.group[is_unit]])
        unit_gaps = np.concatenate([unit_gaps[is_alone], (gap / scale)[is_unit]])
    p_of_rows, *sides = (
        np.where(parts.is_pooled, np.nan, parts.of_first(values))
        for values in (found.of_rows.p_value(), *found.sides)
    )
    return Difference(result, p_value, p_of_rows, sides, unit_group, unit_gaps)


class _Parts(NamedTuple):
    """A part is one group on one data set."""

    of_entry: np.ndarray
    group: np.ndarray  # of each part
    is_pooled: np.ndarray  # whether each group has several

    @classmethod
    def of(cls, sample: Sample, size: int) -> _Parts:
        part = combined(sample.group, sample.data)
        group = sample.group[first_rows(part)]
        return cls(part, group, np.bincount(group, minlength=size) > 1)

    def of_first(self, values: np.ndarray) -> np.ndarray:
        """Gives each group the value of one of its parts. Without any, it gets NaN, or 0 for a count."""
        found = np.full(len(self.is_pooled), np.nan if values.dtype.kind == "f" else 0, values.dtype)
        found[self.group] = values
        return found

    def pooled(self, chance: Chance, values: np.ndarray, scale: np.ndarray, *samples: Sample) -> Estimate:
        """Estimates the mean of the parts' values, with the data set as the unit.

        Data sets can share their rows or seeds, and then agree by chance. So the error is at least what
        rows and seeds alone would give.
        """
        is_known, size = ~np.isnan(values), len(self.is_pooled)
        between = estimate(self.group[is_known], values[is_known], size)
        within = variation(chance, size, *(each.divided(scale[self.of_entry]) for each in samples)).total
        return between._replace(error=np.maximum(between.error, np.nan_to_num(within.error)))

    def with_pooled(self, alone: Inference, n: np.ndarray, *values: np.ndarray) -> Inference:
        pooled = (n, np.array(Over.DATA_SETS), *values)
        return Inference(*(np.where(self.is_pooled, a, b) for a, b in zip(pooled, alone, strict=True)))


def _usable(scale: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(scale) & (scale > 0), scale, 1)


def _interval(chance: Chance, found: Variation) -> tuple[np.ndarray, np.ndarray]:
    """Gives the t interval, or one that suits the metric's skew where rows were sampled.

    Few rows can all be right, or lack the rare large errors, and then seem to vary less than they do.
    """
    metric, mean, margin = chance.metric, found.total.mean, found.total.margin()
    has_rows = found.n_rows > 0
    with np.errstate(all="ignore"):
        if not has_rows.any() or np.isinf(chance.limits).all():
            return mean - margin, mean + margin
        if is_rate(metric):
            binomial = ndtri(ALPHA / 2) ** 2 / found.n_rows
            low, high = wilson_interval(mean, np.fmax(margin**2 / (mean * (1 - mean)), binomial))
            has_rows &= ~np.isnan(margin) | (found.over == Over.BINOMIAL)
        else:
            distance = shortfall(metric, mean)
            factor = np.exp(np.where(distance > 0, margin / distance, margin))
            nearer, further = distance / factor, distance * factor
            perfect = declaration_of(metric).perfect
            if direction(metric) < 0:
                low, high = perfect + nearer, perfect + further
            else:
                low, high = perfect - further, perfect - nearer
        return np.where(has_rows, low, mean - margin), np.where(has_rows, high, mean + margin)
