"""Run ids and results as Arrow tables. Every column's type is declared, never inferred from its values."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sweep.settings.columns import DIVERGED_CAUSE
from sweep.spec.results import NEVER, Ragged, Results

# The prefixes of a part's list columns.
CURVE = "curve."
MODEL = "model."
BLOCKS = "blocks."
# And those of its extra metrics: their final values, their curves, and the version of each.
EXTRA = "extra."
EXTRA_CURVE = "extra_curve."
VERSION = "version."

LAYOUT = "layout"  # the column of how each run was trained

# The columns that every part of runs has.
RUN_FIELDS = pa.schema(
    {
        "seed": pa.int64(),
        "fold": pa.int64(),
        "run_id": pa.string(),
        "cell_id": pa.string(),
        "status": pa.string(),
        "diverged_epoch": pa.int64(),
        "best_epoch": pa.int64(),
    }
)


def trivial_key(data_id: object, split_seed: Any) -> str:
    """Returns the key of one split of a table in `StoredGrid.trivial`."""
    return f"{data_id}-{int(split_seed or 0)}"


def run_ids(cell_ids: pa.Array | list[str], seeds: np.ndarray, folds: np.ndarray) -> pa.Array:
    """Joins each run's cell id, seed and any fold with dashes."""
    numbers = (_null_where_never(values).cast(pa.string()) for values in (seeds, folds))
    return pc.binary_join_element_wise(pa.array(cell_ids, pa.string()), *numbers, "-", null_handling="skip")


def part_table(results: Results) -> pa.Table:
    """Converts a tile's results to the table that is stored.

    It has a row per run, so that a run is stored together with its curves and weights or not at all.
    """
    cell_ids = pa.array(results.names.cell_ids, pa.string())
    seeds = results.names.seeds
    folds = results.names.folds
    is_ok = results.diverged_epoch == NEVER
    columns = {
        "seed": pa.array(seeds, pa.int64()),
        "fold": _null_where_never(folds),
        "run_id": run_ids(cell_ids, seeds, folds),
        "cell_id": cell_ids,
        "status": pa.array(["diverged", "ok"]).take(is_ok.astype(np.int8)),
        "diverged_epoch": _null_where_never(results.diverged_epoch),
        "best_epoch": _null_where_never(results.best_epoch),
        LAYOUT: pa.repeat(results.layout, len(seeds)),
    }
    if results.causes is not None:
        columns[DIVERGED_CAUSE] = _text_array(results.causes)
    for name, values in results.metrics.items():
        columns[name] = pa.array(values, from_pandas=True)  # NaN becomes null
    epochs = np.tile(np.array(results.epochs, np.int64), (len(seeds), 1))
    for name, matrix in {"epoch": epochs, **results.curves}.items():
        columns[CURVE + name] = _list_array(_as_ragged(matrix), nan_is_null=True)
    for name, matrix in results.blocks.items():
        columns[BLOCKS + name] = _list_array(_as_ragged(matrix), nan_is_null=False)
    for name, vectors in results.model.items():
        columns[MODEL + name] = _list_array(vectors, nan_is_null=False)
    for name, versions in results.extras.versions.items():
        columns[VERSION + name] = _text_array(versions)
    for name, values in results.extras.values.items():
        columns[EXTRA + name] = pa.array(values, from_pandas=True)
    for name, matrix in results.extras.curves.items():
        columns[EXTRA_CURVE + name] = _list_array(_as_ragged(matrix), nan_is_null=True)
    return pa.table(columns)


def concat(tables: Sequence[pa.Table]) -> pa.Table:
    """Concatenates tables. A column that some of them lack is null in their rows."""
    return pa.concat_tables(tables, promote_options="default")


def concat_run_ids(tables: Iterable[pa.Table]) -> pa.ChunkedArray:
    """Concatenates the `run_id` columns of any number of tables."""
    return pa.chunked_array([chunk for table in tables for chunk in table["run_id"].chunks], pa.string())


def concat_cells(tables: Sequence[pa.Table]) -> pa.Table:
    """Concatenates the cells of several grids. A column whose type differs between them becomes text.

    A plug-in's option can have another type in each grid, or be a label in one.
    """
    fields = (field for table in tables for field in table.schema)
    typed_names = {(field.name, field.type) for field in fields if field.type != pa.null()}
    type_counts = Counter(name for name, _ in typed_names)
    mixed = {name for name, count in type_counts.items() if count > 1}
    return concat([_cast_to_text(table, mixed) for table in tables])


def _cast_to_text(table: pa.Table, names: set[str]) -> pa.Table:
    fields = [field.with_type(pa.string()) if field.name in names else field for field in table.schema]
    return table.cast(pa.schema(fields))


def _null_where_never(values: np.ndarray) -> pa.Array:
    return pa.array(values, pa.int64(), mask=values == NEVER)


def _text_array(encoded: np.ndarray) -> pa.Array:
    return pa.array(encoded, mask=encoded == b"").cast(pa.string())


def _as_ragged(matrix: np.ndarray) -> Ragged:
    return Ragged(matrix.ravel(), np.full(len(matrix), matrix.shape[1]))


def _list_array(vectors: Ragged, *, nan_is_null: bool) -> pa.Array:
    offsets = np.concatenate([[0], vectors.lengths.cumsum()])
    return pa.LargeListArray.from_arrays(offsets, pa.array(vectors.values, from_pandas=nan_is_null))
