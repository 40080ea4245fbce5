"""The runs and curves tables, built from the parts."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sweep.settings.columns import BLOCK_SCORES, DIVERGED_CAUSE, held_out_column
from sweep.settings.model import DEPTH, WIDTH
from sweep.store import extras
from sweep.store.extras import StoredMetric
from sweep.store.folder import Folder
from sweep.store.measures import is_optional, result_columns, stored_metric_names
from sweep.store.parts import ColumnFilter, no_columns
from sweep.store.schema import (
    CURVE,
    EXTRA,
    EXTRA_CURVE,
    LAYOUT,
    MODEL,
    RUN_FIELDS,
    concat,
    concat_cells,
    concat_run_ids,
)
from sweep.store.stored_grid import INTERNAL_COLUMNS, StoredGrid

_ATTRS_KEY = b"PANDAS_ATTRS"  # where pandas keeps `DataFrame.attrs` in a table's metadata
# Integer and boolean columns that can hold a null get pandas' nullable types, in every folder alike.
_NULLABLE_DTYPES = {pa.int64(): "Int64", pa.bool_(): "boolean"}
_NEVER_NULL = {
    "seed",
    "epoch",
    "n_params",
    "batch_size",
    "epochs",
    "record",
    "save_weights",
}


def stored_ids(
    folder: Folder, metrics: Sequence[StoredMetric] = (), *, verified: bool = False
) -> pa.ChunkedArray:
    """Returns the ids of all the runs that a folder holds, but for those that lack one of these metrics.

    `verified` reads each part through, so that the runs of a damaged one do not count. A bucket guards its
    own objects, and its weights are not downloaded for that.
    """
    is_local = isinstance(folder.path, Path)

    def is_needed(column: str) -> bool:
        return column == "run_id" or extras.is_needed(column, metrics)

    def is_verified(column: str) -> bool:
        return is_local or not column.startswith(MODEL)

    parts = [
        table.select(list(filter(is_needed, table.column_names)))
        for _, table in folder.run_parts(is_verified if verified else is_needed)
    ]
    return extras.complete_ids(concat(parts), metrics) if metrics and parts else concat_run_ids(parts)


def stored_layouts(folder: Folder, run_ids: pa.Array) -> dict[str, np.ndarray]:
    """Maps each layout that has trained stored runs to which of these runs it trained last."""
    schema = pa.schema({"run_id": pa.string(), LAYOUT: pa.string()})
    latest_first = _read_parts(folder, schema)[::-1]
    layouts = latest_first[LAYOUT].take(pc.index_in(run_ids, latest_first["run_id"]))
    return {
        layout: pc.equal(layouts, layout).fill_null(False).to_numpy()
        for layout in layouts.drop_null().unique().to_pylist()
    }


def runs_table(folder: Folder, grids: list[StoredGrid]) -> pa.Table:
    """Builds the table with a row per finished run of these grids, in grid order.

    A run that is in several grids takes its labels from the first.
    """
    keeps_best = any("best" in grid.cells["keep"].unique().to_pylist() for grid in grids)
    run_types = {field.name: field.type for field in RUN_FIELDS if keeps_best or field.name != "best_epoch"}
    metric_types = dict.fromkeys([*stored_metric_names(grids).values(), "late_loss_ratio"], pa.float64())
    metrics = extra_metrics(grids)
    schema = pa.schema(run_types | {DIVERGED_CAUSE: pa.string()} | metric_types)
    stored = _read_parts(folder, schema, None, metrics, EXTRA, is_optional)
    cells, runs = _join_with_cells(grids, stored)
    del stored  # `runs` is a copy, and both can be large
    if keeps_best:
        runs = _fill_held_out_scores(folder, grids, runs)

    columns = {name: cells[name] for name in cells.column_names if name != "n_params"}
    columns |= {name: runs[name] for name in run_types}
    if runs[DIVERGED_CAUSE].null_count < len(runs):
        columns[DIVERGED_CAUSE] = runs[DIVERGED_CAUSE]
    columns["n_params"] = cells["n_params"]
    columns |= result_columns(grids, cells, runs)
    last = {BLOCK_SCORES: columns.pop(BLOCK_SCORES)} if BLOCK_SCORES in columns else {}
    for name in extras.column_names(metrics):
        columns.setdefault(name, runs[EXTRA + name])
    columns |= last
    return _with_pandas_metadata(pa.table(columns), grids)


def curves_table(folder: Folder, grids: list[StoredGrid], run_ids: pd.Series | None = None) -> pa.Table:
    """Builds the table with a row per run and recorded epoch, which includes the run's labels and settings.

    It covers the runs in `run_ids`, or by default all the finished runs of these grids.
    """
    run_fields = [RUN_FIELDS.field(name) for name in ("run_id", "seed", "fold", "cell_id", "status")]
    schema = pa.unify_schemas([pa.schema(run_fields), curve_schema(grids)])
    cells, runs = _join_with_cells(grids, _read_parts(folder, schema, run_ids, extra_metrics(grids)))
    runs = runs.select([name for name in runs.column_names if name in schema.names or name.startswith(CURVE)])
    for index, name in enumerate(cells.column_names):
        runs = runs.add_column(index, name, cells[name])
    return _with_pandas_metadata(row_per_epoch(runs), grids)


def to_frame(table: pa.Table) -> pd.DataFrame:
    """Converts a runs or curves table to the frame that `pandas.read_parquet` would give."""
    frame = table.to_pandas()
    frame.attrs = json.loads(table.schema.metadata[_ATTRS_KEY])
    return frame


def extra_metrics(grids: list[StoredGrid]) -> list[StoredMetric]:
    return [metric for grid in grids for metric in grid.extra_metrics]


def curves_metadata(grid: StoredGrid) -> dict[bytes, str] | None:
    """Returns the metadata of curves.parquet, whose `attrs` only list any extra metrics."""
    names = extras.column_names(grid.extra_metrics)
    return {_ATTRS_KEY: json.dumps({"metrics": names})} if names else None


def curve_schema(grids: list[StoredGrid]) -> pa.Schema:
    """Returns the schema of `run_id` and of the columns that hold these grids' curves in a part."""
    measures = {CURVE + name: pa.large_list(pa.float64()) for grid in grids for name in grid.curves}
    return pa.schema({"run_id": pa.string(), CURVE + "epoch": pa.large_list(pa.int64()), **measures})


def row_per_epoch(runs: pa.Table) -> pa.Table:
    """Unnests the curves of a table with a row per run, and repeats its other columns for each epoch."""
    run_of_row = pc.list_parent_indices(runs[CURVE + "epoch"].combine_chunks())
    columns = {}
    for name in runs.column_names:
        column = runs[name].combine_chunks()
        if not name.startswith(CURVE):
            columns[name] = column.take(run_of_row)
            continue
        values = column.flatten()
        if column.null_count:  # runs of the other kind of problem lack this measure
            has_value = column.is_valid().take(run_of_row)
            nulls = pa.nulls(len(run_of_row), column.type.value_type)
            values = pc.replace_with_mask(nulls, has_value, values)
        columns[name.removeprefix(CURVE)] = values
    return pa.table(columns)


def _read_parts(
    folder: Folder,
    schema: pa.Schema,
    run_ids: Any = None,
    metrics: Sequence[StoredMetric] = (),
    prefix: str = EXTRA_CURVE,
    other_columns: ColumnFilter = no_columns,
) -> pa.Table:
    """Reads the stored rows of these runs, or by default of all. A run's first row is the one that counts.

    The result has the columns of `schema`, even if no part does, those of `metrics` as `extras.resolved`
    gives them, and any that `other_columns` picks.
    """
    names = set(schema.names)

    def is_read(name: str) -> bool:
        return name in names or other_columns(name) or extras.is_needed(name, metrics, prefix)

    parts = (table for _, table in folder.run_parts(is_read))
    if run_ids is not None:
        wanted = pa.array(run_ids, pa.string())
        parts = (table.filter(pc.is_in(table["run_id"], wanted)) for table in parts)
    return extras.resolved(concat([schema.empty_table(), *parts]).combine_chunks(), metrics, prefix)


def _join_with_cells(grids: list[StoredGrid], stored: pa.Table) -> tuple[pa.Table, pa.Table]:
    """Returns the cell and the stored row of each finished run, as two tables in grid order."""
    cells_by_grid = []
    rows_by_grid = []
    is_taken = np.zeros(len(stored), bool)  # by an earlier grid
    for grid in grids:
        cell_of_run, run_ids = grid.runs()
        row_of_run = pc.index_in(run_ids, stored["run_id"]).fill_null(-1).to_numpy()
        finished = np.flatnonzero(row_of_run >= 0)
        new_runs = finished[~is_taken[row_of_run[finished]]]
        rows = row_of_run[new_runs]
        is_taken[rows] = True

        names = [name for name in grid.cells.column_names if name not in INTERNAL_COLUMNS]
        cells_by_grid.append(grid.cells.select(names).take(cell_of_run.take(new_runs)))
        rows_by_grid.append(rows)
    return concat_cells(cells_by_grid), stored.take(np.concatenate(rows_by_grid))


def _fill_held_out_scores(folder: Folder, grids: list[StoredGrid], runs: pa.Table) -> pa.Table:
    """Fills in the held-out scores that older runs lack.

    They get the validation scores of their last epoch, which unlike the best was not picked on those rows.
    """
    lacks_scores = runs["best_epoch"].is_valid()
    held_out_loss = held_out_column("val_loss")
    if held_out_loss in runs.column_names:
        lacks_scores = pc.and_(lacks_scores, runs[held_out_loss].is_null())
    if not pc.any(lacks_scores).as_py():
        return runs

    curves = _read_parts(folder, curve_schema(grids), runs["run_id"].filter(lacks_scores))
    curves = curves.take(pc.index_in(runs["run_id"], curves["run_id"]))  # null for the other runs
    columns = dict(zip(runs.column_names, runs.columns, strict=True))
    val_metrics = {name for grid in grids for name in grid.curves if name.startswith("val_")}
    for metric in val_metrics:
        last_scores = _last_values(curves[CURVE + metric].combine_chunks())
        name = held_out_column(metric)
        columns[name] = pc.coalesce(columns.get(name, last_scores), last_scores)
    return pa.table(columns)


def _last_values(lists: pa.LargeListArray) -> pa.Array:
    """Returns the last value of each list, or null where there is no list."""
    is_null = lists.is_null().to_numpy(zero_copy_only=False)
    last_indices = pa.array(lists.offsets.to_numpy()[1:] - 1, mask=is_null)
    return lists.values.take(last_indices)


def _with_pandas_metadata(table: pa.Table, grids: list[StoredGrid]) -> pa.Table:
    """Records the frame's `attrs`, and each column's pandas type, which would else depend on its nulls."""
    example = table.schema.empty_table().to_pandas()
    has_own_models = any(grid.has_own_models for grid in grids)
    never_null = _NEVER_NULL if has_own_models else _NEVER_NULL | {WIDTH, DEPTH}
    for field in table.schema:
        if field.type in _NULLABLE_DTYPES and field.name not in never_null:
            example[field.name] = pd.array([], _NULLABLE_DTYPES[field.type])
    typed = pa.Table.from_pandas(example, table.schema.remove_metadata(), preserve_index=False)
    attrs = json.dumps(_frame_attrs(table, grids))
    return table.replace_schema_metadata(typed.schema.metadata | {_ATTRS_KEY: attrs})


def _frame_attrs(table: pa.Table, grids: list[StoredGrid]) -> dict[str, object]:
    """Collects what statistics need to know of the grids, such as their axes, for `DataFrame.attrs`."""
    attrs: dict[str, object] = {}
    has_known_axes = len(grids) == 1 and grids[0].nested is not None
    if has_known_axes:
        attrs["axes"] = grids[0].axes
        attrs["nested"] = grids[0].nested
    attrs["columns"] = table.column_names
    metrics = extras.column_names(extra_metrics(grids))
    if metrics:
        attrs["metrics"] = metrics
    if has_known_axes and grids[0].sampled:
        attrs["sampled"] = grids[0].sampled
    loss_options = [
        name for grid in grids for name, role in grid.options.items() if role in ("loss", "objective")
    ]
    if loss_options:
        attrs["loss_options"] = loss_options
    trivial = {key: scores for grid in grids for key, scores in grid.trivial.items()}
    if trivial:
        attrs["trivial"] = trivial
    return attrs
