"""From a paper's claim and the runs to a verdict, by one rule."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sweep.stats.intervals import ALPHA, mean_interval, median_interval
from sweep.studies.results import Missing, Results

FAILS, UNCLEAR, HOLDS = VERDICTS = ("does not hold", "cannot be told", "holds")

RULE = (
    "Each claim is one or more checks. A check measures an effect for every seed, between runs of that "
    "seed, and takes the 95% t interval of the mean. It holds if the whole interval lies in the range that "
    "the claim needs, does not hold if all of it lies outside, and otherwise cannot be told. Where the "
    "size of an effect is the claim, half of the published size is enough. A check on several effects at "
    "once widens their intervals (Bonferroni) and shows the deciding one. A claim holds if all its checks "
    "do, and does not if any does not."
)


class Unit(NamedTuple):
    name: str
    of_mean: Callable[[np.ndarray], np.ndarray]  # increasing


POINTS = Unit(" points", lambda share: 100 * share)
EPOCHS = Unit(" epochs", lambda epochs: epochs)
PERCENT = Unit("%", lambda log_ratio: 100 * np.expm1(log_ratio))


class Check(NamedTuple):
    """Every one of `effects`, a value per seed under its description, must lie between `low` and `high`."""

    effects: Mapping[str, pd.Series]
    unit: Unit
    low: float = -math.inf
    high: float = math.inf
    paper: float = math.nan
    is_negated: bool = False  # some effect must lie outside instead

    def needs(self) -> str:
        if math.isinf(self.low) or math.isinf(self.high):
            side, bound = ("below", self.high) if math.isinf(self.low) else ("above", self.low)
            return f"{side} {bound:.3g}{self.unit.name}"
        return f"{'beyond' if self.is_negated else 'within'} ±{self.high:g}{self.unit.name}"


class Claim(NamedTuple):
    statement: str
    checks: Callable[..., Iterable[Check]]  # of the results, and of the reading if the study has several


class Finding(NamedTuple):
    """One check's outcome."""

    check: str
    check_verdict: str
    effect: float = math.nan
    ci_low: float = math.nan
    ci_high: float = math.nan
    unit: str = ""
    needs: str = ""
    paper: float = math.nan
    n_seeds: int = 0
    reason: str = ""  # why it has no t interval


def findings(claim: Claim, results: Results, *reading: Any) -> list[Finding]:
    try:
        with np.errstate(all="ignore"):
            return [_judge(check) for check in claim.checks(results, *reading)]
    except Missing as error:
        return [Finding("", UNCLEAR, reason=str(error))]


def verdict(found: Iterable[Finding]) -> str:
    return min((finding.check_verdict for finding in found), key=VERDICTS.index)


def paired(first: pd.Series, second: pd.Series) -> pd.Series:
    """`first` minus `second`, for the seeds that both have. Where both diverged, it is NaN."""
    first, second = first.align(second, join="inner")
    if first.empty:
        raise Missing("the runs that it compares have no seed in common")
    return first - second


def _centre(effects: np.ndarray, alpha: float) -> tuple[float, float, float]:
    """The mean and its interval. Where a run diverged, the median, a seed on which both did being a tie."""
    if np.isnan(effects).all():
        return math.nan, math.nan, math.nan
    if not np.isfinite(effects).all():
        return median_interval(np.where(np.isnan(effects), 0, effects), alpha)
    return mean_interval(effects, alpha)


def _judge(check: Check) -> Finding:
    effects = [each.to_numpy() for each in check.effects.values()]
    mean, low, high = check.unit.of_mean(
        np.array([_centre(each, ALPHA / len(effects)) for each in effects]).T
    )
    is_inside, is_outside = (low > check.low) & (high < check.high), (high < check.low) | (low > check.high)
    grade = 1 + is_inside.astype(int) - is_outside
    worst = np.lexsort((np.fmin(mean - check.low, check.high - mean), grade))[0]
    n_seeds, reason = len(effects[worst]), ""
    if np.isnan(effects[worst]).all():
        reason = "on every seed, both sides diverged or did not learn"
    elif n_seeds == 1:
        reason = "one seed gives no interval"
    elif not np.isfinite(effects[worst]).all():
        reason = "some runs diverged or did not learn, so this is the median"
    return Finding(
        list(check.effects)[worst],
        VERDICTS[2 - grade[worst] if check.is_negated else grade[worst]],
        effect=mean[worst],
        ci_low=low[worst],
        ci_high=high[worst],
        unit=check.unit.name,
        needs=check.needs(),
        paper=check.paper,
        n_seeds=n_seeds,
        reason=reason,
    )
