"""Losses: outputs and targets have their units on axis 1, and the result has a value per row."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax
from jax import Array

LOSSES: dict[str, Callable[[Array, Array], Array]] = {
    "cross_entropy": lambda outputs, targets: -(jax.nn.log_softmax(outputs, axis=1) * targets).sum(1),
    "mse": lambda outputs, targets: jnp.square(outputs - targets).mean(1),
    "mae": lambda outputs, targets: (jnp.sign(outputs - targets) * (outputs - targets)).mean(1),
    "huber": lambda outputs, targets: optax.huber_loss(outputs, targets).mean(1),
}
