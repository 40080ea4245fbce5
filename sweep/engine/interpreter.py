"""The one jaxpr interpreter. It hands each equation to a rule, which may do it in another way.

Layouts, GPU kernels, ONNX export and the optimizers' quick corrections each bring their own rules.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.extend.core import JaxprEqn, Literal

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
        callee = equation.params.get("jaxpr" if equation.primitive.name == "jit" else "call_jaxpr")
        results = interpret(callee, operands, rule) if callee else rule(equation, operands)
        values.update(zip(equation.outvars, jax.tree.leaves(results), strict=True))
    return [read(variable) for variable in jaxpr.outvars]


def bind(equation: JaxprEqn, operands: Sequence[Any], **changed_params: Any) -> Any:
    """Does an equation as JAX would."""
    return equation.primitive.bind(*operands, **equation.params | changed_params)


def split_while_operands[T](equation: JaxprEqn, operands: list[T]) -> tuple[list[T], list[T], list[T]]:
    """Returns the constants of a loop's condition, those of its body, and its initial carry."""
    body_start = equation.params["cond_nconsts"]
    carry_start = body_start + equation.params["body_nconsts"]
    return operands[:body_start], operands[body_start:carry_start], operands[carry_start:]
