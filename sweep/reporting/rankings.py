"""Summaries, comparisons and shares of variance as tables, with the notes that a reader needs."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from sweep.reporting.table import Column, Table, counts, intervals, labels, numbers, p_values, run_counts
from sweep.settings.registry import CLASSIFICATION
from sweep.stats import summarize
from sweep.stats.design import SPLIT, cell_keys, cells_of, count, data_axes, data_columns, is_crossed, varying
from sweep.stats.scores import (
    direction,
    has_metric,
    is_diverged,
    keep_problems_apart,
    on_split,
    split_of,
)
from sweep.stats.variance import source_names
from sweep.store.schema import trivial_key
from sweep.text import ROWS, assignments, label, listed, number, percent


class Ranking(NamedTuple):
    """Cells or groups under one metric, best first within each data set."""

    runs: pd.DataFrame
    metric: str
    data: list[str]  # the columns that name a data set
    shown: list[str]  # the columns that name a row
    keys: list[str]  # the columns that were grouped by
    summary: pd.DataFrame

    @classmethod
    def of_cells(cls, runs: pd.DataFrame, axes: Sequence[str], metric: str) -> Ranking:
        data = data_axes(runs, axes, metric)
        shown = [axis for axis in varying(runs, axes) if axis not in data]
        return cls._of(runs, metric, data, shown, [*dict.fromkeys([*data, *shown, *cell_keys(runs)])])

    @classmethod
    def of_groups(cls, runs: pd.DataFrame, by: list[str], metric: str) -> Ranking:
        keys = keep_problems_apart(runs, by)
        return cls._of(runs, metric, [], keys, keys)

    @classmethod
    def _of(
        cls, runs: pd.DataFrame, metric: str, data: list[str], shown: list[str], keys: list[str]
    ) -> Ranking:
        summary, test = summarize(runs, keys, metric), on_split("test", metric)
        if keys and split_of(metric) == "val" and has_metric(runs, test).any():
            tested = summarize(runs, keys, test)[[*keys, "mean"]].rename(columns={"mean": test})
            summary = summary.merge(tested, how="left", on=keys)
        return cls(runs, metric, data, shown, keys, summary)

    @property
    def leaders(self) -> pd.DataFrame:
        return self.summary[self.summary["rank"] == 1]

    def boards(self) -> Iterator[tuple[str, pd.DataFrame]]:
        """Each data set's name and rows."""
        for start, end in itertools.pairwise([*self.leaders.index, len(self.summary)]):
            rows = self.summary.iloc[start:end]
            yield assignments({name: rows[name].iloc[0] for name in self.data}), rows

    def board(self, name: str, rows: pd.DataFrame, limit: int | None) -> Table:
        """The first `limit` of these rows."""
        first = rows.iloc[:limit]
        columns = [*labels(first, self.shown), *run_counts(first), *self.scores(first)]
        if rows["tied_with_best"].count() > 1 and rows["rank"].max() > 1:
            columns.append(Column("mark", _marks(rows)[:limit], "verdict"))
        rest = rows.iloc[len(first) :]
        n_tied = _is_tied(rest).sum()
        more = f"Not shown: {len(rest):,} more" + (f", {n_tied:,} of them tied." if n_tied else ".")
        notes = [more] * bool(len(rest)) + [*filter(None, [self.trivial(rows)])]
        return Table(f"{label(self.metric)} {name}".strip(), columns, notes)

    def trivial(self, rows: pd.DataFrame) -> str:
        """What a predictor that ignores its inputs scores on the table behind these rows."""
        if not (known := self.runs.attrs.get("trivial")):
            return ""
        cells = cells_of(self.runs)
        cells = cells.merge(rows[self.keys]) if self.keys else cells
        splits = cells[SPLIT].fillna(0) if SPLIT in cells else [0] * len(cells)
        found = pd.DataFrame(
            [known.get(key, {}) for key in sorted({*map(trivial_key, cells["data_id"], splits)})]
        )
        names = [
            name for name in dict.fromkeys([self.metric, on_split("test", self.metric)]) if name in found
        ]
        if cells["data_id"].nunique(dropna=False) > 1 or self.metric not in names:
            return ""
        guess = "the majority class" if cells["problem"].iloc[0] == CLASSIFICATION else "the mean"
        scores = listed(f"{label(name)} {number(found[name].mean())}" for name in names)
        return f"Trivial predictor (always {guess}): {scores}."

    def scores(self, rows: pd.DataFrame) -> list[Column]:
        test = on_split("test", self.metric)
        tested = [numbers(label(test), rows[test])] if test in rows and test not in self.keys else []
        return [
            numbers("mean", rows["mean"]),
            intervals(rows["ci_low"], rows["ci_high"]),
            numbers("median", rows["median"]),
            *tested,
        ]

    def pooling(self) -> str:
        """What the title of a table of groups must add."""
        if len(self.leaders) > 1:
            return " (scored on different data or scales, so not a ranking)"
        n_data_sets = count(self.runs, data_columns(self.runs, self.metric))
        return f", pooled over {n_data_sets} data sets" if n_data_sets > 1 else ""

    def notes(self) -> list[str]:
        split, has_val = split_of(self.metric), has_metric(self.runs, on_split("val", self.metric)).any()
        notes = [f"Ranked on {ROWS[split]}."]
        if split == "test" and not has_val:
            notes = ["Ranked on test rows, as there are no validation rows, so the best score is optimistic."]
        notes += interval_notes(self.summary["ci_over"])
        if direction(self.metric) < 0 and (self.leaders["ci_low"] < 0).any():
            notes.append("An interval that reaches below 0 means too few seeds for so uneven an error.")
        if _is_tied(self.summary).any():
            notes.append(
                "Tied: a paired test, corrected for the number of rows, cannot tell it from the best."
            )
        if not is_crossed(self.runs, self.keys, ["seed"], within=self.data):
            notes.append(
                "These rows do not all have the same seeds, which makes their means less comparable."
            )
        return notes + divergence_notes(self.runs)


def _is_tied(rows: pd.DataFrame) -> pd.Series:
    """Tied with the best, and not the best itself."""
    return rows["tied_with_best"].fillna(False).astype(bool) & (rows["rank"] > 1)


def _marks(rows: pd.DataFrame) -> list[str]:
    is_best = (rows["rank"] == 1) & (rows["rank"].shift(-1) == 2) & (rows["n_diverged"] < rows["n"])
    return np.select([is_best, _is_tied(rows)], ["best", "tied"], "").tolist()


def interval_notes(over: pd.Series) -> list[str]:
    """What the intervals are over, from a `ci_over` column."""
    found = over.drop_duplicates().str.extract(r"([\d,]+) (seed|split)s?( on one split)?").fillna("")
    found[0] = found[0].str.replace(",", "").astype(int)
    notes = []
    for (unit, one_split), sizes in found.groupby([1, 2], sort=False)[0]:
        size = " to ".join(f"{n:,}" for n in sorted({sizes.min(), sizes.max()}))
        if sizes.max() < 2:
            notes.append(f"One {unit} gives no interval and no test: run more {unit}s.")
        elif unit == "split":
            notes.append(f"Intervals are over {size} values of {SPLIT}, with the Nadeau-Bengio correction.")
        elif one_split:
            notes.append(f"Intervals are over {size} seeds on one split, and say nothing of other test rows.")
        else:
            notes.append(f"Intervals are over {size} seeds, each with its own generated data.")
    return notes


def divergence_notes(runs: pd.DataFrame) -> list[str]:
    return ["A diverged run counts with the metric's worst value."] if is_diverged(runs).any() else []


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
    if comparison[["n_diverged", "baseline_n_diverged"]].any(axis=None):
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
    notes = [*comparison.attrs["notes"], *interval_notes(comparison["ci_over"])]
    if comparison[["n_diverged", "baseline_n_diverged"]].any(axis=None):
        notes.append("A diverged run loses its pair. Where that leaves no interval, p is from a sign test.")
    return notes


def variance_table(shares: pd.DataFrame) -> Table:
    columns = [Column("source", source_names(shares)), numbers("share", shares["share"], percent)]
    return Table(f"Shares of the variance in {label(shares.attrs['of'])}", columns)
