"""The sources of chance behind each run's score: its seed, its split, its rows and its data set."""

import enum
from typing import NamedTuple

import numpy as np
import pandas as pd

from sweep.block_scores import unpacked
from sweep.columns import BLOCK_SCORES, HELD_OUT
from sweep.stats.design import SPLIT, codes, data_columns, n_distinct
from sweep.stats.intervals import Scores
from sweep.stats.samples import Sample
from sweep.stats.scores import OwnMetric, is_diverged, is_rate, limits_of, measure_of, split_of, values_of
from sweep.text import ROWS, counted, label

_DEFAULT_TEST_FRACTION = 0.2
# These are set so that `tests/simulation.py` finds about 95% on small tables.
_FOLD_DEPENDENCE = 1.5  # times the variance: each fold trains on the rows that score the others
_EXCESS_KURTOSIS = 8  # of a row's error
_MOST_DEPENDENT_ROWS = 40  # that rows in groups or in order are taken to be worth, for that kurtosis


class Over(enum.IntEnum):
    """What an interval covers."""

    SEEDS = 0  # each of which generates its own data
    FIXED_ROWS = enum.auto()  # seeds, on a table's training rows
    ROWS = enum.auto()  # and seeds
    SPLITS = enum.auto()
    BINOMIAL = enum.auto()
    NOTHING = enum.auto()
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
        is_table = _has(runs, "split") | _has(runs, SPLIT)
        needs_rows = is_table & (split != "train")
        n_rows, deviations = _row_scores(runs, metric, values, needs_rows)
        n_blocks = (~np.isnan(deviations)).sum(1)
        is_unknown = needs_rows & np.isnan(n_rows) & ~is_diverged(runs)
        deviations = np.where(is_unknown[:, None], np.nan, np.where(np.isnan(deviations), 0, deviations))
        if measure_of(metric) == "accuracy" and not isinstance(metric, OwnMetric):
            are_independent = is_unknown & ~_has(runs, "group")
            n_rows = np.where(are_independent, _numbers(runs, f"rows_{split}", np.nan), n_rows)
        has_folds = _has(runs, "fold") & (split == "val")
        if has_folds.any():
            cell = codes(runs, ["cell_id"])
            n_folds = n_distinct(cell, codes(runs, ["fold"]))[cell]
            n_rows, n_blocks = n_rows * n_folds, np.minimum(n_blocks * n_folds, deviations.shape[1])
            deviations = (
                deviations * np.where(has_folds & (n_folds > 1), np.sqrt(_FOLD_DEPENDENCE), 1)[:, None]
            )
        place = np.arange(len(runs))
        return cls(
            metric,
            limits_of(runs, metric),
            Sample(0 * place, codes(runs, data_columns(runs, metric)), place, Scores.of(values), deviations),
            codes(runs, ["seed"]),
            codes(runs, [SPLIT] if SPLIT in runs else []),
            np.select([needs_rows, is_table], [Over.ROWS, Over.FIXED_ROWS], Over.SEEDS),
            ~has_folds & ~(_has(runs, "test_data") & (split != "val")),
            _overlap(runs, metric) if SPLIT in runs else np.zeros(len(runs)),
            n_rows,
            _row_degrees(
                metric,
                np.where(_are_dependent(runs), n_rows.clip(max=_MOST_DEPENDENT_ROWS), n_rows),
                n_blocks,
            ),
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
        if kind == Over.NOTHING and isinstance(self.metric, OwnMetric):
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
            Over.DATA_SETS: f"Pooled intervals are over {size} data sets, each of which counts once.",
        }[kind]


def _row_scores(
    runs: pd.DataFrame, metric: str, values: np.ndarray, needs_rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Returns each run's number of scored rows and its deviations, which are NaN where they are unknown."""
    if BLOCK_SCORES in runs and needs_rows.any():
        name = f"val_{measure_of(metric)}" if metric.startswith(HELD_OUT) else metric
        return unpacked(runs[BLOCK_SCORES], name, values)
    return np.full(len(runs), np.nan), np.full((len(runs), int(needs_rows.any())), np.nan)


def _row_degrees(metric: str, n_rows: np.ndarray, n_blocks: np.ndarray) -> np.ndarray:
    """Counts degrees of freedom. Rare large errors make a variance less certain than normal values would."""
    degrees = np.minimum(n_blocks, np.round(n_rows)) - 1
    with np.errstate(all="ignore"):
        return degrees if is_rate(metric) else 1 / (1 / degrees + _EXCESS_KURTOSIS / (2 * n_rows))


def _are_dependent(runs: pd.DataFrame) -> np.ndarray:
    is_ordered = runs["split"].isin(["ordered"]).to_numpy() if "split" in runs else False
    return _has(runs, "group") | is_ordered


def _has(runs: pd.DataFrame, name: str) -> np.ndarray:
    return runs[name].notna().to_numpy() if name in runs else np.zeros(len(runs), bool)


def _numbers(runs: pd.DataFrame, name: str, default: float | np.ndarray) -> np.ndarray:
    values = runs[name].to_numpy(float, na_value=np.nan) if name in runs else np.full(len(runs), np.nan)
    return np.where(np.isnan(values), default, values)


def _overlap(runs: pd.DataFrame, metric: str) -> np.ndarray:
    """From the row counts, or else from the fractions that were asked for."""
    test = _numbers(runs, "test_fraction", _DEFAULT_TEST_FRACTION)
    val = (1 - test) * np.fmax(_numbers(runs, "val_fraction", 0.0), 1 / _numbers(runs, "folds", np.inf))
    train = _numbers(runs, "rows_train", 1 - test - val)
    val, test = _numbers(runs, "rows_val", val), _numbers(runs, "rows_test", test)
    # Every split has the same rows of `test_data`, so only the validation rows tell the splits apart.
    return np.where(_has(runs, "test_data") | (split_of(metric) == "val"), val, test) / train
