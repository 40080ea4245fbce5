"""Choosing each value's best setting of other axes, without the test rows."""

from collections.abc import Sequence

import pandas as pd

from sweep.errors import InputError
from sweep.stats.design import axes_of, cells_of, codes, count, data_columns, parents, splits_of, varying
from sweep.stats.scores import has_metric, on_split
from sweep.stats.summary import summarize


def tuning_metric(runs: pd.DataFrame, metric: str) -> str:
    """The same measure on validation rows, or else on training rows."""
    for split in ("val", "train"):
        if has_metric(runs, name := on_split(split, metric)).all():
            return name
    raise InputError(
        f"tune: these runs lack {on_split('val', metric)} and {on_split('train', metric)}, and test rows "
        "may choose nothing."
    )


def nested_in(runs: pd.DataFrame, keys: Sequence[str], tune: Sequence[str]) -> list[str]:
    """The other axes whose cases each give the tuned ones their own values to choose from."""
    cells, axes = cells_of(runs), axes_of(runs)
    above = axes[: max((axes.index(name) if name in axes else len(axes) for name in tune), default=0)]
    leave_a_choice = (
        name for name in above if name not in tune and count(cells, [name, *tune]) > count(cells, [name])
    )
    return parents(cells, tune, leave_a_choice, within=keys)


def tuned(runs: pd.DataFrame, keys: Sequence[str], tune: Sequence[str], metric: str) -> pd.DataFrame:
    """The runs at the best setting of `tune` for each group of `keys`, in each data set and split."""
    cells = cells_of(runs)
    data = [*data_columns(runs, on_split("test", metric)), *splits_of(runs)]
    for name in tune:
        if name in keys:
            raise InputError(f"tune: {name} cannot be both tuned and compared or grouped by.")
        if name in ("seed", "fold", *splits_of(runs)):
            raise InputError(f"tune: {name} repeats a cell, and is no setting to choose.")
        if varying(cells, [name]) and count(cells, [*data, name]) == count(cells, data):
            raise InputError(f"tune: {name} changes the data, so its values cannot be ranked. Put it in by.")
    choice = codes(runs, [*keys, *data, *tune])
    choices = runs[["cell_id", "seed", "status", "problem", metric]].assign(
        choice=choice, chooser=codes(runs, [*keys, *data])
    )
    best = summarize(choices, ["chooser", "choice"], metric).drop_duplicates("chooser")
    return runs[choices["choice"].isin(best["choice"]).to_numpy()]
