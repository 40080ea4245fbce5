"""Paired comparisons and shares of variance as tables."""

import numpy as np
import pandas as pd

from sweep._util.text import label, percent
from sweep.reporting.table import (
    Column,
    Table,
    count_column,
    interval_column,
    label_columns,
    number_column,
    p_value_column,
)
from sweep.stats.variance import source_names


def comparison_table(comparison: pd.DataFrame) -> Table:
    """Formats what `sweep.compare` returns. A baseline that all rows share goes in the title."""
    *by, axis = comparison.columns[: comparison.columns.get_loc("baseline")]
    is_pooled = comparison["ci_over"].str.contains("data set")
    columns = [_group_column(comparison, name, is_pooled) for name in by]
    columns += label_columns(comparison, [axis])
    baseline_columns = label_columns(comparison, ["baseline"])
    if "tuned" in comparison:
        columns.append(Column("at", comparison["tuned"].tolist()))
        baseline_columns.append(Column("baseline at", comparison["baseline_tuned"].tolist()))

    title = f"{label(comparison.attrs['metric'])} by {label(axis)}, paired"
    if all(len(set(column.texts)) == 1 for column in baseline_columns):
        baseline = " at ".join(column.texts[0] for column in baseline_columns if column.texts[0])
        title += f" with {baseline}"
    else:
        columns += baseline_columns

    if _has_diverged_runs(comparison):
        columns.append(count_column("diverged", comparison["n_diverged"]))
        columns.append(count_column("baseline diverged", comparison["baseline_n_diverged"]))
    columns += [
        number_column("mean", comparison["mean"]),
        number_column("baseline mean", comparison["baseline_mean"]),
        *_difference_columns(comparison, is_pooled),
    ]
    if "wins" in comparison:
        columns += [count_column("won", comparison["wins"]), count_column("lost", comparison["losses"])]
    return Table(title, [*columns, p_value_column(comparison)])


def _group_column(comparison: pd.DataFrame, name: str, is_pooled: pd.Series) -> Column:
    """Formats a column that rows are grouped by, with "all" in the rows that pool its values."""
    [column] = label_columns(comparison, [name])
    for index in np.flatnonzero(comparison[name].isna() & is_pooled):
        column.texts[index] = "all"
    return column


def _difference_columns(comparison: pd.DataFrame, is_pooled: pd.Series) -> list[Column]:
    """Formats the differences and their intervals, those of pooled rows as percentages."""
    differences = number_column("difference", comparison["difference"])
    intervals = interval_column(comparison["ci_low"], comparison["ci_high"])
    for index in np.flatnonzero(is_pooled & np.isfinite(comparison["ci_low"])):
        row = comparison.iloc[index]
        differences.texts[index] = f"{row['difference']:+.1%}"
        intervals.texts[index] = f"{row['ci_low']:+.1%} to {row['ci_high']:+.1%}"
    return [differences, intervals]


def comparison_notes(comparison: pd.DataFrame) -> list[str]:
    notes = [*comparison.attrs["notes"], *comparison.attrs["interval_notes"]]
    if "wins" in comparison and _has_diverged_runs(comparison) and comparison["p_value"].notna().any():
        notes.append("A diverged run loses its pair. Where that leaves no interval, p is from a sign test.")
    return notes


def _has_diverged_runs(comparison: pd.DataFrame) -> bool:
    return comparison[["n_diverged", "baseline_n_diverged"]].any(axis=None)


def variance_table(shares: pd.DataFrame) -> Table:
    """Formats what `sweep.variance_shares` returns."""
    columns = [Column("source", source_names(shares)), number_column("share", shares["share"], percent)]
    notes = []
    if shares["share"].isna().all():
        notes.append("The result does not vary, so nothing has a share.")
    return Table(f"Shares of the variance in {label(shares.attrs['of'])}", columns, notes)
