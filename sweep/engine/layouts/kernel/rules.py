"""What each of JAX's primitives becomes in a kernel: a C++ expression, or a rearrangement of registers."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jax.extend.core import JaxprEqn

from sweep.engine.layouts.kernel.code import Unsupported

if TYPE_CHECKING:
    from sweep.engine.layouts.kernel.threads import RegisterArray

# Primitives that C's math library has under the same name.
_MATH_FUNCTIONS = (
    *("sin", "cos", "tan", "asin", "acos", "atan"),
    *("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
    *("exp", "exp2", "expm1", "log", "log1p", "log2", "erf", "erfc"),
    *("sqrt", "rsqrt", "cbrt", "floor", "ceil"),
)
_OPERATORS = {"add": "+", "add_any": "+", "sub": "-", "mul": "*", "and": "&", "or": "|", "xor": "^"}
_OPERATORS |= {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}

# A C++ expression for each primitive, with a blank for each operand.
# prelude.h has the functions that C++ lacks.
_ELEMENTWISE = {
    **{name: name + "f({})" for name in _MATH_FUNCTIONS},
    **{name: f"{{}} {operator} {{}}" for name, operator in _OPERATORS.items()},
    "abs": "magnitude({})",
    "atan2": "atan2f({}, {})",
    "clamp": "minimum(maximum({1}, {0}), {2})",
    "convert_element_type": "{}",
    "div": "quotient({}, {})",
    "erf_inv": "erfinvf({})",
    "fma": "fmaf({}, {}, {})",
    "fmuladd": "{} * {} + {}",
    "is_finite": "fabsf({}) <= 3.402823466e38f",
    "logistic": "1.f / (1.f + expf(-{}))",
    "max": "maximum({}, {})",
    "min": "minimum({}, {})",
    "neg": "-{}",
    "nextafter": "nextafterf({}, {})",
    "not": "complement({})",
    "one_minus_square": "(1.f - {0}) * (1.f + {0})",
    "pow": "powf({}, {})",
    "rem": "modulo({}, {})",
    "shift_left": "unsigned({1}) < 32 ? unsigned({0}) << {1} : 0",
    "shift_right_arithmetic": "int({0}) >> minimum(unsigned({1}), 31u)",
    "shift_right_logical": "unsigned({1}) < 32 ? unsigned({0}) >> {1} : 0",
    "sign": "{0} > 0 ? 1 : {0} < 0 ? -1 : {0}",
    "square": "{0} * {0}",
}

# Conversions that saturate, as XLA's do. A plain cast's result is undefined out of range.
_FROM_FLOAT = {"int32": "__float2int_rz({})", "uint32": "__float2uint_rz({})"}

# For each reduction, the elementwise primitive that combines two terms.
REDUCTIONS = {
    "reduce_sum": "add",
    "reduce_prod": "mul",
    "reduce_max": "max",
    "reduce_min": "min",
    "reduce_and": "and",
    "reduce_or": "or",
}
CUMULATIVE = {"cumsum": "add", "cumprod": "mul", "cummax": "max", "cummin": "min"}
_COMBINING_SCATTERS = {f"scatter-{name}": name for name in ("add", "sub", "mul", "max", "min")}
SCATTERS = ("scatter", *_COMBINING_SCATTERS)
OVERWRITE = "{1}"  # the expression of a scatter that replaces entries

# What JAX does to an index before it gathers, in NumPy.
INDEX_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "lt": np.less,
    "mul": np.multiply,
    "select_n": lambda which, *cases: np.select(
        [which == index for index in range(len(cases))], cases, cases[0]
    ),
    "sub": np.subtract,
}

# Primitives without operands. A rule takes the result's shape and the equation's parameters.
CONSTANTS: dict[str, Callable[..., Any]] = {
    "empty": lambda shape, /, **_: np.zeros(shape),
    "empty2": lambda shape, /, **_: np.zeros(shape),
    "iota": lambda shape, /, dimension, **_: np.indices(shape)[dimension],
    "iota_2x32_shape": lambda shape, /, **_: [np.zeros(shape), np.arange(math.prod(shape)).reshape(shape)],
    "platform_index": lambda _, platforms: np.array(_branch_for_gpu(platforms)),
}


def elementwise_template(equation: JaxprEqn) -> str:
    """Returns the C++ expression of an elementwise equation, or raises `Unsupported`."""
    name = equation.primitive.name
    params = equation.params
    operands: list[Any] = equation.invars
    if name == "select_n":
        return select_template(len(operands) - 1)
    if name == "bitcast_convert_type":  # every type of number in a kernel has 32 bits
        return "as_float(as_word({}))" if params["new_dtype"].kind == "f" else "as_word({})"
    if name == "polynomial":  # of the first operand, with the lowest power's coefficient next
        highest, *lower = (f"{{{index}}}" for index in range(len(operands) - 1, 0, -1))
        return functools.reduce(lambda total, term: f"({total}) * {{0}} + {term}", lower, highest)
    if name == "integer_pow":
        exponent = params["y"]
        power = " * ".join(["{0}"] * abs(exponent)) or "1"
        return f"1.f / ({power})" if exponent < 0 else power
    if name == "convert_element_type" and operands[0].aval.dtype.kind == "f":
        return _FROM_FLOAT.get(params["new_dtype"].name, "{}")
    if name == "round":
        is_to_even = params["rounding_method"] == jax.lax.RoundingMethod.TO_NEAREST_EVEN
        return "rintf({})" if is_to_even else "roundf({})"
    if name not in _ELEMENTWISE:
        raise Unsupported(f'it has the operation "{name}"')
    return _ELEMENTWISE[name]


def _branch_for_gpu(platforms: Sequence[Sequence[str] | None]) -> int:
    """Picks a branch of `lax.platform_dependent`: that for CUDA, or else the default, which is the last."""
    for index, names in enumerate(platforms):
        if names is None or "cuda" in names:
            return index
    raise Unsupported("it has no code for CUDA")


def select_template(n_cases: int) -> str:
    """Returns the C++ expression that takes an index and some cases, and picks one."""
    if n_cases == 2:
        return "{0} ? {2} : {1}"
    return "".join(f"{{0}} == {case} ? {{{case + 1}}} : " for case in range(n_cases - 1)) + f"{{{n_cases}}}"


def combining_template(equation: JaxprEqn) -> str:
    """Returns the C++ expression with which a reduction, or the like, combines two terms."""
    combined_by = REDUCTIONS | CUMULATIVE | _COMBINING_SCATTERS
    return _ELEMENTWISE[combined_by[equation.primitive.name]]


def scatter_template(equation: JaxprEqn) -> str:
    """Returns the C++ expression with which a scatter combines an entry and its update."""
    if equation.primitive.name != "scatter":
        return combining_template(equation)
    update = equation.params["update_jaxpr"]
    if update is not None and list(update.outvars) != list(update.invars[1:]):
        raise Unsupported("it applies a function to scattered entries")
    return OVERWRITE


def _broadcast_in_dim(x: RegisterArray, shape: Any, broadcast_dimensions: Any, **_: Any) -> RegisterArray:
    new_axes = [axis for axis in range(len(shape)) if axis not in broadcast_dimensions]
    return np.broadcast_to(np.expand_dims(x, new_axes), shape)


def _reshape(x: RegisterArray, new_sizes: Any, dimensions: Any, **_: Any) -> RegisterArray:
    return x.transpose(dimensions or range(x.ndim)).reshape(new_sizes)


def _slice(x: RegisterArray, start_indices: Any, limit_indices: Any, strides: Any) -> RegisterArray:
    strides = strides or [1] * len(start_indices)
    return x[tuple(map(slice, start_indices, limit_indices, strides, strict=True))]


def _pad(x: RegisterArray, padding_value: RegisterArray, padding_config: Any) -> RegisterArray:
    for axis, (before, after, between) in enumerate(padding_config):
        positions = before + (between + 1) * np.arange(x.shape[axis])
        length = before + x.shape[axis] + between * max(x.shape[axis] - 1, 0) + after
        padded = np.full((length, *np.delete(x.shape, axis)), padding_value)
        is_kept = (positions >= 0) & (positions < length)  # negative padding crops
        padded[positions[is_kept]] = np.moveaxis(x, axis, 0)[is_kept]
        x = np.moveaxis(padded, 0, axis)
    return x


_IDENTITIES = ("copy", "device_put", "name", "optimization_barrier", "stage", "stop_gradient")

# Primitives that only move entries, and so need no code. A rule takes an equation's operands and parameters.
MOVEMENTS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(_IDENTITIES, lambda *operands, **_: list(operands)),
    "broadcast_in_dim": _broadcast_in_dim,
    "concatenate": lambda *operands, dimension: np.concatenate(operands, dimension),
    "pad": _pad,
    "reshape": _reshape,
    "rev": lambda x, dimensions: np.flip(x, dimensions),
    "slice": _slice,
    "split": lambda x, sizes, axis: np.split(x, np.cumsum(sizes)[:-1], axis),
    "squeeze": lambda x, dimensions: x.squeeze(dimensions),
    "stack": lambda *operands, axis: np.stack(operands, axis),
    "transpose": lambda x, permutation: x.transpose(permutation),
    "unstack": lambda x, axis: list(np.moveaxis(x, axis, 0)),
}
