"""Optax's bias corrections, `moment / (1 - decay**count)`, in the form that a CPU computes fastest.

XLA divides every weight by that one number, and one power costs as much as updating 400 weights.
"""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.extend.core import JaxprEqn

from sweep.engine.interpreter import replayed


def with_quick_corrections(optimizer: optax.GradientTransformation) -> optax.GradientTransformation:
    """The same operations, but for those two. It is for built-in optimizers, which take no other power."""

    def update(*arguments: Any) -> Any:
        traced, shapes = jax.make_jaxpr(lambda: optimizer.update(*arguments), return_shape=True)()
        return jax.tree.unflatten(jax.tree.structure(shapes), replayed(traced, [], _quickly))

    return optax.GradientTransformation(optimizer.init, update)


def _quickly(step: JaxprEqn, operands: list[Any]) -> Any:
    if step.primitive.name == "pow":
        return _power(*operands)
    if step.primitive.name == "div" and jnp.ndim(operands[0]) > jnp.ndim(operands[1]):
        return operands[0] * (1 / operands[1])
    return step.primitive.bind(*operands, **step.params)


def _power(decay: Array, count: Array) -> Array:
    """Rounded once near 1, where the correction needs every digit. The logarithm leaves the loop."""
    return 1 + jnp.expm1(count * jnp.log(decay))
