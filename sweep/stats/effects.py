"""The typical result at each value of an axis, in a form that a few diverged cells do not drown."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from sweep._util.text import assignments
from sweep.stats.design import (
    cells_of,
    codes,
    combine_codes,
    count,
    count_distinct,
    data_axes,
    data_columns,
    first_rows,
    is_crossed,
    other_axes,
    parent_axes,
    repeats_of,
    splits_of,
)
from sweep.stats.inference import estimate_differences, estimate_means
from sweep.stats.intervals import holm, nearest_to_quantile
from sweep.stats.leaderboard import find_leaders
from sweep.stats.metric_info import direction, shortfall
from sweep.stats.samples import Sample
from sweep.stats.sampling import sampled_axes
from sweep.stats.scores import count_runs, is_diverged, require_one_problem
from sweep.stats.uncertainty import Scope, Uncertainty

MAX_LINES = 8
_MAX_CASES = 12  # rows of `divergence` for one numeric axis


def effects(runs: pd.DataFrame, keys: Sequence[str], metric: str) -> pd.DataFrame:
    """Estimates each group's typical result: the mean, over seeds, of the median over its cells.

    There is a row per group, in grid order, with its counts of runs and an interval.
    """
    table, _, _ = _estimate_effects(runs, keys, metric)
    return table


class Effect(NamedTuple):
    """The `effects` of one axis, with a line for each group of `by`.

    Each value also has its paired difference from the best of its line, or else from the first.
    """

    table: pd.DataFrame
    axis: str
    by: Sequence[str]
    metric: str
    is_ranking: bool  # whether the metric has a direction, and all values are scored on the same data
    data: np.ndarray  # a number for the first data set of each row

    @classmethod
    def of(cls, runs: pd.DataFrame, axis: str, by: Sequence[str], metric: str) -> Effect:
        has_same_data = is_crossed(cells_of(runs), [axis], data_columns(runs, metric), within=by)
        is_ranking = has_same_data and direction(metric) != 0
        keys = list(dict.fromkeys([*by, axis]))
        table, uncertainty, sample = _estimate_effects(runs, keys, metric)
        line = codes(table, by)
        mean = table["mean"].to_numpy()
        order_in_line = -direction(metric) * mean if is_ranking else line
        baseline = find_leaders(np.lexsort((order_in_line, line)), line)
        data = uncertainty.sample.data[first_rows(codes(runs, keys))]

        if not has_same_data:  # only seeds and splits are shared
            sample = sample._replace(data=np.zeros_like(sample.data))
            sample = sample.average(_with_seed_and_split(sample.group, sample, uncertainty))
        trial = _with_seed_and_split(sample.data, sample, uncertainty)
        values, baselines = sample.pair_with(baseline, trial)
        result = estimate_differences(uncertainty, values, baselines, len(table))
        interval = result.interval
        margin = (interval.high - interval.low) / 2
        with np.errstate(invalid="ignore"):
            # A relative difference goes back to the metric's scale.
            mean_shortfall = (shortfall(metric, mean) + shortfall(metric, mean[baseline])) / 2
            scale = np.where(interval.scope == Scope.DATA_SETS, mean_shortfall, 1)
            table = table.assign(
                difference=interval.mean * scale, paired_margin=margin * scale, p_holm=holm(result.p_value)
            )
        return cls(table, axis, by, metric, is_ranking, data)


def lines_for(runs: pd.DataFrame, axis: str, axes: Sequence[str], metric: str) -> list[str]:
    """Picks the axes that divide an effect into lines: those that it is nested in and, if few, the data's."""
    cells = cells_of(runs[runs[axis].notna()])
    earlier = axes[: axes.index(axis)] if axis in axes else []
    sampled = sampled_axes(runs)
    parents = parent_axes(cells, axis, [name for name in earlier if name not in sampled])
    data = [name for name in data_axes(cells, axes, metric) if name != axis and name not in parents]
    for names in (parents + data, parents):
        n_lines = count(cells, names)
        if n_lines <= MAX_LINES and count(cells, [*names, axis]) > n_lines:
            return names
    return []


def divergence(runs: pd.DataFrame, axes: Sequence[str]) -> pd.DataFrame:
    """Counts the diverged runs at each value of an axis that has any, with the highest share first.

    An axis with many numbers is divided into ranges.
    """
    diverged = pd.Series(is_diverged(runs))
    rows = []
    for axis in axes:
        code, values = pd.factorize(runs[axis], sort=is_numeric_dtype(runs[axis]))
        values_per_case = math.ceil(len(values) / _MAX_CASES) if is_numeric_dtype(values) else 1
        applies = code >= 0
        counts = diverged[applies].groupby(code[applies] // values_per_case).agg(["size", "sum"])
        for case, n_runs, n_diverged in counts[counts["sum"] > 0].itertuples():
            members = values[case * values_per_case : (case + 1) * values_per_case]
            value = members[0] if len(members) == 1 else f"{members[0]:.3g} to {members[-1]:.3g}"
            rows.append((assignments({axis: value}), n_runs, n_diverged, n_diverged / n_runs))
    table = pd.DataFrame(rows, columns=["case", "n", "n_diverged", "share"])
    return table.sort_values(["share", "n_diverged"], ascending=False, ignore_index=True)


def _estimate_effects(
    runs: pd.DataFrame, keys: Sequence[str], metric: str
) -> tuple[pd.DataFrame, Uncertainty, Sample]:
    """Returns the table of `effects`, the runs' uncertainty, and the medians that the table averages."""
    require_one_problem(runs, metric, list(keys))
    group = codes(runs, keys)
    uncertainty = Uncertainty.of(runs, metric)
    is_usable = ~_diverges_in_all_groups(runs, keys, group) & _has_shared_trial(runs, uncertainty.sample.data)
    group_lacks_usable = np.bincount(group, is_usable) == 0
    is_measured = ~np.isnan(uncertainty.sample.scores.finite)
    kept = np.flatnonzero((is_usable | group_lacks_usable[group]) & is_measured)

    cells = uncertainty.group_by(group).take(kept)
    cells = cells.average(combine_codes(cells.group, codes(runs, ["cell_id", "seed"])[kept]))  # over folds
    repeat = _with_seed_and_split(combine_codes(cells.group, cells.data), cells, uncertainty)
    middle = np.concatenate(nearest_to_quantile(repeat, cells.scores.values(), 0.5))
    medians = cells.take(middle).average(repeat[middle])

    table = count_runs(runs, keys, group)
    interval = estimate_means(uncertainty, medians, len(table))
    return table.assign(mean=interval.mean, ci_low=interval.low, ci_high=interval.high), uncertainty, medians


def _with_seed_and_split(key: np.ndarray, sample: Sample, uncertainty: Uncertainty) -> np.ndarray:
    """Numbers the combinations of a key with the seed and split of each of a sample's entries."""
    return combine_codes(key, uncertainty.seed[sample.run], uncertainty.split[sample.run])


def _has_shared_trial(runs: pd.DataFrame, data: np.ndarray) -> np.ndarray:
    """Tells the runs whose seed and fold every cell of their data set has. If there are none, all count."""
    cell = codes(runs, ["cell_id"])
    trial = combine_codes(data, codes(runs, repeats_of(runs)))
    split = combine_codes(data, codes(runs, splits_of(runs)))  # each has cells of its own
    is_shared = count_distinct(trial, cell)[trial] == count_distinct(split, cell)[split]
    split_lacks_shared = np.bincount(split, is_shared) == 0
    return is_shared | split_lacks_shared[split]


def _diverges_in_all_groups(runs: pd.DataFrame, keys: Sequence[str], group: np.ndarray) -> np.ndarray:
    """Tells the runs at settings of the other axes where every run of every group diverged.

    Such settings favour no group. But if some group has no other runs, none is marked.
    """
    diverged = is_diverged(runs)
    if not diverged.any():
        return diverged
    setting = codes(runs, other_axes(runs, keys))
    has_all_groups = count_distinct(setting, group) == group.max() + 1
    has_no_survivor = np.bincount(setting, ~diverged) == 0
    is_marked = (has_all_groups & has_no_survivor)[setting]
    all_groups_remain = (np.bincount(group, ~is_marked) > 0).all()
    return is_marked & all_groups_remain
