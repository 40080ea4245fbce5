"""Says which grid a folder holds, and how many runs lie inside and outside it."""

import pandas as pd
import pyarrow.compute as pc

from sweep._util.text import counted
from sweep.stats.scores import is_diverged
from sweep.store import Folder, StoredGrid, stored_ids


def describe_folder(folder: Folder, grid: StoredGrid, runs: pd.DataFrame) -> str:
    """Names the grid, and counts its runs and those outside it."""
    text = f"{grid.name}: {len(runs):,} of {counted(grid.n_runs, 'run')} finished, "
    text += f"{is_diverged(runs).sum():,} diverged."
    outside = runs_outside(folder, len(runs))
    if outside:
        text += f" The folder also keeps {outside}."
    return text


def runs_outside(folder: Folder, n_inside: int) -> str:
    """Returns a phrase such as "12 runs of other grids", or "" if the folder has none."""
    n_outside = len(pc.unique(stored_ids(folder))) - n_inside
    return f"{counted(n_outside, 'run')} of other grids" if n_outside > 0 else ""
