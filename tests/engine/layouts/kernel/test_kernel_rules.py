"""Each of a kernel's rules against JAX's own primitive."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax import lax
from kernels import run_as_kernel_and_vmap

from sweep.engine.layouts.kernel import rules
from sweep.engine.layouts.kernel.code import Unsupported
from sweep.engine.layouts.kernel.source import generate
from sweep.engine.layouts.kernel.threads import distribute

THREADS = pytest.mark.parametrize("threads", [1, 8, 64])
N_RUNS = 37  # the last warp is not full
EDGES = np.array([0, -0.0, 0.5, -0.5, 1, -1, 1.5, 2.5, -2.5, 0.1, 7, -30, 90, np.inf, -np.inf, np.nan], "f")
INTEGERS = np.array([0, 1, -1, 5, -7, 31, 32, 40, 2**31 - 1, -(2**31) + 1], "i")


def normal(*shape):
    return np.random.default_rng(shape).standard_normal((N_RUNS, *shape), np.float32)


def all_pairs(values):
    return [axis.ravel() for axis in np.meshgrid(values, values)]


def check(function, per_run, shared=(), threads=1, atol=1e-5):
    found, expected = run_as_kernel_and_vmap(function, per_run, shared, threads)
    for index, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        if ours.dtype.kind == "f":
            np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=atol, err_msg=f"result {index}")
        else:
            np.testing.assert_array_equal(ours, theirs, err_msg=f"result {index}")


def test_functions_of_one_number_at_their_edges():
    names = [*rules._MATH_FUNCTIONS, "abs", "is_finite", "logistic", "neg", "round", "sign", "square"]

    def apply_all(x):
        powers = [lax.integer_pow(x, power) for power in (-2, 0, 3)]
        return [getattr(lax, name)(x) for name in names], powers, jnp.round(x), jax.grad(jnp.tanh)(x)

    check(apply_all, [EDGES[EDGES != 90]], atol=1e-6)


def test_functions_of_two_numbers_at_their_edges():
    names = "add sub mul div rem pow atan2 max min eq ne lt le gt ge"

    def apply_all(a, b):
        results = [getattr(lax, name)(a, b) for name in names.split()]
        return results, lax.clamp(-1.0, a, b), jnp.where(a > 0, a, b)

    check(apply_all, all_pairs(EDGES), atol=1e-30)


@pytest.mark.parametrize("dtype", ["int32", "uint32"])
def test_integers_wrap_and_shift_as_in_xla(dtype):
    names = "add sub mul div rem max min lt bitwise_and bitwise_or bitwise_xor shift_left shift_right_logical"

    def apply_all(a, b):
        return [getattr(lax, name)(a, b) for name in names.split()], ~a, ~(a < b), a.astype("f"), a != 0

    check(apply_all, all_pairs(INTEGERS.astype(dtype)))


@pytest.mark.parametrize("dtype", ["int32", "uint32", "bool"])
def test_conversions_saturate_as_in_xla(dtype):
    check(lambda x: x.astype(dtype), [np.append(EDGES, np.float32([3e9, -3e9, 5e9]))])


@THREADS
def test_movements(threads):
    def move(x, y):
        padded = lax.pad(x, 9.0, [(1, -1, 1), (-1, 2, 0)])
        pieces = jnp.split(x, [2], axis=1), jnp.unstack(y), jnp.stack([x, -x], 1), jnp.concatenate([x, y.T])
        views = x.T, x[::-1], x[1:, ::2], x.reshape(5, 3), lax.reshape(x, (15,), (1, 0)), x[None, :, None]
        counted = jnp.arange(5.0) * x + np.float32([[1], [2], [3]])
        return jax.tree.map(lambda array: array + 1, (padded, pieces, views, counted))

    check(move, [normal(3, 5), normal(5, 2)], threads=threads)


@THREADS
def test_reductions(threads):
    def reduce(x):
        functions = jnp.sum, jnp.prod, jnp.max, jnp.min
        numbers = [function(x, axis) for function in functions for axis in (0, 2, (0, 1), None)]
        return numbers, (x > 1).any(1), (x > -1).all(0), jax.nn.log_softmax(x)

    check(reduce, [normal(3, 2, 7)], threads=threads)


@settings(max_examples=12)
@given(
    st.lists(st.integers(1, 9), min_size=4, max_size=4),
    st.sampled_from(["ij,jk->ik", "ij,kj->ki", "bij,bjk->bik", "bij,bik->jk", "i,j->ij", "bij,j->ib"]),
    st.sampled_from([1, 4, 16, 32, 128]),
)
def test_any_product_and_its_gradients(lengths, spec, threads):
    length_of = dict(zip("bijk", lengths, strict=True))
    factors = [normal(*(length_of[axis] for axis in axes)) for axes in spec.split("->")[0].split(",")]
    function = jax.value_and_grad(lambda a, b: jnp.sin(jnp.einsum(spec, a, b)).mean(), (0, 1))
    check(function, factors, threads=threads)


@THREADS
def test_reading_shared_rows_in_nested_loops(threads):
    def accumulate(weights, indices, rows, count):
        def outer(step, total):
            batch = jnp.asarray(rows).at[indices + step].get(mode="clip")
            total = lax.fori_loop(0, step, lambda _, x: jnp.tanh(x @ weights) + batch, total)
            return total + jnp.asarray(rows)[step]

        return lax.fori_loop(0, count, outer, jnp.zeros((3, 6)))

    indices = np.random.default_rng(0).integers(0, 40, (N_RUNS, 3), np.int32)  # some are past the end
    check(accumulate, [normal(6, 6) / 3, indices], [normal(6), np.int32(4)], threads)


@given(st.lists(st.integers(1, 40), max_size=3), st.sampled_from([1, 4, 8, 32, 256]))
def test_every_entry_of_an_array_is_assigned_to_one_thread(shape, threads):
    entries = distribute(tuple(shape), threads)
    size = int(np.prod(shape))
    assert sorted(entries[entries >= 0]) == (list(range(size)) if size > 1 else [0] * threads)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (jnp.sort, 'the operation "sort"'),
        (lambda x: x.astype(jnp.bfloat16), "bfloat16"),
        (lambda x: lax.while_loop(lambda x: x.sum() < 9, lambda x: x + 1, x), "differs between runs"),
        (lambda x: x[:0].sum(), "empty array"),
    ],
)
def test_what_has_no_rule_is_refused(function, reason):
    with pytest.raises(Unsupported, match=reason):
        generate(jax.make_jaxpr(function)(np.ones(3, "f")), [True], 4)
