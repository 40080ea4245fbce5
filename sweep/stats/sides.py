"""Which values of an axis are compared with which."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from sweep._util.text import label
from sweep.errors import InputError, suggest
from sweep.settings.declared import SETTINGS
from sweep.stats.design import codes

MAX_PAIRS = 10_000


def find_value(values: pd.Series, wanted: Any) -> Any:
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


def comparisons_of(
    sides: pd.DataFrame, by: list[str], axis: str, baseline: Any, data: Sequence[str]
) -> np.ndarray:
    """Lists each comparison's rows in `sides`: its value, its baseline, and one that names its group."""
    is_baseline, value = sides[axis].isin([baseline]).to_numpy(), codes(sides, [axis])
    setting = np.array([pd.factorize(sides[name])[0] for name in by], int).reshape(len(by), len(sides)).T
    is_open = (setting < 0) & np.array([name not in data for name in by], bool)
    may_join = np.flatnonzero(is_open.any(1))  # a column of `by` does not apply to them
    group = codes(sides, by)
    pairs: list[tuple[int, int, int]] = []
    found: Iterator[tuple[int, int]]
    for own in pd.Series(group).groupby(group).indices.values():
        fits = (is_open[may_join] | (setting[may_join] == setting[own[0]])).all(1)
        guests = may_join[fits & ~np.isin(value[may_join], value[own])]
        members = np.union1d(own, guests)
        if baseline is None:
            found = itertools.combinations(members, 2)
        else:
            found = itertools.product(members[is_baseline[members]], members[~is_baseline[members]])
        at_home = ((one, base, own[0]) for base, one in found if group[own[0]] in (group[one], group[base]))
        pairs += itertools.islice(at_home, MAX_PAIRS + 1)
        if len(pairs) > MAX_PAIRS:
            fix = "Name a baseline" if baseline is None else "Pick fewer runs or groups"
            raise InputError(f"axis: {label(axis)} makes over {MAX_PAIRS:,} comparisons, the limit. {fix}.")
    if not pairs:
        raise InputError(f"by: none of its groups has two values of {label(axis)} to compare.")
    return np.array(pairs)
