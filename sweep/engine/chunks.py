"""A chunk of a batch: its rows, and its part of the batch's loss."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from sweep.engine import matrices
from sweep.engine.objective import Objective
from sweep.engine.state import Runs, TrainingRows
from sweep.nn.activations import unmasked
from sweep.nn.dropout import dropout
from sweep.nn.network import Params
from sweep.spec.products import VECTOR
from sweep.spec.program import FULL, Program, StepSpec


class Chunk(NamedTuple):
    step: Array
    batch_size: Array  # rows from there on are filling
    first_row: Array | int
    n_rows: int


def take(program: Program, rows: TrainingRows, batch: Array, chunk: Chunk, runs: Runs) -> TrainingRows:
    """With units on axis 1. A full batch needs no shuffle."""

    def get(values: Array, *index: Any) -> Array:
        return values.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)

    places, is_full = jax.ds(chunk.first_row, chunk.n_rows), program.spec.compile_key.batch_size == FULL
    rows_per_run = program.config.rows_per_run
    some = places if is_full else get(batch, places)

    def of_part(values: Array) -> Array:
        if runs.order is not None:
            places = runs.source * math.prod(values.shape[1:-1]) + get(runs.order, some)
            return jnp.moveaxis(get(values.reshape(-1, values.shape[-1]), places), -1, 1)
        if program.layout != "lanes":
            return get(values, runs.source, some)
        return get(values, some) if rows_per_run else get(get(values, some), ..., runs.source)

    inputs, targets = map(of_part, rows)
    is_copied = program.layout == "serial" or (rows_per_run and program.platform == "cpu")
    return TrainingRows(_vectorised(inputs) if is_copied else inputs, targets)


def _vectorised(rows: Array) -> Array:
    """The same numbers. LLVM copies a short last axis one by one, unless there is work to do on it."""
    most = jnp.finfo(rows.dtype).max
    if not VECTOR <= rows.shape[-1] <= (2 if rows.ndim == 2 else 4) * VECTOR:
        return rows
    return jnp.where(jnp.isfinite(rows), jnp.clip(rows, -most, most), rows)


def chunk_loss(
    spec: StepSpec, chunk: Chunk, turned: int | None, params: Params, runs: Runs, rows: TrainingRows
) -> Array:
    """In lanes it is summed over runs, so each has its own gradient. `turned` is for the serial layout."""
    wiring, targets, how = runs.wiring, rows.targets, dict[str, Any]()

    def unit_axis(layer: int) -> int:
        return 0 if turned is not None and layer >= turned else 1

    def dropped(layer: int, x: Array) -> Array:
        places, axis = jnp.indices(x.shape, jnp.uint32, sparse=True), unit_axis(layer - 1)
        row = jnp.minimum(chunk.first_row + places[1 - axis], chunk.batch_size - 1)  # filling is a true copy
        return dropout(runs.numbers["dropout"], runs.seed, chunk.step, row, places[axis], layer, x)

    if "dropout" in spec.features:
        how["dropout"] = dropped
    if turned is not None:
        params, wiring = matrices.as_columns(params, wiring, turned)
        how["dense"] = functools.partial(matrices.dense, turned)
    targets = targets if (axis := unit_axis(spec.compile_key.depth)) else targets.T
    objective = Objective.of(spec)._replace(activations=tuple(map(unmasked, spec.activations)))
    per_row = objective.outputs_and_losses(params, wiring, rows.inputs, targets, axis, **how)[1]
    if "short_batch" not in spec.features and not spec.batch_size % chunk.n_rows:
        return per_row.sum() / spec.batch_size
    is_real = chunk.first_row + jax.lax.broadcasted_iota(jnp.uint32, per_row.shape, 0) < chunk.batch_size
    return jnp.where(is_real, per_row, 0).sum() / chunk.batch_size.astype(jnp.float32)
