"""The built-in losses. Each takes (rows, units) of outputs and targets, and gives a value per row."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax
from jax import Array

Loss = Callable[[Array, Array], Array]


def cross_entropy(outputs: Array, targets: Array) -> Array:
    return -(jax.nn.log_softmax(outputs, axis=1) * targets).sum(axis=1)


def mse(outputs: Array, targets: Array) -> Array:
    return jnp.square(outputs - targets).mean(axis=1)


def mae(outputs: Array, targets: Array) -> Array:
    errors = outputs - targets
    return (jnp.sign(errors) * errors).mean(axis=1)  # unlike that of `abs`, its gradient at 0 is 0


def huber(outputs: Array, targets: Array) -> Array:
    return optax.huber_loss(outputs, targets).mean(axis=1)


LOSSES: dict[str, Loss] = {"cross_entropy": cross_entropy, "mse": mse, "mae": mae, "huber": huber}
