"""How much a mean or a paired difference on one data set would vary with other seeds and other rows."""

from typing import NamedTuple

import numpy as np

from sweep.stats.chance import Chance, Over
from sweep.stats.design import combined, first_rows
from sweep.stats.intervals import Estimate, estimate, maxima, means
from sweep.stats.samples import Sample


class Variation(NamedTuple):
    """Has an entry per group, but for the last two fields. A unit is a seed, or a split if those vary."""

    total: Estimate
    of_rows: Estimate  # of these very networks, on other rows
    over: np.ndarray
    n_rows: np.ndarray
    sides: list[np.ndarray]  # the mean of the values, and any of their baselines
    unit_group: np.ndarray
    unit_values: np.ndarray


def variation(chance: Chance, size: int, sample: Sample, baseline: Sample | None = None) -> Variation:
    """Estimates each group's mean, or its mean difference from the entries of `baseline`.

    Units and blocks of rows are crossed, as seeds and test rows are. So the variance has a part for each, and
    the interaction that both parts contain counts once.
    """
    group, run = sample.group, sample.run
    n_splits = np.bincount(group[first_rows(combined(group, chance.split[run]))], minlength=size)
    by_split = n_splits > 1
    unit = combined(group, np.where(by_split[group], chance.split[run], chance.seed[run]))
    units = sample.averaged(unit)
    values, deviations = units.scores.values(), units.deviations
    sides = [means(units.group, values, size)]
    if baseline is not None:
        others = baseline.averaged(unit)
        sides.append(means(units.group, others.scores.values(), size))
        values = units.scores.minus(others.scores)
        with np.errstate(all="ignore"):  # as `minus` does, this leaves out the pairs that both diverged
            deviations = (deviations - others.deviations) / (1 - abs(units.scores.infinite[:, None]))
    is_known = ~np.isnan(values)
    unit_group, values, deviations = units.group[is_known], values[is_known], deviations[is_known]
    of_units = estimate(unit_group, values, size)

    def largest(per_run: np.ndarray) -> np.ndarray:
        return maxima(group, per_run[run], size)

    redraws_rows, n_rows = by_split & (largest(chance.redraws_rows) == 1), largest(chance.n_rows)
    lacks_rows = np.isnan(means(units.group, units.deviations.sum(1), size))
    if baseline is not None:
        lacks_rows |= np.isnan(means(units.group, others.deviations.sum(1), size))
    row_degrees = largest(chance.row_degrees)
    is_one_block = row_degrees < 1
    deviations = np.where(
        (is_one_block | lacks_rows | ~np.isfinite(of_units.mean))[unit_group, None], 0, deviations
    )
    overlap = np.where(by_split, means(group, chance.overlap[run], size), 0)
    total, of_rows = _crossed(of_units, unit_group, deviations, row_degrees, overlap)

    over = np.where(by_split, Over.SPLITS, np.nan_to_num(largest(chance.over), nan=Over.SEEDS)).astype(int)
    is_uncovered = lacks_rows & ~redraws_rows
    over[is_uncovered] = Over.NOTHING
    if baseline is None:
        over[is_uncovered & (n_rows > 0)] = Over.BINOMIAL
        is_alone = (of_units.n == 1) & (over == Over.ROWS) & np.isfinite(total.mean)
        total = _where(is_alone, of_rows, total)
    over[is_one_block & ~redraws_rows] = Over.ONE_BLOCK
    is_uncovered |= over == Over.ONE_BLOCK
    total = _where(
        is_uncovered, total._replace(error=np.nan * total.error, by_sign=np.nan * total.error), total
    )
    n_rows = np.where(redraws_rows, np.where(lacks_rows, np.nan, n_rows * n_splits), n_rows)
    return Variation(total, of_rows, over, n_rows, sides, unit_group, values)


def _crossed(
    of_units: Estimate,
    group: np.ndarray,
    deviations: np.ndarray,
    row_degrees: np.ndarray,
    overlap: np.ndarray,
) -> tuple[Estimate, Estimate]:
    """Adds the variance over rows to that over units, with Satterthwaite's degrees of freedom."""
    n, size = of_units.n, len(of_units.n)
    shared = means(group, deviations, size)
    with np.errstate(all="ignore"):
        rows = (shared**2).sum(1)
        interaction = means(group, ((deviations - shared[group]) ** 2).sum(1), size) / (n - 1)
        units = np.maximum(of_units.error**2 - interaction, 0)
        # Splits share rows, so their correction already holds what the blocks show.
        corrected = of_units.error**2 * (1 + n * overlap)
        units = np.where(overlap > 0, np.maximum(units, corrected - rows), units)
        share = np.where(rows > 0, rows / (rows + units), 0)
        degrees = 1 / (np.where(rows > 0, share**2 / row_degrees, 0) + (1 - share) ** 2 / (n - 1))
    error = np.sqrt(rows + units)
    return of_units._replace(error=error, degrees=degrees), of_units._replace(
        error=np.sqrt(rows), degrees=row_degrees
    )


def _where(condition: np.ndarray, these: Estimate, others: Estimate) -> Estimate:
    return Estimate(*(np.where(condition, a, b) for a, b in zip(these, others, strict=True)))
