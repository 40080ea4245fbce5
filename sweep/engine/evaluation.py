"""The evaluation program: sums over each split's rows, from which the host derives every metric.

It works on few runs and many rows at a time, with rows on the last axis, whatever the layout of training.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from sweep.engine import matrices
from sweep.engine.objective import Objective, Wiring
from sweep.nn.network import Params

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int


class Evaluator(NamedTuple):
    """The static side of evaluation. Programs that differ only in how they train share it."""

    objective: Objective
    has_classes: bool
    is_table: bool
    has_units_last: bool
    n_splits: int
    run_axis: int
    runs_at_once: int
    is_on_cpu: bool


class EvaluationRows(NamedTuple):
    """A large table has its units last instead, as training needs them."""

    inputs: Float[Array, "source chunk unit row"]
    targets: Float[Array, "source chunk unit row"]
    split: Int[Array, "chunk row"]  # an index into the splits, or -1 for filling
    half: Int[Array, "source chunk row"] | None  # of a table's validation rows: 0 or 1, and -1 for other rows


class Evaluated(NamedTuple):
    """A row's terms are its loss, and then each output's error, or else its hit and its score for the AUC."""

    sums: Float[Array, "run chunk split sum"]
    is_finite: Bool[Array, "run"]  # its weights
    half_losses: Float[Array, "run chunk half"] | None  # this and the next are for tables
    row_terms: Float[Array, "at_once chunk term row"] | None  # of the runs that were evaluated last


_Found = tuple[Array, Array | None, Array | None]  # sums, half losses and row terms


def evaluate(
    evaluator: Evaluator, params: Params, wiring: Wiring, source: Array, rows: EvaluationRows, span: Array
) -> Evaluated:
    """Of the runs `start` to `stop`, on the first `n_chunks` chunks of rows."""
    start, stop, n_chunks = span
    params, wiring = jax.tree.map(lambda leaf: jnp.moveaxis(leaf, evaluator.run_axis, 0), (params, wiring))
    n_runs, at_once, n_splits = len(source), evaluator.runs_at_once, evaluator.n_splits
    n_outputs = params[-1]["b"].shape[1]
    n_terms = 1 + n_outputs * (1 if evaluator.has_classes else 2)
    n_row_terms = 2 + (n_outputs == 2) if evaluator.has_classes else 1 + n_outputs
    how = {"dense": matrices.turned_dense} if evaluator.is_on_cpu else {}
    params = [layer | {"w": layer["w"].mT} for layer in params]

    def of_run(chunk: Array, params: Params, wiring: Wiring, source: Array) -> _Found:
        layers, wiring = matrices.as_columns(params, wiring, turned=0)
        inputs, targets = (each[source, chunk] for each in rows[:2])
        if evaluator.has_units_last:
            inputs, targets = inputs.mT, targets.mT
        outputs, losses = evaluator.objective.outputs_and_losses(layers, wiring, inputs, targets, 0, **how)
        terms = _summed_terms(evaluator.has_classes, losses[None], outputs, targets)
        masks = [rows.split[chunk] == split for split in range(n_splits)]
        sums = [jnp.concatenate([jnp.where(mask, each, 0).sum(-1) for each in terms]) for mask in masks]
        if not evaluator.is_table:
            return jnp.stack(sums), None, None
        assert rows.half is not None
        halves = [jnp.where(rows.half[source, chunk] == half, losses, 0).sum() for half in (0, 1)]
        if evaluator.has_classes:
            own = jnp.stack([losses, terms[1].sum(0), outputs[-1] - outputs[0]][:n_row_terms])
        else:
            own = jnp.concatenate([losses[None], outputs - targets])
        return jnp.stack(sums), jnp.stack(halves), own

    def fill_runs(index: Array, found: _Found) -> _Found:
        # The last runs overlap the ones before them rather than run past the tile's end.
        first = jnp.minimum(start + index * at_once, n_runs - at_once)
        some: Any = jax.tree.map(
            lambda leaf: jax.lax.dynamic_slice_in_dim(leaf, first, at_once), (params, wiring, source)
        )
        if at_once == 1:  # plain matrix products, not batched ones
            some = jax.tree.map(lambda leaf: leaf[0], some)

        def fill_chunk(chunk: Array, found: _Found) -> _Found:
            if at_once == 1:
                new = jax.tree.map(lambda leaf: leaf[None], of_run(chunk, *some))
            else:
                new = jax.vmap(of_run, (None, 0, 0, 0))(chunk, *some)
            return (
                _inserted(found[0], new[0], first, chunk),
                _inserted(found[1], new[1], first, chunk),
                _inserted(found[2], new[2], 0, chunk),
            )

        return jax.lax.fori_loop(0, n_chunks, fill_chunk, found)

    all_chunks, chunk_rows = rows.split.shape
    empty = (
        jnp.zeros((n_runs, all_chunks, n_splits, n_terms)),
        jnp.zeros((n_runs, all_chunks, 2)) if evaluator.is_table else None,
        jnp.zeros((at_once, all_chunks, n_row_terms, chunk_rows)) if evaluator.is_table else None,
    )
    sums, half_losses, row_terms = jax.lax.fori_loop(0, -((start - stop) // at_once), fill_runs, empty)
    finite = [jnp.isfinite(leaf).reshape(n_runs, -1).all(1) for leaf in jax.tree.leaves(params)]
    return Evaluated(sums, jnp.stack(finite).all(0), half_losses, row_terms)


def _inserted(whole: Any, part: Any, first_run: Array | int, chunk: Array) -> Any:
    """Writes one chunk of some runs into an array of all chunks, if there is such an array."""
    if whole is None:
        return None
    return jax.lax.dynamic_update_slice(whole, part[:, None], (first_run, chunk, *[0] * (whole.ndim - 2)))


def _summed_terms(
    has_classes: bool,
    loss: Float[Array, "1 row"],
    outputs: Float[Array, "unit row"],
    targets: Float[Array, "unit row"],
) -> list[Float[Array, "_ row"]]:
    """The loss, then either a hit for each class, or each output's squared and absolute error."""
    if not has_classes:
        return [loss, jnp.square(outputs - targets), jnp.abs(outputs - targets)]
    unit = jax.lax.broadcasted_iota(jnp.int32, outputs.shape, 0)
    first_largest = jnp.where(outputs == outputs.max(0), unit, len(outputs)).min(0)  # argmax is slower
    return [loss, jnp.where(unit == first_largest, targets, 0)]
