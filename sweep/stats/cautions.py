"""Notes on what could make a ranking mislead: a short axis, short training, or a picked epoch."""

from collections.abc import Iterator, Sequence

import pandas as pd

from sweep.columns import BLOCK_SCORES, held_out_column
from sweep.stats.design import as_numbers, cells_of, codes, nesting, varying
from sweep.stats.scores import is_diverged, split_of
from sweep.text import assignments, counted, label, percent

_STILL_IMPROVING = 0.02  # the share of the loss that the last third of training took off
_NO_CHOICE = ("n_train",)  # more is always better
_CROSSED = "Each half of the validation rows is scored at the epoch that the other half found best."
_AT_LAST_EPOCH = 'Runs of 0.1.0 with keep = "best" are scored at their last epoch, which no rows picked.'


def edge_notes(runs: pd.DataFrame, chosen: pd.DataFrame, axes: Sequence[str]) -> Iterator[str]:
    """Says where the chosen cells have the smallest or largest value that a numeric axis offered them."""
    cells, nested = cells_of(runs), nesting(runs)
    is_chosen = cells["cell_id"].isin(chosen.loc[~is_diverged(chosen), "cell_id"])
    for axis in axes:
        applies = cells[axis].notna()
        values = as_numbers(cells.loc[applies, axis])
        if values is None or axis in _NO_CHOICE:
            continue
        offered = values.groupby(codes(cells[applies], nested.get(axis, [])))
        has_choice = is_chosen[applies] & (offered.transform("nunique") > 1)
        for end, word, beyond in [("min", "smallest", "smaller"), ("max", "largest", "larger")]:
            at_end = values[has_choice & (values == offered.transform(end)) & (values != 0)]
            if len(at_end):
                which = " or ".join(map(label, at_end.unique()))
                often = "" if len(at_end) == has_choice.sum() else " sometimes"
                yield (
                    f"The best {label(axis)} is{often} the {word} tried, {which}. A {beyond} one "
                    "may be better."
                )


def convergence_notes(runs: pd.DataFrame, axes: Sequence[str]) -> Iterator[str]:
    """Says which cells were still improving at their last epoch, in the median of their runs."""
    if "late_gain" not in runs:
        return
    cells = cells_of(runs)
    gain = runs["late_gain"].astype(float).groupby(runs["cell_id"]).median()
    improving = cells[cells["cell_id"].map(gain) > _STILL_IMPROVING]
    if improving.empty:
        return
    which = f"{len(improving):,} of {counted(len(cells), 'cell')}"
    axes = varying(cells, axes)
    if shared := assignments(
        {name: improving[name].iloc[0] for name in axes if name not in varying(improving, axes)}
    ):
        which += f", with {shared}"
    yield (
        f"Not converged: {which}. Their loss still fell by over {percent(_STILL_IMPROVING)} in the last "
        "third of training, so more epochs may change the result."
    )


def picked_epoch_notes(runs: pd.DataFrame, metric: str) -> Iterator[str]:
    """Says what validation scores mean where the same rows have picked each run's epoch."""
    if split_of(metric) != "val" or "best_epoch" not in runs:
        return
    picked = runs[runs["best_epoch"].notna()].reindex(columns=[held_out_column(metric), BLOCK_SCORES])
    has_held_out, has_blocks = picked.notna().to_numpy().T
    if (has_held_out & has_blocks).any():
        yield _CROSSED
    if (has_held_out & ~has_blocks).any():
        yield _AT_LAST_EPOCH
    if not has_held_out.all() and "heldout" not in metric:
        yield f"The validation rows also picked the epoch, so {label(metric)} flatters jumpy training."
