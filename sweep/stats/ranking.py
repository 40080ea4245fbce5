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
from sweep.stats.tuning import tuned, untuned_axes


class Ranking(NamedTuple):
    """Cells or groups under one metric, best first within each data set."""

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
        data = [*data_axes(runs, axes, metric), *split_keys(runs, metric)]
        names = untuned_axes(runs, tune) if tune else cell_keys(runs)
        shown = [axis for axis in varying(runs, names if tune else axes) if axis not in data]
        return cls._of(runs, metric, data, shown, [*dict.fromkeys([*data, *shown, *names])], tune)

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
        return cls._of(runs, metric, [*data], shown, [*data, *shown], tune)

    @classmethod
    def _of(
        cls,
        runs: pd.DataFrame,
        metric: str,
        data: list[str],
        shown: list[str],
        keys: list[str],
        tune: Sequence[str],
    ) -> Ranking:
        summary, test = summarize(runs, keys, metric, tune=tune), on_split("test", metric)
        runs = tuned(runs, keys, tune, metric).runs
        is_fair = split_of(metric) == "val" and {*split_keys(runs, metric)} <= {*keys}
        if (
            keys
            and is_fair
            and test not in keys
            and not isinstance(metric, UserMetric)
            and has_metric(runs, test).any()
        ):
            tested = summarize(runs, keys, test)[[*keys, "mean"]].rename(columns={"mean": test})
            summary[test] = summary[keys].merge(tested, how="left", on=keys)[test]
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
        """Each data set's name and rows."""
        for start, end in itertools.pairwise([*self.leaders.index, len(self.summary)]):
            rows = self.summary.iloc[start:end]
            yield assignments({name: rows[name].iloc[0] for name in self.data}), rows

    def runs_of(self, rows: pd.DataFrame) -> pd.DataFrame:
        return rows[self.keys].merge(self.runs) if self.keys else self.runs


def has_survivors(rows: pd.DataFrame) -> pd.Series:
    """Whether each row of a summary has a run that did not diverge."""
    return rows["n_diverged"] < rows["n"]


def is_level(rows: pd.DataFrame) -> bool:
    """Whether several rows of a summary have the very same result, so that none is the best."""
    return len(rows) > 1 and bool((rows[["mean", "median", "n_diverged"]].nunique(dropna=False) == 1).all())
