"""Rules for the primitives that act on each entry alone."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sweep.predict.onnx_graph import Rows
from sweep.predict.onnx_rules.masks import add_elementwise
from sweep.predict.onnx_rules.operation import Operation, Rule, Value, formula

# The primitives whose ONNX operator has the same name, capitalised.
_SAME_NAME = """
    abs acos acosh add asin asinh atan atanh ceil cos cosh erf exp floor log max min mul neg sign sin sinh
    sqrt sub tan tanh
"""
# Every primitive that is one ONNX operator on numbers.
_OPERATORS = {
    **{name: name.capitalize() for name in _SAME_NAME.split()},
    **{name: f"Bitwise{name.capitalize()}" for name in ("and", "not", "or", "xor")},
    **dict.fromkeys(["eq", "eq_to"], "Equal"),
    **dict.fromkeys(["lt", "lt_to"], "Less"),
    **dict.fromkeys(["le", "le_to"], "LessOrEqual"),
    "gt": "Greater",
    "ge": "GreaterOrEqual",
    "add_any": "Add",
    "logistic": "Sigmoid",
}
# Those that are another one on booleans.
_LOGICAL_OPERATORS = {"and": "And", "min": "And", "or": "Or", "max": "Or", "not": "Not", "xor": "Xor"}


def _one_operator(op: Operation, *operands: Value) -> Value:
    name = op.equation.primitive.name
    if operands[0].dtype != bool:
        if op.dtype != bool:  # a product may have a wider type than its factors
            operands = tuple(_as_type(op, operand, op.dtype) for operand in operands)
        return add_elementwise(op, _OPERATORS[name], *operands)
    if name in _LOGICAL_OPERATORS:
        return add_elementwise(op, _LOGICAL_OPERATORS[name], *operands)
    return _one_operator(op, *(_as_type(op, operand, np.int32) for operand in operands))


def _as_type(op: Operation, x: Value, dtype: Any) -> Value:
    if x.dtype == dtype:
        return x
    return Rows(op.graph.cast(x, dtype), x.shape, np.dtype(dtype)) if isinstance(x, Rows) else x.astype(dtype)


def _convert(op: Operation, x: Rows) -> Value:
    """Changes the type. As in XLA, an integer type takes NaN as 0, and clips what is out of range."""
    if x.dtype.kind != "f" or op.dtype.kind not in "iu":
        return _as_type(op, x, op.dtype)
    add = op.graph.add
    limits = np.iinfo(op.dtype)
    number = op.graph.cast(add("Where", add("IsNaN", x), x.dtype.type(0), x), np.float64)
    return op.graph.cast(add("Clip", number, np.float64(limits.min), np.float64(limits.max)), op.dtype)


def _select(op: Operation, which: Value, *cases: Value) -> Value:
    if which.dtype != bool:
        return op.call(_select_by_index, which, *cases)
    if len(cases) == 1:
        return cases[0]
    if op.dtype == bool:  # ONNX Runtime selects only numbers
        return op.call(lambda which, no, yes: (which & yes) | (~which & no), which, *cases)
    if not isinstance(which, Rows) and which.all() == which.any():
        return cases[int(which.all())]
    return add_elementwise(op, "Where", which, cases[1], cases[0])


def _select_by_index(index: Array, result: Array, *others: Array) -> Array:
    for number, case in enumerate(others, start=1):
        result = lax.select(index >= number, case, result)
    return result


def _divide(op: Operation, x: Value, y: Value) -> Value:
    """Gives the quotient or the remainder. An integer division by 0 would stop ONNX Runtime, but not XLA."""
    add = functools.partial(add_elementwise, op)
    is_quotient = op.equation.primitive.name == "div"
    divide = functools.partial(add, "Div") if is_quotient else functools.partial(add, "Mod", fmod=1)
    may_divide_by_zero = op.dtype.kind != "f" and (isinstance(y, Rows) or not y.all())
    if not may_divide_by_zero:
        return divide(x, y)
    result = divide(x, op.call(lambda y: jnp.where(y == 0, 1, y), y))
    by_zero = ~np.zeros((), op.dtype) if is_quotient else x
    return op.call(lambda y, by_zero, result: jnp.where(y == 0, by_zero, result), y, by_zero, result)


def _power(op: Operation, x: Value, y: Value) -> Rows:
    return add_elementwise(op, "Pow", x, _as_type(op, y, op.dtype))


def _integer_power(x: Array, exponent: int) -> Array:
    if exponent < 0:
        return 1 / _integer_power(x, -exponent)
    if exponent <= 1:
        return x if exponent else jnp.ones_like(x)
    even_part = _integer_power(x * x, exponent // 2)
    return even_part * x if exponent % 2 else even_part


def _round(op: Operation, x: Rows) -> Value:
    """Rounds to a whole number. ONNX's `Round` sends halves to the even one, as `jnp.round` does."""
    if op.params["rounding_method"] == lax.RoundingMethod.TO_NEAREST_EVEN:
        return add_elementwise(op, "Round", x)
    return op.call(_round_away_from_zero, x)


def _round_away_from_zero(x: Array) -> Array:
    """Moves only exact halves: floor(|x| + 0.5) would also round up the float just below 0.5."""
    to_even = jnp.round(x)
    signed_half = jnp.sign(x) * 0.5
    return jnp.where(x - to_even == signed_half, x + signed_half, to_even)


def _expm1(x: Array) -> Array:
    """Computes eˣ - 1 without losing its digits near 0."""
    return jnp.tanh(x / 2) * (jnp.exp(x) + 1)


def _log1p(x: Array) -> Array:
    """Computes log(1 + x), and makes up for what the sum has lost to rounding."""
    total = 1 + x
    lost = x - (total - 1)
    return jnp.log(total) + jnp.where(abs(x) < 0.5, lost / total, 0)


def _atan2(y: Array, x: Array) -> Array:
    half_turn = jnp.where(is_negative(y), -math.pi, math.pi)
    return jnp.atan(jnp.where(y == 0, 0, y / x)) + jnp.where(is_negative(x), half_turn, 0)


def is_negative(x: Array) -> Array:
    """Tells whether the sign bit is set, as it is in -0."""
    return (x < 0) | (1 / x < 0)


def _polynomial(x: Array, *coefficients: Array) -> Array:
    """Evaluates a polynomial, given its lowest power first."""
    shape = jnp.broadcast_shapes(x.shape, *map(jnp.shape, coefficients))
    total = functools.reduce(lambda total, coefficient: total * x + coefficient, reversed(coefficients))
    return jnp.broadcast_to(total, shape)


def _sinpi(x: Array) -> Array:
    return jnp.sin(math.pi * (x - 2 * jnp.round(x / 2)))


def _cospi(x: Array) -> Array:
    return jnp.cos(math.pi * (x - 2 * jnp.round(x / 2)))


# The primitives that are a formula in others.
_FORMULAS: dict[str, Any] = {
    "acospi": lambda x: jnp.acos(x) / math.pi,
    "asinpi": lambda x: jnp.asin(x) / math.pi,
    "atan2": _atan2,
    "atan2pi": lambda y, x: _atan2(y, x) / math.pi,
    "atanpi": lambda x: jnp.atan(x) / math.pi,
    "cbrt": lambda x: jnp.sign(x) * abs(x) ** (1 / 3),
    "clamp": lambda low, x, high: jnp.minimum(jnp.maximum(x, low), high),
    "cospi": _cospi,
    "erfc": lambda x: 1 - jax.scipy.special.erf(x),
    "exp2": lambda x: 2.0**x,
    "exp2m1": lambda x: _expm1(x * math.log(2)),
    "expm1": _expm1,
    "fma": lambda a, b, c: a * b + c,
    "fmuladd": lambda a, b, c: a * b + c,
    "is_finite": lambda x: abs(x) < math.inf,
    "log1p": _log1p,
    "log2": lambda x: jnp.log(x) / math.log(2),
    "log2p1": lambda x: _log1p(x) / math.log(2),
    "ne": lambda x, y: ~(x == y),
    "one_minus_square": lambda x: (1 + x) * (1 - x),
    "polynomial": _polynomial,
    "rsqrt": lambda x: 1 / jnp.sqrt(x),
    "sinpi": _sinpi,
    "square": lambda x: x * x,
    "tanpi": lambda x: _sinpi(x) / _cospi(x),
}

RULES: dict[str, Rule] = {
    **dict.fromkeys(_OPERATORS, _one_operator),
    **{name: formula(function) for name, function in _FORMULAS.items()},
    "convert_element_type": _convert,
    "div": _divide,
    "integer_pow": formula(_integer_power, "y"),
    "pow": _power,
    "rem": _divide,
    "round": _round,
    "select_n": _select,
}
