"""Maps the extra metrics over a tile's runs, a few at a time and each at its real shape.

These are compiled functions of their own, which only read the weights. So no metric can change a run.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import jaxpr_as_fun

from sweep._util.integers import ceil_div
from sweep.engine.evaluation import EvaluationRows
from sweep.engine.interpreter import equations_of
from sweep.engine.layouts import run_axis
from sweep.engine.metrics import Split, Subject, compute
from sweep.engine.objective import Constants, Objective
from sweep.engine.sizes import count_numbers_in
from sweep.engine.staging import filled
from sweep.engine.state import Runs
from sweep.engine.validation import confirm
from sweep.engine.xla_options import options_for
from sweep.grid.cells import ExtraMetric
from sweep.nn.model import Params, build_model
from sweep.settings.model import CellModel
from sweep.spec.model import PaddedModel
from sweep.spec.program import Program
from sweep.spec.tile import Tile, extra_columns

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int

_FUNCTIONS_KEPT = 256
# The most numbers that the runs which are measured together may compute, were all of them to be held at once.
_NUMBERS_ON_CPU = 1 << 20
_NUMBERS_ON_ACCELERATOR = 1 << 27

type Extras = dict[str, Float[np.ndarray, "run"]]  # by column


class _Measurer(NamedTuple):
    """The static side of measuring."""

    objective: Objective  # with the model at its real shape
    metrics: tuple[ExtraMetric, ...]
    code: tuple[str, ...]  # of users' metrics. An edit that mends one on another split keeps its fingerprint
    n_inputs: int
    n_rows: int  # of the split, or 0 for metrics that need none
    has_units_last: bool
    run_axis: int
    platform: str

    @classmethod
    def of(
        cls, program: Program, real: CellModel, metrics: tuple[ExtraMetric, ...], n_rows: int
    ) -> _Measurer:
        objective = Objective.for_evaluation(program.spec)
        if isinstance(program.spec.model, PaddedModel):
            # The choice of activations stays data, so that it costs no compile.
            model = build_model(program.spec.model._replace(widths=real.widths), objective.plugins)
            objective = objective._replace(model=model.for_training(features=()))
        return cls(
            objective,
            metrics,
            code=tuple(metric.plugin.packed.key for metric in metrics if metric.plugin),
            n_inputs=real.n_inputs,
            n_rows=n_rows,
            has_units_last=program.spec.holds_one_copy,
            run_axis=run_axis(program),
            platform=program.platform,
        )


def measure_extras(
    tile: Tile, params: Params, runs: Runs, rows: EvaluationRows, is_finite: Bool[np.ndarray, "run"]
) -> Extras:
    """Computes a tile's extra metrics. They are NaN for a run that has diverged, or does not ask for them."""
    data = tile.timeline.data
    extras = {column: np.full(len(is_finite), np.nan) for column in tile.extra_columns}
    pending = []
    for index, (model, all_metrics) in enumerate(tile.metrics.sets):
        chosen = np.flatnonzero(is_finite & (tile.metrics.set_of_run == index))
        for split, place in [(None, slice(0, 0)), *data.slices().items()]:
            metrics = tuple(metric for metric in all_metrics if metric.needs_rows == bool(split))
            if not metrics or not len(chosen):
                continue
            function = _compiled(_Measurer.of(tile.program, model, metrics, place.stop - place.start))
            order = filled(chosen, tile.program.runs).astype(np.int32)
            bounds = np.array([len(chosen), place.start], np.int32)
            values = function(params, runs.constants, runs.source, rows, order, bounds)
            columns = [column for metric in metrics for column in extra_columns(metric, [str(split)])]
            pending.append((chosen, columns, values))
    for chosen, columns, values in pending:
        for column, of_runs in zip(columns, np.asarray(values).T, strict=True):
            extras[column][chosen] = of_runs[: len(chosen)]
    return extras


@functools.lru_cache(_FUNCTIONS_KEPT)
def _compiled(measurer: _Measurer) -> Callable[..., Array]:
    def measure(*arguments: Any) -> Array:
        values = _measure(measurer, *arguments)
        own_plugins = [metric.plugin for metric in measurer.metrics if metric.plugin]
        for plugin in (*measurer.objective.plugins, *own_plugins):
            confirm(plugin)
        return values

    # On a CPU, evaluation's own options make the products of a wide layer's gradient five times slower.
    use = "lanes" if measurer.platform == "cpu" else "evaluation"
    return jax.jit(measure, compiler_options=options_for(measurer.platform, use))


def _measure(
    measurer: _Measurer,
    params: Params,
    constants: Constants,
    source: Array,
    rows: EvaluationRows,
    order: Int[Array, "run"],
    bounds: Array,
) -> Float[Array, "run metric"]:
    """Measures the first `n_chosen` of the runs that `order` lists, on the split from `first_row` on."""
    n_chosen, first_row = bounds
    arrays, structure = jax.tree.flatten((*_unpadded(measurer, params, constants), source))

    def of_run(*arrays: Array) -> Array:
        params, constants, source = jax.tree.unflatten(structure, arrays)
        read = functools.partial(_read_rows, measurer, rows, source, first_row)
        subject = Subject(
            measurer.objective, params, constants, Split(measurer.n_rows, rows.split.shape[1], read)
        )
        return jnp.stack([compute(metric, subject) for metric in measurer.metrics])

    traced = jax.make_jaxpr(of_run)(*(array[0] for array in arrays))
    at_once = min(_runs_at_once(traced, measurer.platform), len(order))

    def fill_runs(index: Array, values: Array) -> Array:
        first = jnp.minimum(index * at_once, len(order) - at_once)
        some = jax.lax.dynamic_slice_in_dim(order, first, at_once)
        if at_once > 1:
            [new] = jax.vmap(jaxpr_as_fun(traced))(*(array[some] for array in arrays))
        else:  # plain matrix products, not batched ones
            [new] = jaxpr_as_fun(traced)(*(array[some[0]] for array in arrays))
        return jax.lax.dynamic_update_slice_in_dim(values, new.reshape(at_once, -1), first, axis=0)

    empty = jnp.zeros((len(order), len(measurer.metrics)))
    return jax.lax.fori_loop(0, ceil_div(n_chosen, at_once), fill_runs, empty)


def _unpadded(measurer: _Measurer, params: Params, constants: Constants) -> tuple[Params, Constants]:
    """Moves the runs to the first axis, and cuts the weights and the model's constants to the real shapes."""
    model = measurer.objective.model
    params, constants = jax.tree.map(
        lambda leaf: jnp.moveaxis(leaf, measurer.run_axis, 0), (params, constants)
    )

    def cut(real: np.ndarray | None, padded: Array) -> Array | None:
        return None if real is None else padded[:, *map(slice, real.shape)]

    of_one_run = jax.tree.map(lambda leaf: leaf[0], model.zeros(1)), model.example_constants()
    params, of_model = jax.tree.map(
        cut, of_one_run, (params, constants.model), is_leaf=lambda leaf: leaf is None
    )
    return params, constants._replace(model=of_model)


def _read_rows(
    measurer: _Measurer,
    rows: EvaluationRows,
    source: Array,
    split_start: Array,
    first: Array | int,
    count: int,
) -> tuple[Float[Array, "row input"], Float[Array, "row unit"]]:
    """Reads consecutive rows of a split from the chunks in which evaluation holds them."""
    n_chunks, chunk_size = rows.split.shape
    n_read = min(ceil_div(count, chunk_size) + 1, n_chunks)
    first_chunk = jnp.minimum((split_start + first) // chunk_size, n_chunks - n_read)

    def read(values: Array) -> Array:
        starts = [jnp.int32(start) for start in (source, first_chunk, 0, 0)]
        [chunks] = jax.lax.dynamic_slice(values, starts, (1, n_read, *values.shape[2:]))
        if not measurer.has_units_last:
            chunks = chunks.swapaxes(1, 2)
        in_line = chunks.reshape(n_read * chunk_size, -1)
        return jax.lax.dynamic_slice_in_dim(in_line, split_start + first - first_chunk * chunk_size, count)

    return read(rows.inputs)[:, : measurer.n_inputs], read(rows.targets)


def _runs_at_once(traced: Any, platform: str) -> int:
    """Counts the runs that can be measured together, from all that one run's metrics compute."""
    if any("callback" in equation.primitive.name for equation in equations_of(traced)):  # it cannot be mapped
        return 1
    most = _NUMBERS_ON_CPU if platform in ("cpu", "virtual") else _NUMBERS_ON_ACCELERATOR
    return max(1, most // max(1, count_numbers_in(traced)))
