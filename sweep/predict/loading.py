"""From an output folder to models. The folder is all that they need, but for a plugged activation."""

import os
from collections.abc import Sequence
from typing import Any, overload

import numpy as np
import pyarrow.compute as pc

from sweep.data.dataset import Scaler
from sweep.data.tasks.generated import Generated
from sweep.errors import InputError
from sweep.plugins.plugin import Function
from sweep.predict.activations import find_activations
from sweep.predict.choice import Choice, best_cell
from sweep.predict.networks import Ensemble, Model
from sweep.predict.preprocessing import Preprocessing
from sweep.settings.declared import settings_of
from sweep.settings.model import ModelSpec
from sweep.store import Folder, StoredGrid
from sweep.store.schema import MODEL

Activations = Function | Sequence[Function]


@overload
def model(out: str | os.PathLike[str], run_id: str, *, activation: Activations = ()) -> Model: ...
@overload
def model(
    out: str | os.PathLike[str],
    *,
    where: str | None = None,
    metric: str | None = None,
    activation: Activations = (),
) -> Ensemble: ...
def model(
    out: str | os.PathLike[str],
    run_id: str | None = None,
    *,
    where: str | None = None,
    metric: str | None = None,
    activation: Activations = (),
) -> Model | Ensemble:
    """One run's trained network, or else the runs of the best cell, averaged.

    Args:
        out: The output folder.
        run_id: A run of any grid in it.
        where: The best cell is sought among the runs that meet this condition, such as "n_params < 500".
        metric: What cells are ranked by. By default, the accuracy or RMSE on validation or else test rows.
        activation: Functions that the network was trained with, if they cannot be imported by their names.
    """
    models = load_models(Folder(out), choose(out, run_id, where, metric).run_ids, activation)
    return Ensemble(models) if run_id is None else models[0]


def choose(out: str | os.PathLike[str], run_id: str | None, where: str | None, metric: str | None) -> Choice:
    if run_id is None:
        return best_cell(Folder(out), where, metric)
    if where or metric:
        raise InputError(
            "Name a run, or have the best cell chosen by a condition and a metric, but not both."
        )
    return Choice([str(run_id)], "")


def load_models(folder: Folder, run_ids: list[str], activation: Activations = ()) -> list[Model]:
    folder.current_grid()
    stored, models = folder.stored_runs(run_ids), dict[str, Model]()
    runs = [_usable(folder, run_id, stored.get(run_id)) for run_id in run_ids]
    for cell_id in dict.fromkeys(run["cell_id"] for run in runs):
        cell = _Cell(folder, cell_id, [activation] if callable(activation) else activation)
        models |= {run["run_id"]: cell.model(run) for run in runs if run["cell_id"] == cell_id}
    return [models[run_id] for run_id in run_ids]


def _usable(folder: Folder, run_id: str, stored: dict[str, Any] | None) -> dict[str, Any]:
    if stored is None:
        raise InputError(
            f'{folder.path} has no readable run "{run_id}". Take one from the run_id column of its runs.'
        )
    if stored["status"] != "ok":
        raise InputError(f"Run {run_id} diverged at epoch {stored['diverged_epoch']}, so it has no network.")
    if stored.get(MODEL + "weights") is None:
        raise InputError(f"Run {run_id} has no stored weights. Train it with save_weights = true.")
    return stored


class _Cell:
    """What the runs of a cell share."""

    def __init__(self, folder: Folder, cell_id: str, given: Sequence[Function]) -> None:
        grid, row = _find(folder, cell_id)
        self._settings = settings_of(row, grid.options)
        index = row.get("data_index")
        self._data: dict[str, Any] = (
            {"classes": Generated.built_in(self._settings).classes} if index is None else grid.data[index]
        )
        self._plugins, self._options = find_activations(folder, grid, self._settings, given)
        self._preprocessings: dict[int, Preprocessing] = {}

    def model(self, run: dict[str, Any]) -> Model:
        inputs, targets = (
            Scaler(*(np.array(run[f"{MODEL}{side}_{part}"]) for part in Scaler._fields))
            for side in ("input", "target")
        )
        spec = ModelSpec.of(self._settings, len(inputs.center), len(targets.center))
        return Model(
            run["run_id"],
            run["seed"],
            run["fold"],
            self._settings,
            spec.unflatten(np.array(run[MODEL + "weights"], np.float32)),
            np.array(self._data["classes"]),
            self._preprocessing(run["fold"] or 0, inputs),
            targets,
            self._plugins,
            self._options,
            self._data.get("digest"),
        )

    def _preprocessing(self, fold: int, scaler: Scaler) -> Preprocessing:
        if "folds" not in (table := self._data):
            return Preprocessing.of_numbers(scaler)
        if fold not in self._preprocessings:
            self._preprocessings[fold] = Preprocessing.of_table(table, self._settings, fold, scaler)
        return self._preprocessings[fold]


def _find(folder: Folder, cell_id: str) -> tuple[StoredGrid, dict[str, Any]]:
    for grid in folder.grids():
        for row in grid.cells.filter(pc.equal(grid.cells["cell_id"], cell_id)).to_pylist():
            return grid, row
    raise InputError(
        f"{folder.path} has lost the record of this run's grid. Run that grid again; nothing retrains."
    )
