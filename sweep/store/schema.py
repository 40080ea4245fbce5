"""Grids and results as Arrow tables. Every column's type is declared, never inferred from its values."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sweep._util.locations import relative
from sweep.data.tasks.source import Data
from sweep.data.tasks.table import TableData
from sweep.grid import Grid
from sweep.settings.columns import SPLITS, curve_measures, run_measures
from sweep.settings.declared import SETTINGS
from sweep.settings.model import SHAPE_SETTING, WIDTH
from sweep.spec.results import NEVER, Ragged, Results

CURVE, MODEL, BLOCKS = "curve.", "model.", "blocks."  # prefixes of a part's list columns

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
PRIVATE = ("cell_id", "seeds", "data_index")  # columns of the cells that a run does not take over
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
    sampled: Sequence[str] = ()
    options: Mapping[str, str] = {}  # the settings that plug-ins add, each with its plug-in's role
    stored_as: Mapping[str, str] = {}  # the parts' names for metrics of classes with several spellings
    data: Sequence[dict[str, Any]] = ()  # what a model needs of a table or a plugged task, by `data_index`
    trivial: Mapping[str, dict[str, float]] = {}  # by `data_id` and `split_seed`
    probes: Mapping[str, list[Any]] = {}  # some values of each plugged activation
    folders: Sequence[str] = ()  # where those were looked for, from the output folder's anchor
    functions: Mapping[str, str] = {}  # a hash of the code of each plug-in

    @classmethod
    def of(cls, grid: Grid, anchor: Path = Path()) -> StoredGrid:
        data = grid.data
        own = [each for each in data if each.id]
        tables = [each for each in data if isinstance(each, TableData)]
        metrics, curves = dict[str, str](), dict[str, None]()
        for each in data:
            shape = each.shapes[0]
            names = [
                run_measures(shape.problem, some, shape.has_auc) for some in (each.classes, shape.classes)
            ]
            for split, _ in shape.splits:
                metrics |= {f"{split}_{name}": f"{split}_{key}" for name, key in zip(*names, strict=True)}
                curves |= dict.fromkeys(f"{split}_{name}" for name in curve_measures(shape.problem))
        described = cls(
            grid.name,
            grid.axes,
            [*metrics],
            [*curves],
            _cells_table(grid, own),
            grid.nested,
            grid.recipe,
            grid.sampled,
            grid.options,
            {name: key for name, key in metrics.items() if name != key},
            [each.record() if isinstance(each, TableData) else {"classes": each.classes} for each in own],
            {trivial_key(each.id, each.settings.get("split_seed")): each.trivial for each in tables},
            grid.probes,
            [*dict.fromkeys(relative(each, anchor) for each in grid.folders if grid.probes)],
            grid.functions,
        )
        return cls.restored(described.cells, json.loads(json.dumps(described.description)))  # as if read back

    @classmethod
    def restored(cls, cells: pa.Table, description: dict[str, Any]) -> StoredGrid:
        """A later release may have added keys."""
        known = {name: value for name, value in description.items() if name in cls._fields}
        return cls(**known, cells=cells.replace_schema_metadata())

    @property
    def description(self) -> dict[str, Any]:
        return {name: value for name, value in self._asdict().items() if name != "cells"}

    @property
    def n_runs(self) -> int:
        return int(pc.list_value_length(self.cells["seeds"]).to_numpy() @ np.maximum(self._folds(), 1))

    def runs(self) -> tuple[pa.Array, pa.Array]:
        """The row in `cells` and the id of every run, in grid order: by cell, seed and fold."""
        lists = self.cells["seeds"].combine_chunks()
        rows, seeds = pc.list_parent_indices(lists).to_numpy(), lists.flatten().to_numpy()
        counts = np.maximum(self._folds(), 1)[rows]
        rows, seeds = rows.repeat(counts), seeds.repeat(counts)
        folds = np.arange(len(rows)) - (counts.cumsum() - counts).repeat(counts)
        folds[self._folds()[rows] == 0] = NEVER
        return pa.array(rows), run_ids(self.cells["cell_id"].combine_chunks().take(rows), seeds, folds)

    def _folds(self) -> np.ndarray:
        if "folds" not in self.cells.column_names:
            return np.zeros(len(self.cells), np.int64)
        return self.cells["folds"].fill_null(0).to_numpy()


def trivial_key(data_id: object, split_seed: Any) -> str:
    return f"{data_id}-{int(split_seed or 0)}"


def _cells_table(grid: Grid, own: list[Data]) -> pa.Table:
    cells = grid.cells
    models = [cell.model for cell in cells]
    columns = {name: pa.array([cell.labels.get(name) for cell in cells], pa.string()) for name in grid.labels}
    present = {*grid.axes}.union(*{(*cell.settings,) for cell in cells})
    for name in (*SETTINGS, *grid.options):
        if name in present and name not in ("problem", *grid.labels):
            # An option's values have one type, which Arrow finds.
            kind = None if name in grid.options else _ARROW_TYPES[SETTINGS[name].kind]
            columns[name] = pa.array([cell.settings.get(name) for cell in cells], kind)
        if name == "task":
            columns["problem"] = pa.array([cell.data.shapes[0].problem for cell in cells])
        if name == SHAPE_SETTING:
            columns[WIDTH] = pa.array([model.width for model in models], pa.int64())
    if own:
        index = {data: place for place, data in enumerate(own)}
        columns["data_index"] = pa.array([index.get(cell.data) for cell in cells], pa.int64())
        columns["data_id"] = pa.array([cell.data.id for cell in cells], pa.string())
        for split in SPLITS:
            sizes = [max(dict(shape.splits).get(split, 0) for shape in data.shapes) for data in own]
            columns[f"rows_{split}"] = pa.array(sizes, pa.int64()).take(columns["data_index"])
    columns["n_params"] = pa.array([model.n_params for model in models])
    columns["cell_id"] = pa.array([cell.id for cell in cells])
    columns["seeds"] = pa.array([cell.seeds for cell in cells], pa.large_list(pa.int64()))
    return pa.table(columns)


def run_ids(cell_ids: pa.Array | list[str], seeds: np.ndarray, folds: np.ndarray) -> pa.Array:
    numbers = (_unless_never(each).cast(pa.string()) for each in (seeds, folds))
    return pc.binary_join_element_wise(pa.array(cell_ids, pa.string()), *numbers, "-", null_handling="skip")


def _unless_never(values: np.ndarray) -> pa.Array:
    return pa.array(values, pa.int64(), mask=values == NEVER)


def part_table(results: Results) -> pa.Table:
    """A row per run, so that a run is stored together with its curves and weights or not at all."""
    cell_ids, (_, seeds, folds) = pa.array(results.names.cell_ids, pa.string()), results.names
    ok = results.diverged_epoch == NEVER
    run_columns = [
        pa.array(seeds, pa.int64()),
        _unless_never(folds),
        run_ids(cell_ids, seeds, folds),
        cell_ids,
        pa.array(["diverged", "ok"]).take(ok.astype(np.int8)),
        _unless_never(results.diverged_epoch),
        _unless_never(results.best_epoch),
    ]
    curves = {"epoch": np.tile(np.array(results.epochs, np.int64), (len(seeds), 1)), **results.curves}
    return pa.table(
        dict(zip(RUN_FIELDS.names, run_columns, strict=True))
        | {name: pa.array(values, from_pandas=True) for name, values in results.metrics.items()}
        | {CURVE + name: _lists(_rows_of(values), True) for name, values in curves.items()}
        | {BLOCKS + name: _lists(_rows_of(values), False) for name, values in results.blocks.items()}
        | {MODEL + name: _lists(vectors, False) for name, vectors in results.model.items()}
    )


def concat(tables: Sequence[pa.Table]) -> pa.Table:
    """A column that some tables lack is null in their rows."""
    return pa.concat_tables(tables, promote_options="default")


def concat_cells(tables: Sequence[pa.Table]) -> pa.Table:
    """A plug-in's option can have another type in each grid, or be a label in one. Then it is text."""
    typed = {(each.name, each.type) for table in tables for each in table.schema if each.type != pa.null()}
    mixed = {name for name, count in Counter(name for name, _ in typed).items() if count > 1}
    schemas = (
        [each.with_type(pa.string()) if each.name in mixed else each for each in table.schema]
        for table in tables
    )
    return concat([table.cast(pa.schema(fields)) for table, fields in zip(tables, schemas, strict=True)])


def _rows_of(matrix: np.ndarray) -> Ragged:
    return Ragged(matrix.ravel(), np.full(len(matrix), matrix.shape[1]))


def _lists(vectors: Ragged, nan_is_null: bool) -> pa.Array:
    offsets = np.concatenate([[0], vectors.lengths.cumsum()])
    return pa.LargeListArray.from_arrays(offsets, pa.array(vectors.values, from_pandas=nan_is_null))
