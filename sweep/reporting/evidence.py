"""The figures of a report for any grid, each with its caption and the table behind it."""

import functools
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from sweep import plot
from sweep._util.text import counted, first_few, label, listed
from sweep.plot.bars import MAX_BARS, draw_shares
from sweep.plot.lines import MAX_ROWS, draw_effect
from sweep.plot.maps import MAX_SIDE, MAX_Y_TICKS
from sweep.reporting.blocks import Block, Collapsible, Gallery, Picture, on_axes
from sweep.reporting.table import (
    Column,
    Table,
    count_column,
    interval_column,
    label_columns,
    number_column,
    p_value_column,
    run_count_columns,
)
from sweep.stats.causes import causes_by_cell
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
from sweep.stats.tuning import keep_best_settings

_MAX_EFFECT_ROWS = 200  # an effect with more gets no table
_MAX_DIVERGED_CELLS = 200
_MAX_SEEDS_NAMED = 8
_MIN_EFFECT_HEIGHT = 3.0  # inches, as are all heights


def ranked_axes(shares: pd.DataFrame) -> list[str]:
    """Lists the axes by their share of the variance, the largest first."""
    return [name for name in shares.loc[shares["kind"] == "axis", "source"] if name != SPLIT]


def overview(runs: pd.DataFrame, shares: pd.DataFrame, tune: Sequence[str], prefix: str) -> Iterator[Block]:
    """Shows the shares of variance, and a heat map of the two axes with the largest.

    `prefix` starts the names of the figures' files.
    """
    pictures = [_variance_picture(runs, shares, f"{prefix}variance")]
    axes = ranked_axes(shares)
    if len(axes) > 1:
        pictures.append(_heatmap_picture(runs, axes, shares.attrs["metric"], tune, f"{prefix}heatmap"))
    yield Gallery(pictures)


def _variance_picture(runs: pd.DataFrame, shares: pd.DataFrame, file_name: str) -> Picture:
    caption = "Interactions are what the axes explain only together, and seeds what is left within a cell."
    if shares.attrs["of"] != shares.attrs["metric"]:
        caption += " Ranks are used because some errors are infinite or would drown the rest."
    if runs.attrs.get("binned"):
        caption += (
            " Sampled numbers are pooled into ranges, and what varies within those counts as interactions."
        )
    return Picture(file_name, caption, on_axes(draw_shares, shares), height=1.1 + 0.32 * len(shares))


def _heatmap_picture(
    runs: pd.DataFrame, axes: Sequence[str], metric: str, tune: Sequence[str], file_name: str
) -> Picture:
    """Makes a heat map of the first two axes. The one with more values goes down the side."""
    x, y = sorted(axes[:2], key=lambda name: count(runs, [name]))
    outer_axes = [name for name in nesting(runs).get(y, []) if name != x]
    n_rows = count(runs, [y, *outer_axes])
    tune = _tunable_axes(runs, tune, [x, y])

    caption = f"{label(y)} and {label(x)}, the two axes that matter most. Brighter is better."
    if tune:
        caption += f" Each pair has its own best {listed(map(label, tune))}."
    if len(axes) > 2 + len(tune):
        caption += " Each colour is the median over the other axes, averaged over seeds."
    if n_rows > MAX_SIDE:
        caption += f" Neighbouring values are pooled down to {MAX_SIDE} or fewer."
    if not is_crossed(runs, [x, y], data_columns(runs, metric)):
        caption += " They are not all scored on the same data."

    has_row_labels = n_rows <= MAX_Y_TICKS
    height = 1.7 + 0.3 * max(n_rows, 6) if has_row_labels else 4.8
    draw = on_axes(functools.partial(plot.heatmap, tune=tune), runs, x, y, metric)
    return Picture(file_name, caption, draw, height)


def axis_effects(
    runs: pd.DataFrame, axes: Sequence[str], shares: pd.DataFrame, tune: Sequence[str], prefix: str
) -> Iterator[Block]:
    """Shows a figure of each axis's effect, and then a table of each one's paired differences."""
    metric = shares.attrs["metric"]
    pictures = []
    tables = []
    for index, axis in enumerate(ranked_axes(shares), 1):
        axis_runs = runs[runs[axis].notna()]
        by = lines_for(runs, axis, axes, metric)
        tuning = keep_best_settings(
            axis_runs, [*by, axis], _tunable_axes(axis_runs, tune, [*by, axis]), metric
        )
        effect = Effect.of(tuning.runs, axis, by, metric)
        n_lines = count(axis_runs, by)

        subject = f"{label(metric)} by {label(axis)}"
        caption = subject
        caption += ", among the cells that it applies to." if len(axis_runs) < len(runs) else "."
        if tuning.axes:
            caption += f" Each value has its own best {listed(map(label, tuning.axes))}."
        if not effect.is_ranking:
            caption += " Its values are scored on different data, so this is no ranking."
        elif count(axis_runs, [*by, *data_columns(axis_runs, metric)]) > n_lines:
            caption += " Data sets are pooled."
        if axis in runs.attrs.get("binned", []):
            caption += " Its sampled values are pooled into ranges, each drawn at its middle one."

        height = _effect_height(axis_runs[axis].drop_duplicates(), n_lines)
        pictures.append(Picture(f"{prefix}effect-{index}", caption, on_axes(draw_effect, effect), height))
        if len(effect.table) <= _MAX_EFFECT_ROWS:
            tables.append(Collapsible(f"Paired differences: {subject}", [_differences_table(effect)]))
    yield Gallery(pictures)
    yield from tables


def _effect_height(values: pd.Series, n_lines: int) -> float:
    """Returns the height of an effect's figure, in which named values take a row each."""
    if as_numbers(values) is not None:
        return _MIN_EFFECT_HEIGHT
    row_height = 0.2 + 0.04 * n_lines
    return max(1.0 + min(len(values), MAX_ROWS) * row_height, _MIN_EFFECT_HEIGHT)


def _tunable_axes(runs: pd.DataFrame, tune: Sequence[str], shown: Sequence[str]) -> list[str]:
    """Keeps those axes of `tune` that still have a choice of values once the `shown` axes are fixed."""
    return [name for name in tune if not decides(runs, shown, name)]


def _differences_table(effect: Effect) -> Table:
    """Gives the numbers behind an effect's figure, line by line."""
    table, axis, by, _, is_ranking, _ = effect
    table = table.iloc[np.argsort(codes(table, by), kind="stable")]
    difference = table["difference"]
    margin = table["paired_margin"]
    columns = [
        *label_columns(table, [*by, axis]),
        *run_count_columns(table),
        number_column("typical", table["mean"]),
        number_column("difference", difference),
        interval_column(difference - margin, difference + margin),
        p_value_column(table),
    ]
    baseline = "the best value" if is_ranking else "the first value"
    if by:
        baseline += " of each group"
    return Table("", columns, [f"Differences are from {baseline}."])


def diverged_runs(runs: pd.DataFrame, axes: Sequence[str]) -> Iterator[Block]:
    """Shows at which values of the axes, and in which cells, runs diverged."""
    diverged = runs[is_diverged(runs)]
    if diverged.empty:
        yield "No run diverged."
        return
    yield (
        f"In {counted(len(diverged), 'run')} the weights or the training loss stopped being finite. Each "
        "counts as the worst possible result: an accuracy of 0, or an infinite error."
    )
    axes = varying(runs, axes)
    if axes and len(diverged) < len(runs):
        caption = "The values of axes at which runs were likeliest to diverge."
        n_bars = min(MAX_BARS, sum(diverged[axis].nunique() for axis in axes))
        draw = on_axes(plot.divergence, runs, axes)
        yield Gallery([Picture("divergence", caption, draw, height=1 + 0.28 * n_bars)])
    yield _diverged_cells_table(runs, diverged, axes)


def _diverged_cells_table(runs: pd.DataFrame, diverged: pd.DataFrame, axes: Sequence[str]) -> Table:
    """Lists the cells that have diverged runs, those with the most first."""
    cells = diverged.groupby("cell_id", sort=False)["diverged_epoch"].agg(
        n_diverged="size", first_epoch="min"
    )
    shown = cells.sort_values("n_diverged", ascending=False, kind="stable").head(_MAX_DIVERGED_CELLS)
    shown_runs = diverged[diverged["cell_id"].isin(shown.index)]
    settings = shown_runs.drop_duplicates("cell_id").set_index("cell_id").loc[shown.index]
    seeds_by_cell = shown_runs.groupby("cell_id")["seed"].unique()[shown.index]
    columns = [
        *label_columns(settings, axes),
        count_column("runs", runs["cell_id"].value_counts()[shown.index]),
        count_column("diverged", shown["n_diverged"]),
        count_column("first at epoch", shown["first_epoch"]),
        Column("seeds", [first_few(seeds.astype(str), _MAX_SEEDS_NAMED) for seeds in seeds_by_cell]),
    ]
    causes = causes_by_cell(shown_runs).reindex(shown.index)
    if causes.notna().any():
        columns.append(Column("cause", list(map(label, causes)), "prose"))
    n_omitted = len(cells) - len(shown)
    notes = [f"Not shown: {counted(n_omitted, 'more cell')}."] if n_omitted else []
    return Table("", columns, notes)
