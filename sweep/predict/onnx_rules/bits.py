"""Rules for the primitives that work on a number's bits, as `copysign` does. They use 64-bit arithmetic."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sweep.predict.onnx_rules.elementwise import is_negative
from sweep.predict.onnx_rules.operation import NoOnnxForm, Operation, Rule, Value

# The bits of a float32, read as a whole number.
_SIGN = 2**31
_EXPONENT_STEP = 2**23
_INFINITY = 255 * _EXPONENT_STEP
_NAN = _INFINITY + _EXPONENT_STEP // 2


def _in_64_bits(function: Callable[..., Array], op: Operation, *operands: Value) -> Value:
    """Translates a function that widens 32-bit operands, and narrows its result again."""
    name = op.equation.primitive.name
    for dtype in (operands[0].dtype, op.dtype):
        if dtype.itemsize != 4:
            raise NoOnnxForm(f'"{name}" for {dtype}')
    with jax.enable_x64(True):
        return op.call(lambda *arrays: function(*arrays).astype(op.dtype), *operands)


def _unsigned(x: Array) -> Array:
    return x.astype(np.uint32).astype(np.int64)


def _power_of_two(n_bits: Array) -> Array:
    return jnp.round(2.0 ** jnp.minimum(_unsigned(n_bits), 32).astype(np.float64)).astype(np.int64)


def _bitcast(op: Operation, x: Value) -> Value:
    if op.dtype.kind == "f":
        return x if x.dtype == op.dtype else _in_64_bits(_float_of_bits, op, x)
    return _in_64_bits(_bits_of_float if x.dtype.kind == "f" else _unsigned, op, x)


def _bits_of_float(x: Array) -> Array:
    magnitude = jnp.minimum(abs(x.astype(np.float64)), 2.0**128)  # which has the bits of infinity
    # At a power of two the logarithm may fall just short, but both exponents give the same bits there.
    exponent = jnp.maximum(jnp.floor(jnp.log(magnitude) / math.log(2)), -126)
    bits = jnp.round((exponent + 126 + magnitude / 2.0**exponent) * _EXPONENT_STEP)
    return jnp.where(jnp.isnan(x), _NAN, bits - is_negative(x) * float(_SIGN)).astype(np.int32)


def _float_of_bits(x: Array) -> Array:
    bits = (_unsigned(x) % _SIGN).astype(np.float64)
    exponent = jnp.maximum(jnp.floor(bits / _EXPONENT_STEP), 1) - 127
    magnitude = (bits / _EXPONENT_STEP - exponent - 126) * 2.0**exponent
    sign = jnp.where(_unsigned(x) < _SIGN, 1.0, -1.0)
    return jnp.where(bits > _INFINITY, np.nan, magnitude) * sign


_SHIFTS: dict[str, Any] = {
    "shift_left": lambda x, n_bits: _unsigned(x) * _power_of_two(n_bits),
    "shift_right_arithmetic": lambda x, n_bits: x.astype(np.int32).astype(np.int64) // _power_of_two(n_bits),
    "shift_right_logical": lambda x, n_bits: _unsigned(x) // _power_of_two(n_bits),
}

RULES: dict[str, Rule] = {name: functools.partial(_in_64_bits, shift) for name, shift in _SHIFTS.items()}
RULES["bitcast_convert_type"] = _bitcast
