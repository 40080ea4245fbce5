"""Picking runs by a condition."""

import re

import pandas as pd

from sweep.columns import is_metric
from sweep.errors import InputError


def select(runs: pd.DataFrame, where: str | None) -> tuple[pd.DataFrame, str]:
    """The runs that meet a condition, and a note if more came with them.

    A condition on results picks whole cells, which would otherwise look better without their bad seeds.
    """
    if not where:
        return runs, ""
    try:
        mask = runs.eval(where, engine="python", local_dict={}, global_dict={})
        if not (isinstance(mask, pd.Series) and pd.api.types.is_bool_dtype(mask)):
            raise ValueError("it is not a condition")
    except Exception as error:  # pandas raises nearly every kind for a bad expression
        example = "Write a condition such as \"n_params < 500 and activation == 'relu'\"."
        raise InputError(f"--where {where}: {error}. {example}") from None
    chosen = runs[mask.fillna(False).astype(bool)]
    if chosen.empty:
        raise InputError(f"--where {where}: no run matches. Text needs quotes, as in \"hidden == '8'\".")
    results = (name for name in runs if is_metric(name) or name in ("status", "diverged_epoch"))
    if not {*re.findall(r"\w+", where)}.intersection(results):
        return chosen, ""
    note = "A condition on results picks each cell in which some run meets it, with all its runs."
    return runs[runs["cell_id"].isin(chosen["cell_id"])], note
