"""Goes through a traced function's operations, so that each can be done in another way."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.extend.core import JaxprEqn, Literal

Operation = Callable[[JaxprEqn, list[Any]], Any]  # from a step and its operands to its result, or a list


def replayed(traced: Any, arguments: Sequence[Any], operation: Operation) -> list[Any]:
    """The results of what `jax.make_jaxpr` gave. Calls of other functions are followed into them."""
    jaxpr = traced.jaxpr
    known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*traced.consts, *arguments], strict=True))

    def read(variable: Any) -> Any:
        return variable.val if isinstance(variable, Literal) else known[variable]

    for step in jaxpr.eqns:
        operands = [*map(read, step.invars)]
        called = step.params.get("jaxpr" if step.primitive.name == "jit" else "call_jaxpr")
        results = replayed(called, operands, operation) if called else operation(step, operands)
        known.update(zip(step.outvars, jax.tree.leaves(results), strict=True))
    return [*map(read, jaxpr.outvars)]
