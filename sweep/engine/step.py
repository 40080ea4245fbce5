"""The training step, and the compiled loop that advances a tile over a span of steps."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from sweep.engine import matrices
from sweep.engine.chunks import Chunk, chunk_loss, take
from sweep.engine.optimizers import build_optimizer, evaluated_params
from sweep.engine.state import Batches, Runs, State, TrainingRows, run_axis
from sweep.nn.network import Params
from sweep.spec.program import Program

if TYPE_CHECKING:
    from jaxtyping import UInt32


def start(program: Program, params: Params, runs: Runs) -> State:
    def init(params: Params, run: Runs) -> Any:
        return build_optimizer(program.spec, run.numbers, run.wiring.options, jnp.uint32(0)).init(params)

    axis = run_axis(program)
    in_axes, out_axes = (axis, _axes(runs, axis)), axis
    if not program.spec.compile_key.exact_widths and not program.steps_one_run:
        # The step count stays one scalar for the tile, so Adam's bias correction is not computed per run.
        counts = jax.eval_shape(jax.vmap(init, in_axes), params, runs)
        out_axes = jax.tree.map(
            lambda leaf: None if jnp.issubdtype(leaf.dtype, jnp.integer) else axis, counts
        )
    return State(params, jax.vmap(init, in_axes, out_axes)(params, runs))


def advance(
    program: Program, state: State, runs: Runs, rows: TrainingRows, block: Batches, span: UInt32[Array, "4"]
) -> State:
    """Advances a tile over `span`: the block's first step, the steps to take in it, and the live runs."""

    def one_run(index: Array, state: State) -> State:
        own = _as_held(program, _entry(state, index))
        own = _as_held(program, take_steps(program, own, _entry(runs, index), rows, block, span))
        return jax.tree.map(
            lambda all_, new: jax.lax.dynamic_update_index_in_dim(all_, new, index, 0), state, own
        )

    if program.layout == "serial":
        return jax.lax.fori_loop(jnp.uint32(0), span[3], one_run, state)
    return take_steps(program, state, runs, rows, block, span)


def take_steps(
    program: Program, state: State, runs: Runs, rows: TrainingRows, block: Batches, span: UInt32[Array, "4"]
) -> State:
    """Takes the steps `first` to `last` of a block of batches that begins at step `offset`.

    In the serial and kernel layouts it is a function of one run, and otherwise of a whole tile.
    """
    offset, first, last, _ = span
    unroll = program.config.unroll

    def one_step(index: Array, state: State) -> State:
        return _train_step(program, state, runs, rows, offset + index, _entry(block, index))

    def several_steps(turn: Array, state: State) -> State:
        for index in range(unroll):
            state = one_step(first + turn * unroll + index, state)
        return state

    if unroll == 1:
        return jax.lax.fori_loop(first, last, one_step, state)
    turns = (last - first) // unroll
    state = jax.lax.fori_loop(jnp.uint32(0), turns, several_steps, state)
    return jax.lax.fori_loop(first + turns * unroll, last, one_step, state)


def own_weights(program: Program, state: State, runs: Runs) -> Params:
    """Those that an optimizer has for evaluation, apart from those that it trains."""
    of_run, axis = functools.partial(evaluated_params, program.spec), run_axis(program)
    return jax.vmap(of_run, axis, axis)(runs.wiring.options, state.optimizer, state.params)


def keep_better(program: Program, kept: Params, params: Params, is_better: Array) -> Params:
    """Replaces the kept weights of the runs that have improved, without a trip to the host."""

    def of_leaf(old: Array, new: Array) -> Array:
        other_axes = [axis for axis in range(new.ndim) if axis != run_axis(program) % new.ndim]
        return jnp.where(jnp.expand_dims(is_better, other_axes), new, old)

    return jax.tree.map(of_leaf, kept, params)


def _train_step(
    program: Program, state: State, runs: Runs, rows: TrainingRows, step: Array, batch: Batches
) -> State:
    spec, axis, is_serial = program.spec, run_axis(program), program.layout == "serial"
    chunk_rows, turned = program.config.chunk, program.config.turned
    run_axes, state_axes = _axes(runs, axis), _axes(state, axis)

    def over_runs(function: Callable[..., Any], *in_axes: Any) -> Callable[..., Any]:
        return jax.vmap(function, in_axes) if program.layout == "matrix" else function

    def rows_of(chunk: Chunk) -> TrainingRows:
        return over_runs(functools.partial(take, program, rows, batch.rows, chunk), run_axes)(runs)

    def gradients_of(first_row: Array | int) -> Params:
        chunk = Chunk(step, batch.sizes, first_row, chunk_rows)

        def loss(params: Params, *others: Any) -> Array:
            if is_serial and spec.compile_key.exact_widths:
                params = matrices.transposed(params, turned)
            return chunk_loss(spec, chunk, turned if is_serial else None, params, *others)

        return over_runs(jax.grad(loss), 0, run_axes, 0)(state.params, runs, rows_of(chunk))

    def update(state: State, gradients: Params, run: Runs, own_rows: TrainingRows | None) -> State:
        def loss(params: Params) -> Array:
            assert own_rows
            return chunk_loss(spec, whole, None, params, run, own_rows)

        optimizer = build_optimizer(spec, run.numbers, run.wiring.options, step, loss)
        changes, after = optimizer.update(gradients, state.optimizer, state.params)
        return State(optax.apply_updates(state.params, changes), after)

    if chunk_rows >= spec.batch_size:
        gradients = gradients_of(0)
    else:
        gradients = jax.lax.fori_loop(
            jnp.uint32(0),
            (batch.sizes + chunk_rows - 1) // chunk_rows,
            lambda index, so_far: optax.tree.add(so_far, gradients_of(index * chunk_rows)),
            optax.tree.zeros_like(state.params),
        )
    whole = Chunk(step, batch.sizes, 0, spec.batch_size)
    in_axes = state_axes, axis, run_axes, axis
    for_all = update if program.steps_one_run else jax.vmap(update, in_axes, state_axes)
    return for_all(state, gradients, runs, rows_of(whole) if spec.compile_key.exact_widths else None)


def _as_held(program: Program, state: State) -> State:
    """One run's state as its steps hold it, or back again. A plugged optimizer must see true shapes."""
    if program.spec.compile_key.exact_widths:
        return state
    return matrices.transposed(state, program.config.turned)


def _entry(tree: Any, index: Array) -> Any:
    return jax.tree.map(
        lambda leaf: jax.lax.dynamic_index_in_dim(leaf, index, keepdims=False) if leaf.ndim else leaf, tree
    )


def _axes(tree: Any, axis: int) -> Any:
    """For `vmap`: a scalar is shared by all runs."""
    return jax.tree.map(lambda leaf: axis if leaf.ndim else None, tree)
