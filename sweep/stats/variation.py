"""How much a mean or a paired difference on one data set would vary with other seeds and other rows.

A *unit* is what is repeated: a seed, or a split in a group that has several.
"""

from typing import NamedTuple

import numpy as np

from sweep.stats.design import combine_codes, first_rows
from sweep.stats.intervals import Estimate, estimate, maxima, means
from sweep.stats.samples import Sample
from sweep.stats.uncertainty import Scope, Uncertainty


class Variation(NamedTuple):
    """Each group's estimate and what it rests on. The last two fields have an entry per unit instead."""

    total: Estimate
    of_rows: Estimate  # of these very networks, on other rows
    scope: np.ndarray
    n_rows: np.ndarray
    side_means: list[np.ndarray]  # of the values, and of any baselines
    unit_group: np.ndarray
    unit_values: np.ndarray


class _Units(NamedTuple):
    """The value, or the difference from the baseline, of each unit that has one."""

    group: np.ndarray
    values: np.ndarray
    deviations: np.ndarray


def estimate_variation(
    uncertainty: Uncertainty, size: int, sample: Sample, baseline: Sample | None = None
) -> Variation:
    """Estimates each group's mean, or its mean difference from the entries of `baseline`.

    Units and blocks of rows are crossed, as seeds and test rows are. So the variance has a part for each, and
    the interaction that both parts contain counts once.
    """
    group = sample.group

    def largest_in_group(per_run: np.ndarray) -> np.ndarray:
        return maxima(group, per_run[sample.run], size)

    split = uncertainty.split[sample.run]
    n_splits = np.bincount(group[first_rows(combine_codes(group, split))], minlength=size)
    by_split = n_splits > 1
    unit = combine_codes(group, np.where(by_split[group], split, uncertainty.seed[sample.run]))
    sides = [sample.average(unit)]
    if baseline is not None:
        sides.append(baseline.average(unit))
    group_of_unit = sides[0].group
    side_means = [means(group_of_unit, side.scores.values(), size) for side in sides]
    units = _known_units(*sides)
    of_units = estimate(units.group, units.values, size)

    # Add the variance over rows, where blocks show it.
    lacks_blocks = np.zeros(size, bool)
    for side in sides:
        lacks_blocks |= np.isnan(means(group_of_unit, side.deviations.sum(1), size))
    row_degrees = largest_in_group(uncertainty.row_degrees)
    is_one_block = row_degrees < 1
    ignores_blocks = is_one_block | lacks_blocks | ~np.isfinite(of_units.mean)
    deviations = np.where(ignores_blocks[units.group, None], 0, units.deviations)
    overlap = np.where(by_split, means(group, uncertainty.overlap[sample.run], size), 0)
    total, of_rows = _add_row_variance(of_units, units.group, deviations, row_degrees, overlap)

    # Decide what each interval covers. Splits that score other rows cover rows even without blocks.
    redraws_rows = by_split & (largest_in_group(uncertainty.redraws_rows) == 1)
    n_rows = largest_in_group(uncertainty.n_rows)
    scope_on_one_split = np.nan_to_num(largest_in_group(uncertainty.scope), nan=Scope.SEEDS)
    scope = np.where(by_split, Scope.SPLITS, scope_on_one_split).astype(int)
    is_uncovered = lacks_blocks & ~redraws_rows
    scope[is_uncovered] = Scope.NOTHING
    if baseline is None:
        scope[is_uncovered & (n_rows > 0)] = Scope.BINOMIAL
        has_one_seed = (of_units.n == 1) & (scope == Scope.ROWS) & np.isfinite(total.mean)
        total = _where(has_one_seed, of_rows, total)
    scope[is_one_block & ~redraws_rows] = Scope.ONE_BLOCK
    is_uncovered |= scope == Scope.ONE_BLOCK
    unknown = np.full(size, np.nan)
    total = _where(is_uncovered, total._replace(error=unknown, sign_test=unknown), total)

    rows_of_all_splits = np.where(lacks_blocks, np.nan, n_rows * n_splits)
    n_rows = np.where(redraws_rows, rows_of_all_splits, n_rows)
    return Variation(total, of_rows, scope, n_rows, side_means, units.group, units.values)


def _known_units(sample: Sample, baseline: Sample | None = None) -> _Units:
    """Subtracts any baseline from a sample with an entry per unit, and drops the units without a result."""
    if baseline is None:
        values = sample.scores.values()
        deviations = sample.deviations
    else:
        values = sample.scores.minus(baseline.scores)
        with np.errstate(all="ignore"):  # as `minus` does, this leaves out the pairs that both diverged
            deviations = (sample.deviations - baseline.deviations) / (
                1 - abs(sample.scores.infinite[:, None])
            )
    is_known = ~np.isnan(values)
    return _Units(sample.group[is_known], values[is_known], deviations[is_known])


def _add_row_variance(
    of_units: Estimate,
    group: np.ndarray,
    deviations: np.ndarray,
    row_degrees: np.ndarray,
    overlap: np.ndarray,
) -> tuple[Estimate, Estimate]:
    """Adds the variance over rows to that over units, with Satterthwaite's degrees of freedom.

    Returns the estimate with both, and the one with the variance over rows alone.
    """
    n = of_units.n
    size = len(n)
    shared = means(group, deviations, size)  # what all of a group's units have in common
    with np.errstate(all="ignore"):
        row_variance = (shared**2).sum(1)
        interaction = means(group, ((deviations - shared[group]) ** 2).sum(1), size) / (n - 1)
        unit_variance = np.maximum(of_units.error**2 - interaction, 0)
        # Splits share rows, so their correction already holds what the blocks show.
        corrected = of_units.error**2 * (1 + n * overlap)
        unit_variance = np.where(
            overlap > 0, np.maximum(unit_variance, corrected - row_variance), unit_variance
        )
        row_share = np.where(row_variance > 0, row_variance / (row_variance + unit_variance), 0)
        row_term = np.where(row_variance > 0, row_share**2 / row_degrees, 0)
        unit_term = (1 - row_share) ** 2 / (n - 1)
        degrees = 1 / (row_term + unit_term)
    total = of_units._replace(error=np.sqrt(row_variance + unit_variance), degrees=degrees)
    of_rows = of_units._replace(error=np.sqrt(row_variance), degrees=row_degrees)
    return total, of_rows


def _where(condition: np.ndarray, if_true: Estimate, if_false: Estimate) -> Estimate:
    """Picks one of two estimates for each group, as `np.where` does."""
    return Estimate(*(np.where(condition, *fields) for fields in zip(if_true, if_false, strict=True)))
