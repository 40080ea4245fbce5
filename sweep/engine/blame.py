"""Decides whether a user's function is why one run's numbers stop being finite, and says so in a clause.

A function is blamed if the first NaN or infinity that reaches the result arises in it, from moderate numbers.
An overflow must also be needless: with a large number in its place, the result would be moderate.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.ad_checkpoint import checkpoint_name

from sweep.engine.objective import Constants, Objective
from sweep.engine.origins import ARGUMENT, Origin, Tracked, Tracker
from sweep.engine.sizes import count_numbers_in
from sweep.engine.state import Batches, Run, State
from sweep.engine.step import chunk_loss, train_step
from sweep.engine.training_rows import TrainingRows
from sweep.nn import tracing
from sweep.nn.model import Params
from sweep.plugins.faults import SourceLine
from sweep.plugins.modules import is_users_file
from sweep.plugins.packing import Bound, Packed
from sweep.spec.program import StepSpec

_LARGEST_WEIGHT = 1e4  # beyond these, the run has blown up before any function failed
_LARGEST_OPERAND = 1e6
_CAP = 1e18  # its square is still finite
_LARGEST_CAPPED_RESULT = 1e9
_MOST_NUMBERS = 1 << 26  # of a step that is examined, since all of them are held

_SCOPE = "plugin{}."
_JAX_TRACING = "trace_to_jaxpr"  # the functions in which JAX starts a trace are named so


def cause_in_step(
    spec: StepSpec, state: State, run: Run, rows: TrainingRows, step: Any, batch: Batches
) -> str | None:
    """Examines a step that leaves the weights not finite."""
    arguments = state, run, rows, step, batch
    stages = [(_batch_loss, False), (_batch_gradient, True), (_next_weights, False)]
    return _find_cause(spec, state.params, stages, arguments)


def cause_in_loss(
    spec: StepSpec, params: Params, constants: Constants, inputs: Any, targets: Any
) -> str | None:
    """Examines finite weights whose loss on these rows is not finite."""
    return _find_cause(spec, params, [(_losses, False)], (params, constants, inputs, targets))


def _batch_loss(spec: StepSpec, state: State, *others: Any) -> Array:
    run, rows, step, batch = others
    return chunk_loss(state.params, spec, run, rows, step, batch, 0, spec.batch_size)


def _batch_gradient(spec: StepSpec, state: State, *others: Any) -> Params:
    return jax.grad(lambda params: _batch_loss(spec, State(params, ()), *others))(state.params)


def _next_weights(spec: StepSpec, *arguments: Any) -> Params:
    return train_step(spec, spec.batch_size, *arguments).params


def _losses(spec: StepSpec, *arguments: Any) -> Array:
    return Objective.for_evaluation(spec).outputs_and_losses(*arguments)[1]


def _find_cause(
    spec: StepSpec,
    params: Params,
    stages: Sequence[tuple[Callable[..., Any], bool]],
    arguments: tuple[Any, ...],
) -> str | None:
    """Looks into the first stage whose result is not finite. Each comes with whether it is a gradient."""
    if not _are_within(jax.tree.leaves(params), _LARGEST_WEIGHT):
        return None
    arrays = jax.tree.leaves(arguments)
    for function, is_gradient in stages:
        traced = jax.make_jaxpr(_with_scopes(function, spec))(*arguments)
        if count_numbers_in(traced) > _MOST_NUMBERS:
            return None
        tracker = Tracker()
        results = tracker.evaluate(traced, arrays)
        if all(np.isfinite(result.value).all() for result in results):
            continue
        origin = tracker.first_origin(results)
        if origin is None or origin.largest_operand > _LARGEST_OPERAND:
            return None
        plugin = _plugin_of(origin, spec.plugins)
        if plugin is None:
            return None
        if origin.is_overflow:
            capped = [result.value for result in Tracker(_CAP).evaluate(traced, arrays)]
            if not _are_within(capped, _LARGEST_CAPPED_RESULT):
                return None
        return _clause(plugin, origin, results if is_gradient else None)
    return None


def _are_within(arrays: Sequence[Any], limit: float) -> bool:
    return all((np.abs(array) <= limit).all() for array in arrays)


def _clause(plugin: Bound, origin: Origin, gradient: Sequence[Tracked] | None) -> str:
    if gradient:
        is_nan = any(np.isnan(array.value).any() for array in gradient)
        fault = "has a NaN gradient" if is_nan else "has an infinite gradient"
    elif origin.is_overflow:
        fault = "overflows"
    else:
        fault = "gives NaN" if origin.is_nan else "gives infinity"
    clause = f"{plugin.packed.name} {fault}"
    if origin.at is not None:
        clause += f" at {origin.at + 0:.3g}"  # adding 0 drops the sign of -0
    line = next((line for line in _source_lines(origin) if is_users_file(line[0])), None)
    return f"{clause} ({Path(line[0]).name}, line {line[1]})" if line else clause


def _source_lines(origin: Origin) -> Iterator[SourceLine]:
    """Yields the lines that led to an equation, the innermost first.

    JAX traces a jitted function only once. So the lines beyond the start of a trace may be of another call.
    """
    for equation in reversed(origin.path):
        traceback = equation.source_info.traceback
        frames: Any = traceback.frames if traceback else ()
        for frame in frames:
            if frame.function_name.startswith(_JAX_TRACING) and equation is not origin.path[0]:
                break
            yield frame.file_name, frame.line_num


def _plugin_of(origin: Origin, plugins: Sequence[Bound]) -> Bound | None:
    """Returns the innermost plug-in of an equation. A model has been traced before, without a scope."""
    files = [file for file, _ in _source_lines(origin)]
    scopes = "/".join(str(equation.source_info.name_stack) for equation in origin.path)
    places = [scopes.rfind(_SCOPE.format(index)) for index in range(len(plugins))]
    if max(places) >= 0 and tracing.__file__ not in files:
        return plugins[int(np.argmax(places))]
    if tracing.__file__ in files or any(map(is_users_file, files)):
        return next((plugin for plugin in plugins if plugin.role == "model"), None)
    return None


@dataclasses.dataclass(frozen=True, eq=False)
class _Scoped(Packed):
    """A plug-in whose equations carry a scope's name, as do those of its derivatives."""

    scope: str = ""
    marks_argument: bool = False

    @contextlib.contextmanager
    def opened(self, *, recording: bool = False) -> Iterator[Callable[..., Any]]:
        with super().opened(recording=recording) as function, jax.named_scope(self.scope):

            def marking(argument: Array, /, **options: Any) -> Any:
                return function(checkpoint_name(argument, ARGUMENT), **options)

            yield marking if self.marks_argument else function


@functools.lru_cache(32)  # so that JAX finds its trace again
def _with_scopes(function: Callable[..., Any], spec: StepSpec) -> Callable[..., Any]:
    plugins = []
    for index, plugin in enumerate(spec.plugins):
        fields = {field.name: getattr(plugin.packed, field.name) for field in dataclasses.fields(Packed)}
        marks_argument = plugin.role in ("activation", "schedule")
        scoped = _Scoped(**fields, scope=_SCOPE.format(index), marks_argument=marks_argument)
        plugins.append(plugin if plugin.role == "model" else dataclasses.replace(plugin, packed=scoped))
    return functools.partial(function, spec._replace(plugins=tuple(plugins)))
