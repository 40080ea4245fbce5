"""Which values of an axis are compared with which.

A *side* is one value of the axis within one group of the `by` columns.
"""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from sweep._util.text import label
from sweep.errors import InputError, suggest
from sweep.settings.declared import SETTINGS
from sweep.stats.design import codes, is_setting
from sweep.stats.function_names import short_names, shorten

MAX_PAIRS = 10_000
_MAX_SUGGESTED_VALUES = 50


def find_value(runs: pd.DataFrame, axis: str, wanted: Any) -> Any:
    """Finds the baseline as the column holds it: "ReLU" is "relu", 8 is "8", and "telu" is "mine:telu"."""
    names = short_names(runs).get(axis, {})
    shown = {value: shorten(label(value), names) for value in runs[axis].drop_duplicates().tolist()}
    spellings = [wanted]
    if is_setting(runs, axis):
        with contextlib.suppress(ValueError):
            spellings.append(SETTINGS[axis].parse(wanted))
    for value, text in shown.items():
        if any(value == spelling or text == shorten(str(spelling), names) for spelling in spellings):
            return value
    fix = suggest(str(wanted), itertools.islice(shown.values(), _MAX_SUGGESTED_VALUES))
    raise InputError(f'baseline: no run has {label(axis)} = "{label(str(wanted))}". {fix}')


def list_comparisons(
    sides: pd.DataFrame, by: list[str], axis: str, baseline: Any, data: Sequence[str]
) -> np.ndarray:
    """Lists each comparison's rows in `sides`: its value, its baseline, and one that names its group.

    A side to which a column of `by` does not apply is a *guest* in each group that agrees in the others,
    unless that column is one of `data`, or the group has the same value of the axis itself.
    """
    is_baseline = sides[axis].isin([baseline]).to_numpy()
    value = codes(sides, [axis])
    group = codes(sides, by)
    by_codes = np.array([pd.factorize(sides[name])[0] for name in by], int).reshape(len(by), len(sides)).T
    is_wildcard = (by_codes < 0) & np.array([name not in data for name in by], bool)
    candidates = np.flatnonzero(is_wildcard.any(1))

    comparisons: list[tuple[int, int, int]] = []
    for hosts in pd.Series(group).groupby(group).indices.values():
        host = hosts[0]
        fits = (is_wildcard[candidates] | (by_codes[candidates] == by_codes[host])).all(1)
        guests = candidates[fits & ~np.isin(value[candidates], value[hosts])]
        members = np.union1d(hosts, guests)
        pairs: Iterator[tuple[int, int]]
        if baseline is None:
            pairs = itertools.combinations(members, 2)
        else:
            pairs = itertools.product(members[is_baseline[members]], members[~is_baseline[members]])
        # Two guests are compared in their own group, and not again in each that they join.
        with_host = ((side, base, host) for base, side in pairs if group[host] in (group[side], group[base]))
        comparisons += itertools.islice(with_host, MAX_PAIRS + 1)
        if len(comparisons) > MAX_PAIRS:
            fix = "Name a baseline" if baseline is None else "Pick fewer runs or groups"
            raise InputError(f"axis: {label(axis)} makes over {MAX_PAIRS:,} comparisons, the limit. {fix}.")
    if not comparisons:
        raise InputError(f"by: none of its groups has two values of {label(axis)} to compare.")
    return np.array(comparisons)
