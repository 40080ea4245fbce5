"""The result columns of the runs table, from the columns of the parts.

Parts name a class in lower case and a target by its place, since other names are no part of a run's id.
"""

import re
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sweep.data.scoring.block_scores import packed
from sweep.data.scoring.blocks import N_BLOCKS
from sweep.settings.columns import BLOCK_SCORES, HELD_OUT, held_out_column
from sweep.settings.values import columns_in
from sweep.store.schema import BLOCKS, StoredGrid

_OF_TARGET = re.compile(r"((?:train|val|test)_(?:rmse|mae|r2))_(\d+)")
_RUNS_AT_ONCE = 2048


class _Origin(NamedTuple):
    """Where some runs have their values of a metric."""

    key: str  # a column of the parts
    applies: pa.ChunkedArray | None = None  # to each run; by default to all


def is_optional(name: str) -> bool:
    """Tells the result columns of parts that no grid lists, because older runs lack them."""
    return name.startswith((HELD_OUT, BLOCKS)) or bool(_OF_TARGET.fullmatch(name))


def stored_keys(grids: list[StoredGrid]) -> dict[str, str]:
    """Maps each metric that the grids list to its column in the parts."""
    return {name: grid.stored_as.get(name, name) for grid in grids for name in grid.metrics}


def result_columns(grids: list[StoredGrid], cells: pa.Table, runs: pa.Table) -> dict[str, pa.ChunkedArray]:
    """Builds the metrics, their held-out versions and the block scores. Both tables have a row per run."""
    origins = {name: [_Origin(key)] for name, key in stored_keys(grids).items()} | _of_targets(cells, runs)
    columns: dict[str, Any] = {name: _gathered(runs, origins[name], str) for name in origins}
    scores = dict(columns)
    for name in origins:
        held_out = _gathered(runs, origins[name], held_out_column) if name.startswith("val_") else None
        if held_out is not None and held_out.null_count < len(runs):
            columns[held_out_column(name)] = held_out
            scores[name] = pc.coalesce(held_out, columns[name])
    columns["late_loss_ratio"] = runs["late_loss_ratio"]
    found = {name: _gathered(runs, origins[name], BLOCKS.__add__) for name in origins}
    blocks = {
        name: lists for name, lists in found.items() if lists is not None and lists.null_count < len(runs)
    }
    if blocks:
        columns[BLOCK_SCORES] = _block_scores(scores, blocks)
    return columns


def _block_scores(scores: dict[str, pa.ChunkedArray], blocks: dict[str, pa.ChunkedArray]) -> pa.ChunkedArray:
    """Encodes some runs at a time, since that needs several times the memory of its result."""
    pieces = []
    for start in range(0, len(next(iter(blocks.values()))), _RUNS_AT_ONCE):
        some = slice(start, start + _RUNS_AT_ONCE)
        values = {name: scores[name][some].to_numpy() for name in blocks}
        pieces.append(packed(values, {name: _as_matrix(lists[some]) for name, lists in blocks.items()}))
    return pa.chunked_array(pieces)


def _of_targets(cells: pa.Table, runs: pa.Table) -> dict[str, list[_Origin]]:
    """Names the metrics of each of several targets. A plugged task's targets keep their numbers."""
    matches = [*filter(None, map(_OF_TARGET.fullmatch, runs.column_names))]
    if not matches:
        return {}
    targets = cells["target"] if "target" in cells.column_names else pa.nulls(len(cells), pa.string())
    origins = defaultdict[str, list[_Origin]](list)
    for written in targets.unique().to_pylist():
        applies = pc.is_in(targets, pa.array([written], pa.string()))
        for match in matches:
            if runs[match[0]].filter(applies).null_count < pc.sum(applies).as_py():
                target = match[2] if written is None else columns_in(written)[int(match[2])]
                origins[f"{match[1]}_{target}"].append(_Origin(match[0], applies))
    return origins


def _gathered(
    runs: pa.Table, origins: list[_Origin], column_of: Callable[[str], str]
) -> pa.ChunkedArray | None:
    """Gives each run's value from where it has it. None if no part has such a column."""
    pieces = [
        runs[name] if applies is None else pc.if_else(applies, runs[name], None)
        for key, applies in origins
        if (name := column_of(key)) in runs.column_names
    ]
    return pc.coalesce(*pieces) if pieces else None


def _as_matrix(lists: pa.ChunkedArray) -> np.ndarray:
    """Returns a row per run, which is NaN where the run has no list."""
    matrix = np.full((len(lists), 1 + N_BLOCKS), np.nan, np.float32)
    matrix[lists.is_valid().to_numpy()] = pc.list_flatten(lists).to_numpy().reshape(-1, 1 + N_BLOCKS)
    return matrix
