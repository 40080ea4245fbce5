"""Reordering a jaxpr's axes changes no result, whatever the order, and gives the order that was asked for."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from sweep.engine.interpreter import interpret
from sweep.engine.layouts.lanes import RunsLast
from sweep.engine.layouts.reordering import reordered
from sweep.engine.layouts.serial import CheapestProducts

N_RUNS = 7


def line_search(a, b):
    """Has a loop whose length differs between runs."""
    return lax.while_loop(lambda x: jnp.abs(x).sum() > 1, lambda x: x / 2, a @ b)


def with_random_keys(a, b):
    key = jax.random.key(jnp.argmax(a))
    return jax.random.normal(key, a.shape) * a @ b


# Each is of a (3, 4) and a (4, 5) array.
FUNCTIONS = {
    "views": lambda a, b: (a @ b).T[None, :, None].squeeze(0).reshape(1, 5, 3, 1) * jnp.ones((2, 1, 1, 6)),
    "true reshape": lambda a, b: (a @ b).reshape(5, 3) @ a,
    "reshape that transposes": lambda a, b: lax.reshape((a @ a.T @ a @ a.T) * a[:, :1], (3, 3), (1, 0)),
    "reductions": lambda a, b: ((a @ b).max(0, keepdims=True) - (a @ b).sum(1)[:, None], (a > 0).any(1)),
    "sum of a broadcast": lambda a, b: jnp.broadcast_to(a @ b, (2, 3, 5)).sum((0, 2)),
    "iota": lambda a, b: jnp.where(jnp.eye(3, 5, dtype=bool), a @ b, lax.broadcasted_iota(float, (3, 5), 1)),
    "vectors": lambda a, b: (a[0] @ b, a @ b[:, 0], a[:1] @ b[:, :1], a[:, :1] @ b[:1]),
    "square": lambda a, b: (a.T @ a) @ (b @ b.T).T + (b @ b.T) * a[0],
    "batched product": lambda a, b: jnp.einsum("ijk,jk->ik", a[:, :, None] * b, b),
    "integer product": lambda a, b: (9 * a).astype(int) @ (9 * b).astype(int),
    "bfloat16 product": lambda a, b: lax.bitcast_convert_type(
        a.astype(jnp.bfloat16) @ b.astype(jnp.bfloat16), jnp.int16
    ),
    "slices": lambda a, b: lax.dynamic_slice(a @ b, (jnp.argmax(a[0]), 1), (2, 3)),
    "gathers": lambda a, b: ((a @ b)[:, np.array([[4, 0], [1, 1]])], (a @ b).T[np.array([2, 0])]),
    "gather that fills": lambda a, b: jnp.take(a @ b, np.array([1, 9]), axis=1, fill_value=-1.0),
    "gather of shared rows": lambda a, b: jnp.arange(12.0).reshape(4, 3)[jnp.argsort(b, 0)] @ a,
    "loop": lambda a, b: lax.fori_loop(0, jnp.int32(3), lambda i, x: jnp.tanh(a.T @ (a @ x)) + i, b),
    "loop that transposes": lambda a, b: lax.while_loop(
        lambda carry: carry[0] < 3, lambda carry: (carry[0] + 1, (carry[1] @ b @ b.T).T / 9), (0, a.T @ a)
    ),
    "line search": line_search,
    "no rule": lambda a, b: jnp.concatenate([jnp.sort(a @ b, 0), jnp.cumsum(a @ b, 1)]) @ b.T,
    "random keys": with_random_keys,
    "gradient": jax.grad(lambda a, b: jax.nn.log_softmax(jax.nn.relu(a @ b) @ b.T).sum(), (0, 1)),
}


def check_same(function, ordering, *arguments):
    def both(*arguments):
        return reordered(function, ordering)(*arguments), function(*arguments)

    found, expected = jax.jit(both, compiler_options={"xla_backend_optimization_level": 0})(*arguments)
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4, strict=True)


def draw(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_results_stay_the_same(name):
    check_same(FUNCTIONS[name], CheapestProducts(transposed_from=0), draw(3, 4), draw(4, 5))
    check_same(jax.vmap(FUNCTIONS[name], -1, -1), RunsLast(True), draw(3, 4, N_RUNS), draw(4, 5, N_RUNS))


def gradient_of_two_layers(first, second, x):
    return jax.grad(lambda *weights: jnp.square(jnp.tanh(x @ weights[0]) @ weights[1]).sum(), (0, 1))(
        first, second
    )


def shapes_by_primitive(function, *arguments):
    shapes = {}

    def note(equation, operands):
        shapes.setdefault(equation.primitive.name, []).append(equation.outvars[0].aval.shape)
        return [0] * len(equation.outvars)

    interpret(jax.make_jaxpr(function)(*arguments), arguments, note)
    return shapes


def test_lanes_keep_runs_last_without_a_product_or_a_transposition():
    function = reordered(jax.vmap(gradient_of_two_layers, -1, -1), RunsLast(True))
    shapes = shapes_by_primitive(function, draw(3, 4, N_RUNS), draw(4, 2, N_RUNS), draw(5, 3, N_RUNS))
    assert "transpose" not in shapes and "dot_general" not in shapes
    assert {shape[-1] for found in shapes.values() for shape in found if shape} == {N_RUNS}


@pytest.mark.parametrize(
    ("transposed_from", "hidden", "outputs"), [(0, (4, 5), (2, 5)), (1, (5, 4), (2, 5)), (2, (5, 4), (5, 2))]
)
def test_serial_transposes_the_layers_that_it_is_told_to(transposed_from, hidden, outputs):
    function = reordered(gradient_of_two_layers, CheapestProducts(transposed_from))
    shapes = shapes_by_primitive(function, draw(3, 4), draw(4, 2), draw(5, 3))
    assert (shapes["tanh"], shapes["square"]) == ([hidden], [outputs])
