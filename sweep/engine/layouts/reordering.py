"""Rewrites a function so that its arrays have their axes in the order that a layout asks for.

Processors run vectors along an array's last axis, so that order decides the speed. The function's arguments
and results stay as they are. A primitive without a rule gets its operands in their original order.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array, lax
from jax.extend.core import JaxprEqn

from sweep.engine.interpreter import bind, interpret, split_while_operands
from sweep.engine.layouts.dimensions import (
    Dimension,
    EquationLabels,
    Labelled,
    Labeller,
    Labels,
    LoopLabels,
    labelled,
)
from sweep.engine.layouts.ordering import Ordering, Product, Reduction
from sweep.engine.layouts.subscripts import (
    ALONG_AXES,
    ELEMENTWISE,
    REDUCTIONS,
    VIEWS,
    reshaped_groups,
    result_shape,
)
from sweep.engine.layouts.views import View


def reordered(function: Callable[..., Any], ordering: Ordering) -> Callable[..., Any]:
    """Returns a function with the same results, up to rounding."""

    def rewritten(*arguments: Any) -> Any:
        traced, result_shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)

        labeller = Labeller()
        results = interpret(traced, [Labelled.fresh(aval.shape) for aval in traced.in_avals], labeller)
        order = ordering.order(labeller.products, labelled(results, traced.jaxpr.outvars))
        ranks = {dimension.root: rank for rank, dimension in enumerate(order)}

        views = interpret(traced, jax.tree.leaves(arguments), _Rewriter(ordering, ranks, labeller.labels))
        arrays = [View.of(view).materialize() for view in views]
        return jax.tree.unflatten(jax.tree.structure(result_shapes), arrays)

    return rewritten


class _Rewriter:
    """A rule for the interpreter that works on views. It meets the equations as the labeller did."""

    def __init__(self, ordering: Ordering, ranks: dict[Dimension, int], labels: list[Labels]) -> None:
        self._ordering = ordering
        self._ranks = ranks
        self._labels = iter(labels)

    def __call__(self, equation: JaxprEqn, operands: list[Any]) -> View | list[View]:
        labels = next(self._labels)
        views = [View.of(operand) for operand in operands]
        if labels is None:
            return _unchanged(equation, views)
        if isinstance(labels, LoopLabels):
            return self._loop(equation, views, labels)
        return _RULES[equation.primitive.name](self, equation, views, labels)

    def _view(self, equation: JaxprEqn, operands: list[View], labels: EquationLabels) -> View:
        return operands[0].renamed(labels.subscripts[0], result_shape(equation))

    def _iota(self, equation: JaxprEqn, operands: list[View], labels: EquationLabels) -> View:
        shape = result_shape(equation)
        axis = equation.params["dimension"]
        return View(bind(equation, [], shape=(shape[axis],), dimension=0), (axis,), shape)

    def _elementwise(self, equation: JaxprEqn, operands: list[View], labels: EquationLabels) -> View:
        """Computes in memory order. The result stays broadcast along the axes that all operands are."""
        shape = result_shape(equation)
        views = [view.renamed(axes, shape) for view, axes in zip(operands, labels.subscripts, strict=True)]
        stored_axes = {axis for view in views for axis in view.axes}
        # Axes of length 1 stay. Without them more arrays have one shape, and XLA fuses too many to vectorise.
        unit_axes = {axis for axis, length in enumerate(shape) if length == 1}
        order = self._sorted(stored_axes | unit_axes, labels.dimensions)
        arrays = [
            view.materialize(order) if operand.shape else operand.array
            for operand, view in zip(operands, views, strict=True)
        ]
        return View(bind(equation, arrays), tuple(order), shape)

    def _reduction(self, equation: JaxprEqn, operands: list[View], labels: EquationLabels) -> View:
        reduction = Reduction(
            _with_all_axes(equation, operands, labels),
            result_shape(equation),
            self._sorted(labels.dimensions, labels.dimensions),
            reduce=lambda array, axes: bind(equation, [array], axes=axes),
            combine=REDUCTIONS[equation.primitive.name],
        )
        return self._ordering.reduce(reduction)

    def _product(self, equation: JaxprEqn, operands: list[View], labels: EquationLabels) -> View | list[View]:
        """Has the layout multiply, unless some numbers are not float32: XLA has its own ways to sum those."""
        variables: list[Any] = [*equation.invars, *equation.outvars]
        if any(variable.aval.dtype != np.float32 for variable in variables):
            return _unchanged(equation, operands)
        left, right = _with_all_axes(equation, operands, labels)
        shape = result_shape(equation)
        in_left, in_right = labels.subscripts
        # A residual layer's inputs and units are one dimension. Its gradient then lies as it is used.
        as_used = [*(labels.result.transposed_to or range(len(shape))), *range(len(shape), len(left.shape))]
        product = Product(
            left,
            right,
            shape,
            order=self._in_order([axis for axis in as_used if axis in labels.dimensions], labels.dimensions),
            left_axes=[axis for axis in range(len(shape)) if axis not in in_right],
            right_axes=[axis for axis in range(len(shape)) if axis not in in_left],
        )
        return self._ordering.multiply(product) or _unchanged(equation, operands)

    def _reshape(self, equation: JaxprEqn, operands: list[View], labels: EquationLabels) -> View:
        """Puts the axes that are merged or split together, in the place of their innermost one."""
        [operand] = operands
        shape = result_shape(equation)
        groups = {new[-1]: (old, new) for old, new in reshaped_groups(operand.shape, shape)}
        if all(len(old) == len(new) == 1 for old, new in groups.values()):
            return self._view(equation, operands, labels)
        in_order = [groups[axis] for axis in self._sorted(groups, labels.dimensions)]
        stored = [(old, new) for old, new in in_order if any(axis in operand.axes for axis in old)]
        array = operand.materialize([axis for old, _ in stored for axis in old])
        axes = tuple(axis for _, new in stored for axis in new)
        return View(lax.reshape(array, [shape[axis] for axis in axes]), axes, shape)

    def _along_axes(self, equation: JaxprEqn, operands: list[View], labels: EquationLabels) -> View:
        shape = result_shape(equation)
        order = self._sorted(range(len(shape)), labels.dimensions)
        name = ALONG_AXES[equation.primitive.name]
        value = equation.params[name]
        if name == "padding_config":
            value = tuple(value[axis] for axis in order)
        elif name == "dimensions":
            value = tuple(order.index(axis) for axis in value)
        else:
            value = order.index(value)
        arrays = [operand.materialize(order) if operand.shape else operand.array for operand in operands]
        return View(bind(equation, arrays, **{name: value}), tuple(order), shape, is_copy=name != "axis")

    def _slice(self, equation: JaxprEqn, operands: list[View], labels: EquationLabels) -> View:
        params = equation.params
        strides = params["strides"] or [1] * len(params["start_indices"])
        ranges = map(range, params["start_indices"], params["limit_indices"], strides, strict=True)
        return operands[0].sliced(dict(enumerate(ranges)))

    def _dynamic_update_slice(self, equation: JaxprEqn, operands: list[View], labels: EquationLabels) -> View:
        operand, update, *starts = operands
        order = self._sorted(range(len(operand.shape)), labels.dimensions)
        arrays = [
            operand.materialize(order),
            update.materialize(order),
            *(starts[axis].array for axis in order),
        ]
        return View(bind(equation, arrays), tuple(order), operand.shape)

    def _dynamic_slice(self, equation: JaxprEqn, operands: list[View], labels: EquationLabels) -> View:
        """Slices an operand in the order that it lies in, since it may be large."""
        operand, *starts = operands
        order = operand.memory_order
        shape = result_shape(equation)
        arrays = [operand.materialize(order), *(starts[axis].array for axis in order)]
        array = bind(equation, arrays, slice_sizes=tuple(shape[axis] for axis in order))
        return View(array, tuple(order), shape, is_copy=True)

    def _gather(self, equation: JaxprEqn, operands: list[View], labels: EquationLabels) -> View:
        """Gathers from an operand in the order that it lies in, since it may be large.

        The result has the axes of the slices together, and those of the indices before or after them.
        """
        operand, indices = operands
        operand_subscripts, index_subscripts = labels.subscripts
        order = operand.memory_order
        sliced = [axis for axis in (operand_subscripts[place] for place in order) if axis is not None]
        indexed = self._sorted((axis for axis in index_subscripts if axis is not None), labels.dimensions)
        is_indexed_last = self._sorted(indexed + sliced, labels.dimensions)[len(sliced) :] == indexed
        axes = sliced + indexed if is_indexed_last else indexed + sliced

        numbers = equation.params["dimension_numbers"]
        numbers = lax.GatherDimensionNumbers(
            offset_dims=tuple(axes.index(axis) for axis in sliced),
            collapsed_slice_dims=tuple(sorted(order.index(axis) for axis in numbers.collapsed_slice_dims)),
            start_index_map=tuple(order.index(axis) for axis in numbers.start_index_map),
        )
        index_order = [index_subscripts.index(axis) for axis in indexed] + [len(indices.shape) - 1]
        array = bind(
            equation,
            [operand.materialize(order), indices.materialize(index_order)],
            dimension_numbers=numbers,
            slice_sizes=tuple(equation.params["slice_sizes"][axis] for axis in order),
            indices_are_sorted=False,
        )
        return View(array, tuple(axes), result_shape(equation), is_copy=axes[-1:] == sliced[-1:])

    def _loop(self, equation: JaxprEqn, operands: list[View], labels: LoopLabels) -> list[View]:
        """Rewrites a loop's condition and body. Its carry is put in order once, before the first turn."""
        condition_constants, body_constants, initial = split_while_operands(equation, operands)
        orders = [
            self._sorted(range(len(view.shape)), label.dimensions)
            for view, label in zip(initial, labels.carry, strict=True)
        ]

        def to_arrays(views: list[Any]) -> list[Array]:
            return [View.of(view).materialize(order) for view, order in zip(views, orders, strict=True)]

        def to_views(arrays: list[Array]) -> list[View]:
            return [
                View(array, tuple(order), view.shape)
                for array, order, view in zip(arrays, orders, initial, strict=True)
            ]

        def goes_on(carry: list[Array]) -> Array:
            rewriter = _Rewriter(self._ordering, self._ranks, labels.condition)
            [result] = interpret(
                equation.params["cond_jaxpr"], condition_constants + to_views(carry), rewriter
            )
            return View.of(result).materialize()

        def turn(carry: list[Array]) -> list[Array]:
            rewriter = _Rewriter(self._ordering, self._ranks, labels.body)
            return to_arrays(
                interpret(equation.params["body_jaxpr"], body_constants + to_views(carry), rewriter)
            )

        return to_views(lax.while_loop(goes_on, turn, to_arrays(initial)))

    def _sorted(self, axes: Iterable[int], dimensions: dict[int, Dimension]) -> list[int]:
        """Puts axes in memory order. Those of one dimension go by their numbers."""
        return self._in_order(sorted(axes), dimensions)

    def _in_order(self, axes: list[int], dimensions: dict[int, Dimension]) -> list[int]:

        def rank(axis: int) -> int:
            return self._ranks.get(dimensions[axis].root, -1) if axis in dimensions else -1

        return sorted(axes, key=rank)


def _unchanged(equation: JaxprEqn, operands: Sequence[View]) -> View | list[View]:
    """Does an equation as it was traced."""
    return jax.tree.map(View.of, bind(equation, [operand.materialize() for operand in operands]))


def _with_all_axes(equation: JaxprEqn, operands: list[View], labels: EquationLabels) -> list[View]:
    """Broadcasts the operands of a sum or a product to the axes of the result and the summed ones."""
    lengths = dict(enumerate(result_shape(equation)))
    for operand, subscripts in zip(operands, labels.subscripts, strict=True):
        lengths |= {
            axis: length for axis, length in zip(subscripts, operand.shape, strict=True) if axis is not None
        }
    shape = tuple(lengths[axis] for axis in range(len(lengths)))
    return [operand.renamed(axes, shape) for operand, axes in zip(operands, labels.subscripts, strict=True)]


_RULES: dict[str, Callable[[_Rewriter, JaxprEqn, list[View], EquationLabels], View | list[View]]] = {
    **dict.fromkeys(VIEWS, _Rewriter._view),
    **dict.fromkeys(ELEMENTWISE, _Rewriter._elementwise),
    **dict.fromkeys(REDUCTIONS, _Rewriter._reduction),
    **dict.fromkeys(ALONG_AXES, _Rewriter._along_axes),
    "dot_general": _Rewriter._product,
    "dynamic_slice": _Rewriter._dynamic_slice,
    "dynamic_update_slice": _Rewriter._dynamic_update_slice,
    "gather": _Rewriter._gather,
    "iota": _Rewriter._iota,
    "reshape": _Rewriter._reshape,
    "slice": _Rewriter._slice,
}
