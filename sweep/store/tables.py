"""The runs and curves tables, built from the parts."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sweep.settings.columns import held_out_column
from sweep.store.folder import Folder
from sweep.store.measures import is_optional, result_columns, stored_keys
from sweep.store.parts import Wanted
from sweep.store.schema import CURVE, MODEL, PRIVATE, RUN_FIELDS, StoredGrid, concat, concat_cells

_ATTRS = b"PANDAS_ATTRS"  # where pandas keeps `DataFrame.attrs`
# Integer and boolean columns that can hold a null get pandas' nullable types, in every folder alike.
_NEVER_NULL = {
    "seed",
    "epoch",
    "n_params",
    "width",
    "depth",
    "batch_size",
    "epochs",
    "record",
    "save_weights",
}
_NULLABLE_DTYPES = {pa.int64(): "Int64", pa.bool_(): "boolean"}


def stored_ids(folder: Folder, *, verified: bool = False) -> pa.ChunkedArray:
    """`verified` reads each part through, so that the runs of a damaged one do not count.

    A bucket guards its own objects, and its weights are not downloaded for that.
    """
    is_near = isinstance(folder.path, Path)
    parts = folder.run_parts(lambda name: verified and (is_near or not name.startswith(MODEL)))
    return pa.chunked_array([chunk for _, part in parts for chunk in part["run_id"].chunks], pa.string())


def runs_table(folder: Folder, grids: list[StoredGrid]) -> pa.Table:
    """The finished runs of these grids, in order. A run in several takes its labels from the first."""
    types = dict(zip(RUN_FIELDS.names, RUN_FIELDS.types, strict=True))
    if not any("best" in grid.cells["keep"].unique().to_pylist() for grid in grids):
        del types["best_epoch"]
    numbers = dict.fromkeys([*stored_keys(grids).values(), "late_loss_ratio"], pa.float64())
    cells, runs = _finished(grids, _read_parts(folder, pa.schema(types | numbers), also=is_optional))
    if "best_epoch" in types:
        runs = _with_last_epochs(folder, grids, runs)
    columns = {name: cells[name] for name in cells.column_names if name != "n_params"}
    columns |= {name: runs[name] for name in types} | {"n_params": cells["n_params"]}
    return _for_pandas(pa.table(columns | result_columns(grids, cells, runs)), grids)


def _with_last_epochs(folder: Folder, grids: list[StoredGrid], runs: pa.Table) -> pa.Table:
    """Fills in the held-out scores that older runs lack with their last epoch's, which no rows picked."""
    lacks = runs["best_epoch"].is_valid()
    if held_out_column("val_loss") in runs.column_names:
        lacks = pc.and_(lacks, runs[held_out_column("val_loss")].is_null())
    if not pc.any(lacks).as_py():
        return runs
    curves = _read_parts(folder, curve_schema(grids), runs["run_id"].filter(lacks))
    curves = curves.take(pc.index_in(runs["run_id"], curves["run_id"]))
    columns = dict(zip(runs.column_names, runs.columns, strict=True))
    for metric in {name for grid in grids for name in grid.curves if name.startswith("val_")}:
        lists = curves[CURVE + metric].combine_chunks()
        ends = pa.array(lists.offsets.to_numpy()[1:] - 1, mask=lists.is_null().to_numpy(zero_copy_only=False))
        last, name = lists.values.take(ends), held_out_column(metric)
        columns[name] = pc.coalesce(columns.get(name, last), last)
    return pa.table(columns)


def curves_table(folder: Folder, grids: list[StoredGrid], run_ids: pd.Series | None = None) -> pa.Table:
    """A row per run and recorded epoch, with the run's labels and settings. By default, of all runs."""
    names = [RUN_FIELDS.field(name) for name in ("run_id", "seed", "fold", "cell_id", "status")]
    stored = _read_parts(folder, pa.unify_schemas([pa.schema(names), curve_schema(grids)]), run_ids)
    cells, runs = _finished(grids, stored)
    for name in cells.column_names[::-1]:
        runs = runs.add_column(0, name, cells[name])
    return _for_pandas(row_per_epoch(runs), grids)


def to_frame(table: pa.Table) -> pd.DataFrame:
    """As `pandas.read_parquet` would give it."""
    frame = table.to_pandas()
    frame.attrs = json.loads(table.schema.metadata[_ATTRS])
    return frame


def curve_schema(grids: list[StoredGrid]) -> pa.Schema:
    """Of the columns that hold curves in a part."""
    measures = {CURVE + name: pa.large_list(pa.float64()) for grid in grids for name in grid.curves}
    return pa.schema({"run_id": pa.string(), CURVE + "epoch": pa.large_list(pa.int64()), **measures})


def _read_parts(
    folder: Folder, schema: pa.Schema, run_ids: Any = None, also: Wanted = lambda _: False
) -> pa.Table:
    """Reads these columns, which are there even if no part has them, and any that `also` picks."""
    names = {*schema.names}
    parts = (table for _, table in folder.run_parts(lambda name: name in names or also(name)))
    if run_ids is not None:
        wanted = pa.array(run_ids, pa.string())
        parts = (table.filter(pc.is_in(table["run_id"], wanted)) for table in parts)
    return concat([schema.empty_table(), *parts]).combine_chunks()


def _finished(grids: list[StoredGrid], stored: pa.Table) -> tuple[pa.Table, pa.Table]:
    """Each finished run's cell and stored row. Of a run that was stored twice, the older row counts."""
    cells, rows, is_unseen = [], [], np.ones(len(stored), bool)
    for grid in grids:
        cell_rows, ids = grid.runs()
        found = pc.index_in(ids, stored["run_id"]).fill_null(-1).to_numpy()
        wanted = np.flatnonzero(found >= 0)
        wanted = wanted[is_unseen[found[wanted]]]
        is_unseen[found[wanted]] = False
        cells.append(
            grid.cells.select([name for name in grid.cells.column_names if name not in PRIVATE]).take(
                cell_rows.take(wanted)
            )
        )
        rows.append(found[wanted])
    return concat_cells(cells), stored.take(np.concatenate(rows))


def row_per_epoch(runs: pa.Table) -> pa.Table:
    run_of_row = pc.list_parent_indices(runs[CURVE + "epoch"].combine_chunks())
    columns = {}
    for name in runs.column_names:
        column = runs[name].combine_chunks()
        if not name.startswith(CURVE):
            columns[name] = column.take(run_of_row)
        elif column.null_count:  # a measure of the other kind of problem
            has_values = column.is_valid().take(run_of_row)
            values = pa.nulls(len(run_of_row), column.type.value_type)
            columns[name.removeprefix(CURVE)] = pc.replace_with_mask(values, has_values, column.flatten())
        else:
            columns[name.removeprefix(CURVE)] = column.flatten()
    return pa.table(columns)


def _for_pandas(table: pa.Table, grids: list[StoredGrid]) -> pa.Table:
    """Records the grid's axes, and each column's pandas type, which would otherwise depend on its nulls."""
    example = table.schema.empty_table().to_pandas()
    for field in table.schema:
        if field.type in _NULLABLE_DTYPES and field.name not in _NEVER_NULL:
            example[field.name] = pd.array([], _NULLABLE_DTYPES[field.type])
    described = pa.Table.from_pandas(example, table.schema.remove_metadata(), preserve_index=False)
    is_known = len(grids) == 1 and grids[0].nested is not None
    attrs: dict[str, object] = {"axes": grids[0].axes, "nested": grids[0].nested} if is_known else {}
    attrs["columns"] = table.column_names
    if is_known and grids[0].sampled:
        attrs["sampled"] = grids[0].sampled
    if of_losses := [name for grid in grids for name, role in grid.options.items() if role == "loss"]:
        attrs["loss_options"] = of_losses
    if trivial := {key: found for grid in grids for key, found in grid.trivial.items()}:
        attrs["trivial"] = trivial
    return table.replace_schema_metadata(described.schema.metadata | {_ATTRS: json.dumps(attrs)})
