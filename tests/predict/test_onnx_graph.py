"""Activations as ONNX nodes, compared with JAX at the values where two definitions can differ."""

import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
from jax import lax
from onnx import TensorProto, helper

from sweep.predict.onnx_graph import Graph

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
    graph("Identity", graph.elementwise(function, "x"), name="y")
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [None]) for name in "xy")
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
