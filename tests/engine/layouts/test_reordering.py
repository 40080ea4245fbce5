"""Reordering a jaxpr's axes changes no result, whatever the order, and gives the order that was asked for."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from sweep.engine.interpreter import equations_of, interpret, shape_of
from sweep.engine.layouts import rows_last
from sweep.engine.layouts.lanes import RunsLast, in_lanes
from sweep.engine.layouts.reordering import reordered
from sweep.engine.layouts.serial import CheapestProducts, for_one_run
from sweep.engine.layouts.sines import with_fast_sines

N_RUNS = 7

over_runs = functools.partial(jax.vmap, in_axes=-1, out_axes=-1)


def line_search(a, b):
    """Has a loop whose length differs between runs."""
    return lax.while_loop(lambda x: jnp.abs(x).sum() > 1, lambda x: x / 2, a @ b)


def with_random_keys(a, b):
    key = jax.random.key(jnp.argmax(a))
    return jax.random.normal(key, a.shape) * a @ b


def rearrangements(a, b):
    c = a @ b
    padded = lax.pad(c[::2, 1:], 1.5, [(1, 0, 2), (-1, 2, 0)])
    updated = lax.dynamic_update_slice(c, a[:2, :2], (a.argmax() % 3, 1))
    broadcast = jnp.broadcast_to(c[:, None], (3, 4, 5))
    reshaped = broadcast.reshape(6, 2, 5) + broadcast[:, 1:3].reshape(6, 1, 5)
    return padded[::-1], updated, reshaped, jnp.concatenate([c, a], 1), lax.cumlogsumexp(c, 0), c[:0] @ b.T


def sums_of_many_terms(a, b):
    terms = jnp.tanh(a[:, :, None, None] * b[:, :, None] + jnp.arange(33) / 33)
    products = jnp.einsum("ijkl,jk->il", terms, b), jnp.einsum("ijkl,ijml->ikm", terms, terms)
    return products, terms.max((0, 2)), (terms > 0.9).any((0, 1)), (terms > 0).sum((1, 2, 3))


def lookups(a, b):
    """Each run has its own tables and indices, some of which are out of bounds."""
    indices = (3 * a).astype(int)
    taken = [jnp.take(b, indices, axis=1, mode=mode) for mode in ("clip", "fill")]
    added = [b.at[indices[0], indices[1]].add(a[2] / (a[2] > 0), mode=mode) for mode in ("clip", "drop")]
    along = jnp.take_along_axis(b, indices.T % 5, axis=1)
    return taken, added, along, b[indices[0, 0] % 4], b.T.at[indices].add(1)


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
    "rearrangements": rearrangements,
    "sums of many terms": sums_of_many_terms,
    "lookups": lookups,
    "line search": line_search,
    "no rule": lambda a, b: (
        jnp.concatenate([jnp.sort(a @ b, 0), lax.cond(a[0, 0] > 0, jnp.sin, jnp.exp, a @ b)]) @ b.T
    ),
    "random keys": with_random_keys,
    "gradient": jax.grad(lambda a, b: jax.nn.log_softmax(jax.nn.relu(a @ b) @ b.T).sum(), (0, 1)),
}


def check_same(rewritten, function, *arguments):
    def both(*arguments):
        return rewritten(*arguments), function(*arguments)

    found, expected = jax.jit(both, compiler_options={"xla_backend_optimization_level": 0})(*arguments)
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4, strict=True)


def draw(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_results_stay_the_same(name):
    function = FUNCTIONS[name]
    rewrites = [for_one_run(function, transposed_from=0), rows_last.transform(function, is_on_cpu=True)]
    check_same(
        lambda *arrays: [rewritten(*arrays) for rewritten in rewrites],
        lambda *arrays: [function(*arrays)] * len(rewrites),
        draw(3, 4),
        draw(4, 5),
    )
    check_same(
        in_lanes(function, over_runs, True), over_runs(function), draw(3, 4, N_RUNS), draw(4, 5, N_RUNS)
    )


def test_fast_sines_have_float32_accuracy_for_all_arguments():
    moderate = np.concatenate([np.geomspace(1e-30, 4096, 50_000), np.arange(2608) * np.pi / 2, -draw(1000)])
    extreme = np.concatenate([np.geomspace(1, 3e38, len(moderate) - 2), [np.inf, np.nan]])
    function = jax.jit(with_fast_sines(lambda x: (jnp.sin(x), jnp.cos(x))))
    for x in np.float32([moderate, -moderate, extreme]):
        with np.errstate(invalid="ignore"):
            expected = np.sin(np.float64(x)), np.cos(np.float64(x))
        np.testing.assert_allclose(function(x), expected, rtol=3e-7)


def model_of_many_parts(params, x):
    """Has an embedding, a convolution, pooling, attention, and a short and a long scan."""
    table, kernel, weights = params
    image = table[x.astype(int)].reshape(1, 2, 4, 8)
    image = lax.conv_general_dilated(image, kernel, (1, 1), "SAME")
    tokens = lax.reduce_window(image, -jnp.inf, lax.max, (1, 1, 2, 2), (1, 1, 2, 2), "VALID").reshape(3, 8)
    tokens += jax.nn.softmax(tokens @ weights @ tokens.T) @ tokens
    state, _ = lax.scan(lambda state, token: (jnp.tanh(weights @ state + token), None), tokens[0], tokens)
    return lax.scan(lambda state, _: (jnp.tanh(state @ weights), state), state, length=500)[1]


def test_lanes_keep_runs_last_throughout_a_model():
    def loss(params, rows):
        return jnp.square(jax.vmap(model_of_many_parts, (None, 0))(params, rows)).sum()

    n_runs = 23
    params = [draw(*shape, n_runs) for shape in [(9, 4), (3, 2, 3, 3), (8, 8)]]
    traced = jax.make_jaxpr(in_lanes(jax.grad(loss), over_runs, True))(params, draw(5, 16, n_runs))
    shapes = {shape_of(result) for equation in equations_of(traced) for result in equation.outvars}
    assert {shape[-1] for shape in shapes if math.prod(shape) % n_runs == 0} == {n_runs}


def gradient_of_two_layers(first, second, x):
    return jax.grad(lambda *weights: jnp.square(jnp.tanh(x @ weights[0]) @ weights[1]).sum(), (0, 1))(
        first, second
    )


def shapes_by_primitive(function, *arguments):
    shapes = {}

    def note(equation, operands):
        shapes.setdefault(equation.primitive.name, []).append(equation.outvars[0].aval.shape)
        return [0] * len(equation.outvars)

    interpret(jax.make_jaxpr(function)(*arguments), jax.tree.leaves(arguments), note)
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


def test_serial_treats_weights_on_the_left_as_it_does_those_on_the_right():
    def loss(weights, x):
        return jnp.square(jax.vmap(lambda row: weights[1] @ jnp.tanh(weights[0] @ row))(x)).sum()

    function = reordered(jax.grad(loss), CheapestProducts(transposed_from=2))
    shapes = shapes_by_primitive(function, [draw(4, 3), draw(2, 4)], draw(5, 3))
    assert (shapes["tanh"], shapes["square"]) == ([(5, 4)], [(5, 2)])
