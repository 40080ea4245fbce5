"""Picking runs by a condition."""

import pandas as pd

from sweep.errors import InputError


def select(runs: pd.DataFrame, where: str | None) -> pd.DataFrame:
    if not where:
        return runs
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
    return chosen
