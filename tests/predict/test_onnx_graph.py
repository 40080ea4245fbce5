"""JAX functions of one row and NumPy functions of many, translated to ONNX and compared with their source."""

import jax
import jax.numpy as jnp
import numpy as np
import onnx
import onnxruntime
import pytest
from jax import lax
from onnx import TensorProto, helper

import sweep
from sweep.predict.onnx_graph import Graph, Rows
from sweep.predict.onnx_numpy import trace_numpy
from sweep.predict.onnx_rules import translate
from sweep.predict.probabilities import nearest_probabilities

HALVES = np.arange(-4, 4.5, 0.5, dtype=np.float32)
NEAR_HALVES = [np.nextafter(HALVES[HALVES != 0], np.float32(side)) for side in (-9, 9)]
VALUES = np.concatenate([HALVES, *NEAR_HALVES, [2**23 - 1.5, 2**23 + 1, -(2**23) - 1]], dtype=np.float32)
ROWS = np.random.default_rng(0).normal(size=(7, 24)).astype(np.float32)


def weights(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def whole(x):
    return x.astype(jnp.int32)


def with_jumps(x):
    bits = lax.bitcast_convert_type(x * np.float32([1, 2**-100, 2**126]), jnp.int32)
    return {
        "lax.round": lax.round(x),
        "jnp.round": jnp.round(x),
        "floor": jnp.floor(x),
        "ceil": jnp.ceil(x),
        "trunc": jnp.trunc(x),
        "sign": jnp.sign(x),
        "fmod": jnp.fmod(x, -1.5),
        "mod": x % 2,
        "floor_divide": x // 2,
        "clamp": lax.clamp(-1.0, x, 2.0),
        "to integer": [whole(x), whole(x * 1e9), whole(jnp.sqrt(x))],
        "integer division": [lax.div(whole(x), -2), lax.div(7, whole(x)), whole(x) // 3],
        "integer remainder": [lax.rem(whole(x), -2), lax.rem(7, whole(x)), whole(x) % 3],
        "bits": [whole(x) & 6, whole(x) | 1, ~whole(x) ^ 5],
        "shifts": [whole(x) << 9, whole(x) >> 1, lax.shift_right_logical(whole(x), 20), 5 << whole(x)],
        "bits of floats": [bits >> 16, bits & 0xFFFF, lax.bitcast_convert_type(bits ^ 5, jnp.float32)],
        "signs": [jnp.copysign(3.0, -x), jnp.signbit(x), jnp.ldexp(x, 3)],
        "booleans": [jnp.where(x > 1, x > 2, x < 0), (x > 0) > (x > 1), jnp.maximum(x > 1, x < 0) ^ (x != 2)],
        "finite": [jnp.isfinite(1 / x), jnp.isnan(jnp.sqrt(x)), jnp.isinf(1 / x)],
    }


def smooth(x):
    inside = jnp.tanh(x) * 0.9
    anywhere = "arcsinh arctan cbrt cos cosh exp exp2 expm1 sin sinc sinh square tanh"
    activations = "celu elu gelu hard_swish log_sigmoid mish selu sigmoid softplus squareplus"
    return {
        **{name: getattr(jnp, name)(x) for name in anywhere.split()},
        **{name: getattr(jnp, name)(inside) for name in ["arccos", "arcsin", "arctanh", "log1p", "tan"]},
        **{name: getattr(jnp, name)(1.5 + x * x) for name in ["arccosh", "log", "log2", "log10", "sqrt"]},
        **{name: getattr(jax.nn, name)(x) for name in activations.split()},
        "near 0": [jnp.expm1(x * 1e-6) / 1e-6, jnp.log1p(x * 1e-6) / 1e-6],
        "powers": [x**0, x**5, x**-2, abs(x) ** x[0], abs(x) ** whole(x), lax.rsqrt(abs(x))],
        "atan2": [jnp.arctan2(x, x[::-1]), jnp.arctan2(x * 0, x[::-1]), jnp.arctan2(x, 0.0)],
        "erf": [lax.erf(x), lax.erfc(x), jax.scipy.special.ndtr(x)],
        "polyval": jnp.polyval(x[:3], x),
        "derivative": jax.grad(lambda x: jnp.tanh(x @ weights(24, 3)).prod())(x),
    }


def movements(x):
    cube = x.reshape(2, 3, 4)
    return {
        "transpose": [cube.transpose(2, 0, 1), cube[:1].T, lax.reshape(cube, (6, 4), (1, 2, 0))],
        "broadcast": [jnp.broadcast_to(cube[:, :1], (5, 2, 3, 4)), x[0] + weights(2, 3), x[:3, None] * x[:2]],
        "slices": [cube[1:, ::2, -1], cube[..., ::-1], x[3:3], *jnp.split(x, [5, 5, 9]), *jnp.unstack(cube)],
        "joins": [jnp.concatenate([cube, weights(2, 1, 4), cube[:, :0]], 1), jnp.stack([x, weights(24)], 1)],
        "pads": [lax.pad(cube, x[0], [(1, 0, 0), (-1, 2, 1), (0, 0, 2)]), jnp.pad(x, 3, "reflect")],
        "repeats": [jnp.tile(cube, (2, 1, 2)), jnp.repeat(x, 2), jnp.roll(x, 5), jnp.tril(cube)],
        "constant": jnp.arange(3.0) + jax.random.normal(jax.random.key(0), (3,)),
    }


def reductions(x):
    cube = x.reshape(2, 3, 4)
    ties = jnp.round(cube) + 9
    window = {"window_dimensions": (1, 2, 3), "window_strides": (1, 2, 1), "padding": "SAME"}
    return {
        "whole": [cube.sum((0, 2)), cube.max(1), cube.min(), cube.prod(2), cube.var(0), whole(cube).sum(1)],
        "booleans": [(cube > 1).any(2), (cube > -1).all(0), (cube > 0).sum(), (cube > 0).argmax(1)],
        "extremes": [ties.argmax(1), ties.argmin(2), jax.nn.one_hot(x.argmax(), 24), jax.nn.softmax(cube, 1)],
        "running": [cube.cumsum(1), lax.cumsum(cube, 2, True), cube.cumprod(1), lax.cummax(x, reverse=True)],
        "log-sum-exp": [lax.cumlogsumexp(x), jax.nn.logsumexp(cube, 0)],
        "order": [jnp.sort(cube, 1), jnp.argsort(ties), *lax.top_k(ties, 2), jnp.median(x)],
        "pools": [
            lax.reduce_window(cube, -jnp.inf, lax.max, **window),
            lax.reduce_window(cube, jnp.inf, lax.min, **window, base_dilation=(1, 2, 1)),
            lax.reduce_window(cube, 0.0, lax.add, **window, window_dilation=(1, 1, 2)),
        ],
    }


def products(x):
    cube = x.reshape(2, 3, 4)
    image = x.reshape(1, 4, 3, 2)
    layout = ("NHWC", "HWIO", "NHWC")

    def convolve(kernel, **options):
        return lax.conv_general_dilated(
            image, kernel, (2, 1), [(1, 2), (1, -1)], None, (1, 2), layout, **options
        )

    return {
        "weights": [x @ weights(24, 3), weights(3, 24) @ x, x @ weights(24), weights(5, 3) @ cube],
        "rows": [x @ x, jnp.outer(x, x[:2]), cube @ cube.mT, whole(x) @ whole(x)],
        "batches": [
            jnp.einsum("abc,dcba->da", cube, weights(5, 4, 3, 2)),
            lax.dot_general(weights(4, 5, 2, 6), cube, (((0,), (2,)), ((2,), (0,)))),
        ],
        "convolutions": [
            convolve(weights(2, 1, 2, 3)),
            convolve(weights(3, 2, 1, 4), feature_group_count=2),
            convolve(x.reshape(3, 2, 1, 4), feature_group_count=2),
            lax.conv(cube, weights(5, 3, 2), (1,), "SAME"),
            lax.conv_transpose(image, weights(2, 2, 2, 3), (2, 2), "VALID"),
            jnp.convolve(weights(9), x[:3]),
        ],
        "attention": jax.nn.dot_product_attention(cube, cube, cube, is_causal=True),
    }


def indexing(x):
    cube = x.reshape(2, 3, 4)
    tokens = whole(x[:6] * 3)  # some are negative, and some out of range
    return {
        "embedding": [jnp.asarray(weights(4, 3))[tokens], jnp.asarray(weights(4, 3))[tokens[0]]],
        "filled": [jnp.take(weights(3, 4), tokens, axis=1), jnp.take(cube, np.array([1, 7]), axis=2)],
        "own entries": [cube[:, tokens, tokens[::-1]], jnp.take_along_axis(cube, cube.argsort(1), 1)],
        "windows": [
            lax.dynamic_slice(cube, (0, tokens[0], tokens[1]), (2, 2, 2)),
            jax.vmap(lambda part, at: lax.dynamic_slice(part, (at, 1), (2, 2)))(cube, tokens[:2]),
            lax.dynamic_update_slice(weights(5, 6), cube[0], (tokens[0], tokens[1])),
        ],
        "updates": [
            cube.at[1, :, 2].set(5.0),
            cube.at[:, tokens].add(x[0]),
            x.at[tokens].max(1.0, mode="clip").at[tokens].multiply(2.0).at[tokens].subtract(x[:6]),
            jax.ops.segment_sum(x[:6], tokens, 3),
        ],
        "search": [jnp.searchsorted(np.linspace(-1, 1, 5), x), jnp.interp(x, np.arange(4.0) - 2, x[:4])],
    }


def control_flow(x):
    def recur(state, inputs):
        step, scale = inputs
        state = jnp.tanh(state @ weights(4, 4) + step * scale + x[0])
        return state, (state.sum(), scale)

    def halve(carry):
        return carry[0] + 1, carry[1] / 2

    sequence = x.reshape(6, 4), weights(6)
    return {
        "scan": [lax.scan(recur, jnp.zeros(4), sequence, reverse=reverse) for reverse in (False, True)],
        "no steps": lax.scan(lambda carry, _: (carry + 1, carry), x, length=0),
        "fori": lax.fori_loop(0, 3, lambda index, x: x.at[index + 1].add(jnp.sin(x[index])), x),
        "while": lax.while_loop(lambda carry: carry[0] < 3, halve, (0, x)),
        "cond": lax.cond(x[0] > 0, lambda: (jnp.sin(x), 1), lambda: (weights(24), 2)),
        "switch": lax.switch(whole(x[1] * 2), [jnp.sin, jnp.cos, jnp.abs], x),
        "constant branch": lax.cond(jnp.ones(()) > 0, jnp.sin, lax.lgamma, x),
        "calls": [jax.checkpoint(jnp.sin)(x), lax.stop_gradient(x), lax.map(jnp.sum, sequence[0])],
        "unused": (lax.lgamma(x), x)[1],
    }


def run(graph, outputs, values):
    """Runs a graph whose input is "x" in ONNX Runtime."""
    names = [graph.cast(output, np.float32) for output in outputs]
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, [None, *values.shape[1:]])
    body = graph.finish("test", [x], [helper.make_empty_tensor_value_info(name) for name in names])
    model = helper.make_model_gen_version(body, opset_imports=[helper.make_opsetid("", 19)])
    model = onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": values})


def exported(function, values):
    graph = Graph()
    [result] = run(graph, [translate(graph, function, Rows("x", values.shape[1:], values.dtype))], values)
    return result


def assert_same_as_jax(function, values, **tolerances):
    """Compares every array that a function of one row returns."""

    def joined(x):
        return jnp.concatenate([jnp.ravel(leaf).astype(jnp.float32) for leaf in jax.tree.leaves(function(x))])

    found = exported(joined, values)
    start = 0
    reference = jax.jit(jax.vmap(function), compiler_options={"xla_backend_optimization_level": 0})
    for path, expected in jax.tree.leaves_with_path(reference(values)):
        expected = np.asarray(expected, np.float32).reshape(len(values), expected.size // len(values))
        end = start + expected.shape[1]
        np.testing.assert_allclose(found[:, start:end], expected, err_msg=str(path), **tolerances)
        start = end
    assert end == found.shape[1]


def test_halves_round_as_the_function_asks():
    halves = np.float32([-2.5, -0.5, 0.5, 1.5, 2.5])
    assert exported(lax.round, halves).tolist() == [-3, -1, 1, 2, 3]
    assert exported(jnp.round, halves).tolist() == [-2, 0, 0, 2, 2]


def test_functions_with_jumps_equal_jax_at_and_beside_them():
    assert_same_as_jax(with_jumps, VALUES, rtol=0)


@pytest.mark.parametrize("function", [smooth, movements, reductions, products, indexing, control_flow])
def test_primitives_equal_jax(function):
    assert_same_as_jax(function, ROWS, rtol=2e-5, atol=1e-5)


def test_a_choice_that_a_later_one_makes_needless_is_left_out():
    first, second = np.arange(24) % 3 == 0, np.arange(24) < 12

    def guarded(x):
        others = jnp.where(~first, jnp.sin(jnp.where(~first, x, 0)), 0)
        return jnp.where(first, jnp.exp(jnp.where(first, x, 0)) + 1, others)

    graph = Graph()
    result = translate(graph, guarded, Rows("x", (24,), ROWS.dtype))
    assert sorted(node.op_type for node in graph.nodes_behind([result.name])) == [
        "Add",
        "Exp",
        "Sin",
        "Where",
    ]

    def needed(x):
        shared = jnp.cos(jnp.where(first, x, 2))
        return guarded(x), jnp.where(second, shared, x), jnp.where(first, shared, -shared), shared

    assert_same_as_jax(needed, ROWS, atol=1e-6)


@pytest.mark.parametrize("n_rows", [0, 1])
def test_the_number_of_rows_is_free(n_rows):
    def function(x):
        return jnp.append(jnp.convolve(x, weights(3)).reshape(2, -1).max(0), 1.0)

    expected = [[*np.convolve(x, weights(3)).reshape(2, -1).max(0), 1] for x in ROWS[:n_rows]]
    np.testing.assert_allclose(exported(function, ROWS[:n_rows]), np.reshape(expected, (-1, 14)), atol=1e-5)


@pytest.mark.parametrize(
    ("function", "what"),
    [
        (lambda x: lax.map(lax.digamma, x), '"digamma"'),
        (lambda x: abs(jnp.fft.rfft(x)), '"fft"'),
        (lambda x: abs(x.astype(jnp.complex64)), '"convert_element_type" for complex64'),
        (lambda x: lax.while_loop(lambda x: x[0] < 9, jnp.exp, x), 'a "while" loop whose length depends'),
    ],
    ids=range(4),
)
def test_an_operation_without_a_rule_is_named_with_its_line(function, what):
    with pytest.raises(sweep.InputError) as raised:
        exported(function, ROWS)
    assert f"no ONNX form of {what}" in str(raised.value)
    assert f'File "{__file__}", line {function.__code__.co_firstlineno}' in str(raised.value)


def test_the_nearest_probabilities_are_the_same_in_numpy_and_onnx():
    outputs = np.float32([[0.2, 0.5, 0.3], [0.1, 0.1, 0.1], [0.8, -0.5, 0.6], [-1, 3, 0]])
    expected = [[0.2, 0.5, 0.3], [1 / 3, 1 / 3, 1 / 3], [0.6, 0, 0.4], [0, 1, 0]]
    graph = Graph()
    traced = trace_numpy(graph, nearest_probabilities, "x", np.float32, width=3)
    np.testing.assert_allclose(nearest_probabilities(outputs), expected, atol=1e-6)
    np.testing.assert_allclose(run(graph, [traced], outputs)[0], expected, atol=1e-6)


@pytest.mark.parametrize("function", [np.exp, np.cumsum, lambda x: np.max(x, axis=0, keepdims=True)])
def test_a_numpy_operation_without_a_rule_is_refused(function):
    with pytest.raises(TypeError):
        trace_numpy(Graph(), function, "x", np.float32, width=3)
