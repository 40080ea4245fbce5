"""A stored network, ready to predict."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
import pyarrow.compute as pc
from numpy.typing import ArrayLike

from sweep.errors import InputError
from sweep.nn.initial import HostParams, layer_units, unflatten
from sweep.nn.network import forward
from sweep.planning.groups import blueprint_of
from sweep.settings.declared import settings_of
from sweep.store import Folder
from sweep.store.schema import MODEL
from sweep.tasks import data_shape, generate
from sweep.tasks.dataset import Scaler

_forward = jax.jit(forward, static_argnums=0)


@dataclass(frozen=True)
class Model:
    """One run's network. `params` is `[{"w": (in, out), "b": (out,)}, ...]` and acts on scaled rows."""

    run_id: str
    seed: int
    settings: dict[str, Any] = field(repr=False)
    params: HostParams = field(repr=False)
    input_scaler: Scaler = field(repr=False)
    target_scaler: Scaler = field(repr=False)

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Class labels, or numbers in the target's own units, for raw rows."""
        outputs, classes = self.outputs(X), data_shape(self.settings).classes
        return self._as_targets(outputs if classes else self.target_scaler.undo(outputs))

    def outputs(self, X: ArrayLike) -> np.ndarray:
        """The output layer's values for raw rows, as the loss saw them: a column per class or target."""
        return self.layers(X)[-1]["outputs"]

    def layers(self, X: ArrayLike) -> list[dict[str, np.ndarray]]:
        """Each layer's `inputs` (weighted sums) and `outputs` for raw rows, with a column per unit."""
        units = layer_units(blueprint_of(self.settings, data_shape(self.settings)))
        names = tuple(tuple(sorted(set(layer))) for layer in units)
        choices = [np.searchsorted(known, layer) for known, layer in zip(names, units, strict=True)]
        responses = _forward(names, self.params, choices, self.input_scaler.apply(self._checked(X)))
        return [jax.device_get(response._asdict()) for response in responses]

    def rows(self, split: str) -> tuple[np.ndarray, np.ndarray]:
        """The raw `X` and `y` that this run had as its "train" or "test" rows."""
        dataset = generate(self.settings, self.seed)
        if split not in dataset.splits:
            raise InputError(f'This run has no "{split}" rows, only {" and ".join(dataset.splits)}.')
        return dataset.inputs[dataset.splits[split]], self._as_targets(dataset.targets[dataset.splits[split]])

    def _as_targets(self, columns: np.ndarray) -> np.ndarray:
        if classes := data_shape(self.settings).classes:
            return np.array(classes)[columns.argmax(axis=1)]
        return columns[:, 0] if columns.shape[1] == 1 else columns

    def _checked(self, X: ArrayLike) -> np.ndarray:
        rows, n_inputs = np.asarray(X, np.float64), len(self.input_scaler.center)
        if rows.ndim == 1 and n_inputs == 1:
            rows = rows[:, None]
        if rows.ndim != 2 or rows.shape[1] != n_inputs:
            raise InputError(f"X must have the shape (rows, {n_inputs}), not {rows.shape}.")
        if not (finite := np.isfinite(rows).all(axis=1)).all():
            raise InputError(f"Row {finite.argmin()} of X holds a missing or infinite value.")
        return rows


def model(out: str | os.PathLike[str], run_id: str) -> Model:
    """The trained network of one run in an output folder."""
    folder = Folder(out)
    folder.current_grid()
    stored = folder.stored_run(str(run_id))
    if stored is None:
        raise InputError(
            f'{out} has no readable run "{run_id}". Take one from the run_id column of its runs.'
        )
    if stored["status"] != "ok":
        raise InputError(f"Run {run_id} diverged at epoch {stored['diverged_epoch']}, so it has no network.")
    if stored.get(MODEL + "weights") is None:
        raise InputError(f"Run {run_id} has no stored weights. Train it with save_weights = true.")
    matches = (
        grid.cells.filter(pc.equal(grid.cells["cell_id"], stored["cell_id"])) for grid in folder.grids()
    )
    cell = next((found.to_pylist()[0] for found in matches if len(found)), None)
    if cell is None:
        raise InputError(
            f"{out} has lost the record of this run's grid. Run that grid again; nothing retrains."
        )
    settings = settings_of(cell)
    widths = blueprint_of(settings, data_shape(settings)).widths
    scalers = (
        Scaler(*(np.array(stored[f"{MODEL}{side}_{part}"]) for part in Scaler._fields))
        for side in ("input", "target")
    )
    params = unflatten(np.array(stored[MODEL + "weights"], np.float32), widths)
    return Model(stored["run_id"], stored["seed"], settings, params, *scalers)
