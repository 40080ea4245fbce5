"""Cells or groups in order, with the columns that name them and their data sets."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pandas as pd

from sweep._util.text import assignments
from sweep.stats.design import SPLIT, cell_keys, data_axes, varying
from sweep.stats.metric_info import UserMetric, on_split, split_of
from sweep.stats.scores import has_metric, keep_problems_apart
from sweep.stats.summary import split_keys, summarize
from sweep.stats.tuning import keep_best_settings, untuned_axes


class Ranking(NamedTuple):
    """Cells or groups under one metric, best first within each data set.

    Under a metric without a direction they are in the grid's order, and have no leaders or boards.
    """

    runs: pd.DataFrame
    metric: str
    data: list[str]  # the columns that name a data set
    shown: list[str]  # the columns that name a row
    keys: list[str]  # the columns that were grouped by
    summary: pd.DataFrame

    @classmethod
    def of_cells(
        cls, runs: pd.DataFrame, axes: Sequence[str], metric: str, tune: Sequence[str] = ()
    ) -> Ranking:
        """Ranks cells, apart for each data set."""
        data = [*data_axes(runs, axes, metric), *split_keys(runs, metric)]
        cell_columns = untuned_axes(runs, tune) if tune else cell_keys(runs)
        shown = [axis for axis in varying(runs, cell_columns if tune else axes) if axis not in data]
        keys = list(dict.fromkeys([*data, *shown, *cell_columns]))
        return cls._rank(runs, metric, data, shown, keys, tune)

    @classmethod
    def of_groups(
        cls,
        runs: pd.DataFrame,
        by: list[str],
        metric: str,
        tune: Sequence[str] = (),
        data: Sequence[str] = (),
    ) -> Ranking:
        """Ranks the groups of `by`, apart for each value of the `data` columns."""
        shown = keep_problems_apart(runs, by)
        return cls._rank(runs, metric, list(data), shown, [*data, *shown], tune)

    @classmethod
    def _rank(
        cls,
        runs: pd.DataFrame,
        metric: str,
        data: list[str],
        shown: list[str],
        keys: list[str],
        tune: Sequence[str],
    ) -> Ranking:
        """Summarises the groups of `keys`, and adds their test score where that is fair to show."""
        summary = summarize(runs, keys, metric, tune=tune)
        runs = keep_best_settings(runs, keys, tune, metric).runs
        if _can_show_test_score(runs, keys, metric):
            test_metric = on_split("test", metric)
            tested = summarize(runs, keys, test_metric)[[*keys, "mean"]].rename(columns={"mean": test_metric})
            summary[test_metric] = summary[keys].merge(tested, how="left", on=keys)[test_metric]
        return cls(runs, metric, data, shown, keys, summary)

    @property
    def leaders(self) -> pd.DataFrame:
        """The first row of each data set, even one whose runs all diverged."""
        return self.summary[self.summary["rank"] == 1]

    @property
    def chooses_by_split(self) -> bool:
        """Whether there are several leaders only because each split chooses for itself."""
        return self.data == [SPLIT]

    def boards(self) -> Iterator[tuple[str, pd.DataFrame]]:
        """Yields each data set's name and its rows of the summary."""
        for start, end in itertools.pairwise([*self.leaders.index, len(self.summary)]):
            rows = self.summary.iloc[start:end]
            yield assignments({name: rows[name].iloc[0] for name in self.data}), rows

    def runs_of(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Returns the runs behind some rows of the summary."""
        return rows[self.keys].merge(self.runs) if self.keys else self.runs


def has_survivors(rows: pd.DataFrame) -> pd.Series:
    """Tells whether each row of a summary has a run that did not diverge."""
    return rows["n_diverged"] < rows["n"]


def are_all_tied(rows: pd.DataFrame) -> bool:
    """Tells whether several rows of a summary have the very same result, so that none is the best."""
    if len(rows) < 2:
        return False
    return bool((rows[["mean", "median", "n_diverged"]].nunique(dropna=False) == 1).all())


def _can_show_test_score(runs: pd.DataFrame, keys: list[str], metric: str) -> bool:
    """Tells whether the runs have the metric on test rows, and none of those rows helped to rank them."""
    test_metric = on_split("test", metric)
    if not keys or test_metric in keys or isinstance(metric, UserMetric):
        return False
    is_fair = split_of(metric) == "val" and set(split_keys(runs, metric)) <= set(keys)
    return is_fair and bool(has_metric(runs, test_metric).any())
