"""Rewrites a function so that its arrays have their axes in the order that a layout asks for.

Processors run vectors along an array's last axis, so that order decides the speed. The function's arguments
and results stay as they are. A primitive without a rule gets its operands in their original order.
"""

import abc
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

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
    ProductDimensions,
    labelled,
)
from sweep.engine.layouts.subscripts import ELEMENTWISE, REDUCTIONS, VIEWS, result_shape
from sweep.engine.layouts.views import View


class Product(NamedTuple):
    """A float32 `dot_general`. Both factors are views with all axes of the result, then the summed ones."""

    left: View
    right: View
    shape: tuple[int, ...]  # the result's
    order: list[int]  # the memory order of the factors' axes, without those of length 1
    is_of_matrices: bool  # whether it sums over one axis of two factors that have two axes each


class Ordering(abc.ABC):
    """What a layout decides: the order of the dimensions, and how products are computed in it."""

    @abc.abstractmethod
    def order(self, products: list[ProductDimensions], results: list[Labelled]) -> list[Dimension]:
        """Lists dimensions, outermost first.

        Those that are not listed go before all of them. Of two mentions, the later counts.
        """

    @abc.abstractmethod
    def multiply(self, product: Product) -> View | None:
        """Computes a product, or returns None to leave it to XLA."""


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
        shape = result_shape(equation)
        [view] = _with_all_axes(equation, operands, labels)
        order = self._sorted(labels.dimensions, labels.dimensions)
        summed = tuple(place for place, axis in enumerate(order) if axis >= len(shape))
        kept = tuple(axis for axis in order if axis < len(shape))
        return View(bind(equation, [view.materialize(order)], axes=summed), kept, shape)

    def _product(self, equation: JaxprEqn, operands: list[View], labels: EquationLabels) -> View | list[View]:
        """Has the layout multiply, unless some numbers are not float32: XLA has its own ways to sum those."""
        variables: list[Any] = [*equation.invars, *equation.outvars]
        if any(variable.aval.dtype != np.float32 for variable in variables):
            return _unchanged(equation, operands)
        left, right = _with_all_axes(equation, operands, labels)
        (summed_axes, _), _ = equation.params["dimension_numbers"]
        is_of_matrices = len(summed_axes) == 1 and all(variable.aval.ndim == 2 for variable in variables)
        order = self._sorted(labels.dimensions, labels.dimensions)
        product = Product(left, right, result_shape(equation), order, is_of_matrices)
        return self._ordering.multiply(product) or _unchanged(equation, operands)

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
        """Puts axes in memory order."""

        def rank(axis: int) -> int:
            return self._ranks.get(dimensions[axis].root, -1) if axis in dimensions else -1

        return sorted(sorted(axes), key=rank)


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
    "dot_general": _Rewriter._product,
    "dynamic_slice": _Rewriter._dynamic_slice,
    "gather": _Rewriter._gather,
    "iota": _Rewriter._iota,
}
