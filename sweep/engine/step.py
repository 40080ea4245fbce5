"""The training step of one run, and the loop over a span of steps. Layouts map them over a tile's runs."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax
from jax import Array

from sweep.engine.objective import Objective
from sweep.engine.optimizers import build_optimizer
from sweep.engine.state import Batches, Run, Span, State, entry
from sweep.engine.training_rows import TrainingRows, read
from sweep.nn.dropout import RowKey
from sweep.nn.model import Params
from sweep.spec.program import StepSpec


def train_step(
    spec: StepSpec, chunk_size: int, state: State, run: Run, rows: TrainingRows, step: Array, batch: Batches
) -> State:
    """Takes one optimizer step on one batch.

    The batch is differentiated in chunks, whose gradients add up, so that each chunk stays in the cache.
    """

    def chunk_gradient(first_row: Array | int) -> Params:
        return jax.grad(chunk_loss)(state.params, spec, run, rows, step, batch, first_row, chunk_size)

    def batch_loss(params: Params) -> Array:  # for a line search
        return chunk_loss(params, spec, run, rows, step, batch, 0, spec.batch_size)

    if chunk_size >= spec.batch_size:
        gradient = chunk_gradient(0)
    else:
        gradient = _sum_over_chunks(chunk_gradient, state.params, batch.sizes, chunk_size)

    optimizer = build_optimizer(spec, run, step, batch_loss)
    updates, optimizer_state = optimizer.update(gradient, state.optimizer, state.params)
    return State(optax.apply_updates(state.params, updates), optimizer_state)


def chunk_loss(
    params: Params,
    spec: StepSpec,
    run: Run,
    rows: TrainingRows,
    step: Array,
    batch: Batches,
    first_row: Array | int,
    n_rows: int,
) -> Array:
    """Returns the share that `n_rows` rows of a batch have in the batch's mean loss."""
    chunk = jax.ds(first_row, n_rows)
    inputs, targets = rows.take(run, chunk if spec.is_full_batch else read(batch.rows, chunk))

    # Rows past the batch's end repeat its last one, with the same random numbers, and do not count.
    places = first_row + jnp.arange(n_rows, dtype=jnp.uint32)
    keys = RowKey(run.seed, step, jnp.minimum(places, batch.sizes - 1))
    _, losses = Objective.for_training(spec).outputs_and_losses(params, run.constants, inputs, targets, keys)

    if not spec.has_short_batch and spec.batch_size % n_rows == 0:
        return losses.sum() / spec.batch_size
    return jnp.where(places < batch.sizes, losses, 0).sum() / batch.sizes.astype(jnp.float32)


def take_steps(
    spec: StepSpec,
    chunk_size: int,
    unroll: int,
    state: State,
    run: Run,
    rows: TrainingRows,
    block: Batches,
    span: Array,
) -> State:
    """Takes a span's steps, `unroll` in each turn of the loop."""
    block_start, first, stop, _ = Span(*span)

    def one_step(index: Array, state: State) -> State:
        return train_step(spec, chunk_size, state, run, rows, block_start + index, entry(block, index))

    def several_steps(turn: Array, state: State) -> State:
        for index in range(unroll):
            state = one_step(first + turn * unroll + index, state)
        return state

    if unroll == 1:
        return jax.lax.fori_loop(first, stop, one_step, state)
    n_turns = (stop - first) // unroll
    state = jax.lax.fori_loop(jnp.uint32(0), n_turns, several_steps, state)
    return jax.lax.fori_loop(first + n_turns * unroll, stop, one_step, state)


def _sum_over_chunks(
    gradient_at: Callable[[Array], Params], like: Params, n_rows: Array, chunk_size: int
) -> Params:
    def add_chunk(index: Array, total: Params) -> Params:
        return optax.tree.add(total, gradient_at(index * chunk_size))

    n_chunks = (n_rows + chunk_size - 1) // chunk_size
    return jax.lax.fori_loop(jnp.uint32(0), n_chunks, add_chunk, optax.tree.zeros_like(like))
