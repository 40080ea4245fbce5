"""Sines and cosines in plain arithmetic, which a CPU does on whole vectors. XLA's own take far longer."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import JaxprEqn

from sweep.engine.expansions import expanded

_LARGEST = 4096.0  # of the arguments that are reduced exactly
_LEAST_SIZE = 16  # of the arrays for which it pays
# sin(x) / x - 1, over x², as a polynomial in x², highest power first. It is exact to float32 up to π / 2.
_SERIES = [(-1) ** index / math.factorial(2 * index + 1) for index in range(6, 0, -1)]
# These add up to π / 2. All but the last have 12 bits, so their products with a count of turns are exact.
_QUARTER_TURN = (
    1.57080078125,
    -4.453584551811218e-06,
    -8.706138032721356e-10,
    6.222800053024002e-14,
    5.721188916458728e-18,
)


def with_fast_sines(function: Callable[..., Any]) -> Callable[..., Any]:
    """Returns a function with the same results, up to rounding. It must not be mapped with `vmap`."""
    return expanded(function, {"sin": _rule, "cos": _rule})


def _rule(equation: JaxprEqn, operands: list[Array]) -> Array | None:
    """Leaves large arguments to XLA, and calls it only for an array that has some."""
    [x] = operands
    if x.dtype != jnp.float32 or x.size < _LEAST_SIZE:
        return None
    fast = functools.partial(_sine, is_cosine=equation.primitive.name == "cos")

    def exact(x: Array) -> Array:
        return jnp.where(jnp.abs(x) > _LARGEST, equation.primitive.bind(x, **equation.params), fast(x))

    return lax.cond((jnp.abs(x) > _LARGEST).any(), exact, fast, x)


def _sine(x: Array, is_cosine: bool) -> Array:
    """Takes whole half turns off the argument, by Cody and Waite's method, and sums a series."""
    half_turns = lax.round(x * (1 / math.pi) + is_cosine / 2, lax.RoundingMethod.TO_NEAREST_EVEN)
    quarter_turns = 2 * half_turns - is_cosine
    rest = x
    for part in _QUARTER_TURN:
        rest -= quarter_turns * part
    square = rest * rest
    series = functools.reduce(
        lambda total, term: total * square + term, _SERIES[1:], _SERIES[0] * jnp.ones_like(x)
    )
    sine = rest + rest * square * series
    return jnp.where(half_turns == 2 * jnp.floor(half_turns / 2), sine, -sine)
