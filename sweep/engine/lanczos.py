"""The largest eigenvalue of a symmetric matrix that is known only through its products with vectors."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

if TYPE_CHECKING:
    from jaxtyping import Float

_STEPS_PER_ROUND = 4
_MOST_STEPS = 256
_LEAST_GAIN = 1e-5  # of a round, as a share of the estimate
_ROUNDING = 2e-7  # of any estimate, as a share of the matrix's norm
_SECTIONS, _SEARCHES = 16, 6  # together they narrow an interval down to float32's precision


class _Lanczos(NamedTuple):
    """The last two vectors of the basis, and the tridiagonal matrix so far."""

    n_steps: Array
    vector: Float[Array, "entry"]
    previous: Float[Array, "entry"]
    diagonal: Float[Array, "step"]
    couplings: Float[Array, "step+1"]  # of each step with the one before


def largest_eigenvalue(multiply: Callable[[Array], Array], start: Float[Array, "entry"]) -> Array:
    """Finds the most positive eigenvalue by the Lanczos method, which goes on until its estimate settles.

    The basis is not kept. Rounding then makes eigenvalues repeat, which leaves the largest as it is.
    """
    start /= jnp.linalg.norm(start)

    def step(_: Array, state: _Lanczos) -> _Lanczos:
        index = state.n_steps
        rest = multiply(state.vector) - state.couplings[index] * state.previous
        along = (rest * state.vector).sum()
        rest -= along * state.vector
        coupling = jnp.linalg.norm(rest)
        return _Lanczos(
            index + 1,
            jnp.where(coupling > 0, rest / coupling, start),  # nothing is left of a very small matrix
            state.vector,
            state.diagonal.at[index].set(along),
            state.couplings.at[index + 1].set(coupling),
        )

    def take_round(carry: tuple[_Lanczos, Array, Array]) -> tuple[_Lanczos, Array, Array]:
        state, last_estimate, _ = carry
        state = jax.lax.fori_loop(0, _STEPS_PER_ROUND, step, state)
        norm = jnp.abs(state.diagonal).max() + 2 * state.couplings.max()
        estimate = _largest_of_tridiagonal(state, norm)
        has_gained = estimate - last_estimate > _LEAST_GAIN * jnp.abs(estimate) + _ROUNDING * norm
        return state, estimate, has_gained & (state.n_steps < _MOST_STEPS)

    first = _Lanczos(jnp.int32(0), start, start, jnp.zeros(_MOST_STEPS), jnp.zeros(_MOST_STEPS + 1))
    carry = first, jnp.float32(-jnp.inf), jnp.bool(True)
    _, estimate, _ = jax.lax.while_loop(lambda carry: carry[2], take_round, carry)
    return estimate


def _largest_of_tridiagonal(state: _Lanczos, norm: Array) -> Array:
    """Searches for the least shift at which shift - T is positive definite, and so has positive pivots."""

    def narrow(_: Array, interval: tuple[Array, Array]) -> tuple[Array, Array]:
        low, width = interval
        width /= _SECTIONS
        shifts = low + width * jnp.arange(1, _SECTIONS + 1, dtype=jnp.float32)

        def next_pivots(index: Array, pivots: Array) -> Array:
            coupling = state.couplings[index]
            return jnp.where(pivots > 0, shifts - state.diagonal[index] - coupling * (coupling / pivots), 0)

        pivots = jax.lax.fori_loop(0, state.n_steps, next_pivots, jnp.ones(_SECTIONS))
        return low + width * (pivots <= 0).sum(dtype=jnp.float32), width

    low = state.diagonal[0]  # no diagonal entry exceeds the largest eigenvalue
    estimate, _ = jax.lax.fori_loop(0, _SEARCHES, narrow, (low, norm - low))
    return estimate
