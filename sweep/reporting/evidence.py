"""The figures of a report for any grid, each with its caption and the table behind it."""

import functools
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from sweep import plot
from sweep._util.text import counted, label, listed
from sweep.plot.bars import MAX_BARS, draw_shares
from sweep.plot.lines import MAX_ROWS, draw_effect
from sweep.plot.maps import MAX_SIDE
from sweep.reporting.blocks import Block, Fold, Gallery, Picture, on_axes
from sweep.reporting.table import Column, Table, counts, intervals, labels, numbers, p_values, run_counts
from sweep.stats.design import (
    SPLIT,
    as_numbers,
    codes,
    count,
    data_columns,
    decides,
    is_crossed,
    nesting,
    varying,
)
from sweep.stats.effects import Effect, lines_for
from sweep.stats.scores import is_diverged
from sweep.stats.tuning import tuned

_MOST_EFFECT_ROWS = 200
_MOST_DIVERGED_CELLS, _MOST_SEEDS_NAMED = 200, 8


def ranked_axes(shares: pd.DataFrame) -> list[str]:
    return [name for name in shares.loc[shares["kind"] == "axis", "source"] if name != SPLIT]


def overview(runs: pd.DataFrame, shares: pd.DataFrame, tune: Sequence[str], prefix: str) -> Iterator[Block]:
    """The shares of variance, and a heat map of the two axes with the largest."""
    metric, leading = shares.attrs["metric"], ranked_axes(shares)
    caption = "Interactions are what the axes explain only together, and seeds what is left within a cell."
    if shares.attrs["of"] != metric:
        caption += " Ranks are used because some errors are infinite or would drown the rest."
    if runs.attrs.get("binned"):
        caption += (
            " Sampled numbers are pooled into ranges, and what varies within those counts as interactions."
        )
    draw = on_axes(draw_shares, shares)
    pictures = [Picture(f"{prefix}variance", caption, draw, 1.1 + 0.32 * len(shares))]
    if len(leading) > 1:
        x, y = sorted(leading[:2], key=lambda name: count(runs, [name]))
        n_rows = count(runs, [y, *(name for name in nesting(runs).get(y, []) if name != x)])
        caption = f"{label(y)} and {label(x)}, the two axes that matter most. Brighter is better."
        if tune := _apart_from(runs, tune, [x, y]):
            caption += f" Each pair has its own best {listed(map(label, tune))}."
        if len(leading) > 2 + len(tune):
            caption += " Each colour is the median over the other axes, averaged over seeds."
        if n_rows > MAX_SIDE:
            caption += f" Neighbouring values are pooled down to {MAX_SIDE} or fewer."
        if not is_crossed(runs, [x, y], data_columns(runs, metric)):
            caption += " They are not all scored on the same data."
        height = 1.7 + 0.3 * max(n_rows, 6) if n_rows <= 24 else 4.8
        draw = on_axes(functools.partial(plot.heatmap, tune=tune), runs, x, y, metric)
        pictures.append(Picture(f"{prefix}heatmap", caption, draw, height))
    yield Gallery(pictures)


def axis_effects(
    runs: pd.DataFrame, axes: Sequence[str], shares: pd.DataFrame, tune: Sequence[str], prefix: str
) -> Iterator[Block]:
    metric, pictures, folds = shares.attrs["metric"], [], []
    for index, axis in enumerate(ranked_axes(shares), 1):
        some, by = runs[runs[axis].notna()], lines_for(runs, axis, axes, metric)
        tuning = tuned(some, [*by, axis], _apart_from(some, tune, [*by, axis]), metric)
        effect = Effect.of(tuning.runs, axis, by, metric)
        values, data = some[axis].drop_duplicates(), data_columns(some, metric)
        caption = f"{label(metric)} by {label(axis)}"
        caption += ", among the cells that it applies to." if len(some) < len(runs) else "."
        if tuning.axes:
            caption += f" Each value has its own best {listed(map(label, tuning.axes))}."
        if not effect.is_ranking:
            caption += " Its values are scored on different data, so this is no ranking."
        elif count(some, [*by, *data]) > count(some, by):
            caption += " Data sets are pooled."
        if axis in runs.attrs.get("binned", []):
            caption += " Its sampled values are pooled into ranges, each drawn at its middle one."
        height = 3.0
        if as_numbers(values) is None:
            height = 1.0 + min(len(values), MAX_ROWS) * (0.2 + 0.04 * count(some, by))
        draw = on_axes(draw_effect, effect)
        pictures.append(Picture(f"{prefix}effect-{index}", caption, draw, max(height, 3.0)))
        if len(effect.table) <= _MOST_EFFECT_ROWS:
            folds.append(
                Fold(f"Paired differences: {label(metric)} by {label(axis)}", [_differences(effect)])
            )
    yield Gallery(pictures)
    yield from folds


def _apart_from(runs: pd.DataFrame, tune: Sequence[str], shown: Sequence[str]) -> list[str]:
    """Picks the axes to tune that a figure of these axes leaves a choice of."""
    return [name for name in tune if not decides(runs, shown, name)]


def _differences(effect: Effect) -> Table:
    """An effect's figure as numbers."""
    table, axis, by, _, is_ranking, _ = effect
    table = table.iloc[np.argsort(codes(table, by), kind="stable")]
    gap, margin = table["difference"], table["paired_margin"]
    columns = [*labels(table, [*by, axis]), *run_counts(table), numbers("typical", table["mean"])]
    columns += [numbers("difference", gap), intervals(gap - margin, gap + margin), p_values(table)]
    baseline = "best" if is_ranking else "first"
    return Table("", columns, [f"Differences are from the {baseline} value{' of each group' * bool(by)}."])


def diverged_runs(runs: pd.DataFrame, axes: Sequence[str]) -> Iterator[Block]:
    lost = runs[is_diverged(runs)]
    if lost.empty:
        yield "No run diverged."
        return
    yield (
        f"In {counted(len(lost), 'run')} the weights or the training loss stopped being finite. Each counts "
        "as the worst possible result: an accuracy of 0, or an infinite error."
    )
    axes = varying(runs, axes)
    if axes and len(lost) < len(runs):
        caption = "The values of axes at which runs were likeliest to diverge."
        n_bars = min(MAX_BARS, sum(lost[axis].nunique() for axis in axes))
        yield Gallery(
            [Picture("divergence", caption, on_axes(plot.divergence, runs, axes), 1 + 0.28 * n_bars)]
        )
    cells = lost.groupby("cell_id", sort=False)["diverged_epoch"].agg(["size", "min"])
    shown = cells.sort_values("size", ascending=False, kind="stable").head(_MOST_DIVERGED_CELLS)
    of_shown = lost[lost["cell_id"].isin(shown.index)]
    seeds = of_shown.groupby("cell_id")["seed"].unique()[shown.index]
    columns = [
        *labels(of_shown.drop_duplicates("cell_id").set_index("cell_id").loc[shown.index], axes),
        counts("runs", runs["cell_id"].value_counts()[shown.index]),
        counts("diverged", shown["size"]),
        counts("first at epoch", shown["min"]),
        Column("seeds", [_some(each) for each in seeds]),
    ]
    left = len(cells) - len(shown)
    yield Table("", columns, [f"Not shown: {counted(left, 'more cell')}."] if left else [])


def _some(seeds: Sequence[int]) -> str:
    more = [f"{len(seeds) - _MOST_SEEDS_NAMED:,} more"] * (len(seeds) > _MOST_SEEDS_NAMED)
    return listed([*map(str, seeds[:_MOST_SEEDS_NAMED]), *more])
