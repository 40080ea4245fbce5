"""Optax's bias corrections, `moment / (1 - decay**count)`, in the form that a CPU computes fastest.

XLA divides every weight by that one number, and one power costs as much as updating 400 weights.
"""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax.extend.core import JaxprEqn

from sweep.engine.interpreter import bind, interpret


def with_quick_corrections(optimizer: optax.GradientTransformation) -> optax.GradientTransformation:
    """Replaces an optimizer's powers, and its divisions by a scalar.

    It is only for built-in optimizers: the new power is NaN for a negative base.
    """

    def update(*arguments: Any) -> Any:
        traced, shapes = jax.make_jaxpr(lambda: optimizer.update(*arguments), return_shape=True)()
        return jax.tree.unflatten(jax.tree.structure(shapes), interpret(traced, [], _quick_rule))

    return optax.GradientTransformation(optimizer.init, update)


def _quick_rule(equation: JaxprEqn, operands: list[Any]) -> Any:
    if equation.primitive.name == "pow":
        # It rounds once near 1, where the correction needs every digit. The logarithm leaves the loop.
        decay, count = operands
        return 1 + jnp.expm1(count * jnp.log(decay))
    if equation.primitive.name == "div":
        numerator, denominator = operands
        if jnp.ndim(numerator) > jnp.ndim(denominator):
            return numerator * (1 / denominator)
    return bind(equation, operands)
