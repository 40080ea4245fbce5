"""The activations, and the choice among them unit by unit."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence

import jax
import jax.numpy as jnp
from jax import Array

from sweep.spec.model import PADDING

Activation = Callable[..., Array]  # of an array, and by name of any arguments that it learns

# sin(πx) / x as a polynomial in x², highest power first: the Taylor series, exact to float32 for |x| <= 1/2.
_SINE_SERIES = (-0.0073704309, 0.0821458866, -0.5992645293, 2.5501640399, -5.1677127800, 3.1415926536)
# The normal distribution's tail beyond x, over t exp(-x² / 2), as a polynomial in t = 1 / (1 + 0.35 x).
# It is a minimax fit, to 3e-8 of the value.
_TAIL_SERIES = (
    *(-0.029178469, 0.144126328, -0.256025974, 0.159521339, -0.0233428002),
    *(0.105604166, 0.119809087, 0.139865084, 0.139621223),
)
_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


def _series(coefficients: Sequence[float], x: Array) -> Array:
    """Evaluates a polynomial, given its highest power first."""
    series = jnp.full_like(x, coefficients[0])
    for coefficient in coefficients[1:]:
        series = series * x + coefficient
    return series


def _odd_series(coefficients: Sequence[float], x: Array) -> Array:
    return x * _series(coefficients, x * x)


def _with_own_derivative(value_and_derivative: Callable[[Array], tuple[Array, Array]]) -> Activation:
    """Makes an activation from a function that returns its value and its derivative.

    The two share their exponential, which automatic differentiation would not find.
    """

    def with_tangent(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
        value, derivative = value_and_derivative(*primals)
        return value, tangents[0] * derivative

    activation = jax.custom_jvp(lambda x: value_and_derivative(x)[0])
    activation.defjvp(with_tangent)
    return activation


def _split_periods(x: Array) -> tuple[Array, Array]:
    """Returns x less its nearest integer n, and (-1)ⁿ."""
    nearest = jnp.round(x)
    return x - nearest, 1 - 4 * (nearest / 2 - jnp.floor(nearest / 2))


def cospi(x: Array) -> Array:
    """Computes cos(πx) from arithmetic alone."""
    rest, sign = _split_periods(x)
    return sign * _odd_series(_SINE_SERIES, 0.5 - jnp.abs(rest))


@jax.custom_jvp
def sinpi(x: Array) -> Array:
    """Computes sin(πx) from arithmetic alone.

    XLA's CPU sine is a scalar call, which stops a loop vectorising.
    """
    rest, sign = _split_periods(x)
    return sign * _odd_series(_SINE_SERIES, rest)


sinpi.defjvps(lambda tangent, _, x: tangent * (jnp.pi * cospi(x)))


@_with_own_derivative
def softplus(x: Array) -> tuple[Array, Array]:
    """Computes max(x, 0) + log(1 + u) for u = exp(-|x|).

    The logarithm is the series of 2 atanh(u / (2 + u)), since XLA's log1p is slow.
    """
    u = jnp.exp(-jnp.abs(x))
    logarithm = _odd_series([2 / power for power in range(13, 0, -2)], u / (2 + u))
    return jnp.maximum(x, 0) + logarithm, jnp.where(x >= 0, 1, u) / (1 + u)


@_with_own_derivative
def mish(x: Array) -> tuple[Array, Array]:
    """Computes x tanh(softplus(x)) as x n / (n + 2) for n = eˣ (eˣ + 2). From 20 on it is x in float32."""
    capped = jnp.minimum(x, 20)
    e = jnp.exp(capped)
    n = e * (e + 2)
    inverse = 1 / (n + 2)
    return x * (n * inverse), inverse * (n + 4 * e * (e + 1) * inverse * capped)


@_with_own_derivative
def gelu(x: Array) -> tuple[Array, Array]:
    """Computes the exact GELU, x Φ(x), without XLA's slow erfc."""
    t = 1 / (1 + 0.35 * jnp.abs(x))
    bell = jnp.exp(-0.5 * x * x)
    tail = bell * t * _series(_TAIL_SERIES, t)
    below = jnp.where(x >= 0, 1 - tail, tail)
    return x * below, below + x * bell * (2 * math.pi) ** -0.5


def _exponential_linear(scale: float, alpha: float, x: Array) -> tuple[Array, Array]:
    """Computes ELU or SELU. Near 0, eˣ - 1 comes from its series, since XLA's expm1 takes a tanh as well."""
    below = jnp.where(x > 0, 0, x)  # or an overflow would reach the second derivative
    e = jnp.exp(below)
    near_zero = below * _series([1 / math.factorial(n) for n in range(7, 0, -1)], below)
    less_one = jnp.where(x > -0.35, near_zero, e - 1)
    return scale * jnp.where(x > 0, x, alpha * less_one), scale * jnp.where(x > 0, 1, alpha * e)


_ZERO_AT_ZERO: dict[str, Activation] = {
    "relu": jax.nn.relu,
    "tanh": jnp.tanh,
    "sinpi": sinpi,
    "sin": lambda x: sinpi(x / jnp.pi),
    "identity": lambda x: x,
    "leaky_relu": jax.nn.leaky_relu,
    "elu": _with_own_derivative(functools.partial(_exponential_linear, 1, 1)),
    "selu": _with_own_derivative(functools.partial(_exponential_linear, _SELU_SCALE, _SELU_ALPHA)),
    "gelu": gelu,
    "silu": jax.nn.silu,
    "mish": mish,
    "prelu": lambda x, slope=0.25: jnp.where(x > 0, x, slope * x),
}
ACTIVATIONS: dict[str, Activation] = _ZERO_AT_ZERO | {
    "sigmoid": jax.nn.sigmoid,
    "gaussian": lambda x: jnp.exp(-x * x),
    "softplus": softplus,
}


def without_needless_padding(names: tuple[str, ...]) -> tuple[str, ...]:
    """Drops the padding from a layer's activations if its only other one gives 0 at 0.

    It is for training, where a padded unit's input is 0 unless its run diverges anyway.
    """
    real = tuple(name for name in names if name != PADDING)
    return real if len(real) == 1 and real[0] in _ZERO_AT_ZERO else names


def activate(
    names: tuple[str, ...], choice: Array, x: Array, functions: Mapping[str, Activation] = ACTIVATIONS
) -> Array:
    """Applies each unit's own activation. `choice` indexes `names`."""
    if len(names) == 1:
        return functions[names[0]](x)
    result = jnp.zeros_like(x)
    for index, name in enumerate(names):
        if name != PADDING:
            # The inner `where` keeps an overflow in an activation that was not chosen out of the gradient.
            chosen = choice == index
            result = jnp.where(chosen, functions[name](jnp.where(chosen, x, 0)), result)
    return result
