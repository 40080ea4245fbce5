"""Loads models from an output folder. The folder is all that they need, except for users' functions."""

import functools
import os
from collections.abc import Mapping, Sequence
from typing import Any, overload

import numpy as np
import pyarrow.compute as pc

from sweep.data.dataset import Scaler
from sweep.data.tasks.generated import Generated
from sweep.errors import InputError
from sweep.plugins.plugin import Function
from sweep.predict.best_cell import Choice, choose_best_cell
from sweep.predict.finding import CodeFinder
from sweep.predict.networks import Ensemble, Model
from sweep.predict.preprocessing import Preprocessing
from sweep.settings.declared import settings_of
from sweep.store import Folder, StoredGrid
from sweep.store.schema import MODEL

Functions = Function | Sequence[Function]


@overload
def model(
    out: str | os.PathLike[str], run_id: str, *, model: Functions = (), activation: Functions = ()
) -> Model: ...
@overload
def model(
    out: str | os.PathLike[str],
    *,
    where: str | None = None,
    metric: str | None = None,
    model: Functions = (),
    activation: Functions = (),
) -> Ensemble: ...
def model(
    out: str | os.PathLike[str],
    run_id: str | None = None,
    *,
    where: str | None = None,
    metric: str | None = None,
    model: Functions = (),
    activation: Functions = (),
) -> Model | Ensemble:
    """Loads one run's trained network, or else the runs of the best cell, averaged.

    Args:
        out: The output folder.
        run_id: A run of any grid in it.
        where: The best cell is sought among the runs that meet this condition, such as "n_params < 500".
        metric: What cells are ranked by. By default, the accuracy or RMSE on validation or else test rows.
        model: The function that built the network, if it cannot be imported by its name.
        activation: Likewise, any activations that it was trained with.
    """
    run_ids = choose_runs(out, run_id, where, metric).run_ids
    models = load_models(Folder(out), run_ids, model, activation)
    return Ensemble(models) if run_id is None else models[0]


def choose_runs(
    out: str | os.PathLike[str], run_id: str | None, where: str | None, metric: str | None
) -> Choice:
    """Chooses the run that is named, or else the runs of the best cell."""
    if run_id is None:
        return choose_best_cell(Folder(out), where, metric)
    if where or metric:
        raise InputError(
            "Name a run, or have the best cell chosen by a condition and a metric, but not both."
        )
    return Choice([str(run_id)], "")


def load_models(
    folder: Folder, run_ids: list[str], model: Functions = (), activation: Functions = ()
) -> list[Model]:
    """Loads the networks of these runs, in this order."""
    folder.current_grid()  # raises if this is no output folder
    stored = folder.stored_runs(run_ids)
    runs = [_require_network(folder, run_id, stored.get(run_id)) for run_id in run_ids]
    given = {"model": _listed("model", model), "activation": _listed("activation", activation)}
    cell_ids = dict.fromkeys(run["cell_id"] for run in runs)
    loaders = {cell_id: _CellLoader(folder, cell_id, given) for cell_id in cell_ids}
    return [loaders[run["cell_id"]].load(run) for run in runs]


def _listed(role: str, functions: Functions) -> Sequence[Function]:
    listed = functions if isinstance(functions, list | tuple) else [functions]
    for function in listed:
        if not callable(function):
            raise InputError(
                f"{role}= takes the function itself, not {function!r}. To choose among runs, use where=."
            )
    return listed  # type: ignore[return-value]


def _require_network(folder: Folder, run_id: str, stored: dict[str, Any] | None) -> dict[str, Any]:
    """Returns a run's stored row, or raises with the reason why it has no network."""
    if stored is None:
        raise InputError(
            f'{folder.path} has no readable run "{run_id}". Take one from the run_id column of its runs.'
        )
    if stored["status"] != "ok":
        raise InputError(f"Run {run_id} diverged at epoch {stored['diverged_epoch']}, so it has no network.")
    if stored.get(MODEL + "weights") is None:
        raise InputError(f"Run {run_id} has no stored weights. Train it with save_weights = true.")
    return stored


class _CellLoader:
    """Loads the runs of one cell, which share settings, and each fold's code and preprocessing."""

    def __init__(self, folder: Folder, cell_id: str, given: Mapping[str, Sequence[Function]]) -> None:
        grid, row = _find_cell(folder, cell_id)
        self._settings = settings_of(row, grid.options)
        data_index = row.get("data_index")
        self._data: dict[str, Any]
        if data_index is None:  # a built-in task needs no stored record
            self._data = {"classes": Generated.built_in(self._settings).classes}
        else:
            self._data = grid.data[data_index]
        self._find_code = functools.cache(CodeFinder(folder, grid, self._settings, given).find)
        self._preprocessings: dict[int, Preprocessing] = {}

    def load(self, run: dict[str, Any]) -> Model:
        input_scaler = _stored_scaler(run, "input")
        target_scaler = _stored_scaler(run, "target")
        code = self._find_code(len(input_scaler.center), len(target_scaler.center))
        return Model(
            run_id=run["run_id"],
            seed=run["seed"],
            fold=run["fold"],
            settings=self._settings,
            code=code,
            weights=code.unflatten(np.array(run[MODEL + "weights"], np.float32)),
            classes=np.array(self._data["classes"]),
            preprocessing=self._preprocessing(run["fold"] or 0, input_scaler),
            target_scaler=target_scaler,
            table_digest=self._data.get("digest"),
        )

    def _preprocessing(self, fold: int, scaler: Scaler) -> Preprocessing:
        is_table = "folds" in self._data
        if not is_table:
            return Preprocessing.of_numbers(scaler)
        if fold not in self._preprocessings:
            self._preprocessings[fold] = Preprocessing.of_table(self._data, self._settings, fold, scaler)
        return self._preprocessings[fold]


def _stored_scaler(run: dict[str, Any], side: str) -> Scaler:
    """Reads the "input" or the "target" scaler from a run's stored row."""
    return Scaler(*(np.array(run[f"{MODEL}{side}_{field}"]) for field in Scaler._fields))


def _find_cell(folder: Folder, cell_id: str) -> tuple[StoredGrid, dict[str, Any]]:
    """Finds a stored grid that has this cell, and the cell's row in it."""
    for grid in folder.grids():
        rows = grid.cells.filter(pc.equal(grid.cells["cell_id"], cell_id)).to_pylist()
        if rows:
            return grid, rows[0]
    raise InputError(
        f"{folder.path} has lost the record of this run's grid. Run that grid again; nothing retrains."
    )
