"""Choosing each value's best setting of other axes, without the test rows."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from sweep.errors import InputError
from sweep.stats.design import (
    axes_of,
    cells_of,
    codes,
    data_columns,
    decides,
    n_distinct,
    nesting,
    repeats_of,
    splits_of,
    varying,
)
from sweep.stats.scores import has_metric, on_split
from sweep.stats.summary import summarize
from sweep.text import label


def tuning_metric(runs: pd.DataFrame, metric: str) -> str:
    """The same measure on validation rows, or else on training rows."""
    for split in ("val", "train"):
        if has_metric(runs, name := on_split(split, metric)).all():
            return name
    raise InputError(
        f"tune: these runs lack {on_split('val', metric)} and {on_split('train', metric)}, and test rows "
        "may choose nothing."
    )


def tuned_within(runs: pd.DataFrame, tune: Sequence[str]) -> list[str]:
    """The other axes whose cases decide which values the tuned ones have, or whether they apply."""
    cells, nested = cells_of(runs), nesting(runs)
    above = [axis for name in tune for axis in nested.get(name, [])]
    for name in tune:
        if name not in nested and cells[name].isna().any():
            applies = cells.assign(status=cells[name].notna())  # no label can have this name
            above += [
                axis for axis in axes_of(cells) if axis not in tune and decides(applies, [axis], "status")
            ][:1]
    return [axis for axis in varying(cells, dict.fromkeys(above)) if axis not in tune]


def tuned(
    runs: pd.DataFrame, keys: Sequence[str], tune: Sequence[str], shared: Sequence[str], metric: str
) -> pd.DataFrame:
    """The runs at the best setting of `tune` for each group of `keys`, in each data set and split."""
    cells = cells_of(runs)
    data = [*data_columns(runs, metric), *data_columns(runs, on_split("test", metric)), *splits_of(runs)]
    for name in tune:
        if name in repeats_of(runs):
            raise InputError(f"tune: {name} repeats a cell, and is no setting to choose.")
        if varying(cells, [name]) and decides(cells, data, name):
            raise InputError(
                f"tune: {label(name)} changes the data, so its values cannot be ranked. Put it in by."
            )
    chooser, choice = codes(runs, [*keys, *data]), codes(runs, [*keys, *data, *tune])
    choices = runs[["cell_id", "seed", "status", "problem", metric]].assign(chooser=chooser, choice=choice)
    # Settings compete on the seeds and cells that all of them have, or else on the seeds, if there are any.
    n_choices, is_fair = n_distinct(chooser, choice), np.ones(len(runs), bool)
    for names in (repeats_of(runs), [*repeats_of(runs), *shared]):
        contest = codes(runs, [*keys, *data, *names])
        has_all = n_distinct(contest, choice)[contest] == n_choices[chooser]
        is_fair = np.where(np.bincount(chooser, has_all)[chooser] > 0, has_all, is_fair)
    best = summarize(choices[is_fair], ["chooser", "choice"], metric).drop_duplicates("chooser")
    return runs[np.isin(choice, best["choice"])]
