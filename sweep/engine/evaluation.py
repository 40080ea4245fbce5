"""The evaluation program: sums over each split's rows, from which the host derives every metric.

It works on few runs and many rows at a time, with rows on the last axis, whatever the layout of training.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from sweep.nn.losses import LOSSES
from sweep.nn.network import Params, forward
from sweep.tasks import DataShape

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int


class Evaluator(NamedTuple):
    """The static side of evaluation. Programs that differ only in how they train share it."""

    data: DataShape
    activations: tuple[tuple[str, ...], ...]
    loss: str
    run_axis: int
    runs_at_once: int


class EvaluationRows(NamedTuple):
    inputs: Float[Array, "source chunk unit row"]
    targets: Float[Array, "source chunk unit row"]
    split: Int[Array, "chunk row"]  # an index into the splits, or -1 for filling


def evaluate(
    evaluator: Evaluator,
    params: Params,
    choices: list[Array],
    source: Array,
    rows: EvaluationRows,
    live: Array,
) -> tuple[Float[Array, "run chunk split sum"], Bool[Array, "run"]]:
    """The sums of the first `live` runs, and whether each run's weights are finite."""
    params, choices = jax.tree.map(lambda leaf: jnp.moveaxis(leaf, evaluator.run_axis, 0), (params, choices))
    n_runs, n_chunks, at_once = len(source), len(rows.split), evaluator.runs_at_once
    n_splits = len(evaluator.data.splits)
    n_terms = 1 + evaluator.data.n_outputs * (1 if evaluator.data.classes else 2)

    def run_sums(chunk: Array, params: Params, choices: list[Array], source: Array) -> Array:
        layers = [{"w": layer["w"], "b": layer["b"][:, None]} for layer in params]
        inputs, targets = rows.inputs[source, chunk][None], rows.targets[source, chunk][None]
        _, outputs = forward(evaluator.activations, layers, [choice[:, None] for choice in choices], inputs)[
            -1
        ]
        terms = _row_terms(evaluator, outputs, targets)
        splits = range(n_splits)
        return jnp.stack([jnp.where(rows.split[chunk] == split, terms, 0).sum(-1) for split in splits])

    def fill(index: Array, sums: Array) -> Array:
        # The last runs overlap the ones before them rather than run past the tile's end.
        first, chunk = jnp.minimum(index // n_chunks * at_once, n_runs - at_once), index % n_chunks
        some: Any = jax.tree.map(
            lambda leaf: jax.lax.dynamic_slice_in_dim(leaf, first, at_once), (params, choices, source)
        )
        if at_once == 1:  # plain matrix products, not batched ones
            found = run_sums(chunk, *jax.tree.map(lambda leaf: leaf[0], some))[None]
        else:
            found = jax.vmap(run_sums, (None, 0, 0, 0))(chunk, *some)
        # A scatter, unlike a slice update, keeps XLA from compiling the loop as one kernel: in one, matrix
        # products are naive loops, up to a hundred times slower.
        run = first + jnp.arange(at_once)[:, None, None]
        return sums.at[run, chunk, jnp.arange(n_splits)[:, None], jnp.arange(n_terms)].set(found)

    empty = jnp.zeros((n_runs, n_chunks, n_splits, n_terms))
    finite = [jnp.isfinite(leaf).reshape(n_runs, -1).all(1) for leaf in jax.tree.leaves(params)]
    return jax.lax.fori_loop(0, -(-live // at_once) * n_chunks, fill, empty), jnp.stack(finite).all(0)


def _row_terms(
    evaluator: Evaluator, outputs: Float[Array, "1 unit row"], targets: Float[Array, "1 unit row"]
) -> Float[Array, "sum row"]:
    """The loss, then either a hit for each class, or each output's squared and absolute error."""
    loss = LOSSES[evaluator.loss](outputs, targets)
    outputs, targets = outputs[0], targets[0]
    if not evaluator.data.classes:
        return jnp.concatenate([loss, jnp.square(outputs - targets), jnp.abs(outputs - targets)])
    unit = jax.lax.broadcasted_iota(jnp.int32, outputs.shape, 0)
    first_largest = jnp.where(outputs == outputs.max(0), unit, len(outputs)).min(0)  # argmax is slower
    return jnp.concatenate([loss, jnp.where(unit == first_largest, targets, 0)])
