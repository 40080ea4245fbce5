"""The host loop of one tile: it owns the curves, divergence and pausing."""

from __future__ import annotations

import math
import time
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from sweep.columns import curve_measures
from sweep.engine.batches import batch_block, block_steps
from sweep.engine.compiling import compiled
from sweep.engine.metrics import measure
from sweep.engine.staging import Staged, stage, starting_params, unpadded_weights
from sweep.planning.tile import Paused, Tile
from sweep.results import NEVER, Ragged, Results

if TYPE_CHECKING:
    from jaxtyping import Bool, Float

    Record = tuple[Float[np.ndarray, "run split sum"], Bool[np.ndarray, "run"]]  # sums, and who is finite

_SETUP_SECONDS = 0.1  # a tile that takes longer than this to resume pauses that much less often


def train(tile: Tile, paused: Paused | None = None, seconds: float = math.inf) -> Results | Paused:
    """Trains a tile to its end, or for about `seconds`."""
    began = time.perf_counter()
    family, functions, staged = tile.program.recipe.family, compiled(tile.program), stage(tile)
    if paused:
        step, state, records = paused.step, jax.device_put(paused.state), list(paused.records)
    else:
        step, state, records = 0, functions.start(starting_params(tile), staged.runs.numbers), []
    setup = time.perf_counter() - began if paused else 0
    deadline = began + seconds * max(1, setup / _SETUP_SECONDS)
    epochs, n_runs = tile.timeline.recorded_epochs(), len(tile.seeds)
    per_block = block_steps(family.data.n_train, family.batch_size)
    while len(records) < len(epochs):
        target = epochs[len(records)] * family.steps_per_epoch
        if step < target:
            block, first = divmod(step, per_block)
            count = min(target - step, per_block - first, tile.span)
            batches = batch_block(family.data.n_train, family.batch_size, block)
            span = np.array([(step - first) % 2**32, first, first + count], np.uint32)
            state = functions.advance(
                jax.block_until_ready(state), staged.runs, staged.training, batches, span
            )
            step += count
        if step == target:
            found = functions.evaluate(
                state.params, staged.runs.choices, staged.runs.source, staged.evaluation, np.int32(n_runs)
            )
            sums, finite = (np.asarray(each)[:n_runs] for each in found)
            with np.errstate(invalid="ignore"):
                sums = sums.sum(axis=1, dtype=np.float64)
            finite = finite & np.isfinite(sums[:, 0, 0]) & (records[-1][1] if records else True)
            records += [(sums, finite)] * (1 if finite.any() else len(epochs) - len(records))
        if len(records) < len(epochs) and time.perf_counter() >= deadline:
            return Paused(step, step / (epochs[-1] * family.steps_per_epoch), jax.device_get(state), records)
    return _results(tile, staged, state.params, records)


def _results(tile: Tile, staged: Staged, params: Any, records: list[Record]) -> Results:
    data, epochs = tile.program.recipe.family.data, tile.timeline.recorded_epochs()
    sums, finite = (np.stack(each) for each in zip(*records, strict=True))
    measured = {
        name: np.where(finite, each, np.nan) for name, each in measure(data, staged.facts, sums).items()
    }
    curves = [f"{split}_{name}" for split, _ in data.splits for name in curve_measures(data.problem)]
    model = {}
    if tile.timeline.save_weights:
        model["weights"] = unpadded_weights(tile, params)
        for name, values in staged.scalers.items():
            model[name] = Ragged(values.ravel(), np.full(len(values), values.shape[1]))
    return Results(
        tile.cell_ids,
        tile.seeds,
        np.where(finite[-1], NEVER, np.array(epochs)[finite.argmin(axis=0)]),
        {name: values[-1] for name, values in measured.items()},
        epochs,
        {name: measured[name].T for name in curves},
        model,
    )
