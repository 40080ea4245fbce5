"""The evaluation program: sums over each split's rows, from which the host derives every metric.

It works on few runs and one chunk of rows at a time, with rows last, whatever the layout of training.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from sweep._util.integers import ceil_div
from sweep.engine.layouts import rows_last, run_axis
from sweep.engine.objective import Constants, Objective
from sweep.nn.model import Params
from sweep.settings.metrics import has_auc
from sweep.spec.program import Program

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int


class Evaluator(NamedTuple):
    """The static side of evaluation. Programs that differ only in how they train share it."""

    objective: Objective
    has_classes: bool
    has_auc: bool
    has_units_last: bool
    n_splits: int
    run_axis: int
    runs_at_once: int
    is_on_cpu: bool

    @classmethod
    def of(cls, program: Program) -> Evaluator:
        key = program.spec.compile_key
        return cls(
            objective=Objective.for_evaluation(program.spec),
            has_classes=key.has_classes,
            has_auc=has_auc(key.is_table, n_classes=key.n_outputs if key.has_classes else 0),
            has_units_last=program.spec.holds_one_copy,
            n_splits=program.n_splits,
            run_axis=run_axis(program),
            runs_at_once=program.eval_runs,
            is_on_cpu=program.platform == "cpu",
        )


class EvaluationRows(NamedTuple):
    """All rows of a tile's data sets. A large table has its units last instead, as training needs them."""

    inputs: Float[Array, "source chunk unit row"]
    targets: Float[Array, "source chunk unit row"]
    split: Int[Array, "chunk row"]  # an index into the splits, or -1 for filling
    half: Int[Array, "source chunk row"] | None  # of a table's validation rows: 0 or 1, and -1 for other rows


class Evaluated(NamedTuple):
    """What evaluation finds.

    A row's terms are its loss, and then each output's error, or else its hit and its score for the AUC.
    """

    sums: Float[Array, "run chunk split sum"]
    is_finite: Bool[Array, "run"]  # its weights
    half_losses: Float[Array, "run chunk half"] | None  # this and the next are for tables
    row_terms: Float[Array, "at_once chunk term row"] | None  # of the runs that were evaluated last


class _Totals(NamedTuple):
    """The parts of `Evaluated` that are filled in chunk by chunk."""

    sums: Any
    half_losses: Any
    row_terms: Any


def evaluate(
    evaluator: Evaluator,
    params: Params,
    constants: Constants,
    source: Array,
    rows: EvaluationRows,
    bounds: Array,
) -> Evaluated:
    """Evaluates the runs `start` to `stop` of a tile on the first `n_chunks` chunks of rows."""
    start, stop, n_chunks = bounds
    params, constants = jax.tree.map(
        lambda leaf: jnp.moveaxis(leaf, evaluator.run_axis, 0), (params, constants)
    )
    n_runs = len(source)
    at_once = evaluator.runs_at_once

    def evaluate_chunk(chunk: Array, *some_runs: Any) -> _Totals:
        def of_one_run(*run: Any) -> _Totals:
            return _evaluate_chunk(evaluator, rows, chunk, *run)

        if at_once > 1:
            return jax.vmap(of_one_run)(*some_runs)
        only_run = jax.tree.map(lambda leaf: leaf[0], some_runs)  # plain matrix products, not batched ones
        return jax.tree.map(lambda leaf: leaf[None], of_one_run(*only_run))

    def fill_runs(index: Array, totals: _Totals) -> _Totals:
        # The last runs overlap the ones before them rather than run past the tile's end.
        first = jnp.minimum(start + index * at_once, n_runs - at_once)
        some_runs = jax.tree.map(
            lambda leaf: jax.lax.dynamic_slice_in_dim(leaf, first, at_once), (params, constants, source)
        )

        def fill_chunk(chunk: Array, totals: _Totals) -> _Totals:
            new = evaluate_chunk(chunk, *some_runs)
            return _Totals(
                _insert(totals.sums, new.sums, first, chunk),
                _insert(totals.half_losses, new.half_losses, first, chunk),
                _insert(totals.row_terms, new.row_terms, 0, chunk),
            )

        return jax.lax.fori_loop(0, n_chunks, fill_chunk, totals)

    n_rounds = ceil_div(stop - start, at_once)
    totals = jax.lax.fori_loop(0, n_rounds, fill_runs, _empty_totals(evaluator, rows, n_runs))
    is_finite = [jnp.isfinite(leaf).reshape(n_runs, -1).all(axis=1) for leaf in jax.tree.leaves(params)]
    return Evaluated(totals.sums, jnp.stack(is_finite).all(axis=0), totals.half_losses, totals.row_terms)


def _evaluate_chunk(
    evaluator: Evaluator,
    rows: EvaluationRows,
    chunk: Array,
    params: Params,
    constants: Constants,
    source: Array,
) -> _Totals:
    """Evaluates one run on one chunk of rows."""

    def outputs_and_losses(params: Params, constants: Constants, inputs: Array, targets: Array) -> Any:
        outputs, losses = evaluator.objective.outputs_and_losses(params, constants, inputs.T, targets.T)
        return outputs.T, losses

    inputs = rows.inputs[source, chunk]
    targets = rows.targets[source, chunk]
    if evaluator.has_units_last:
        inputs, targets = inputs.T, targets.T
    forward = rows_last.transform(outputs_and_losses, evaluator.is_on_cpu)
    outputs, losses = forward(params, constants, inputs, targets)

    terms = [losses[None], *_terms_to_sum(evaluator.has_classes, outputs, targets)]
    sums = []
    for split in range(evaluator.n_splits):
        is_in_split = rows.split[chunk] == split
        sums.append(jnp.concatenate([jnp.where(is_in_split, term, 0).sum(axis=-1) for term in terms]))
    if rows.half is None:
        return _Totals(jnp.stack(sums), None, None)

    half_losses = [jnp.where(rows.half[source, chunk] == half, losses, 0).sum() for half in (0, 1)]
    if not evaluator.has_classes:
        row_terms = jnp.concatenate([losses[None], outputs - targets])
    else:
        hits = terms[1].sum(axis=0)
        scores = [outputs[1] - outputs[0]] if evaluator.has_auc else []
        row_terms = jnp.stack([losses, hits, *scores])
    return _Totals(jnp.stack(sums), jnp.stack(half_losses), row_terms)


def _terms_to_sum(
    has_classes: bool, outputs: Float[Array, "unit row"], targets: Float[Array, "unit row"]
) -> list[Float[Array, "unit row"]]:
    """Returns a hit for each class, or else each output's squared and absolute error."""
    if not has_classes:
        return [jnp.square(outputs - targets), jnp.abs(outputs - targets)]
    unit = jax.lax.broadcasted_iota(jnp.int32, outputs.shape, 0)
    is_largest = outputs == outputs.max(axis=0)
    predicted = jnp.where(is_largest, unit, len(outputs)).min(axis=0)  # argmax is slower
    return [jnp.where(unit == predicted, targets, 0)]


def _empty_totals(evaluator: Evaluator, rows: EvaluationRows, n_runs: int) -> _Totals:
    n_chunks, chunk_size = rows.split.shape
    n_outputs = rows.targets.shape[-1 if evaluator.has_units_last else -2]
    if evaluator.has_classes:
        n_sums = 1 + n_outputs
        n_row_terms = 3 if evaluator.has_auc else 2
    else:
        n_sums = 1 + 2 * n_outputs
        n_row_terms = 1 + n_outputs
    sums = jnp.zeros((n_runs, n_chunks, evaluator.n_splits, n_sums))
    if rows.half is None:
        return _Totals(sums, None, None)
    half_losses = jnp.zeros((n_runs, n_chunks, 2))
    row_terms = jnp.zeros((evaluator.runs_at_once, n_chunks, n_row_terms, chunk_size))
    return _Totals(sums, half_losses, row_terms)


def _insert(whole: Any, part: Any, first_run: Array | int, chunk: Array) -> Any:
    """Writes one chunk of some runs into an array of all chunks, if there is such an array."""
    if whole is None:
        return None
    other_starts = [0] * (whole.ndim - 2)
    return jax.lax.dynamic_update_slice(whole, part[:, None], (first_run, chunk, *other_starts))
