"""Judges a paper's claims on the runs, all by one rule."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sweep.stats.intervals import ALPHA, mean_interval, median_interval
from sweep.studies.results import MissingResults, Results

FAILS = "does not hold"
UNCLEAR = "cannot be told"
HOLDS = "holds"
_WORST_FIRST = (FAILS, UNCLEAR, HOLDS)
_NEGATED = {FAILS: HOLDS, UNCLEAR: UNCLEAR, HOLDS: FAILS}

RULE = (
    "Each claim is one or more checks. A check measures an effect for every seed, between runs of that "
    "seed, and takes the 95% t interval of the mean. It holds if the whole interval lies in the range that "
    "the claim needs, does not hold if all of it lies outside, and otherwise cannot be told. Where the "
    "size of an effect is the claim, half of the published size is enough. A check on several effects at "
    "once widens their intervals (Bonferroni) and shows the deciding one. A claim holds if all its checks "
    "do, and does not if any does not."
)


class Unit(NamedTuple):
    """The unit in which an effect is judged and reported."""

    suffix: str  # follows a number
    convert: Callable[[np.ndarray], np.ndarray]  # applied after averaging over seeds; must be increasing


POINTS = Unit(" points", lambda share: 100 * share)
EPOCHS = Unit(" epochs", lambda epochs: epochs)
PERCENT = Unit("%", lambda log_ratio: 100 * np.expm1(log_ratio))


class Check(NamedTuple):
    """Requires that every one of `effects` lies between `low` and `high`."""

    effects: Mapping[str, pd.Series]  # by description, each with a value per seed
    unit: Unit
    low: float = -math.inf
    high: float = math.inf
    paper: float = math.nan  # the published effect
    is_negated: bool = False  # some effect must lie outside instead

    def describe_range(self) -> str:
        """Words the range that is needed, as in "above 0 points"."""
        if math.isinf(self.low):
            return f"below {self.high:.3g}{self.unit.suffix}"
        if math.isinf(self.high):
            return f"above {self.low:.3g}{self.unit.suffix}"
        return f"{'beyond' if self.is_negated else 'within'} ±{self.high:g}{self.unit.suffix}"


class Claim(NamedTuple):
    """A statement from a paper, and a function that measures it."""

    statement: str
    checks: Callable[..., Iterable[Check]]  # takes the results, and the reading if the study has several


class CheckOutcome(NamedTuple):
    """The outcome of one check. Its fields are columns of `sweep.verdicts`."""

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


def run_checks(claim: Claim, results: Results, *reading: Any) -> list[CheckOutcome]:
    """Judges each check of a claim. If runs are missing, the only outcome says which."""
    try:
        with np.errstate(all="ignore"):
            return [_judge(check) for check in claim.checks(results, *reading)]
    except MissingResults as error:
        return [CheckOutcome("", UNCLEAR, reason=str(error))]


def overall_verdict(outcomes: Iterable[CheckOutcome]) -> str:
    """Returns a claim's verdict, which is the worst of its checks'."""
    return min((outcome.check_verdict for outcome in outcomes), key=_WORST_FIRST.index)


def paired_difference(first: pd.Series, second: pd.Series) -> pd.Series:
    """Subtracts `second` from `first`, for the seeds that both have. Where both diverged, it is NaN."""
    first, second = first.align(second, join="inner")
    if first.empty:
        raise MissingResults("the runs that it compares have no seed in common")
    return first - second


def _judge(check: Check) -> CheckOutcome:
    """Judges a check by its deciding effect: the one with the worst verdict, and then the least slack."""
    effects = [by_seed.to_numpy() for by_seed in check.effects.values()]
    alpha = ALPHA / len(effects)  # Bonferroni
    estimates = np.array([_estimate(by_seed, alpha) for by_seed in effects])
    mean, low, high = check.unit.convert(estimates.T)

    is_inside = (low > check.low) & (high < check.high)
    is_outside = (high < check.low) | (low > check.high)
    verdicts = np.select([is_inside, is_outside], [HOLDS, FAILS], UNCLEAR).tolist()
    slack = np.fmin(mean - check.low, check.high - mean)
    deciding = np.lexsort((slack, [_WORST_FIRST.index(verdict) for verdict in verdicts]))[0]
    verdict = verdicts[deciding]
    return CheckOutcome(
        check=list(check.effects)[deciding],
        check_verdict=_NEGATED[verdict] if check.is_negated else verdict,
        effect=mean[deciding],
        ci_low=low[deciding],
        ci_high=high[deciding],
        unit=check.unit.suffix,
        needs=check.describe_range(),
        paper=check.paper,
        n_seeds=len(effects[deciding]),
        reason=_why_no_t_interval(effects[deciding]),
    )


def _estimate(by_seed: np.ndarray, alpha: float) -> tuple[float, float, float]:
    """Returns an effect's mean over seeds and the ends of its interval.

    Where a run diverged it is the median, and a seed on which both did counts as a tie.
    """
    if np.isnan(by_seed).all():
        return math.nan, math.nan, math.nan
    if not np.isfinite(by_seed).all():
        return median_interval(np.where(np.isnan(by_seed), 0, by_seed), alpha)
    return mean_interval(by_seed, alpha)


def _why_no_t_interval(by_seed: np.ndarray) -> str:
    if np.isnan(by_seed).all():
        return "on every seed, both sides diverged or did not learn"
    if len(by_seed) == 1:
        return "one seed gives no interval"
    if not np.isfinite(by_seed).all():
        return "some runs diverged or did not learn, so this is the median"
    return ""
