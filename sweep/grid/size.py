"""How large a grid would be, worked out from its axes before any cell is made."""

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

from sweep.errors import InputError
from sweep.grid.tree import Block
from sweep.settings.declared import DEFAULT_EPOCHS, DEFAULT_RECORD
from sweep.settings.limits import MAX_AXES, MAX_CELLS, MAX_CURVE_POINTS, MAX_RUNS, MAX_TABLE_SPLITS
from sweep.settings.registry import TABLE, TASKS
from sweep.settings.resolve import count_records
from sweep.settings.values import amount

# How many combinations give some settings each tuple of values, with None for a setting that is not given.
Tally = Counter[tuple[Any, ...]]


def check_size(root: Block) -> None:
    """Counts combinations, before equal cells are merged."""
    _at_most(MAX_AXES, len({axis.name for axis in root.all_axes()}), "axes", "axes", "Use fewer.")
    _at_most(MAX_CELLS, root.count(), "axes", "cells", "Split the grid, or draw points under [sample].")
    runs = _sum_of_products(root, ("seeds", "folds"))
    _at_most(MAX_RUNS, runs, "seeds", "runs (cells x seeds x folds)", "Use fewer, or split the grid.")
    if "data" in root.columns():
        splits = _sum_of_products(root.varying(TASKS[TABLE].keys()), ("folds",))
        _at_most(MAX_TABLE_SPLITS, splits, "data", "splits of tables", "Use fewer folds or split seeds.")
    points, tally = 0, _tally(root, ("seeds", "folds", "epochs", "record"))
    for (seeds, folds, epochs, record), count in tally.items():
        records = count_records(record or DEFAULT_RECORD, DEFAULT_EPOCHS if epochs is None else epochs)
        points += count * (seeds or 1) * (folds or 1) * records
    _at_most(MAX_CURVE_POINTS, points, "record", "recorded epochs over all runs", "Lower record.")


def _at_most(limit: int, count: int, key: str, what: str, fix: str) -> None:
    if count > limit:
        raise InputError(f"{key}: the grid has {amount(count)} {what}, and the limit is {limit:,}. {fix}")


def _sum_of_products(block: Block, names: Sequence[str]) -> int:
    return sum(count * math.prod(filter(None, values)) for values, count in _tally(block, names).items())


def _tally(block: Block, names: Sequence[str]) -> Tally:
    """`seeds` stands for their count, and a sampled setting has its middle value."""
    own = block.settings | (block.sample.middle() if block.sample else {})
    own |= {"seeds": len(own["seeds"])} if "seeds" in own else {}
    tally = Counter({tuple(map(own.get, names)): len(block.sample) if block.sample else 1})
    for axis in block.axes.values():
        cases: Tally = Counter()
        if axis.named:
            for case in axis.cases.values():
                cases.update(_tally(case, names))
        else:
            cases.update(tuple(map(case.settings.get, names)) for case in axis.cases.values())
        pairs, tally = itertools.product(tally.items(), cases.items()), Counter()
        for (outer, count), (inner, times) in pairs:
            tally[tuple(map(_innermost, outer, inner, strict=True))] += count * times
    return tally


def _innermost(outer: Any, inner: Any) -> Any:
    return outer if inner is None else inner
