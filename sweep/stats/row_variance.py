"""What the runs of a table show of how their scores depend on the sample of rows."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from sweep.data.scoring.block_scores import RowScores, decode_block_scores
from sweep.data.scoring.blocks import N_BLOCKS
from sweep.settings.columns import BLOCK_SCORES, HELD_OUT
from sweep.stats.design import codes, count_distinct, has_value, numbers_of
from sweep.stats.intervals import means
from sweep.stats.metric_info import is_binomial, is_rate, on_split, split_of
from sweep.stats.scores import is_diverged

# These are set so that `tests/simulation.py` finds about 95% on small tables.
_FOLD_DEPENDENCE = 1.5  # times the variance: each fold trains on the rows that score the others
_EXCESS_KURTOSIS = 8  # of a row's error
_MAX_DEPENDENT_ROWS = 40  # that rows in groups or in order are taken to be worth, for that kurtosis

_MIN_BLOCKS_PER_FOLD = 3  # with fewer, the folds themselves serve as blocks


class RowVariance(NamedTuple):
    """Each run's block deviations, whose squares add up to its variance over samples of rows."""

    deviations: np.ndarray  # a column for each block. NaN where they are needed and unknown
    n_rows: np.ndarray  # of the rows that are scored, in all folds together. NaN where it is of no use
    degrees: np.ndarray  # of freedom, of the variance over those rows. 0 where a single block holds them all

    @classmethod
    def of(cls, runs: pd.DataFrame, metric: str, values: np.ndarray, are_needed: np.ndarray) -> RowVariance:
        """Reads the deviations from the runs' block scores.

        `are_needed` tells the runs whose rows are a sample that a reader would generalise over.
        """
        if not are_needed.any():
            return cls(np.empty((len(runs), 0)), np.full(len(runs), np.nan), np.full(len(runs), np.nan))
        n_rows, deviations = _read_block_scores(runs, metric, values)
        n_blocks = np.where(np.isnan(n_rows), np.nan, np.maximum((~np.isnan(deviations)).sum(1), 1))
        is_unknown = are_needed & np.isnan(n_rows) & ~is_diverged(runs)
        deviations[np.isnan(deviations)] = 0

        if is_binomial(metric):  # without blocks, the number of independent rows still gives an interval
            uses_row_count = is_unknown & ~has_value(runs, "group")
            n_rows = np.where(uses_row_count, numbers_of(runs, f"rows_{split_of(metric)}", np.nan), n_rows)

        if split_of(metric) == "val" and has_value(runs, "fold").any():
            cell = codes(runs, ["cell_id"])
            n_folds = count_distinct(cell, codes(runs, ["fold"]))[cell]
            has_few_blocks = np.bincount(cell, n_blocks < _MIN_BLOCKS_PER_FOLD) > 0
            folds_are_blocks = has_few_blocks[cell] & (n_folds > 1)
            if folds_are_blocks.any():
                deviations[folds_are_blocks] = _deviations_between_folds(runs, values)[folds_are_blocks]
            n_rows = n_rows * n_folds
            n_blocks = np.minimum(np.where(folds_are_blocks, 1, n_blocks) * n_folds, N_BLOCKS)
            deviations[n_folds > 1] *= np.sqrt(_FOLD_DEPENDENCE)

        deviations[is_unknown] = np.nan
        return cls(deviations, n_rows, _degrees_of_freedom(runs, metric, n_rows, n_blocks))


def _read_block_scores(runs: pd.DataFrame, metric: str, values: np.ndarray) -> RowScores:
    """Decodes a metric's block scores. Those of a held-out score are stored under its validation name."""
    texts = runs[BLOCK_SCORES] if BLOCK_SCORES in runs else pd.Series(np.nan, runs.index)
    stored_name = on_split("val", metric) if metric.startswith(HELD_OUT) else metric
    return decode_block_scores(texts, stored_name, values)


def _deviations_between_folds(runs: pd.DataFrame, values: np.ndarray) -> np.ndarray:
    """Makes each fold a block, as when one site is left out at a time."""
    repeat = codes(runs, ["cell_id", "seed"])  # joins the folds of a seed
    n_folds = np.bincount(repeat)[repeat]
    with np.errstate(all="ignore"):
        pulls = (values - means(repeat, values)[repeat]) * np.sqrt(n_folds / (n_folds - 1))
    block = numbers_of(runs, "fold", 0).astype(int) % N_BLOCKS
    deviations = np.zeros((len(runs), N_BLOCKS))
    deviations[np.arange(len(runs)), block] = np.where(np.isfinite(pulls), pulls, 0)
    return deviations


def _degrees_of_freedom(
    runs: pd.DataFrame, metric: str, n_rows: np.ndarray, n_blocks: np.ndarray
) -> np.ndarray:
    """Counts the degrees of freedom of each run's variance over rows.

    Rare large errors make a variance less certain than normal values would.
    """
    degrees = np.minimum(n_blocks, np.round(n_rows)) - 1
    if is_rate(metric):
        return degrees
    is_ordered = runs["split"].isin(["ordered"]).to_numpy() if "split" in runs else False
    are_dependent = has_value(runs, "group") | is_ordered
    n_rows = np.where(are_dependent, n_rows.clip(max=_MAX_DEPENDENT_ROWS), n_rows)
    with np.errstate(all="ignore"):
        with_heavy_tails = 1 / (1 / degrees + _EXCESS_KURTOSIS / (2 * n_rows))
        return np.maximum(with_heavy_tails, np.minimum(degrees, 1))
