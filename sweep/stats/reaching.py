"""The first epoch at which each run meets a condition."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from sweep.errors import InputError
from sweep.settings.columns import SPLITS
from sweep.stats.conditions import evaluate, quote_condition
from sweep.stats.design import codes, column_names, first_rows, is_measured, repeats_of
from sweep.stats.intervals import maxima
from sweep.stats.metric_info import EPOCH, FIRST_EPOCH, on_split, split_of
from sweep.stats.scores import is_diverged

_EXAMPLE = 'Write a condition such as "test_accuracy > 0.95".'


def first_epoch(curves: pd.DataFrame, condition: str) -> pd.DataFrame:
    """Gives a row per run, with its labels and settings, and the first `epoch` at which a condition holds.

    Args:
        curves: A table from `sweep.load(folder, "curves")`. Only the epochs that it recorded are seen.
        condition: Written as for `where`, such as "test_accuracy > 0.95".

    `epoch` is null for a run that never met the condition, or diverged first. It is the default metric of
    the result in `summarize`, `compare` and the plots, where a null counts as infinitely late.
    Test rows may tune nothing, so a condition on them is also tried on validation or else training rows.
    That gives the column `val_epoch` or `train_epoch`, which `tune` goes by.
    """
    if not isinstance(curves, pd.DataFrame) or EPOCH not in curves or FIRST_EPOCH in curves.attrs:
        raise InputError('curves: expected a table of curves, such as sweep.load(folder, "curves") returns.')
    column_names(curves, ["cell_id", "seed", "status"], "curves")
    if not isinstance(condition, str):
        raise InputError(f"condition: expected text. {_EXAMPLE}")
    try:
        meets, used_columns = evaluate(curves, condition)
    except ValueError as error:
        raise InputError(f"condition {quote_condition(condition)}: {error} {_EXAMPLE}") from None

    run = codes(curves, ["cell_id", *repeats_of(curves)])
    first = first_rows(run)
    measured = [name for name in curves if is_measured(curves, str(name))]
    is_live = ~is_diverged(curves) | curves[measured].notna().any(axis=1).to_numpy()

    def earliest(holds: np.ndarray) -> pd.api.extensions.ExtensionArray:
        rows = holds & is_live
        epochs = -maxima(run[rows], -curves[EPOCH].to_numpy(float)[rows], len(first))
        return pd.array(epochs, "Int64")

    added = _varying_by_epoch(curves.drop(columns=measured), run, first)
    table = curves.drop(columns=[*measured, *added, EPOCH]).iloc[first].reset_index(drop=True)
    table[EPOCH] = earliest(meets)

    split = _split_read(used_columns, added)
    on_test_rows = [name for name in used_columns if split_of(name) == "test"]
    for other in ("val", "train") if split == "test" else ():
        stand_ins = {name: on_split(other, name) for name in on_test_rows}
        if all(name in curves and curves[name].notna().any() for name in stand_ins.values()):
            swapped = curves.assign(**{name: curves[stand_in] for name, stand_in in stand_ins.items()})
            table[f"{other}_{EPOCH}"] = earliest(evaluate(swapped, condition)[0])
            break
    table.attrs.pop("metrics", None)
    table.attrs[FIRST_EPOCH] = {"condition": condition, "split": split}
    return table


def _varying_by_epoch(curves: pd.DataFrame, run: np.ndarray, first: np.ndarray) -> list[str]:
    """Lists the columns that the user has added, and that have more than one value in a run."""
    added = curves.columns.difference([*curves.attrs.get("columns", []), EPOCH], sort=False)
    return [name for name in added if (codes(curves, [name]) != codes(curves, [name])[first][run]).any()]


def _split_read(used_columns: Collection[str], added: Collection[str]) -> str:
    """Names the rows that a condition reads, the test rows before all. It is empty if they are not known."""
    if any(name in added for name in used_columns):
        return ""
    splits = [split for split in map(split_of, used_columns) if split]
    return max(splits, key=SPLITS.index, default="train")
