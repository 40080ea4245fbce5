"""Functions traced into ONNX nodes, compared with their source at the values where the two can differ."""

import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
from jax import lax
from onnx import TensorProto, helper

from sweep.predict.onnx_graph import Graph
from sweep.predict.onnx_numpy import trace_numpy
from sweep.predict.probabilities import nearest_probabilities

HALVES = np.arange(-4, 4.5, 0.5, dtype=np.float32)
NEAR_HALVES = [np.nextafter(HALVES[HALVES != 0], np.float32(side)) for side in (-9, 9)]
VALUES = np.concatenate([HALVES, *NEAR_HALVES, [2**23 - 1.5, 2**23 + 1, -(2**23) - 1]], dtype=np.float32)

EXACT = {
    "lax.round": lax.round,
    "jnp.round": jnp.round,
    "floor": jnp.floor,
    "ceil": jnp.ceil,
    "trunc": jnp.trunc,
    "sign": jnp.sign,
    "fmod": lambda x: jnp.fmod(x, -1.5),
    "mod": lambda x: x % 2,
    "floor_divide": lambda x: x // 2,
    "clamp": lambda x: lax.clamp(-1.0, x, 2.0),
    "to integer": lambda x: x.astype(jnp.int32).astype(jnp.float32),
    "integer division": lambda x: lax.div(x.astype(jnp.int32), -2).astype(jnp.float32),
    "integer remainder": lambda x: lax.rem(x.astype(jnp.int32), -2).astype(jnp.float32),
}


def exported(function, values):
    graph = Graph()
    return run(graph, graph.trace_elementwise(function, "x"), values)


def run(graph, output, values):
    graph.add("Identity", output, name="y")
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [None] * values.ndim) for name in "xy")
    body = helper.make_graph(graph.nodes, "activation", [x], [y], graph.constants)
    model = helper.make_model_gen_version(body, opset_imports=[helper.make_opsetid("", 19)])
    [result] = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": values})
    return result


def test_halves_round_as_the_function_asks():
    halves = np.float32([-2.5, -0.5, 0.5, 1.5, 2.5])
    assert exported(lax.round, halves).tolist() == [-3, -1, 1, 2, 3]
    assert exported(jnp.round, halves).tolist() == [-2, 0, 0, 2, 2]


@pytest.mark.parametrize("name", EXACT)
def test_a_function_with_jumps_equals_jax_at_and_beside_them(name):
    np.testing.assert_array_equal(exported(EXACT[name], VALUES), EXACT[name](jnp.asarray(VALUES)))


def test_the_nearest_probabilities_are_the_same_in_numpy_and_onnx():
    outputs = np.float32([[0.2, 0.5, 0.3], [0.1, 0.1, 0.1], [0.8, -0.5, 0.6], [-1, 3, 0]])
    expected = [[0.2, 0.5, 0.3], [1 / 3, 1 / 3, 1 / 3], [0.6, 0, 0.4], [0, 1, 0]]
    graph = Graph()
    traced = trace_numpy(graph, nearest_probabilities, "x", np.float32, width=3)
    np.testing.assert_allclose(nearest_probabilities(outputs), expected, atol=1e-6)
    np.testing.assert_allclose(run(graph, traced, outputs), expected, atol=1e-6)


@pytest.mark.parametrize("function", [np.exp, np.cumsum, lambda x: np.max(x, axis=0, keepdims=True)])
def test_a_numpy_operation_without_a_rule_is_refused(function):
    with pytest.raises(TypeError):
        trace_numpy(Graph(), function, "x", np.float32, width=3)
