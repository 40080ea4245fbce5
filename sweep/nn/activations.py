"""The activations, and the choice among them unit by unit."""

from collections.abc import Callable, Mapping, Sequence

import jax
import jax.numpy as jnp
from jax import Array

from sweep.planning.program import PADDING

Activation = Callable[[Array], Array]

# sin(πx) / x as a polynomial in x², highest power first: the Taylor series, exact to float32 for |x| <= 1/2.
_SINE_SERIES = (-0.0073704309, 0.0821458866, -0.5992645293, 2.5501640399, -5.1677127800, 3.1415926536)


def _odd_series(coefficients: Sequence[float], x: Array) -> Array:
    series = jnp.full_like(x, coefficients[0])
    for coefficient in coefficients[1:]:
        series = series * (x * x) + coefficient
    return x * series


def _reduce(x: Array) -> tuple[Array, Array]:
    """x less its nearest integer n, and (-1)ⁿ."""
    nearest = jnp.round(x)
    return x - nearest, 1 - 4 * (nearest / 2 - jnp.floor(nearest / 2))


def cospi(x: Array) -> Array:
    rest, sign = _reduce(x)
    return sign * _odd_series(_SINE_SERIES, 0.5 - jnp.abs(rest))


@jax.custom_jvp
def sinpi(x: Array) -> Array:
    """sin(πx) from arithmetic alone. XLA's CPU sine is a scalar call, which stops a loop vectorising."""
    rest, sign = _reduce(x)
    return sign * _odd_series(_SINE_SERIES, rest)


sinpi.defjvps(lambda tangent, _, x: tangent * (jnp.pi * cospi(x)))


@jax.custom_jvp
def softplus(x: Array) -> Array:
    """max(x, 0) + log(1 + u) for u = exp(-|x|), by the series of 2 atanh(u / (2 + u)): log1p is slow too."""
    u = jnp.exp(-jnp.abs(x))
    s = u / (2 + u)
    return jnp.maximum(x, 0) + _odd_series([2 / power for power in range(13, 0, -2)], s)


softplus.defjvps(lambda tangent, _, x: tangent * jax.nn.sigmoid(x))


def _mish_and_slope(x: Array) -> tuple[Array, Array]:
    """x tanh(softplus(x)) is x n / (n + 2) for n = eˣ (eˣ + 2). From 20 on it is x in float32."""
    capped = jnp.minimum(x, 20)
    e = jnp.exp(capped)
    n = e * (e + 2)
    inverse = 1 / (n + 2)
    return x * (n * inverse), inverse * (n + 4 * e * (e + 1) * inverse * capped)


@jax.custom_jvp
def mish(x: Array) -> Array:
    return _mish_and_slope(x)[0]


mish.defjvps(lambda tangent, _, x: tangent * _mish_and_slope(x)[1])


ACTIVATIONS: dict[str, Activation] = {
    "relu": jax.nn.relu,
    "sigmoid": jax.nn.sigmoid,
    "tanh": jnp.tanh,
    "sinpi": sinpi,
    "gaussian": lambda x: jnp.exp(-x * x),
    "sin": lambda x: sinpi(x / jnp.pi),
    "identity": lambda x: x,
    "leaky_relu": jax.nn.leaky_relu,
    "elu": jax.nn.elu,
    "selu": jax.nn.selu,
    "gelu": lambda x: jax.nn.gelu(x, approximate=False),
    "silu": jax.nn.silu,
    "softplus": softplus,
    "mish": mish,
}


def activate(
    names: tuple[str, ...], choice: Array, x: Array, functions: Mapping[str, Activation] = ACTIVATIONS
) -> Array:
    """Each unit's own activation: `choice` indexes `names`."""
    if len(names) == 1:
        return functions[names[0]](x)
    result = jnp.zeros_like(x)
    for index, name in enumerate(names):
        if name != PADDING:
            # The inner `where` keeps an overflow in an activation that was not chosen out of the gradient.
            chosen = choice == index
            result = jnp.where(chosen, functions[name](jnp.where(chosen, x, 0)), result)
    return result
