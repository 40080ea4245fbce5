"""The result columns of the runs table, from the columns of the parts.

Parts name a class in lower case and a target by its index, since other names are no part of a run's id.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sweep.data.scoring.block_scores import encode_block_scores
from sweep.data.scoring.blocks import N_BLOCKS
from sweep.settings.columns import BLOCK_SCORES, HELD_OUT, TARGET_COLUMN, held_out_column
from sweep.settings.values import columns_in
from sweep.store.schema import BLOCKS
from sweep.store.stored_grid import StoredGrid

_RUNS_PER_BATCH = 2048


class _Source(NamedTuple):
    """A column of the parts in which some runs have their values of a metric."""

    column: str
    mask: pa.ChunkedArray | None = None  # which runs; by default all


def is_optional(name: str) -> bool:
    """Tells whether a column of the parts is a result that no grid lists, because older runs lack it."""
    return name.startswith((HELD_OUT, BLOCKS)) or bool(TARGET_COLUMN.fullmatch(name))


def stored_metric_names(grids: list[StoredGrid]) -> dict[str, str]:
    """Maps each metric that the grids list to its column in the parts."""
    return {name: grid.stored_as.get(name, name) for grid in grids for name in grid.metrics}


def result_columns(grids: list[StoredGrid], cells: pa.Table, runs: pa.Table) -> dict[str, pa.ChunkedArray]:
    """Builds the metrics, their held-out versions and the block scores. Both tables have a row per run."""
    sources = {name: [_Source(column)] for name, column in stored_metric_names(grids).items()}
    sources |= _target_metric_sources(cells, runs)
    val_sources = {name: sources[name] for name in sources if name.startswith("val_")}

    metrics = {name: _gather(runs, sources[name], lambda column: column) for name in sources}
    held_out = _gather_present(runs, val_sources, held_out_column)
    blocks = _gather_present(runs, sources, lambda column: BLOCKS + column)

    columns = metrics | {held_out_column(name): values for name, values in held_out.items()}
    columns["late_loss_ratio"] = runs["late_loss_ratio"]
    if blocks:
        scores = metrics | {name: pc.coalesce(values, metrics[name]) for name, values in held_out.items()}
        columns[BLOCK_SCORES] = _encode_block_scores(scores, blocks, len(runs))
    return columns


def _target_metric_sources(cells: pa.Table, runs: pa.Table) -> dict[str, list[_Source]]:
    """Finds the metrics of each of several targets, as "test_rmse_price" in the column "test_rmse_0".

    The index of a target can differ between cells. A plugged task's targets have no names, and keep it.
    """
    matches = list(filter(None, map(TARGET_COLUMN.fullmatch, runs.column_names)))
    if not matches:
        return {}
    targets = cells["target"] if "target" in cells.column_names else pa.nulls(len(cells), pa.string())
    sources: defaultdict[str, list[_Source]] = defaultdict(list)
    for setting in targets.unique().to_pylist():
        mask = pc.is_in(targets, pa.array([setting], pa.string()))
        n_runs = pc.sum(mask).as_py()
        for match in matches:
            column = match[0]
            if runs[column].filter(mask).null_count == n_runs:
                continue
            target = match["index"] if setting is None else columns_in(setting)[int(match["index"])]
            sources[f"{match['metric']}_{target}"].append(_Source(column, mask))
    return sources


def _gather(runs: pa.Table, sources: list[_Source], rename: Callable[[str], str]) -> pa.ChunkedArray | None:
    """Takes each run's value from its source. Returns None if no part has such a column.

    `rename` maps a source's column to the one that is read, such as that of its held-out version.
    """
    pieces = []
    for column, mask in sources:
        name = rename(column)
        if name in runs.column_names:
            pieces.append(runs[name] if mask is None else pc.if_else(mask, runs[name], None))
    return pc.coalesce(*pieces) if pieces else None


def _gather_present(
    runs: pa.Table, sources: dict[str, list[_Source]], rename: Callable[[str], str]
) -> dict[str, pa.ChunkedArray]:
    """Gathers several metrics, and leaves out those for which no run has a value."""
    present = {}
    for name, metric_sources in sources.items():
        values = _gather(runs, metric_sources, rename)
        if values is not None and values.null_count < len(runs):
            present[name] = values
    return present


def _encode_block_scores(
    scores: dict[str, pa.ChunkedArray], blocks: dict[str, pa.ChunkedArray], n_runs: int
) -> pa.ChunkedArray:
    """Builds the column of block scores, in batches, since that needs several times its own memory."""
    pieces = []
    for start in range(0, n_runs, _RUNS_PER_BATCH):
        batch = slice(start, start + _RUNS_PER_BATCH)
        batch_scores = {name: scores[name][batch].to_numpy() for name in blocks}
        batch_blocks = {name: _as_matrix(lists[batch]) for name, lists in blocks.items()}
        pieces.append(encode_block_scores(batch_scores, batch_blocks))
    return pa.chunked_array(pieces)


def _as_matrix(lists: pa.ChunkedArray) -> np.ndarray:
    """Returns a row per run, which is NaN where the run has no list."""
    width = 1 + N_BLOCKS
    matrix = np.full((len(lists), width), np.nan, np.float32)
    matrix[lists.is_valid().to_numpy()] = pc.list_flatten(lists).to_numpy().reshape(-1, width)
    return matrix
