"""The sources of chance behind each run's score: its seed, its split, its rows and its data set."""

import enum
from typing import NamedTuple

import numpy as np
import pandas as pd

from sweep._util.text import ROWS, counted, label
from sweep.stats.design import SPLIT, codes, data_columns, has_value, numbers_of, splits_of
from sweep.stats.intervals import Scores
from sweep.stats.metric_info import UserMetric, split_of
from sweep.stats.rows import ScoredRows
from sweep.stats.samples import Sample
from sweep.stats.scores import limits_of, values_of

_DEFAULT_TEST_FRACTION = 0.2


class Over(enum.IntEnum):
    """What an interval covers."""

    SEEDS = 0  # each of which generates its own data
    FIXED_ROWS = enum.auto()  # seeds, on a table's training rows
    ROWS = enum.auto()  # and seeds
    SPLITS = enum.auto()
    BINOMIAL = enum.auto()
    NOTHING = enum.auto()
    ONE_BLOCK = enum.auto()  # nothing either
    DATA_SETS = enum.auto()


class Chance(NamedTuple):
    """Every array has an entry per run."""

    metric: str
    limits: tuple[float, float]  # of the metric, and so of the interval of its mean
    runs: Sample  # all in one group
    seed: np.ndarray
    split: np.ndarray
    over: np.ndarray  # what its interval covers, if all runs have the same split
    redraws_rows: np.ndarray  # whether another split scores other rows
    overlap: np.ndarray  # the Nadeau-Bengio term: scored rows over training rows
    n_rows: np.ndarray  # that are scored, in all folds together
    row_degrees: np.ndarray  # of freedom, of the variance over those rows

    @classmethod
    def of(cls, runs: pd.DataFrame, metric: str) -> Chance:
        values, split = values_of(runs, metric), split_of(metric)
        is_table = has_value(runs, "split") | has_value(runs, SPLIT)
        needs_rows = is_table & (split != "train")
        rows, place = ScoredRows.of(runs, metric, values, needs_rows), np.arange(len(runs))
        data = codes(runs, data_columns(runs, metric))
        scores_the_same_rows = has_value(runs, "fold") if split == "val" else has_value(runs, "test_data")
        return cls(
            metric,
            limits_of(runs, metric),
            Sample(0 * place, data, place, Scores.of(values), rows.deviations),
            codes(runs, ["seed"]),
            codes(runs, splits_of(runs)),
            np.select([needs_rows, is_table], [Over.ROWS, Over.FIXED_ROWS], Over.SEEDS),
            ~scores_the_same_rows,
            _overlap(runs, metric) if SPLIT in runs else np.zeros(len(runs)),
            rows.n_rows,
            rows.degrees,
        )

    def grouped(self, group: np.ndarray) -> Sample:
        return self.runs._replace(group=group)

    def described(self, over: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Says in a few words what each interval covers, given how many seeds, splits or data sets it has."""
        rows = ROWS.get(split_of(self.metric), "rows")

        def words(kind: Over, n: int) -> str:
            return {
                Over.SEEDS: counted(n, "seed"),
                Over.FIXED_ROWS: f"{counted(n, 'seed')} on one split",
                Over.ROWS: f"{rows} and {counted(n, 'seed')}",
                Over.SPLITS: counted(n, "split"),
                Over.BINOMIAL: rows,
                Over.NOTHING: "nothing",
                Over.ONE_BLOCK: "nothing",
                Over.DATA_SETS: counted(n, "data set"),
            }[kind]

        pairs, pair = np.unique(over.astype(np.int64) << 32 | counts, return_inverse=True)
        return np.array([words(Over(key >> 32), key & 0xFFFFFFFF) for key in pairs.tolist()], object)[pair]

    def notes(self, over: np.ndarray, counts: np.ndarray) -> list[str]:
        """Says the same for a whole table, in a sentence for each kind of interval."""
        return [
            self._note(Over(kind), counts[(over == kind) & (counts > 0)])
            for kind in pd.unique(over[counts > 0])
        ]

    def _note(self, kind: Over, counts: np.ndarray) -> str:
        size = " to ".join(f"{n:,}" for n in sorted({counts.min(), counts.max()}))
        rows = ROWS.get(split_of(self.metric), "rows")
        if counts.max() < 2 and kind in (Over.SEEDS, Over.FIXED_ROWS):
            return "One seed gives no interval and no test: run more seeds."
        if counts.max() < 2 and kind == Over.ROWS:
            return (
                f"One seed gives no test, and an interval covers only the sample of {rows}: run more seeds."
            )
        if kind == Over.NOTHING and isinstance(self.metric, UserMetric):
            return (
                f"There is no interval and no test: {label(self.metric)} is not known for single rows, and "
                f"seeds alone say nothing of new ones. An axis of {SPLIT} gives both."
            )
        unknown = (
            "these runs lack the scores of blocks of rows, and seeds alone say nothing of new rows. They "
            "come from sweep 0.1.0, or the column was changed. Train them into a new folder to get those."
        )
        return {
            Over.SEEDS: f"Intervals are over {size} seeds, each with its own generated data.",
            Over.FIXED_ROWS: f"Intervals are over {size} seeds, on the same training rows.",
            Over.ROWS: f"Intervals cover the sample of {rows} and {size} seeds.",
            Over.SPLITS: f"Intervals are over {size} values of {SPLIT}, with the Nadeau-Bengio correction.",
            Over.BINOMIAL: f"Intervals are binomial, and there is no test: {unknown}",
            Over.NOTHING: f"There is no interval and no test: {unknown}",
            Over.ONE_BLOCK: f"There is no interval and no test: the {rows} are one group, or too few.",
            Over.DATA_SETS: f"Pooled results are over {size} data sets, each of which counts once.",
        }[kind]


def _overlap(runs: pd.DataFrame, metric: str) -> np.ndarray:
    """From the row counts, or else from the fractions that were asked for."""
    test = numbers_of(runs, "test_fraction", _DEFAULT_TEST_FRACTION)
    val = (1 - test) * np.fmax(numbers_of(runs, "val_fraction", 0.0), 1 / numbers_of(runs, "folds", np.inf))
    train = numbers_of(runs, "rows_train", 1 - test - val)
    val, test = numbers_of(runs, "rows_val", val), numbers_of(runs, "rows_test", test)
    # Every split has the same rows of `test_data`, so only the validation rows tell the splits apart.
    return np.where(has_value(runs, "test_data") | (split_of(metric) == "val"), val, test) / train
