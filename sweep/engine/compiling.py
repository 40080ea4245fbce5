"""A program's functions of a whole tile, each jitted with the compiler options that suit it."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from sweep.engine.evaluation import Evaluator, evaluate
from sweep.engine.layouts import LAYOUTS, run_axis
from sweep.engine.optimizers import build_optimizer, evaluated_params
from sweep.engine.state import Run, Runs, State, TakeSteps, run_axes
from sweep.engine.step import take_steps
from sweep.engine.validation import confirm
from sweep.engine.xla_options import options_for
from sweep.nn.model import Params
from sweep.plugins.packing import Bound
from sweep.spec.program import Program

_PROGRAMS_KEPT = 32


class Compiled(NamedTuple):
    start: Callable[..., State]  # adds the optimizer's state to initial weights
    advance: TakeSteps
    weights: Callable[..., Params]  # picks those of a state that are evaluated and kept
    evaluate: Callable[..., Any]
    keep_better: Callable[..., Params]


@functools.lru_cache(_PROGRAMS_KEPT)
def compiled(program: Program) -> Compiled:
    """Returns a program's functions. Their code is freed when they leave this cache."""
    has_own_weights = any(plugin.traits.has_own_weights for plugin in program.spec.plugins)
    return Compiled(
        start=jax.jit(_bound(start, program)),
        advance=_compiled_training(program),
        weights=jax.jit(_bound(own_weights, program)) if has_own_weights else _trained_weights,
        evaluate=_compiled_evaluation(Evaluator.of(program), program.platform),
        keep_better=jax.jit(_bound(keep_better, program)),
    )


def steps_of_one_run(program: Program) -> TakeSteps:
    """Returns the function that a layout transforms."""
    spec, config = program.spec, program.config
    return _bound(take_steps, spec, config.chunk, config.unroll, plugins=spec.plugins)


def start(program: Program, params: Params, runs: Runs) -> State:
    """Initialises the optimizer of every run."""

    def init(params: Params, run: Run) -> Any:
        return build_optimizer(program.spec, run, step=jnp.uint32(0)).init(params)

    axis = run_axis(program)
    in_axes = (axis, run_axes(runs, axis))
    out_axes: Any = axis
    if LAYOUTS[program.layout].shares_counters and not program.spec.has_plugged_optimizer:
        # The step count stays one scalar for the tile, so Adam's bias correction is not computed per run.
        shapes = jax.eval_shape(jax.vmap(init, in_axes), params, runs)
        out_axes = jax.tree.map(
            lambda leaf: None if jnp.issubdtype(leaf.dtype, jnp.integer) else axis, shapes
        )
    return State(params, jax.vmap(init, in_axes, out_axes)(params, runs))


def own_weights(program: Program, state: State, runs: Runs) -> Params:
    """Returns the weights that every run's optimizer keeps for evaluation."""
    axis = run_axis(program)
    of_one_run = functools.partial(evaluated_params, program.spec)
    return jax.vmap(of_one_run, (run_axes(runs, axis), axis), axis)(runs, state)


def keep_better(program: Program, kept: Params, params: Params, is_better: Array) -> Params:
    """Replaces the kept weights of the runs that have improved, without a trip to the host."""

    def of_leaf(old: Array, new: Array) -> Array:
        other_axes = [axis for axis in range(new.ndim) if axis != run_axis(program) % new.ndim]
        return jnp.where(jnp.expand_dims(is_better, other_axes), new, old)

    return jax.tree.map(of_leaf, kept, params)


def _trained_weights(state: State, runs: Runs) -> Params:
    return state.params


def _compiled_training(program: Program) -> TakeSteps:
    layout = LAYOUTS[program.layout]
    advance = layout.transform(steps_of_one_run(program), program)
    if not layout.is_for_xla:
        return advance
    advance.__name__ = "advance"  # for profiles and the compile cache
    return jax.jit(advance, donate_argnums=0, compiler_options=options_for(program.platform, program.layout))


@functools.lru_cache(_PROGRAMS_KEPT)
def _compiled_evaluation(evaluator: Evaluator, platform: str) -> Callable[..., Any]:
    function = _bound(evaluate, evaluator, plugins=evaluator.objective.plugins)
    return jax.jit(function, compiler_options=options_for(platform, "evaluation"))


def _bound(function: Callable[..., Any], *static: Any, plugins: Sequence[Bound] = ()) -> Callable[..., Any]:
    """Gives a function its first arguments. Tracing it fails unless `plugins` are still what was hashed."""

    def bound(*arguments: Any) -> Any:
        with jax.default_matmul_precision("highest"):  # for products that do not ask for it, as Muon's
            result = function(*static, *arguments)
        for plugin in plugins:
            confirm(plugin)
        return result

    bound.__name__ = function.__name__  # for profiles and the compile cache
    return bound
