"""A program's jitted functions, each with the compiler options that suit it."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax

from sweep.engine.evaluation import Evaluator, evaluate
from sweep.engine.kernel.training import KernelTraining
from sweep.engine.objective import Objective
from sweep.engine.state import run_axis
from sweep.engine.step import advance, keep_better, own_weights, start, take_steps
from sweep.engine.validation import confirm
from sweep.engine.xla_options import options_for
from sweep.plugins.packing import Bound
from sweep.spec.program import Program

_PROGRAMS_KEPT = 32


class Compiled(NamedTuple):
    start: Callable[..., Any]
    advance: Callable[..., Any]
    weights: Callable[..., Any]  # of a state: those to evaluate and keep
    evaluate: Callable[..., Any]
    keep_better: Callable[..., Any]


@functools.lru_cache(_PROGRAMS_KEPT)
def compiled(program: Program) -> Compiled:
    objective, compile_key, plugins = (
        Objective.of(program.spec),
        program.spec.compile_key,
        program.spec.plugins,
    )
    evaluator = Evaluator(
        objective,
        compile_key.has_classes,
        compile_key.is_table,
        program.spec.holds_one_copy,
        program.n_splits,
        run_axis(program),
        program.eval_runs,
        program.platform == "cpu",
    )
    options = options_for(program.platform, program.layout)
    has_own_weights = any(each.traits.has_own_weights for each in plugins)
    training: Callable[..., Any]
    if program.layout == "kernel":
        training = KernelTraining(_bound(take_steps, program, plugins), program.config.threads)
    else:
        training = _jit(advance, program, plugins, donate_argnums=0, compiler_options=options)
    return Compiled(
        _jit(start, program),
        training,
        _jit(own_weights, program) if has_own_weights else lambda state, runs: state.params,
        _compiled_evaluation(evaluator, program.platform),
        _jit(keep_better, program),
    )


@functools.lru_cache(_PROGRAMS_KEPT)
def _compiled_evaluation(evaluator: Evaluator, platform: str) -> Callable[..., Any]:
    options = options_for(platform, "evaluation")
    return _jit(evaluate, evaluator, evaluator.objective.plugins, compiler_options=options)


def _jit(
    function: Callable[..., Any], static: Any, plugins: Sequence[Bound] = (), **options: Any
) -> Callable[..., Any]:
    """Its code is freed with it."""
    return jax.jit(_bound(function, static, plugins), **options)


def _bound(function: Callable[..., Any], static: Any, plugins: Sequence[Bound]) -> Callable[..., Any]:
    """The function with its first argument. Tracing it fails unless `plugins` are still what was hashed."""

    def bound(*arguments: Any) -> Any:
        result = function(static, *arguments)
        for plugin in plugins:
            confirm(plugin)
        return result

    bound.__name__ = function.__name__  # for profiles and the compile cache
    return bound
