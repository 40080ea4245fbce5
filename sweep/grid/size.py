"""Checks a grid's size against the limits, from its axes alone and before any cell is made."""

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

from sweep.errors import InputError
from sweep.grid.tree import Axis, Block
from sweep.settings.declared import DEFAULT_EPOCHS, DEFAULT_RECORD
from sweep.settings.limits import MAX_AXES, MAX_CELLS, MAX_CURVE_POINTS, MAX_RUNS, MAX_TABLE_SPLITS
from sweep.settings.registry import TABLE, TASKS
from sweep.settings.resolve import count_records
from sweep.settings.values import format_count

# For some chosen settings, how many combinations have each tuple of values. None is a setting not given.
Tally = Counter[tuple[Any, ...]]


def check_size(root: Block) -> None:
    """Refuses a grid with too many axes, cells, runs, splits or recorded epochs.

    Combinations are counted before equal cells are merged.
    """
    n_axes = len({axis.name for axis in root.all_axes()})
    _check_limit(n_axes, MAX_AXES, "axes", "axes", "Use fewer.")
    _check_limit(root.count(), MAX_CELLS, "axes", "cells", "Split the grid, or draw points under [sample].")
    n_runs = _sum_of_products(root, ("seeds", "folds"))
    _check_limit(n_runs, MAX_RUNS, "seeds", "runs (cells x seeds x folds)", "Use fewer, or split the grid.")
    if "data" in root.columns():
        n_splits = _sum_of_products(root.restricted_to(TASKS[TABLE].keys()), ("folds",))
        _check_limit(
            n_splits, MAX_TABLE_SPLITS, "data", "splits of tables", "Use fewer folds or split seeds."
        )
    n_points = _count_curve_points(root)
    _check_limit(n_points, MAX_CURVE_POINTS, "record", "recorded epochs over all runs", "Lower record.")


def _check_limit(count: int, limit: int, key: str, what: str, fix: str) -> None:
    if count > limit:
        raise InputError(
            f"{key}: the grid has {format_count(count)} {what}, and the limit is {limit:,}. {fix}"
        )


def _count_curve_points(root: Block) -> int:
    """Counts the recorded epochs of all runs."""
    total = 0
    tally = _tally_block(root, ("seeds", "folds", "epochs", "record"))
    for (n_seeds, n_folds, epochs, record), n_cells in tally.items():
        n_records = count_records(record or DEFAULT_RECORD, DEFAULT_EPOCHS if epochs is None else epochs)
        total += n_cells * (n_seeds or 1) * (n_folds or 1) * n_records
    return total


def _sum_of_products(block: Block, names: Sequence[str]) -> int:
    """Sums the product of these settings over all combinations. One that is not given counts as 1."""
    tally = _tally_block(block, names)
    return sum(count * math.prod(filter(None, values)) for values, count in tally.items())


def _tally_block(block: Block, names: Sequence[str]) -> Tally:
    """Tallies these settings over a block's combinations, without listing those.

    `seeds` stands for their count, and a sampled setting for its median.
    """
    settings = dict(block.settings)
    n_points = 1
    if block.sample:
        settings |= block.sample.medians()
        n_points = len(block.sample)
    if "seeds" in settings:
        settings["seeds"] = len(settings["seeds"])
    tally = Counter({tuple(map(settings.get, names)): n_points})
    for axis in block.axes.values():
        tally = _cross(tally, _tally_axis(axis, names))
    return tally


def _tally_axis(axis: Axis, names: Sequence[str]) -> Tally:
    if not axis.named:
        return Counter(tuple(map(case.settings.get, names)) for case in axis.cases.values())
    tally: Tally = Counter()
    for case in axis.cases.values():
        tally.update(_tally_block(case, names))
    return tally


def _cross(outer: Tally, inner: Tally) -> Tally:
    """Tallies every pair of an outer and an inner combination."""
    crossed: Tally = Counter()
    for (outer_values, n_outer), (inner_values, n_inner) in itertools.product(outer.items(), inner.items()):
        values = tuple(map(_prefer_inner, outer_values, inner_values, strict=True))
        crossed[values] += n_outer * n_inner
    return crossed


def _prefer_inner(outer: Any, inner: Any) -> Any:
    return outer if inner is None else inner
