"""Expanding a primitive into simpler ones changes no result, and leaves none of the complex ones."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from sweep.engine.expansions import EXPANSIONS, expanded
from sweep.engine.interpreter import equations_of


def convolution(x, w):
    numbers = ("NHWC", "HWIO", "NHWC")
    plain = lax.conv_general_dilated(x, w, (1, 2), "SAME", dimension_numbers=numbers)
    dilated = lax.conv_general_dilated(x, w, (2, 1), [(2, -1), (0, 3)], (2, 1), (1, 2), numbers)
    return plain, dilated


def grouped_convolution(x, w):
    """Its weights' gradient has groups of the batch."""
    kernel = w[:, :, :2].transpose(3, 2, 0, 1)
    return lax.conv_general_dilated(x[:, :4], kernel, (1, 1), "VALID", feature_group_count=2)


def pooling(x, w):
    ties = jnp.round(x) + (x - lax.stop_gradient(x))
    return (
        lax.reduce_window(ties, -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID"),
        lax.reduce_window(x, jnp.inf, lax.min, (1, 3, 2, 1), (1, 2, 1, 1), "SAME"),
        lax.reduce_window(x, 0.0, lax.add, (1, 2, 3, 1), (1, 1, 2, 1), "SAME"),
    )


def scans(x, w):
    def advance(state, row):
        state = jnp.tanh(jax.checkpoint(jnp.dot)(state, w[0, 0]) + row)
        return state, jnp.cumsum(state)

    state, outputs = lax.scan(advance, x[0, 0, 0], x[1, 0])
    return lax.scan(advance, state, outputs, reverse=True)


def movements(x, w):
    first, second = jnp.split(w, [1], axis=3)
    return jnp.tile(first, (1, 2, 1, 3)), jnp.stack(jnp.unstack(second, axis=1), axis=2)


def updates(x, w):
    """The last index is out of bounds."""
    within, beyond = x.argmax() % 5, 5 + x.argmax()
    return x.at[:, within].set(1.5), x.at[:, beyond].add(1), x.at[:, beyond, 1].add(w[0, :, 0], mode="clip")


def with_gradients(function):
    def both(*arguments):
        results, backward = jax.vjp(function, *arguments)
        return results, backward(jax.tree.map(jnp.sin, results))

    return both


def searches(x, w):
    ties = jnp.where(x > 2, jnp.nan, jnp.round(x))
    accumulations = lax.cummax(x, 1, reverse=True), lax.cummin(x, 2), jnp.cumprod(x, 3)
    return ties.argmax(1), ties.argmin(3), lax.top_k(ties, 3), accumulations


@pytest.mark.parametrize(
    ("function", "most_unrolled"),
    [
        (with_gradients(convolution), 0),
        (with_gradients(grouped_convolution), 0),
        (with_gradients(pooling), 0),
        (with_gradients(scans), 0),
        (with_gradients(scans), 1000),
        (with_gradients(movements), 0),
        (searches, 0),
        (updates, 0),
    ],
    ids=["convolution", "groups", "pooling", "scan", "unrolled scan", "movements", "searches", "updates"],
)
def test_results_stay_the_same(function, most_unrolled):
    rng = np.random.default_rng(0)
    arguments = [rng.normal(size=shape).astype(np.float32) for shape in [(2, 5, 6, 4), (3, 2, 4, 4)]]
    simpler = expanded(function, most_unrolled=most_unrolled)
    both = jax.jit(
        lambda *arrays: (simpler(*arrays), function(*arrays)),
        compiler_options={"xla_backend_optimization_level": 0},
    )
    found, expected = both(*arguments)
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4, strict=True)

    names = {equation.primitive.name for equation in equations_of(jax.make_jaxpr(simpler)(*arguments))}
    assert names.isdisjoint([*EXPANSIONS, "scan", "remat2"])
    assert not (most_unrolled and "while" in names)
