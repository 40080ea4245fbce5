"""Which axis of its result each axis of a primitive's operands becomes, as in `einsum`'s subscripts.

The result's axes are 0, 1, and so on. Axes that are summed over get the numbers after those.
So a matrix product has `[(0, 2), (2, 1)]`. None marks an axis that is not carried over.
"""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn

from sweep.engine.interpreter import shape_of

Subscripts = list[tuple[int | None, ...]]  # a tuple for each operand

ELEMENTWISE = frozenset(
    """
    abs acos acosh acospi add add_any and asin asinh asinpi atan atan2 atan2pi atanh atanpi bessel_i0e
    bessel_i1e bitcast_convert_type cbrt ceil clamp clz convert_element_type copy cos cosh cospi digamma div
    eq eq_to erf erf_inv erfc exp exp2 exp2m1 expm1 floor fma fmuladd ge gt integer_pow is_finite le le_to
    lgamma log log1p log2 log2p1 logistic lt lt_to max min mul mulhi name ne neg nextafter not
    one_minus_square or polynomial population_count pow reduce_precision rem round rsqrt select_n shift_left
    shift_right_arithmetic shift_right_logical sign sin sinh sinpi sqrt square stage stop_gradient sub tan
    tanh tanpi xor
    """.split()  # noqa: SIM905
)
REDUCTIONS: dict[str, Callable[[Any, Any], Any]] = {  # each with the function that it applies
    "reduce_and": lax.bitwise_and,
    "reduce_max": lax.max,
    "reduce_min": lax.min,
    "reduce_or": lax.bitwise_or,
    "reduce_prod": lax.mul,
    "reduce_sum": lax.add,
}
VIEWS = frozenset({"broadcast_in_dim", "squeeze", "transpose"})  # these compute nothing
# These keep every axis, and work along some. Each has the parameter that says which.
ALONG_AXES = {
    "concatenate": "dimension",
    "pad": "padding_config",
    "rev": "dimensions",
    **dict.fromkeys(["cumlogsumexp", "cummax", "cummin", "cumprod", "cumsum"], "axis"),
}


def subscripts_of(equation: JaxprEqn) -> Subscripts | None:
    """Returns None for a primitive without a rule, and for a use of one that its rule does not cover."""
    rule = _RULES.get(equation.primitive.name)
    shapes = [shape_of(variable) for variable in equation.invars]
    if rule is None or any(0 in shape for shape in [*shapes, result_shape(equation)]):
        return None
    result: Any = equation.outvars[0].aval
    if equation.primitive.name == "concatenate" and result.dtype in (np.int32, np.uint32):
        return None  # these are indices, which a gather reads as they lie
    return rule(shapes, result_shape(equation), equation.params)


def result_shape(equation: JaxprEqn) -> tuple[int, ...]:
    return shape_of(equation.outvars[0])


def long_axes(shape: tuple[int, ...]) -> list[int]:
    """Returns the axes whose place in memory matters: all but those of length 1."""
    return [axis for axis, length in enumerate(shape) if length != 1]


def size_of(shape: tuple[int, ...], axes: Iterable[int]) -> int:
    return math.prod(shape[axis] for axis in axes)


type _Shape = tuple[int, ...]


def _same_axes(shapes: list[_Shape], result: _Shape, params: dict[str, Any]) -> Subscripts:
    return [tuple(range(len(shape))) for shape in shapes]


def _bitcast(shapes: list[_Shape], result: _Shape, params: dict[str, Any]) -> Subscripts | None:
    """Covers types of one size. Between others, an axis comes or goes."""
    return _same_axes(shapes, result, params) if shapes == [result] else None


def _broadcast(shapes: list[_Shape], result: _Shape, params: dict[str, Any]) -> Subscripts:
    return [tuple(params["broadcast_dimensions"])]


def _transpose(shapes: list[_Shape], result: _Shape, params: dict[str, Any]) -> Subscripts:
    return [tuple(params["permutation"].index(axis) for axis in range(len(result)))]


def reshaped_groups(shape: _Shape, result: _Shape) -> list[tuple[list[int], list[int]]]:
    """Pairs the shortest runs of long axes that hold the same entries before and after a reshape."""
    old_axes, new_axes = long_axes(shape), long_axes(result)
    groups = []
    while old_axes:
        old, new = [old_axes.pop(0)], [new_axes.pop(0)]
        while size_of(shape, old) != size_of(result, new):
            if size_of(shape, old) < size_of(result, new):
                old.append(old_axes.pop(0))
            else:
                new.append(new_axes.pop(0))
        groups.append((old, new))
    return groups


def _reshape(shapes: list[_Shape], result: _Shape, params: dict[str, Any]) -> Subscripts:
    """Carries over the innermost of the axes that are merged or split."""
    [shape] = shapes
    new_axes = {old[-1]: new[-1] for old, new in reshaped_groups(shape, result)}
    return [tuple(new_axes.get(axis) for axis in range(len(shape)))]


def _plain_reshape(shapes: list[_Shape], result: _Shape, params: dict[str, Any]) -> Subscripts | None:
    transposes_first = params["dimensions"] is not None
    return None if transposes_first else _reshape(shapes, result, params)


def _reduction(shapes: list[_Shape], result: _Shape, params: dict[str, Any]) -> Subscripts:
    axes = range(len(shapes[0]))
    kept_first = sorted(axes, key=lambda axis: axis in params["axes"])
    return [tuple(kept_first.index(axis) for axis in axes)]


def _product(shapes: list[_Shape], result: _Shape, params: dict[str, Any]) -> Subscripts:
    """Covers any product. The result has the batch axes, the left factor's others, and the right one's."""
    summed, batch = params["dimension_numbers"]
    free_axes = iter(range(len(batch[0]), len(result)))
    subscripts: Subscripts = []
    for side, shape in enumerate(shapes):
        by_axis = {axis: index for index, axis in enumerate(batch[side])}
        by_axis |= {axis: len(result) + index for index, axis in enumerate(summed[side])}
        for axis in range(len(shape)):
            if axis not in by_axis:
                by_axis[axis] = next(free_axes)
        subscripts.append(tuple(by_axis[axis] for axis in range(len(shape))))
    return subscripts


def _gather(shapes: list[_Shape], result: _Shape, params: dict[str, Any]) -> Subscripts | None:
    """Covers a gather in which all indices read the same operand."""
    numbers = params["dimension_numbers"]
    if numbers.operand_batching_dims:
        return None
    operand_axes = range(len(shapes[0]))
    sliced_axes = [axis for axis in operand_axes if axis not in numbers.collapsed_slice_dims]
    offset_axes = dict(zip(sliced_axes, numbers.offset_dims, strict=True))
    batch_axes = [axis for axis in range(len(result)) if axis not in numbers.offset_dims]
    return [tuple(offset_axes.get(axis) for axis in operand_axes), (*batch_axes, None)]


_RULES: dict[str, Callable[[list[_Shape], _Shape, dict[str, Any]], Subscripts | None]] = {
    **dict.fromkeys(ELEMENTWISE, _same_axes),
    **dict.fromkeys(ALONG_AXES, _same_axes),
    **dict.fromkeys(REDUCTIONS, _reduction),
    "bitcast_convert_type": _bitcast,
    "broadcast_in_dim": _broadcast,
    "dot_general": _product,
    "dynamic_slice": _same_axes,
    "dynamic_update_slice": _same_axes,
    "gather": _gather,
    "iota": _same_axes,
    "reshape": _plain_reshape,
    "slice": _same_axes,
    "squeeze": _reshape,
    "transpose": _transpose,
}
