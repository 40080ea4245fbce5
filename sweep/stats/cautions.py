"""Notes on what could make a ranking mislead: a short axis, short training, or a picked epoch."""

from collections.abc import Iterator, Sequence

import pandas as pd

from sweep._util.text import assignments, counted, label, listed
from sweep.settings.columns import BLOCK_SCORES, held_out_column
from sweep.stats.design import as_numbers, cells_of, codes, nesting, varying
from sweep.stats.function_names import with_short_names
from sweep.stats.metric_info import direction, split_of
from sweep.stats.scores import is_diverged

_STILL_IMPROVING = 0.997  # the `late_loss_ratio` of a cell's median run
_MAX_EXAMPLES = 4
_MORE_IS_ALWAYS_BETTER = ("n_train",)
_HALVES_NOTE = "Each half of the validation rows is scored at the epoch that the other half found best."
_LAST_EPOCH_NOTE = 'Runs of 0.1.0 with keep = "best" are scored at their last epoch, which no rows picked.'


def edge_notes(runs: pd.DataFrame, chosen: pd.DataFrame, axes: Sequence[str]) -> Iterator[str]:
    """Says where the chosen cells have the smallest or largest value that a numeric axis offered them."""
    cells = cells_of(runs)
    nested = nesting(runs)
    is_chosen = cells["cell_id"].isin(chosen.loc[~is_diverged(chosen), "cell_id"])
    for axis in axes:
        applies = cells[axis].notna()
        values = as_numbers(cells.loc[applies, axis])
        if values is None or axis in _MORE_IS_ALWAYS_BETTER:
            continue
        offered = values.groupby(codes(cells[applies], nested.get(axis, [])))
        had_choice = is_chosen[applies] & (offered.transform("nunique") > 1)
        for end, extreme, beyond in [("min", "smallest", "smaller"), ("max", "largest", "larger")]:
            at_end = values[had_choice & (values == offered.transform(end)) & (values != 0)]
            if len(at_end):
                which = " or ".join(map(label, at_end.unique()))
                how_often = "" if len(at_end) == had_choice.sum() else " sometimes"
                yield (
                    f"The best {label(axis)} is{how_often} the {extreme} tried, {which}. A {beyond} one "
                    "may be better."
                )


def convergence_notes(
    runs: pd.DataFrame, axes: Sequence[str], best: pd.DataFrame | None = None
) -> Iterator[str]:
    """Says which cells were still improving at their last epoch, and whether any of the `best` runs' were."""
    if "late_loss_ratio" not in runs:
        return
    cells = with_short_names(cells_of(runs))
    median_ratio = runs["late_loss_ratio"].astype(float).groupby(runs["cell_id"]).median()
    is_improving = cells["cell_id"].map(median_ratio) < _STILL_IMPROVING
    if not is_improving.any():
        return
    examples = []
    if not is_improving.all():
        if best is not None and best["cell_id"].isin(cells["cell_id"][is_improving]).any():
            examples.append("the best")
        for axis in varying(cells, axes):
            always = is_improving.groupby(cells[axis], sort=False).all()
            examples += [f"all with {assignments({axis: value})}" for value in always.index[always]]
    among = f", among them {listed(examples[:_MAX_EXAMPLES])}" if examples else ""
    yield (
        f"Not converged: {is_improving.sum():,} of {counted(len(cells), 'cell')}{among}. They were still "
        "improving at their last epoch, so more epochs may change the result."
    )


def picked_epoch_notes(runs: pd.DataFrame, metric: str) -> Iterator[str]:
    """Says what validation scores mean where the same rows have picked each run's epoch."""
    if split_of(metric) != "val" or "best_epoch" not in runs or not direction(metric):
        return
    picked = runs[runs["best_epoch"].notna()].reindex(columns=[held_out_column(metric), BLOCK_SCORES])
    has_held_out, has_blocks = picked.notna().to_numpy().T
    if (has_held_out & has_blocks).any():
        yield _HALVES_NOTE
    if (has_held_out & ~has_blocks).any():
        yield _LAST_EPOCH_NOTE
    if not has_held_out.all() and "heldout" not in metric:
        yield f"The validation rows also picked the epoch, so {label(metric)} flatters jumpy training."
