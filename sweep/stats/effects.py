"""The typical result at each value of an axis, in a form that a few diverged cells do not drown."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from sweep._util.text import assignments
from sweep.stats.chance import Chance, Over
from sweep.stats.design import (
    cells_of,
    codes,
    combined,
    count,
    data_axes,
    data_columns,
    first_rows,
    is_crossed,
    n_distinct,
    other_axes,
    parents,
    repeats_of,
    splits_of,
)
from sweep.stats.inference import difference_of, mean_of
from sweep.stats.intervals import holm, nearest_to_quantile
from sweep.stats.metric_info import direction, shortfall
from sweep.stats.samples import Sample
from sweep.stats.sampling import sampled_axes
from sweep.stats.scores import count_runs, is_diverged, require_one_problem
from sweep.stats.standings import leaders

MAX_LINES = 8
_MOST_CASES = 12


def effects(runs: pd.DataFrame, keys: Sequence[str], metric: str) -> pd.DataFrame:
    """Per group, in grid order: its runs, and the mean and interval of each seed's median over its cells."""
    return _effects(runs, keys, metric)[0]


class Effect(NamedTuple):
    """`effects`, with each value's paired difference from the best of its `by` group, or else the first."""

    table: pd.DataFrame
    axis: str
    by: Sequence[str]
    metric: str
    is_ranking: bool  # whether all values of the axis are scored on the same data
    data: np.ndarray  # a number for the first data set of each row

    @classmethod
    def of(cls, runs: pd.DataFrame, axis: str, by: Sequence[str], metric: str) -> Effect:
        is_ranking = is_crossed(cells_of(runs), [axis], data_columns(runs, metric), within=by)
        table, chance, sample = _effects(runs, [*dict.fromkeys([*by, axis])], metric)
        line, mean = codes(table, by), table["mean"].to_numpy()
        baseline = leaders(np.lexsort((-direction(metric) * mean if is_ranking else line, line)), line)
        data = sample.data[first_rows(sample.group)]
        if not is_ranking:  # only seeds and splits are shared
            sample = sample._replace(data=0 * sample.data)
            sample = sample.averaged(
                combined(sample.group, chance.seed[sample.run], chance.split[sample.run])
            )
        contest = combined(sample.data, chance.seed[sample.run], chance.split[sample.run])
        found = difference_of(chance, *sample.against(baseline, contest), len(table))
        gap, margin = found.gap.mean, (found.gap.high - found.gap.low) / 2
        with np.errstate(invalid="ignore"):  # a relative difference goes back to the metric's scale
            is_relative = found.gap.over == Over.DATA_SETS
            scale = np.where(
                is_relative, (shortfall(metric, mean) + shortfall(metric, mean[baseline])) / 2, 1
            )
            table = table.assign(
                difference=gap * scale, paired_margin=margin * scale, p_holm=holm(found.p_value)
            )
        return cls(table, axis, by, metric, is_ranking, data)


def _effects(runs: pd.DataFrame, keys: Sequence[str], metric: str) -> tuple[pd.DataFrame, Chance, Sample]:
    require_one_problem(runs, metric, [*keys])
    group, chance = codes(runs, keys), Chance.of(runs, metric)
    counts = ~_is_hopeless(runs, keys, group) & _is_shared(runs, chance.runs.data)
    kept = np.flatnonzero(counts | (np.bincount(group, counts) == 0)[group])
    cells = chance.grouped(group).take(kept)
    cells = cells.averaged(combined(cells.group, codes(runs, ["cell_id", "seed"])[kept]))  # over folds
    repeat = combined(cells.group, cells.data, chance.seed[cells.run], chance.split[cells.run])
    middle = np.concatenate(nearest_to_quantile(repeat, cells.scores.values(), 0.5))
    medians = cells.take(middle).averaged(repeat[middle])
    table = count_runs(runs, keys, group)
    found = mean_of(chance, medians, len(table))
    return table.assign(mean=found.mean, ci_low=found.low, ci_high=found.high), chance, medians


def _is_shared(runs: pd.DataFrame, data: np.ndarray) -> np.ndarray:
    """Tells the runs whose seed and fold every cell of their data set has. If there are none, all count."""
    cell, contest = codes(runs, ["cell_id"]), combined(data, codes(runs, repeats_of(runs)))
    split = combined(data, codes(runs, splits_of(runs)))  # each has cells of its own
    is_shared = n_distinct(contest, cell)[contest] == n_distinct(split, cell)[split]
    return is_shared | (np.bincount(split, is_shared) == 0)[split]


def _is_hopeless(runs: pd.DataFrame, keys: Sequence[str], group: np.ndarray) -> np.ndarray:
    """Settings of the other axes at which every run of every group diverged. They favour no group."""
    diverged = is_diverged(runs)
    if not diverged.any():
        return diverged
    setting = codes(runs, other_axes(runs, keys))
    n_groups = n_distinct(setting, group)
    is_hopeless = ((n_groups == group.max() + 1) & (np.bincount(setting, ~diverged) == 0))[setting]
    return is_hopeless & (np.bincount(group, ~is_hopeless) > 0).all()


def lines_for(runs: pd.DataFrame, axis: str, axes: Sequence[str], metric: str) -> list[str]:
    """The axes that divide an effect into lines: those that it is nested in and, if few, the data's."""
    cells = cells_of(runs[runs[axis].notna()])
    above = axes[: axes.index(axis)] if axis in axes else []
    within = parents(cells, axis, (name for name in above if name not in sampled_axes(runs)))
    data = [name for name in data_axes(cells, axes, metric) if name != axis and name not in within]
    for names in (within + data, within):
        if count(cells, names) <= MAX_LINES and count(cells, [*names, axis]) > count(cells, names):
            return names
    return []


def divergence(runs: pd.DataFrame, axes: Sequence[str]) -> pd.DataFrame:
    """A row per value of an axis with diverged runs, likeliest first. Many numbers make ranges."""
    diverged, rows = pd.Series(is_diverged(runs)), []
    for axis in axes:
        code, values = pd.factorize(runs[axis], sort=pd.api.types.is_numeric_dtype(runs[axis]))
        width = -(-len(values) // _MOST_CASES) if pd.api.types.is_numeric_dtype(values) else 1
        counts = diverged[code >= 0].groupby(code[code >= 0] // width).agg(["size", "sum"])
        for part, n, n_diverged in counts[counts["sum"] > 0].itertuples():
            some = values[part * width : (part + 1) * width]
            value = some[0] if len(some) == 1 else f"{some[0]:.3g} to {some[-1]:.3g}"
            rows.append((assignments({axis: value}), n, n_diverged, n_diverged / n))
    table = pd.DataFrame(rows, columns=["case", "n", "n_diverged", "share"])
    return table.sort_values(["share", "n_diverged"], ascending=False, ignore_index=True)
