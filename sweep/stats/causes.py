"""Why runs diverged, where a user's function is known to be the cause."""

import re

import numpy as np
import pandas as pd

from sweep._util.text import counted, label
from sweep.settings.columns import DIVERGED_CAUSE
from sweep.stats.design import has_value
from sweep.stats.function_names import shorten_sentence

_MAX_CAUSES = 4
_NUMBER = re.compile(r"(?<![\w.:])[-+]?\d[\d.e+-]*")


def has_known_cause(runs: pd.DataFrame) -> np.ndarray:
    """Tells the runs of the cells in which some run has a cause. Only a few of a cell's are examined."""
    return runs["cell_id"].isin(runs["cell_id"][has_value(runs, DIVERGED_CAUSE)]).to_numpy()


def causes_by_cell(runs: pd.DataFrame) -> pd.Series:
    """Gives the first cause of each cell that has one, as it is shown."""
    if DIVERGED_CAUSE not in runs:
        return pd.Series([], dtype=object)
    causes = runs[DIVERGED_CAUSE].groupby(runs["cell_id"], sort=False).first().dropna()
    return causes.map({cause: label(shorten_sentence(cause, runs)) for cause in causes.unique()})


def cause_notes(runs: pd.DataFrame) -> list[str]:
    """Gives a sentence for each cause. Of those that differ only in a number, the first stands for all."""
    causes = causes_by_cell(runs)
    kinds = causes.groupby([_NUMBER.sub("", cause) for cause in causes], sort=False).agg(["first", "size"])
    notes = [
        f"Runs of {counted(n_cells, 'cell')} diverged because {cause}."
        for cause, n_cells in kinds.head(_MAX_CAUSES).itertuples(index=False)
    ]
    if len(kinds) > _MAX_CAUSES:
        notes.append(f"The column {DIVERGED_CAUSE} has {counted(len(kinds) - _MAX_CAUSES, 'more cause')}.")
    return notes
