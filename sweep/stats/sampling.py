"""Sampled axes in ranges. A value that only one point has would seem to explain all of its result."""

import numpy as np
import pandas as pd

from sweep.stats.design import as_numbers, cells_of, count

_POINTS_PER_RANGE, _FEWEST_RANGES, _MOST_RANGES = 8, 3, 8


def sampled_axes(runs: pd.DataFrame) -> list[str]:
    names = [name for name in runs.attrs.get("sampled", []) if name in runs]
    return names + ["width"] * ("hidden" in names and "width" in runs)


def binned(runs: pd.DataFrame) -> pd.DataFrame:
    """With each sampled number replaced by the middle one of its range. `attrs["binned"]` names the axes."""
    if "binned" in runs.attrs or not (names := sampled_axes(runs)):
        return runs
    cells, columns = cells_of(runs), {}
    n_ranges = np.clip(count(cells, names) // _POINTS_PER_RANGE, _FEWEST_RANGES, _MOST_RANGES)
    for name in names:
        values = cells[name].dropna().drop_duplicates()
        if len(values) > n_ranges and (numbers := as_numbers(values)) is not None:
            ranges = np.array_split(values.to_numpy()[numbers.argsort()], n_ranges)
            middles = {value: each[len(each) // 2] for each in ranges for value in each}
            columns[name] = runs[name].map(middles).astype(runs[name].dtype)
    runs = runs.assign(**columns)
    runs.attrs["binned"] = [*columns]
    return runs
