"""The one jaxpr interpreter. It hands each equation to a rule, which may do it in another way.

Layouts, GPU kernels, ONNX export and the optimizers' quick corrections each bring their own rules.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal, jaxprs_in_params  # type: ignore[attr-defined]

# From an equation and its operands to its result, or to a list of results.
Rule = Callable[[JaxprEqn, list[Any]], Any]


def interpret(traced: Any, arguments: Sequence[Any], rule: Rule) -> list[Any]:
    """Evaluates what `jax.make_jaxpr` gave, and follows calls of other functions into them.

    Arguments and results are whatever the rule works on. Constants reach it as they are.
    """
    jaxpr = traced.jaxpr
    values = dict(zip(jaxpr.constvars, traced.consts, strict=True))
    values.update(zip(jaxpr.invars, arguments, strict=True))

    def read(variable: Any) -> Any:
        return variable.val if isinstance(variable, Literal) else values[variable]

    for equation in jaxpr.eqns:
        operands = [read(variable) for variable in equation.invars]
        callee = _callee(equation)
        results = interpret(callee, operands, rule) if callee else rule(equation, operands)
        values.update(zip(equation.outvars, jax.tree.leaves(results), strict=True))
    return [read(variable) for variable in jaxpr.outvars]


def _callee(equation: JaxprEqn) -> Any:
    """Returns the function that an equation calls just once, if any. `jax.checkpoint` makes such a call."""
    if equation.primitive.name not in ("jit", "remat2"):
        return equation.params.get("call_jaxpr")
    callee = equation.params["jaxpr"]
    return callee if hasattr(callee, "consts") else ClosedJaxpr(callee, ())


def bind(equation: JaxprEqn, operands: Sequence[Any], **changed_params: Any) -> Any:
    """Does an equation as JAX would."""
    return equation.primitive.bind(*operands, **equation.params | changed_params)


def split_while_operands[T](equation: JaxprEqn, operands: list[T]) -> tuple[list[T], list[T], list[T]]:
    """Returns the constants of a loop's condition, those of its body, and its initial carry."""
    body_start = equation.params["cond_nconsts"]
    carry_start = body_start + equation.params["body_nconsts"]
    return operands[:body_start], operands[body_start:carry_start], operands[carry_start:]


def split_scan_operands[T](equation: JaxprEqn, operands: list[T]) -> tuple[list[T], list[T], list[T]]:
    """Returns a scan's constants, its initial carry, and the arrays that it scans.

    JAX's versions record the counts in different ways, but only what is scanned or stacked gains an axis.
    """
    body = equation.params["jaxpr"]

    def count_unstacked(outer: Sequence[Any], inner: Sequence[Any]) -> int:
        return sum(variable.aval.ndim == aval.ndim for variable, aval in zip(outer, inner, strict=True))

    scanned_start = count_unstacked(equation.invars, body.in_avals)
    carry_start = scanned_start - count_unstacked(equation.outvars, body.out_avals)
    return operands[:carry_start], operands[carry_start:scanned_start], operands[scanned_start:]


def shape_of(variable: Any) -> tuple[int, ...]:
    return variable.aval.shape


def equations_of(traced: Any) -> Iterator[JaxprEqn]:
    """Yields a jaxpr's equations, and those of all jaxprs within them."""
    for equation in getattr(traced, "jaxpr", traced).eqns:
        yield equation
        for inner in jaxprs_in_params(equation.params):
            yield from equations_of(inner)
