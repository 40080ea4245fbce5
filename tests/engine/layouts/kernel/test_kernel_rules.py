"""Each of a kernel's rules against JAX's own primitive."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax import lax
from kernels import run_as_kernel, run_under_vmap

from sweep.engine.layouts.kernel import rules
from sweep.engine.layouts.kernel.code import Unsupported
from sweep.engine.layouts.kernel.source import generate
from sweep.engine.layouts.kernel.threads import distribute

THREADS = (1, 8, 64)
FEW_THREADS = (1, 8)
N_RUNS = 37  # the last warp is not full
EDGES = np.array([0, -0.0, 0.5, -0.5, 1, -1, 1.5, 2.5, -2.5, 0.1, 7, -30, 90, np.inf, -np.inf, np.nan], "f")
INTEGERS = np.array([0, 1, -1, 5, -7, 31, 32, 40, 2**31 - 1, -(2**31) + 1], "i")


def normal(*shape):
    return np.random.default_rng(shape).standard_normal((N_RUNS, *shape), np.float32)


def all_pairs(values):
    return [axis.ravel() for axis in np.meshgrid(values, values)]


def check(function, per_run, shared=(), threads=(1,), atol=1e-5):
    expected = run_under_vmap(function, per_run, shared)
    for count in threads:
        found = run_as_kernel(function, per_run, shared, count)
        for index, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
            where = f"result {index} with {count} threads"
            assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
            if ours.dtype.kind == "f":
                np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=atol, err_msg=where)
            else:
                np.testing.assert_array_equal(ours, theirs, err_msg=where)


def test_functions_of_one_number_at_their_edges():
    names = [*rules._MATH_FUNCTIONS, "abs", "is_finite", "logistic", "neg", "round", "sign", "square"]
    functions = [getattr(lax, name, None) or getattr(jnp, name) for name in [*names, "erf_inv"]]

    def apply_all(x):
        powers = [lax.integer_pow(x, power) for power in (-2, 0, 3)]
        return [function(x) for function in functions], powers, jnp.round(x), jax.grad(jnp.tanh)(x)

    check(apply_all, [EDGES[EDGES != 90]], atol=1e-6)


def test_functions_of_two_numbers_at_their_edges():
    names = "add sub mul div rem pow atan2 max min nextafter eq ne lt le gt ge"

    def apply_all(a, b):
        results = [getattr(lax, name)(a, b) for name in names.split()]
        return results, lax.clamp(-1.0, a, b), jnp.where(a > 0, a, b)

    check(apply_all, all_pairs(EDGES), atol=1e-30)


@pytest.mark.parametrize("dtype", ["int32", "uint32"])
def test_integers_wrap_and_shift_as_in_xla(dtype):
    names = "add sub mul div rem max min lt bitwise_and bitwise_or bitwise_xor"
    names += " shift_left shift_right_logical shift_right_arithmetic"

    def apply_all(a, b):
        return [getattr(lax, name)(a, b) for name in names.split()], ~a, ~(a < b), a.astype("f"), a != 0

    check(apply_all, all_pairs(INTEGERS.astype(dtype)))


@pytest.mark.parametrize("dtype", ["int32", "uint32", "bool"])
def test_conversions_saturate_as_in_xla(dtype):
    check(lambda x: x.astype(dtype), [np.append(EDGES, np.float32([3e9, -3e9, 5e9]))])


def test_movements():
    def move(x, y):
        padded = lax.pad(x, 9.0, [(1, -1, 1), (-1, 2, 0)])
        pieces = jnp.split(x, [2], axis=1), jnp.unstack(y), jnp.stack([x, -x], 1), jnp.concatenate([x, y.T])
        views = x.T, x[::-1], x[1:, ::2], x.reshape(5, 3), lax.reshape(x, (15,), (1, 0)), x[None, :, None]
        pieces += (
            jnp.tile(y, (2, 3)),
            jnp.diag(y[0]),
            lax.associative_scan(jnp.add, y[:4]),
            jnp.polyval(y[0], x),
        )
        counted = jnp.arange(5.0) * x + np.float32([[1], [2], [3]])
        return jax.tree.map(lambda array: array + 1, (padded, pieces, views, counted))

    check(move, [normal(3, 5), normal(5, 2)], threads=THREADS)


def test_reductions():
    def reduce(x):
        functions = jnp.sum, jnp.prod, jnp.max, jnp.min
        numbers = [function(x, axis) for function in functions for axis in (0, 2, (0, 1), None)]
        running = [function(x, 2, reverse=True) for function in (lax.cumsum, lax.cummax)], x.cumprod(0)
        with_ties = jnp.where(x > 1.5, jnp.nan, x.round())
        places = with_ties.argmax(2), with_ties.argmin(0), x.argmax()
        return numbers, running, places, (x > 1).any(1), (x > -1).all(0), jax.nn.log_softmax(x)

    check(reduce, [normal(3, 2, 7)], threads=THREADS)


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
    check(function, factors, threads=[threads])


def test_reading_shared_rows_in_nested_loops():
    def accumulate(weights, indices, rows, count):
        def outer(step, total):
            batch = jnp.asarray(rows).at[indices + step].get(mode="clip")
            total = lax.fori_loop(0, step, lambda _, x: jnp.tanh(x @ weights) + batch, total)
            return total + jnp.asarray(rows)[step]

        return lax.fori_loop(0, count, outer, jnp.zeros((3, 6)))

    indices = np.random.default_rng(0).integers(0, 40, (N_RUNS, 3), np.int32)  # some are past the end
    check(accumulate, [normal(6, 6) / 3, indices], [normal(6), np.int32(4)], threads=THREADS)


def test_indexing():
    def index(x, y, at):
        def read(x):
            known = x[np.array([2, -1, 2])], x[np.array([0, 9]), np.array([1, 2])], jnp.diag(x)
            unknown = x[at], x[:, at[0]], x[at, at[::-1]], lax.dynamic_slice(x, at[:2], (2, 2))
            filled = jnp.take(x, at, 0, fill_value=7.0), jnp.take_along_axis(x, at[:, None], 1, mode="clip")
            return known, unknown, filled

        # An array is read from memory at first, and from registers once it has been computed with.
        values, pull_back = jax.vjp(read, 2 * x)
        changed = [getattr(x.at[at], name)(y) for name in ("add", "subtract", "multiply", "min", "max")]
        changed += [x.at[at[0]].set(y[0]), x.at[at].add(y, mode="clip"), x.at[np.array([1, 9, 1, 3])].add(y)]
        changed += [x.at[1:3, 0].set(5.0), lax.dynamic_update_slice(x, y[:2, :2], at[:2])]
        return read(x), values, pull_back(values), changed

    at = np.random.default_rng(0).integers(-6, 6, (N_RUNS, 4), np.int32)  # some are out of bounds
    check(
        lambda *arrays: index(*map(jnp.asarray, arrays)),
        [normal(4, 3), normal(4, 3), at],
        threads=FEW_THREADS,
    )


def test_scans_and_branches_and_their_gradients():
    def loss(weights, sequence):
        def advance(state, entry):
            inner = lax.fori_loop(0, 2, lambda row, total: total + jnp.sin(weights[row] * state), entry)
            state = lax.cond(entry[0] > 0, jnp.tanh, lambda x: x / 2, state @ weights + inner)
            return state, (state * entry, state.sum())

        last, (states, sums) = lax.scan(advance, jnp.zeros(3), sequence)
        backwards = lax.scan(lambda total, x: (total / 2 + x, total), last, states[1:], reverse=True)[1]
        branches = [jnp.sum, jax.checkpoint(lambda x: jnp.cos(x).sum()), lambda x: 1.0]
        return lax.switch(sequence[0].argmax(), branches, backwards) + sums.mean()

    check(jax.value_and_grad(loss, (0, 1)), [normal(3, 3) / 3, normal(5, 3)], threads=FEW_THREADS)


def test_random_numbers_are_those_of_jax():
    constant_key = jax.random.key(5)

    def draw(seed, words):
        def advance(key, other):
            key, used = jax.random.split(key)
            return key, jax.random.uniform(used) + jax.random.uniform(other)

        keys = jax.random.split(jax.random.fold_in(jax.random.key(seed), 3), 3)
        _, in_turn = lax.scan(advance, jax.random.wrap_key_data(words), keys)
        by_row = jax.vmap(lambda key: jax.random.bernoulli(key, 0.3, (5,)))(keys[::-1])
        normals = jax.random.normal(keys[seed % 3], (2, 3))
        return in_turn, by_row, normals, jax.random.bits(jax.random.fold_in(constant_key, seed))

    words = np.random.default_rng(0).integers(0, 2**32, (N_RUNS, 2), np.uint32)
    check(draw, [np.arange(N_RUNS, dtype=np.int32), words], threads=FEW_THREADS)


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
        (lambda x: jnp.convolve(jnp.tile(x, 20), jnp.tile(x, 9)), 'sizes.*"conv_general_dilated"'),
        (lambda x: x[:0].sum(), 'empty array, at the operation "reduce_sum"'),
        (lambda x: jnp.asarray(x).at[np.array([0])].apply(jnp.sin), 'applies a function.*"scatter"'),
        (lambda x: lax.cond(x[0] > 0, lambda: lax.while_loop(lambda i: i != 9, abs, 0), int), "in a branch"),
        (lambda x: jnp.broadcast_to(x, (10**8, 3)).sum(), 'too large.*"broadcast_in_dim"'),
        (lambda x: jnp.full((120, 120), x[0]) @ jnp.full((120, 120), x[1]) + 1, 'too long.*"dot_general"'),
        (lambda x: jnp.tile(x, 3000)[jnp.tile(x, 3000).astype(int)], 'too long.*"gather"'),
        (lambda x: lax.scan(lambda x, _: (x + 1, x), x, length=10**7)[1], 'too large.*"scan"'),
        (lambda x: (jnp.arange(9000.0) * x[0]).sum(), 'shared memory.*"reduce_sum"'),
    ],
)
def test_what_has_no_rule_is_refused(function, reason):
    with pytest.raises(Unsupported, match=reason):
        generate(jax.make_jaxpr(function)(np.ones(3, "f")), [True], 4)


def test_dead_equations_are_not_refused():
    def advance(x):
        jax.random.split(jax.random.key(0, impl="rbg"))
        return jax.jit(lambda x: (x + 1, jnp.sort(x)))(x)[0]

    def sources(body):
        def loops(x, count):
            return lax.fori_loop(0, count, lambda _, x: lax.fori_loop(0, 3, lambda _, x: body(x), x), x)

        return generate(jax.make_jaxpr(loops)(np.ones(3, "f"), 2), [True, False], 4)

    assert sources(advance) == sources(lambda x: x + 1)


def test_a_long_scan_has_no_more_code_than_a_short_one():
    def n_lines(length):
        traced = jax.make_jaxpr(lambda x: lax.fori_loop(0, length, lambda _, x: jnp.sin(x), x))(1.0)
        return generate(traced, [True], 1).text.count("\n")

    assert n_lines(10**6) == n_lines(3)
