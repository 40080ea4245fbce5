"""A grid as the output folder records it: a table of its cells, and a description in JSON."""

import json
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
from sweep.grid.order import RunOrder
from sweep.settings.columns import SPLITS, curve_measures, run_measures
from sweep.settings.declared import SETTINGS
from sweep.settings.model import SHAPE_SETTING, WIDTH, ModelSpec
from sweep.spec.results import NEVER
from sweep.store.extras import StoredMetric, stored_metrics
from sweep.store.schema import run_ids, trivial_key

INTERNAL_COLUMNS = ("cell_id", "seeds", "data_index")  # of the cells, which a run's row does not copy

_ARROW_TYPES = {int: pa.int64(), float: pa.float64(), str: pa.string(), bool: pa.bool_()}


class StoredGrid(NamedTuple):
    """A grid as the folder records it. Readers use this alone, so they outlive changes to the settings.

    The names of the fields are keys in stored files.
    """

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
    trivial: Mapping[str, dict[str, float]] = {}  # scores of a constant prediction, by `trivial_key`
    probes: Mapping[str, list[Any]] = {}  # some values of each plugged activation and model
    folders: Sequence[str] = ()  # where those were looked for, from the output folder's anchor
    functions: Mapping[str, str] = {}  # a hash of the code of each plug-in
    sources: Mapping[str, str] = {}  # the text of each, with its helpers
    extra_metrics: Sequence[StoredMetric] = ()

    @classmethod
    def of(cls, grid: Grid, anchor: Path = Path()) -> StoredGrid:
        """Makes the record of a grid. The local paths in it are relative to `anchor`."""
        datasets = grid.data
        users_datasets = [data for data in datasets if data.id]  # tables and plugged tasks
        metrics = _stored_metric_names(datasets)
        folders = [relative(folder, anchor) for folder in grid.folders] if grid.probes else []
        cells = _cells_table(grid, users_datasets)
        stored = cls(
            name=grid.name,
            axes=grid.axes,
            metrics=list(metrics),
            curves=_curve_names(datasets),
            cells=cells,
            nested=grid.nested,
            recipe=grid.recipe,
            sampled=grid.sampled,
            options=grid.options,
            stored_as={name: stored_name for name, stored_name in metrics.items() if name != stored_name},
            data=[_data_record(data) for data in users_datasets],
            trivial=_trivial_scores(datasets),
            probes=grid.probes,
            folders=list(dict.fromkeys(folders)),
            functions=grid.functions,
            sources=grid.sources,
            extra_metrics=stored_metrics(grid, taken={*cells.column_names, *metrics}),
        )
        # A round trip through JSON makes it equal to the same grid when that is read back.
        return cls.from_description(stored.cells, json.loads(json.dumps(stored.description)))

    @classmethod
    def from_description(cls, cells: pa.Table, description: dict[str, Any]) -> StoredGrid:
        """Rebuilds a grid from what was stored, ignoring any keys that a later release has added."""
        known = {name: value for name, value in description.items() if name in cls._fields}
        return cls(**known, cells=cells.replace_schema_metadata())

    @property
    def description(self) -> dict[str, Any]:
        """All fields but `cells`, to be stored as JSON."""
        return {name: value for name, value in self._asdict().items() if name != "cells"}

    @property
    def has_own_models(self) -> bool:
        """Whether some cell has a user's model, and so lacks the MLP's settings."""
        return "init" not in self.cells.column_names or self.cells["init"].null_count > 0

    @property
    def n_runs(self) -> int:
        seeds_per_cell = pc.list_value_length(self.cells["seeds"]).to_numpy()
        return int(seeds_per_cell @ self._runs_per_seed())

    def runs(self) -> tuple[pa.Array, pa.Array]:
        """Returns each run's row in `cells` and its id, in grid order."""
        seed_lists = self.cells["seeds"].combine_chunks()
        order = RunOrder.of(pc.list_value_length(seed_lists).to_numpy(), self._runs_per_seed())
        cell_ids = self.cells["cell_id"].combine_chunks().take(order.cell)
        seeds = seed_lists.flatten().to_numpy()[order.seed]
        folds = np.where(self._n_folds()[order.cell] == 0, NEVER, order.fold)
        return pa.array(order.cell), run_ids(cell_ids, seeds, folds)

    def _n_folds(self) -> np.ndarray:
        """Returns each cell's number of folds, which is 0 without cross-validation."""
        if "folds" not in self.cells.column_names:
            return np.zeros(len(self.cells), np.int64)
        return self.cells["folds"].fill_null(0).to_numpy()

    def _runs_per_seed(self) -> np.ndarray:
        return np.maximum(self._n_folds(), 1)


def _stored_metric_names(datasets: list[Data]) -> dict[str, str]:
    """Maps each metric of the runs table to its name in the parts, which may spell a class differently."""
    metrics = {}
    for data in datasets:
        shape = data.shapes[0]
        names = run_measures(shape.problem, data.classes, shape.has_auc)
        stored_names = run_measures(shape.problem, shape.classes, shape.has_auc)
        for split, _ in shape.splits:
            for name, stored_name in zip(names, stored_names, strict=True):
                metrics[f"{split}_{name}"] = f"{split}_{stored_name}"
    return metrics


def _curve_names(datasets: list[Data]) -> list[str]:
    names: list[str] = []
    for data in datasets:
        shape = data.shapes[0]
        for split, _ in shape.splits:
            names += [f"{split}_{name}" for name in curve_measures(shape.problem)]
    return list(dict.fromkeys(names))


def _data_record(data: Data) -> dict[str, Any]:
    """Returns what a stored model needs to know of its table or plugged task."""
    return data.record() if isinstance(data, TableData) else {"classes": data.classes}


def _trivial_scores(datasets: list[Data]) -> dict[str, dict[str, float]]:
    tables = (data for data in datasets if isinstance(data, TableData))
    return {trivial_key(table.id, table.settings.get("split_seed")): table.trivial for table in tables}


def _cells_table(grid: Grid, users_datasets: list[Data]) -> pa.Table:
    """Builds the table with a row per cell. Its columns are in the order that the runs table shows."""
    cells = grid.cells
    models = [cell.model for cell in cells]
    columns = {name: pa.array([cell.labels.get(name) for cell in cells], pa.string()) for name in grid.labels}
    distinct_keys = {tuple(cell.settings) for cell in cells}
    used_settings = set(grid.axes).union(*distinct_keys)
    for name in (*SETTINGS, *grid.options):
        if name in used_settings and name not in ("problem", *grid.labels):
            # An option's values have one type, which Arrow finds.
            arrow_type = None if name in grid.options else _ARROW_TYPES[SETTINGS[name].kind]
            columns[name] = pa.array([cell.settings.get(name) for cell in cells], arrow_type)
        # These two are derived, and stand next to the setting that they come from.
        if name == "task":
            columns["problem"] = pa.array([cell.data.shapes[0].problem for cell in cells])
        if name == SHAPE_SETTING and WIDTH not in grid.options:
            widths = [model.width if isinstance(model, ModelSpec) else None for model in models]
            columns[WIDTH] = pa.array(widths, pa.int64())
    if users_datasets:
        columns |= _data_columns(grid, users_datasets)
    columns["n_params"] = pa.array([model.n_params for model in models])
    columns["cell_id"] = pa.array([cell.id for cell in cells])
    columns["seeds"] = pa.array([cell.seeds for cell in cells], pa.large_list(pa.int64()))
    return pa.table(columns)


def _data_columns(grid: Grid, users_datasets: list[Data]) -> dict[str, pa.Array]:
    """Builds the columns that describe each cell's table or plugged task. They are null for other cells."""
    index_of = {data: index for index, data in enumerate(users_datasets)}
    data_index = pa.array([index_of.get(cell.data) for cell in grid.cells], pa.int64())
    columns = {
        "data_index": data_index,
        "data_id": pa.array([cell.data.id for cell in grid.cells], pa.string()),
    }
    for split in SPLITS:
        sizes = [_split_size(data, split) for data in users_datasets]
        columns[f"rows_{split}"] = pa.array(sizes, pa.int64()).take(data_index)
    return columns


def _split_size(data: Data, split: str) -> int:
    """Returns the number of rows in a split. Folds can differ, and the largest counts."""
    return max(dict(shape.splits).get(split, 0) for shape in data.shapes)
