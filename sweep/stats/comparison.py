"""Paired differences between the values of an axis."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from sweep.errors import InputError, suggest
from sweep.settings.declared import SETTINGS
from sweep.stats.design import (
    Names,
    codes,
    column_names,
    first_rows,
    repeats_of,
)
from sweep.stats.intervals import Scores, Units, estimate, holm, means, quantiles
from sweep.stats.pairing import Match, Matcher, Others
from sweep.stats.scores import (
    direction,
    divergence_notes,
    is_diverged,
    keep_problems_apart,
    require_one_epoch,
    scored,
    split_of,
    tally,
)
from sweep.stats.tuning import tuned, tuning_metric
from sweep.text import ROWS, assignments, counted, label, listed

MAX_PAIRS = 10_000


def compare(
    runs: pd.DataFrame,
    axis: str,
    baseline: Any = None,
    tune: Names = None,
    by: Names = None,
    metric: str | None = None,
) -> pd.DataFrame:
    """Differences between the values of an axis, paired by seed: a row per value and baseline.

    Args:
        runs: A table of runs.
        axis: The column whose values are compared. Cells that it does not apply to are left out.
        baseline: The value that the others are compared with. By default, every pair is compared.
        tune: Axes on which each value first gets its own best setting, on validation rows (without any, on
            training rows). All other axes are averaged over.
        by: Columns whose groups are compared separately.
        metric: By default, the accuracy or RMSE on test rows.

    `difference` is the value's mean minus the baseline's, with a 95% interval. `p_holm` corrects `p_value`
    for all rows of the table. `attrs["notes"]` says what was tuned and what was averaged over.
    """
    runs, metric = scored(runs, metric, splits=("test", "val", "train"))
    if runs.empty:
        raise InputError("runs: there are none to compare.")
    [axis], by, tune = (
        column_names(runs, names, what) for names, what in [([axis], "axis"), (by, "by"), (tune, "tune")]
    )
    require_one_epoch(runs, by)
    if axis in by:
        raise InputError(f"by: {label(axis)} is the axis that is compared. Leave it out.")
    if both := [name for name in tune if name in (axis, *by)]:
        raise InputError(f"tune: {label(both[0])} cannot be both tuned and compared or grouped by.")
    by = keep_problems_apart(runs, by)
    if axis in repeats_of(runs):
        raise InputError(f"axis: runs are paired by {axis}, so its values cannot be compared.")
    runs = runs[runs[axis].notna()]
    if runs[axis].nunique() < 2:
        have = f"the finished runs with {label(metric)} have {runs[axis].nunique()}"
        raise InputError(f"axis: {label(axis)} needs two values to compare, and {have}.")
    baseline = None if baseline is None else _find_value(runs[axis], baseline)
    others, tuned_on = Others.of(runs, axis, by, tune), tuning_metric(runs, metric) if tune else None
    cases = others.tuned_within
    if tuned_on:
        runs = tuned(runs, [*by, axis, *cases], tune, others.shared, tuned_on)

    side, group = codes(runs, [*by, axis]), codes(runs, by)
    sides, group_of_side = tally(runs, [*by, axis], side), group[first_rows(side)]
    value, base = _pairs(sides, group_of_side, axis, baseline)
    rows = np.split(np.argsort(side, kind="stable"), sides["n"].to_numpy().cumsum()[:-1])
    units = Units.of(runs, group, metric)
    matcher = Matcher(runs, others, metric, units.of_run)
    matches = [matcher.match(rows[one], rows[other]) for one, other in zip(value, base, strict=True)]

    table = sides[[*by, axis]].iloc[value].reset_index(drop=True).assign(baseline=sides[axis].array[base])
    n, diverged = sides["n"].to_numpy(), sides["n_diverged"].to_numpy()
    is_lost = diverged == n
    if tune:
        settings = np.where(
            is_lost, "", np.array([_settings(runs[tune].iloc[some]) for some in rows], object)
        )
        table = table.assign(tuned=settings[value], baseline_tuned=settings[base])
    of_row = group_of_side[value]
    units = units._replace(n_splits=units.n_splits[of_row], overlap=units.overlap[of_row])
    tests, n_pairs = _tests(matches, units, is_lost[value] & is_lost[base], metric)
    table = table.assign(n=n[value], n_diverged=diverged[value], baseline_n_diverged=diverged[base], **tests)
    averaged = [
        name for name in others.shared + others.own if any(name in match.averaged for match in matches)
    ]
    table.attrs = {"metric": metric, "tuned": tune, "tuned_on": tuned_on, "averaged_over": averaged}
    notes = [_tuning_note(axis, tune, tuned_on, cases), *_pairing_notes(axis, averaged, others, matches)]
    table.attrs["notes"] = divergence_notes(runs) if is_diverged(runs).all() else notes
    table.attrs["interval_notes"] = units.notes(n_pairs)
    return table


def _find_value(values: pd.Series, wanted: Any) -> Any:
    """The baseline as the column holds it: "ReLU" is "relu", and 8 is the layout "8"."""
    known = values.drop_duplicates().tolist()
    spellings = [wanted]
    if values.name in SETTINGS:
        try:
            spellings.append(SETTINGS[values.name].parse(wanted))
        except ValueError:
            spellings.append(None)
    for value in known:
        if any(value == spelling or label(value) == str(spelling) for spelling in spellings):
            return value
    fix = suggest(str(wanted), map(label, known[:50]))
    raise InputError(f'baseline: no run has {label(values.name)} = "{label(str(wanted))}". {fix}')


def _pairs(sides: pd.DataFrame, group: np.ndarray, axis: str, baseline: Any) -> tuple[np.ndarray, np.ndarray]:
    """The rows in `sides` of each comparison's value and baseline."""
    is_baseline = sides[axis].isin([baseline]).to_numpy()
    pairs: list[tuple[int, int]] = []
    found: Iterator[tuple[int, int]]
    for members in pd.Series(group).groupby(group).indices.values():
        if baseline is None:
            found = itertools.combinations(members, 2)
        else:
            found = itertools.product(members[is_baseline[members]], members[~is_baseline[members]])
        pairs += itertools.islice(found, MAX_PAIRS + 1)
        if len(pairs) > MAX_PAIRS:
            fix = "Name a baseline" if baseline is None else "Pick fewer runs or groups"
            raise InputError(f"axis: {label(axis)} makes over {MAX_PAIRS:,} comparisons, the limit. {fix}.")
    if not pairs:
        raise InputError(f"by: none of its groups has two values of {label(axis)} to compare.")
    base, value = np.array(pairs).T
    return value, base


def _settings(runs: pd.DataFrame) -> str:
    """As in "learning_rate = 0.01 or 0.1", where data sets or cases chose differently."""
    chosen = {name: [*map(label, runs[name].dropna().unique())] for name in runs}
    return assignments({name: " or ".join(values) for name, values in chosen.items() if values})


def _tests(
    matches: list[Match], units: Units, is_void: np.ndarray, metric: str
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """The columns of the results, and each row's number of pairs. It has none where all its runs diverged."""
    size = len(matches)
    row = np.repeat(np.arange(size), [len(match.value.finite) for match in matches])
    value = Scores(*np.concatenate([match.value for match in matches], axis=1))
    baseline = Scores(*np.concatenate([match.baseline for match in matches], axis=1))
    gaps = np.where(is_void[row], np.nan, value.minus(baseline))
    sides = {"mean": means(row, value.values(), size), "baseline_mean": means(row, baseline.values(), size)}
    row, gaps = row[~np.isnan(gaps)], gaps[~np.isnan(gaps)]
    result = estimate(row, gaps, units.overlap)
    median = np.full(size, np.nan)
    median[result.n > 0] = quantiles(np.unique(row, return_inverse=True)[1], gaps, 0.5)
    return sides | {
        "difference": result.mean,
        "ci_low": result.low,
        "ci_high": result.high,
        "ci_over": units.described(result.n),
        "median_difference": median,
        "wins": np.bincount(row, direction(metric) * gaps > 0, size).astype(int),
        "losses": np.bincount(row, direction(metric) * gaps < 0, size).astype(int),
        "p_value": result.p_value,
        "p_holm": holm(result.p_value),
    }, result.n


def _tuning_note(axis: str, tune: list[str], tuned_on: str | None, cases: list[str]) -> str:
    if not tuned_on:
        return "Nothing was tuned."
    apart = f" for each {listed(map(label, cases))}" if cases else ""
    reason = ", as there are no validation rows" if split_of(tuned_on) == "train" else ""
    chosen = f"chosen on {ROWS[split_of(tuned_on)]}{reason}"
    return f"Each {label(axis)} has its own best {listed(map(label, tune))}{apart}, {chosen}."


def _pairing_notes(axis: str, averaged: list[str], others: Others, matches: list[Match]) -> Iterator[str]:
    names = [label(name) + " (each side over its own values)" * (name in others.own) for name in averaged]
    yield f"Averaged over {listed(names or ['no other axis'])}."
    if unpaired := max(match.n_unpaired for match in matches):
        narrowed = sorted({label(name) for match in matches for name in match.narrowed})
        alike = listed([*narrowed, "seed"])
        yield f"Left out: up to {counted(unpaired, 'run')} a row, with no counterpart of equal {alike}."
    if any(match.changes_data for match in matches):
        yield f"The values of {label(axis)} are scored on different data or scales, so this is no ranking."
