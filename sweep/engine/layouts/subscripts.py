"""Which axis of its result each axis of a primitive's operands becomes, as in `einsum`'s subscripts.

The result's axes are 0, 1, and so on. Axes that are summed over get the numbers after those.
So a matrix product has `[(0, 2), (2, 1)]`. None marks an axis that is not carried over.
"""

from collections.abc import Callable
from typing import Any

from jax.extend.core import JaxprEqn

Subscripts = list[tuple[int | None, ...]]  # a tuple for each operand

ELEMENTWISE = frozenset(
    """
    abs acos acosh add add_any and asin asinh atan atan2 atanh bessel_i0e bessel_i1e cbrt ceil clamp
    convert_element_type copy cos cosh digamma div eq erf erf_inv erfc exp exp2 expm1 floor ge gt integer_pow
    is_finite le lgamma log log1p logistic lt max min mul ne neg nextafter not one_minus_square or pow
    reduce_precision rem round rsqrt select_n shift_left shift_right_arithmetic shift_right_logical sign sin
    sinh sqrt square stop_gradient sub tan tanh xor
    """.split()  # noqa: SIM905
)
REDUCTIONS = frozenset({"reduce_and", "reduce_max", "reduce_min", "reduce_or", "reduce_prod", "reduce_sum"})
VIEWS = frozenset({"broadcast_in_dim", "reshape", "squeeze", "transpose"})  # these compute nothing


def subscripts_of(equation: JaxprEqn) -> Subscripts | None:
    """Returns None for a primitive without a rule, and for a use of one that its rule does not cover."""
    rule = _RULES.get(equation.primitive.name)
    if rule is None:
        return None
    shapes = [variable.aval.shape for variable in equation.invars]  # type: ignore[attr-defined]
    return rule(shapes, result_shape(equation), equation.params)


def result_shape(equation: JaxprEqn) -> tuple[int, ...]:
    return equation.outvars[0].aval.shape  # type: ignore[attr-defined]


def long_axes(shape: tuple[int, ...]) -> list[int]:
    """Returns the axes whose place in memory matters: all but those of length 1."""
    return [axis for axis, length in enumerate(shape) if length != 1]


type _Shape = tuple[int, ...]


def _same_axes(shapes: list[_Shape], result: _Shape, params: dict[str, Any]) -> Subscripts:
    return [tuple(range(len(shape))) for shape in shapes]


def _broadcast(shapes: list[_Shape], result: _Shape, params: dict[str, Any]) -> Subscripts:
    return [tuple(params["broadcast_dimensions"])]


def _transpose(shapes: list[_Shape], result: _Shape, params: dict[str, Any]) -> Subscripts:
    return [tuple(params["permutation"].index(axis) for axis in range(len(result)))]


def _reshape(shapes: list[_Shape], result: _Shape, params: dict[str, Any]) -> Subscripts | None:
    """Covers a reshape that only adds or removes axes of length 1."""
    [shape] = shapes
    if _long_lengths(shape) != _long_lengths(result):
        return None
    new_axes = dict(zip(long_axes(shape), long_axes(result), strict=True))
    return [tuple(new_axes.get(axis) for axis in range(len(shape)))]


def _long_lengths(shape: _Shape) -> list[int]:
    return [length for length in shape if length != 1]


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
    **dict.fromkeys(REDUCTIONS, _reduction),
    "broadcast_in_dim": _broadcast,
    "dot_general": _product,
    "dynamic_slice": _same_axes,
    "gather": _gather,
    "iota": _same_axes,
    "reshape": _plain_reshape,
    "squeeze": _reshape,
    "transpose": _transpose,
}
