"""How large a grid would be, worked out from its axes before any cell is made."""

import itertools
from collections import Counter
from collections.abc import Collection
from typing import Any

from sweep.errors import InputError
from sweep.grid.tree import Block
from sweep.settings.declared import SETTINGS
from sweep.settings.limits import MAX_AXES, MAX_CELLS, MAX_CURVE_POINTS, MAX_RUNS, MAX_TABLE_SPLITS
from sweep.settings.registry import TABLE, TASKS
from sweep.settings.resolve import count_records
from sweep.settings.values import amount

Tally = Counter[frozenset[tuple[str, Any]]]  # how many combinations give some settings each set of values


def check_size(root: Block) -> None:
    """Counts combinations, before equal cells are merged."""
    _at_most(MAX_AXES, len({axis.name for axis in root.all_axes()}), "axes", "axes", "Use fewer.")
    _at_most(MAX_CELLS, root.count(), "axes", "cells", "Split the grid, or draw points under [sample].")
    runs = points = 0
    for settings, count in _tally(root, ("seeds", "folds")).items():
        runs += count * _runs(dict(settings))
    _at_most(MAX_RUNS, runs, "seeds", "runs (cells x seeds x folds)", "Use fewer, or split the grid.")
    for settings, count in _tally(root, ("seeds", "folds", "epochs", "record")).items():
        given = {name: SETTINGS[name].default for name in ("epochs", "record")} | dict(settings)
        points += count * _runs(given) * count_records(given)
    _at_most(MAX_CURVE_POINTS, points, "record", "recorded epochs over all runs", "Lower record.")
    if "data" in root.columns():
        tally = _tally(root.varying(TASKS[TABLE].keys()), ("folds",))
        splits = sum(count * _runs(dict(settings)) for settings, count in tally.items())
        _at_most(MAX_TABLE_SPLITS, splits, "data", "splits of tables", "Use fewer folds or split seeds.")


def _at_most(limit: int, count: int, key: str, what: str, fix: str) -> None:
    if count > limit:
        raise InputError(f"{key}: the grid has {amount(count)} {what}, and the limit is {limit:,}. {fix}")


def _runs(settings: dict[str, Any]) -> int:
    return settings.get("seeds", 1) * settings.get("folds", 1)


def _tally(block: Block, names: Collection[str]) -> Tally:
    """`seeds` stands for their count, and a sampled setting has its middle value."""
    own = block.settings | (block.sample.at(0.5) if block.sample else {})
    start = frozenset(
        (name, len(own[name]) if name == "seeds" else own[name]) for name in names if name in own
    )
    tally = Counter({start: len(block.sample) if block.sample else 1})
    for axis in block.axes.values():
        cases: Tally = Counter()
        if axis.named or axis.name in names:
            for case in axis.cases.values():
                cases.update(_tally(case, names))
        else:
            cases[frozenset()] = len(axis.cases)
        pairs, tally = itertools.product(tally.items(), cases.items()), Counter()
        for (outer, count), (inner, times) in pairs:
            tally[frozenset((dict(outer) | dict(inner)).items())] += count * times
    return tally
