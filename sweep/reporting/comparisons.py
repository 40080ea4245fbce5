"""Paired comparisons and shares of variance as tables."""

import numpy as np
import pandas as pd

from sweep._util.text import label, percent
from sweep.reporting.table import Column, Table, counts, intervals, labels, numbers, p_values
from sweep.stats.variance import source_names


def comparison_table(comparison: pd.DataFrame) -> Table:
    *by, axis = comparison.columns[: comparison.columns.get_loc("baseline")]
    title = f"{label(comparison.attrs['metric'])} by {label(axis)}, paired"
    columns, baselines = labels(comparison, [*by, axis]), labels(comparison, ["baseline"])
    if (is_pooled := comparison["ci_over"].str.contains("data set")).any():
        columns[: len(by)] = [
            _marked(column, comparison[name].isna() & is_pooled)
            for column, name in zip(columns, by, strict=False)
        ]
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
        *_differences(comparison, is_pooled),
        counts("won", comparison["wins"]),
        counts("lost", comparison["losses"]),
        p_values(comparison),
    ]
    return Table(title, columns)


def _marked(column: Column, is_pooled: pd.Series) -> Column:
    return column._replace(
        texts=["all" if pooled else text for text, pooled in zip(column.texts, is_pooled, strict=True)]
    )


def _differences(comparison: pd.DataFrame, is_pooled: pd.Series) -> list[Column]:
    """Writes the differences and their intervals, those of pooled rows as percentages."""
    gaps, ends = (
        numbers("difference", comparison["difference"]),
        intervals(comparison["ci_low"], comparison["ci_high"]),
    )
    for index in np.flatnonzero(is_pooled & np.isfinite(comparison["ci_low"])):
        gap, low, high = (
            f"{comparison[name].iloc[index]:+.1%}" for name in ("difference", "ci_low", "ci_high")
        )
        gaps.texts[index], ends.texts[index] = gap, f"{low} to {high}"
    return [gaps, ends]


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
