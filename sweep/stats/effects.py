"""The typical result at each value of an axis, in a form that a few diverged cells do not drown."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from sweep.stats.design import (
    cells_of,
    codes,
    count,
    data_axes,
    data_columns,
    first_rows,
    is_crossed,
    n_distinct,
    other_axes,
    parents,
    splits_of,
)
from sweep.stats.intervals import Replicates, Units, holm, means, quantiles
from sweep.stats.sampling import sampled_axes
from sweep.stats.scores import direction, is_diverged, require_one_problem, tally, values_of
from sweep.text import assignments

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

    @classmethod
    def of(cls, runs: pd.DataFrame, axis: str, by: Sequence[str], metric: str) -> Effect:
        is_ranking = is_crossed(cells_of(runs), [axis], data_columns(runs, metric), within=by)
        table, units, replicates = _effects(runs, [*dict.fromkeys([*by, axis])], metric)
        line, merit = codes(table, by), direction(metric) * table["mean"].to_numpy()
        order = np.lexsort((-merit if is_ranking else line, line))
        gap = replicates.against(order[first_rows(line[order])][line], units.overlap)
        margin = (gap.high - gap.low) / 2
        table = table.assign(difference=gap.mean, paired_margin=margin, p_holm=holm(gap.p_value))
        return cls(table, axis, by, metric, is_ranking)


def _effects(runs: pd.DataFrame, keys: Sequence[str], metric: str) -> tuple[pd.DataFrame, Units, Replicates]:
    require_one_problem(runs, metric, [*keys])
    group = codes(runs, keys)
    counts = ~_is_hopeless(runs, keys, group)
    kept = runs if counts.all() else runs[counts]
    repeat = codes(kept, [*keys, "seed", *splits_of(runs)])
    rows = first_rows(repeat)
    units = Units.of(kept.iloc[rows], group[counts][rows], metric)
    run = codes(kept, [*keys, "cell_id", "seed"])  # folds are averaged first
    values = means(run, values_of(kept, metric))
    mean, replicates = units.mean(quantiles(repeat[first_rows(run)], values, 0.5))
    table = tally(runs, keys, group)
    return table.assign(mean=mean.mean, ci_low=mean.low, ci_high=mean.high), units, replicates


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
