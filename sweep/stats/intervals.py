"""Intervals and tests over the units of replication, for many groups at once."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import bdtr, stdtr, stdtrit

from sweep.stats.design import SPLIT, codes, first_rows
from sweep.stats.scores import limits_of, split_of
from sweep.text import counted

ALPHA = 0.05
_DEFAULT_TEST_FRACTION = 0.2
_OVER = (  # with no split, one, and several
    "seeds, each with its own generated data",
    "seeds on one split, and say nothing of other test rows",
    f"values of {SPLIT}, with the Nadeau-Bengio correction",
)


class Units(NamedTuple):
    """What is replicated in each group: splits where it has several, or else seeds."""

    group: np.ndarray  # per run
    of_run: np.ndarray  # a number that is equal only for runs of the same seed, or of the same split
    n_splits: np.ndarray  # per group; 0 where each seed generates its own data
    overlap: np.ndarray  # per group, the Nadeau-Bengio term: scored rows over training rows, or 0 for seeds
    limits: tuple[float, float]  # of the metric, and so of the interval of its mean

    @classmethod
    def of(cls, runs: pd.DataFrame, group: np.ndarray, metric: str) -> Units:
        seed, none = 2 * codes(runs, ["seed"]), np.zeros(group.max(initial=-1) + 1)
        limits = limits_of(runs, metric)
        if SPLIT not in runs:  # a table that is split in order has just the one split
            return cls(group, seed, means(group, _is_ordered(runs)) > 0, none, limits)
        n_splits = runs[SPLIT].astype(float).mask(_is_ordered(runs), 0).groupby(group).nunique().to_numpy()
        unit = np.where(n_splits[group] > 1, 2 * codes(runs, [SPLIT]) + 1, seed)
        overlap = means(group, _overlap(runs, metric)) * (n_splits > 1) if (n_splits > 1).any() else none
        return cls(group, unit, n_splits, overlap, limits)

    def mean(self, values: np.ndarray) -> tuple[Estimate, Replicates]:
        """Of each group's units, each of which is the mean of its runs."""
        replicates = Replicates.of(self.group, self.of_run, Scores.of(values))
        mean = estimate(replicates.group, replicates.scores.values(), self.overlap)
        return mean._replace(low=mean.low.clip(*self.limits), high=mean.high.clip(*self.limits)), replicates

    def described(self, counts: np.ndarray) -> np.ndarray:
        """What each group's interval is over, given how many units it has."""
        kinds, kind = np.unique(3 * counts + np.minimum(self.n_splits, 2).astype(int), return_inverse=True)
        words = [
            [counted(n, "seed"), f"{counted(n, 'seed')} on one split", counted(n, "split")][n_splits]
            for n, n_splits in zip(*np.divmod(kinds, 3), strict=True)
        ]
        return np.array(words, object)[kind]

    def notes(self, counts: np.ndarray) -> list[str]:
        """The same for a whole table, in a sentence for each kind of unit."""
        kinds, notes = np.minimum(self.n_splits, 2).astype(int), []
        for kind in pd.unique(kinds[counts > 0]):
            sizes, unit = counts[(kinds == kind) & (counts > 0)], "split" if kind == 2 else "seed"
            size = " to ".join(f"{n:,}" for n in sorted({sizes.min(), sizes.max()}))
            too_few = f"One {unit} gives no interval and no test: run more {unit}s."
            notes.append(too_few if sizes.max() < 2 else f"Intervals are over {size} {_OVER[kind]}.")
        return notes


def _is_ordered(runs: pd.DataFrame) -> np.ndarray:
    return (
        (runs["split"] == "ordered").to_numpy(bool, na_value=False)
        if "split" in runs
        else np.zeros(len(runs), bool)
    )


def _overlap(runs: pd.DataFrame, metric: str) -> np.ndarray:
    """From the row counts, or else from the fractions that were asked for."""

    def column(name: str, default: float | np.ndarray) -> np.ndarray:
        values = runs[name].to_numpy(float, na_value=np.nan) if name in runs else np.full(len(runs), np.nan)
        return np.where(np.isnan(values), default, values)

    test = column("test_fraction", _DEFAULT_TEST_FRACTION)
    val = (1 - test) * np.fmax(column("val_fraction", 0.0), 1 / column("folds", np.inf))
    train, val, test = (
        column("rows_train", 1 - test - val),
        column("rows_val", val),
        column("rows_test", test),
    )
    # Every split has the same rows of `test_data`, so only the validation rows tell the splits apart.
    is_fixed = runs["test_data"].notna().to_numpy() if "test_data" in runs else False
    return np.where(is_fixed | (split_of(metric) == "val"), val, test) / train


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


class Replicates(NamedTuple):
    """One score for each unit of each group, sorted by both."""

    group: np.ndarray
    unit: np.ndarray
    scores: Scores

    @classmethod
    def of(cls, group: np.ndarray, unit: np.ndarray, scores: Scores) -> Replicates:
        pairs, pair = np.unique(group << 32 | unit, return_inverse=True)
        return cls(pairs >> 32, unit[first_rows(pair)], scores.averaged(pair))

    def against(self, baseline: np.ndarray, overlap: np.ndarray) -> Estimate:
        """Each group's paired difference from the group that `baseline` names for it."""
        group, unit, scores = self
        partner = pd.Index(group << 32 | unit).get_indexer(baseline[group] << 32 | unit)
        paired = np.flatnonzero((partner >= 0) & (baseline[group] != group))
        gaps = scores.take(paired).minus(scores.take(partner[paired]))
        return estimate(group[paired][~np.isnan(gaps)], gaps[~np.isnan(gaps)], overlap)


class Estimate(NamedTuple):
    """Per group. There is no interval from one value, or where one is infinite."""

    n: np.ndarray
    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray
    p_value: np.ndarray  # two-sided, that the mean is 0


def estimate(group: np.ndarray, values: np.ndarray, overlap: np.ndarray, alpha: float = ALPHA) -> Estimate:
    """Student's t for independent values, corrected by `overlap`. With infinite ones, the sign test."""
    size = len(overlap)
    n, mean = np.bincount(group, minlength=size), means(group, values, size)
    with np.errstate(all="ignore"):
        error = deviations(group, values, size) * np.sqrt(1 / n + overlap)
        margin = stdtrit(n - 1, 1 - alpha / 2) * error
        p_value = 2 * stdtr(n - 1, -abs(np.where(mean == 0, 0, mean / error)))
    above, below, net = (
        np.bincount(group, weights, size).astype(int)
        for weights in (values > 0, values < 0, Scores.of(values).infinite)
    )
    mean = np.where(net != 0, np.copysign(np.inf, net), mean)
    # Only signs that agree with the mean are evidence for it.
    against = np.select([net > 0, net < 0], [below, above], np.minimum(above, below))
    by_sign = np.minimum(1, 2 * bdtr(against, above + below, 0.5))
    p_value = np.where(n < 2, np.nan, np.where(np.isfinite(mean), p_value, by_sign))
    return Estimate(n, mean, mean - margin, mean + margin, p_value)


def mean_interval(values: np.ndarray, alpha: float = ALPHA) -> tuple[float, float, float]:
    """The mean of one sample and its t interval."""
    found = estimate(np.zeros(len(values), int), values, np.zeros(1), alpha)
    return found.mean[0], found.low[0], found.high[0]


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
    with np.errstate(invalid="ignore"):
        return np.bincount(group, values, size) / np.bincount(group, minlength=size)


def deviations(group: np.ndarray, values: np.ndarray, size: int = 0) -> np.ndarray:
    """NaN for a single value, and where one is infinite."""
    with np.errstate(invalid="ignore", over="ignore"):
        squares = np.bincount(group, (values - means(group, values)[group]) ** 2, size)
        return np.sqrt(squares / np.maximum(np.bincount(group, minlength=size) - 1, 0))


def quantiles(group: np.ndarray, values: np.ndarray, share: float) -> np.ndarray:
    """The midpoint of the two nearest values, which unlike interpolation is defined for infinite ones."""
    n, ranked = np.bincount(group), values[np.lexsort((values, group))]
    position = n.cumsum() - n + share * (n - 1)
    with np.errstate(invalid="ignore"):
        return (ranked[np.floor(position).astype(int)] + ranked[np.ceil(position).astype(int)]) / 2
