"""Paired comparisons and shares of variance as tables."""

import pandas as pd

from sweep.reporting.table import Column, Table, counts, intervals, labels, numbers, p_values
from sweep.stats.variance import source_names
from sweep.text import label, percent


def comparison_table(comparison: pd.DataFrame) -> Table:
    *by, axis = comparison.columns[: comparison.columns.get_loc("baseline")]
    title = f"{label(comparison.attrs['metric'])} by {label(axis)}, paired"
    columns, baselines = labels(comparison, [*by, axis]), labels(comparison, ["baseline"])
    if "tuned" in comparison:
        columns.append(Column("at", comparison["tuned"].tolist()))
        baselines.append(Column("baseline at", comparison["baseline_tuned"].tolist()))
    if all(len({*column.texts}) == 1 for column in baselines):
        title += f" with {' at '.join(filter(None, (column.texts[0] for column in baselines)))}"
    else:
        columns += baselines
    if _has_diverged(comparison):
        columns.append(counts("diverged", comparison["n_diverged"]))
        columns.append(counts("baseline diverged", comparison["baseline_n_diverged"]))
    columns += [
        numbers("mean", comparison["mean"]),
        numbers("baseline mean", comparison["baseline_mean"]),
        numbers("difference", comparison["difference"]),
        intervals(comparison["ci_low"], comparison["ci_high"]),
        counts("won", comparison["wins"]),
        counts("lost", comparison["losses"]),
        p_values(comparison),
    ]
    return Table(title, columns)


def comparison_notes(comparison: pd.DataFrame) -> list[str]:
    notes = [*comparison.attrs["notes"], *comparison.attrs["interval_notes"]]
    if _has_diverged(comparison) and comparison["p_value"].notna().any():
        notes.append("A diverged run loses its pair. Where that leaves no interval, p is from a sign test.")
    return notes


def _has_diverged(comparison: pd.DataFrame) -> bool:
    return comparison[["n_diverged", "baseline_n_diverged"]].any(axis=None)


def variance_table(shares: pd.DataFrame) -> Table:
    columns = [Column("source", source_names(shares)), numbers("share", shares["share"], percent)]
    notes = ["The result does not vary, so nothing has a share."] * bool(shares["share"].isna().all())
    return Table(f"Shares of the variance in {label(shares.attrs['of'])}", columns, notes)
