"""The activation that snake.toml tries out."""

import jax.numpy as jnp


def snake(x, frequency=1.0):
    """The identity with a ripple."""
    return x + jnp.sin(frequency * x) ** 2 / frequency
