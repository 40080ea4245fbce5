"""The training step, and the compiled loop that advances a tile over a span of steps."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from sweep.engine.optimizers import Numbers, build_optimizer
from sweep.nn.dropout import dropout
from sweep.nn.losses import LOSSES
from sweep.nn.network import Params, forward
from sweep.planning.program import Program, Recipe

if TYPE_CHECKING:
    from jaxtyping import UInt32


class State(NamedTuple):
    params: Params
    optimizer: Any


class Runs(NamedTuple):
    """What tells the runs of a tile apart and does not change while they train."""

    numbers: Numbers
    seed: Array
    choices: list[Array]
    source: Array  # an index into the tile's data sets


class TrainingRows(NamedTuple):
    """Axes "source row unit" in the matrix layout and "row unit source" in lanes."""

    inputs: Array
    targets: Array


def run_axis(program: Program) -> int:
    return -1 if program.layout == "lanes" else 0


def start(program: Program, params: Params, numbers: Numbers) -> State:
    def init(params: Params, numbers: Numbers) -> Any:
        return build_optimizer(program.recipe, numbers, jnp.uint32(0)).init(params)

    axis = run_axis(program)
    in_axes = (axis, _axes(numbers, 0))
    # The step count stays one scalar for the tile, so Adam's bias correction is not computed per run.
    counts = jax.eval_shape(jax.vmap(init, in_axes), params, numbers)
    out_axes = jax.tree.map(lambda leaf: None if jnp.issubdtype(leaf.dtype, jnp.integer) else axis, counts)
    return State(params, jax.vmap(init, in_axes, out_axes)(params, numbers))


def advance(
    program: Program,
    state: State,
    runs: Runs,
    rows: TrainingRows,
    block: UInt32[Array, "step batch"],
    span: UInt32[Array, "3"],
) -> State:
    """Takes the steps `first` to `last` of a block of batches that begins at step `offset`."""
    offset, first, last = span
    recipe, axis = program.recipe, run_axis(program)
    number_axes, state_axes = _axes(runs.numbers, 0), _axes(state, axis)

    def train_step(index: Array, state: State) -> State:
        step, batch = offset + index, block[index]

        def gradient(params: Params, runs: Runs) -> Params:
            inputs, targets = (_take(program, values, runs.source, batch) for values in rows)
            return jax.grad(functools.partial(_batch_loss, recipe))(params, runs, inputs, targets, step)

        def update(state: State, gradients: Params, numbers: Numbers) -> State:
            optimizer = build_optimizer(recipe, numbers, step)
            changes, after = optimizer.update(gradients, state.optimizer, state.params)
            return State(optax.apply_updates(state.params, changes), after)

        over_runs = gradient if program.layout == "lanes" else jax.vmap(gradient, (0, _axes(runs, 0)))
        gradients = over_runs(state.params, runs)
        return jax.vmap(update, (state_axes, axis, number_axes), state_axes)(state, gradients, runs.numbers)

    def several_steps(turn: Array, state: State) -> State:
        for index in range(program.unroll):
            state = train_step(first + turn * program.unroll + index, state)
        return state

    if program.unroll > 1:
        turns = (last - first) // program.unroll
        state = jax.lax.fori_loop(jnp.uint32(0), turns, several_steps, state)
        first = first + turns * program.unroll
    return jax.lax.fori_loop(first, last, train_step, state)


def _batch_loss(
    recipe: Recipe, params: Params, runs: Runs, inputs: Array, targets: Array, step: Array
) -> Array:
    """The mean over rows. In lanes it is summed over runs, which leaves each run its own gradient."""
    drop = None
    if "dropout" in recipe.features:
        drop = functools.partial(dropout, runs.numbers["dropout"], runs.seed, step)
    family = recipe.family
    _, outputs = forward(recipe.activations, params, runs.choices, inputs, drop)[-1]
    per_row = LOSSES[family.loss](outputs, targets)
    if family.data.n_train % family.batch_size == 0:
        return per_row.mean(0).sum()
    size = jnp.minimum(family.data.n_train - step % family.steps_per_epoch * family.batch_size, len(inputs))
    is_real = jax.lax.broadcasted_iota(jnp.uint32, per_row.shape, 0) < size
    return jnp.where(is_real, per_row, 0).sum() / size.astype(jnp.float32)


def _take(program: Program, values: Array, source: Array, batch: Array) -> Array:
    """One batch of inputs or targets. A full batch needs no shuffle."""
    rows = slice(None) if program.recipe.family.steps_per_epoch == 1 else batch
    if program.layout == "matrix":
        return values.at[source, rows].get(mode="promise_in_bounds")
    taken = values.at[rows].get(mode="promise_in_bounds")
    return taken if program.rows_per_run else taken.at[..., source].get(mode="promise_in_bounds")


def _axes(tree: Any, axis: int) -> Any:
    """For `vmap`: a scalar is shared by all runs."""
    return jax.tree.map(lambda leaf: axis if leaf.ndim else None, tree)
