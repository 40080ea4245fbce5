"""Pools the values of sampled axes into ranges.

A value that only one sampled point has would seem to explain all of that point's result.
"""

import numpy as np
import pandas as pd

from sweep.stats.design import as_numbers, cells_of, count
from sweep.stats.model_shape import add_sampled_width

_POINTS_PER_RANGE = 8
_MIN_RANGES = 3
_MAX_RANGES = 8


def sampled_axes(runs: pd.DataFrame) -> list[str]:
    """Lists the columns whose values the grid drew at random."""
    return add_sampled_width(runs, [name for name in runs.attrs.get("sampled", []) if name in runs])


def bin_sampled_axes(runs: pd.DataFrame) -> pd.DataFrame:
    """Replaces each sampled number with the middle one of its range. `attrs["binned"]` names those axes."""
    names = sampled_axes(runs)
    if "binned" in runs.attrs or not names:
        return runs
    cells = cells_of(runs)
    n_ranges = np.clip(count(cells, names) // _POINTS_PER_RANGE, _MIN_RANGES, _MAX_RANGES)
    columns = {}
    for name in names:
        values = cells[name].dropna().drop_duplicates()
        numbers = as_numbers(values) if len(values) > n_ranges else None
        if numbers is None:
            continue
        middles = {}
        for members in np.array_split(values.to_numpy()[numbers.argsort()], n_ranges):
            middles.update(dict.fromkeys(members, members[len(members) // 2]))
        columns[name] = runs[name].map(middles).astype(runs[name].dtype)
    runs = runs.assign(**columns)
    runs.attrs["binned"] = list(columns)
    return runs
