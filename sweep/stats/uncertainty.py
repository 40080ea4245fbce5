"""The sources of uncertainty behind each run's score: its seed, its split, its rows and its data set."""

import enum
from typing import NamedTuple

import numpy as np
import pandas as pd

from sweep._util.text import ROWS, counted, label
from sweep.stats.design import SPLIT, codes, data_columns, has_value, numbers_of, pack_codes, splits_of
from sweep.stats.intervals import Scores
from sweep.stats.metric_info import UserMetric, needs_no_rows, split_of
from sweep.stats.row_variance import RowVariance
from sweep.stats.samples import Sample
from sweep.stats.scores import limits_of, values_of

_DEFAULT_TEST_FRACTION = 0.2


class Scope(enum.IntEnum):
    """What an interval covers."""

    SEEDS = 0  # each of which generates its own data
    FIXED_ROWS = enum.auto()  # seeds, on a table's training rows
    ROWS = enum.auto()  # the sample of rows, and seeds
    SPLITS = enum.auto()
    BINOMIAL = enum.auto()  # the sample of rows, known only from their number
    NOTHING = enum.auto()  # the runs lack the scores of blocks of rows
    ONE_BLOCK = enum.auto()  # nothing either, since one block holds all rows
    DATA_SETS = enum.auto()


class Uncertainty(NamedTuple):
    """What intervals need to know of each run under one metric. Every array has an entry per run."""

    metric: str
    limits: tuple[float, float]  # of the metric, and so of the interval of its mean
    sample: Sample  # all runs, in one group
    seed: np.ndarray
    split: np.ndarray
    scope: np.ndarray  # of its interval, if all runs have the same split
    redraws_rows: np.ndarray  # whether another split scores other rows
    overlap: np.ndarray  # the Nadeau-Bengio term: scored rows over training rows
    n_rows: np.ndarray  # that are scored, in all folds together
    row_degrees: np.ndarray  # of freedom, of the variance over those rows

    @classmethod
    def of(cls, runs: pd.DataFrame, metric: str) -> Uncertainty:
        values = values_of(runs, metric)
        split = split_of(metric)
        is_table = has_value(runs, "split") | has_value(runs, SPLIT)
        needs_rows = is_table & (split != "train" and not needs_no_rows(metric))
        rows = RowVariance.of(runs, metric, values, needs_rows)
        sample = Sample(
            group=np.zeros(len(runs), np.int64),
            data=codes(runs, data_columns(runs, metric)),
            run=np.arange(len(runs)),
            scores=Scores.of(values),
            deviations=rows.deviations,
        )
        scores_the_same_rows = has_value(runs, "fold" if split == "val" else "test_data")
        return cls(
            metric=metric,
            limits=limits_of(runs, metric),
            sample=sample,
            seed=codes(runs, ["seed"]),
            split=codes(runs, splits_of(runs)),
            scope=np.select([needs_rows, is_table], [Scope.ROWS, Scope.FIXED_ROWS], Scope.SEEDS),
            redraws_rows=~scores_the_same_rows,
            overlap=_overlap(runs, metric) if SPLIT in runs else np.zeros(len(runs)),
            n_rows=rows.n_rows,
            row_degrees=rows.degrees,
        )

    def group_by(self, group: np.ndarray) -> Sample:
        """Returns all runs as a sample with these groups."""
        return self.sample._replace(group=group)

    def describe(self, scopes: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Says in a few words what each interval covers, given how many seeds, splits or data sets it has."""
        keys = pack_codes(scopes.astype(np.int64), counts)
        _, examples, index = np.unique(keys, return_index=True, return_inverse=True)
        phrases = [self._phrase(Scope(scopes[row]), int(counts[row])) for row in examples]
        return np.array(phrases, object)[index]

    def notes(self, scopes: np.ndarray, counts: np.ndarray) -> list[str]:
        """Says what a whole table's intervals cover, in a sentence for each kind of interval."""
        has_units = counts > 0
        return [
            self._note(Scope(scope), counts[has_units & (scopes == scope)])
            for scope in pd.unique(scopes[has_units])
        ]

    @property
    def _rows(self) -> str:
        """The scored rows in words, such as "test rows"."""
        return ROWS.get(split_of(self.metric), "rows")

    def _phrase(self, scope: Scope, count: int) -> str:
        return {
            Scope.SEEDS: counted(count, "seed"),
            Scope.FIXED_ROWS: f"{counted(count, 'seed')} on one split",
            Scope.ROWS: f"{self._rows} and {counted(count, 'seed')}",
            Scope.SPLITS: counted(count, "split"),
            Scope.BINOMIAL: self._rows,
            Scope.NOTHING: "nothing",
            Scope.ONE_BLOCK: "nothing",
            Scope.DATA_SETS: counted(count, "data set"),
        }[scope]

    def _note(self, scope: Scope, counts: np.ndarray) -> str:
        rows = self._rows
        if counts.max() < 2 and scope in (Scope.SEEDS, Scope.FIXED_ROWS):
            return "One seed gives no interval and no test: run more seeds."
        if counts.max() < 2 and scope == Scope.ROWS:
            return (
                f"One seed gives no test, and an interval covers only the sample of {rows}: run more seeds."
            )
        if scope == Scope.NOTHING and isinstance(self.metric, UserMetric):
            return (
                f"There is no interval and no test: {label(self.metric)} is not known for single rows, and "
                f"seeds alone say nothing of new ones. An axis of {SPLIT} gives both."
            )
        size = " to ".join(f"{count:,}" for count in sorted({counts.min(), counts.max()}))
        no_blocks = (
            "these runs lack the scores of blocks of rows, and seeds alone say nothing of new rows. They "
            "come from sweep 0.1.0, or the column was changed. Train them into a new folder to get those."
        )
        return {
            Scope.SEEDS: f"Intervals are over {size} seeds, each with its own generated data.",
            Scope.FIXED_ROWS: f"Intervals are over {size} seeds, on the same training rows.",
            Scope.ROWS: f"Intervals cover the sample of {rows} and {size} seeds.",
            Scope.SPLITS: f"Intervals are over {size} values of {SPLIT}, with the Nadeau-Bengio correction.",
            Scope.BINOMIAL: f"Intervals are binomial, and there is no test: {no_blocks}",
            Scope.NOTHING: f"There is no interval and no test: {no_blocks}",
            Scope.ONE_BLOCK: f"There is no interval and no test: the {rows} are one group, or too few.",
            Scope.DATA_SETS: f"Pooled results are over {size} data sets, each of which counts once.",
        }[scope]


def _overlap(runs: pd.DataFrame, metric: str) -> np.ndarray:
    """Divides each run's scored rows by its training rows.

    The sizes come from the row counts, or else from the fractions that were asked for.
    """
    test_share = numbers_of(runs, "test_fraction", _DEFAULT_TEST_FRACTION)
    val_fraction = np.fmax(numbers_of(runs, "val_fraction", 0.0), 1 / numbers_of(runs, "folds", np.inf))
    val_share = (1 - test_share) * val_fraction
    train = numbers_of(runs, "rows_train", 1 - test_share - val_share)
    val = numbers_of(runs, "rows_val", val_share)
    test = numbers_of(runs, "rows_test", test_share)
    # Every split has the same rows of `test_data`, so only the validation rows tell the splits apart.
    uses_val = has_value(runs, "test_data") | (split_of(metric) == "val")
    return np.where(uses_val, val, test) / train
