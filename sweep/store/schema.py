"""Grids and results as Arrow tables. Every column's type is declared, never inferred from its values."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sweep.columns import curve_measures, run_measures
from sweep.grid import Grid
from sweep.results import NEVER, Ragged, Results
from sweep.settings.architecture import count_params, hidden_widths
from sweep.settings.declared import SETTINGS
from sweep.tasks import data_shape

CURVE, MODEL = "curve.", "model."  # prefixes of a part's list columns

RUN_FIELDS = pa.schema(
    {
        "seed": pa.int64(),
        "fold": pa.int64(),
        "run_id": pa.string(),
        "cell_id": pa.string(),
        "status": pa.string(),
        "diverged_epoch": pa.int64(),
    }
)
_ARROW_TYPES = {int: pa.int64(), float: pa.float64(), str: pa.string(), bool: pa.bool_()}


class StoredGrid(NamedTuple):
    """A grid as the folder records it. Readers use this alone, so they outlive changes to the settings."""

    name: str
    axes: list[str]
    metrics: list[str]  # columns of the runs table
    curves: list[str]  # columns of the curves table
    cells: pa.Table  # labels, settings, `cell_id`, `n_params` and `seeds`
    nested: dict[str, list[str]] | None = None  # the axes that a column is nested in
    recipe: dict[str, Any] | None = None  # the grid and overrides as they were given

    @classmethod
    def of(cls, grid: Grid) -> StoredGrid:
        cells, shapes = grid.cells, [data_shape(cell.settings) for cell in grid.cells]
        hidden = [hidden_widths(cell.settings["hidden"]) for cell in cells]
        columns = {
            name: pa.array([cell.labels.get(name) for cell in cells], pa.string()) for name in grid.labels
        }
        for name, setting in SETTINGS.items():
            values = pa.array([cell.settings.get(name) for cell in cells], _ARROW_TYPES[setting.kind])
            if values.null_count < len(values) or name in grid.axes:
                columns[name] = values
            if name == "task":
                columns["problem"] = pa.array([shape.problem for shape in shapes])
            if name == "hidden":
                columns["width"] = pa.array([max(widths, default=0) for widths in hidden], pa.int64())
        columns["n_params"] = pa.array(
            count_params(shape.widths(widths)) for shape, widths in zip(shapes, hidden, strict=True)
        )
        columns["cell_id"] = pa.array([cell.id for cell in cells])
        columns["seeds"] = pa.array([cell.seeds for cell in cells], pa.large_list(pa.int64()))
        splits = [(split, shape) for shape in dict.fromkeys(shapes) for split, _ in shape.splits]
        metrics = (f"{split}_{name}" for split, s in splits for name in run_measures(s.problem, s.classes))
        curves = (f"{split}_{name}" for split, s in splits for name in curve_measures(s.problem))
        table = pa.table(columns)
        return cls(
            grid.name,
            grid.axes,
            [*dict.fromkeys(metrics)],
            [*dict.fromkeys(curves)],
            table,
            grid.nested,
            grid.recipe,
        )

    @classmethod
    def from_table(cls, table: pa.Table) -> StoredGrid:
        return cls(**json.loads(table.schema.metadata[b"grid"]), cells=table.replace_schema_metadata())

    def to_table(self) -> pa.Table:
        description = {name: value for name, value in self._asdict().items() if name != "cells"}
        return self.cells.replace_schema_metadata({"grid": json.dumps(description)})

    @property
    def n_runs(self) -> int:
        return pc.sum(pc.list_value_length(self.cells["seeds"])).as_py()

    def runs(self) -> tuple[pa.Array, pa.Array]:
        """The row in `cells` and the id of every run, in grid order."""
        seeds = self.cells["seeds"].combine_chunks()
        rows = pc.list_parent_indices(seeds)
        return rows, run_ids(self.cells["cell_id"].combine_chunks().take(rows), seeds.flatten())


def run_ids(cell_ids: pa.Array, seeds: pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(cell_ids, seeds.cast(pa.string()), "-")


def part_table(results: Results) -> pa.Table:
    """A row per run, so that a run is stored together with its curves and weights or not at all."""
    cell_ids, seeds = pa.array(results.cell_ids, pa.string()), pa.array(results.seeds, pa.int64())
    ok, lengths = results.diverged_epoch == NEVER, np.full(len(seeds), len(results.epochs))
    run_columns = [
        seeds,
        pa.nulls(len(seeds), pa.int64()),
        run_ids(cell_ids, seeds),
        cell_ids,
        pa.array(["diverged", "ok"]).take(ok.astype(np.int8)),
        pa.array(results.diverged_epoch, pa.int64(), mask=ok),
    ]
    curves = {"epoch": np.tile(np.array(results.epochs, np.int64), len(seeds)), **results.curves}
    return pa.table(
        dict(zip(RUN_FIELDS.names, run_columns, strict=True))
        | {name: pa.array(values, from_pandas=True) for name, values in results.metrics.items()}
        | {CURVE + name: _lists(Ragged(values.ravel(), lengths), True) for name, values in curves.items()}
        | {MODEL + name: _lists(vectors, False) for name, vectors in results.model.items()}
    )


def concat(tables: Sequence[pa.Table]) -> pa.Table:
    """A column that some tables lack is null in their rows."""
    return pa.concat_tables(tables, promote_options="default")


def _lists(vectors: Ragged, nan_is_null: bool) -> pa.Array:
    offsets = np.concatenate([[0], vectors.lengths.cumsum()])
    return pa.LargeListArray.from_arrays(offsets, pa.array(vectors.values, from_pandas=nan_is_null))
