"""Finds out which axes of a jaxpr's arrays are the same dimension: the rows, a layer's units, or the runs.

A layout puts the dimensions in an order, and that fixes the order of every array's axes in memory.
Only speed depends on what is found here.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from jax.extend.core import JaxprEqn

from sweep.engine.interpreter import interpret, split_while_operands
from sweep.engine.layouts.subscripts import Subscripts, long_axes, result_shape, subscripts_of


class Dimension:
    """A set of axes that belong together, as a node of a union-find forest."""

    def __init__(self) -> None:
        self._parent = self

    @property
    def root(self) -> Dimension:
        """The node that stands for the whole set."""
        node = self
        while node._parent is not node:
            node._parent = node._parent._parent
            node = node._parent
        return node

    def merge(self, other: Dimension) -> None:
        other.root._parent = self.root


@dataclass(frozen=True)
class Labelled:
    """Stands for an array. An axis of length 1 has no dimension."""

    dimensions: dict[int, Dimension]  # by axis
    last: Dimension | None  # that of the last axis
    transposed_to: list[int] = field(default_factory=list)  # the order of its axes in its last transposition

    @classmethod
    def fresh(cls, shape: tuple[int, ...]) -> Labelled:
        dimensions = {axis: Dimension() for axis in long_axes(shape)}
        return cls(dimensions, dimensions.get(len(shape) - 1))


class ProductDimensions(NamedTuple):
    left: list[Dimension]  # those of the left factor that are not summed
    summed: list[Dimension]
    right: list[Dimension]  # those that only the right factor has


class EquationLabels(NamedTuple):
    subscripts: Subscripts
    dimensions: dict[int, Dimension]  # by subscript
    result: Labelled


class LoopLabels(NamedTuple):
    carry: list[Labelled]
    condition: list[Labels]
    body: list[Labels]


Labels = EquationLabels | LoopLabels | None  # None for an equation without a rule


@dataclass
class Labeller:
    """A rule for the interpreter that labels the equations, in the order in which they are visited."""

    products: list[ProductDimensions] = field(default_factory=list)
    labels: list[Labels] = field(default_factory=list)

    def __call__(self, equation: JaxprEqn, operands: list[Any]) -> list[Labelled]:
        operands = labelled(operands, equation.invars)
        if equation.primitive.name == "while" and _has_scalar_condition(equation):
            return self._label_loop(equation, operands)
        subscripts = subscripts_of(equation)
        if subscripts is None:
            self.labels.append(None)
            return labelled([None] * len(equation.outvars), equation.outvars)

        result = Labelled.fresh(result_shape(equation))
        n_axes = len(result_shape(equation))
        dimensions = dict(result.dimensions)
        for operand, own_subscripts in zip(operands, subscripts, strict=True):
            for axis, dimension in operand.dimensions.items():
                subscript = own_subscripts[axis]
                if subscript is None:
                    continue
                is_summed = subscript >= n_axes
                if is_summed or subscript in dimensions:  # a slice may have left only one entry of the axis
                    dimensions.setdefault(subscript, dimension).merge(dimension)
        self.labels.append(EquationLabels(subscripts, dimensions, result))
        if equation.primitive.name == "transpose":
            operands[0].transposed_to[:] = equation.params["permutation"]
        if equation.primitive.name == "dot_general":
            self.products.append(_product_dimensions(subscripts[0], n_axes, dimensions))
        return [result]

    def _label_loop(self, equation: JaxprEqn, operands: list[Labelled]) -> list[Labelled]:
        condition_constants, body_constants, carry = split_while_operands(equation, operands)
        condition, body = Labeller(self.products), Labeller(self.products)
        interpret(equation.params["cond_jaxpr"], condition_constants + carry, condition)
        results = interpret(equation.params["body_jaxpr"], body_constants + carry, body)
        for before, after in zip(carry, labelled(results, equation.outvars), strict=True):
            for axis, dimension in before.dimensions.items():
                dimension.merge(after.dimensions[axis])
        self.labels.append(LoopLabels(carry, condition.labels, body.labels))
        return carry


def labelled(values: Sequence[Any], variables: Sequence[Any]) -> list[Labelled]:
    """Gives new dimensions to the values that have none yet, such as constants."""
    return [
        value if isinstance(value, Labelled) else Labelled.fresh(variable.aval.shape)
        for value, variable in zip(values, variables, strict=True)
    ]


def in_order_of_use(
    products: list[ProductDimensions], weights: list[Labelled], transposed_from: int | None = None
) -> list[Dimension]:
    """Orders the dimensions as products first use them. For an MLP: rows, inputs, then each layer's units.

    Those of the data, such as rows and tokens, go first. Those that products make, the units, go last.
    From product number `transposed_from` on, new dimensions go before the rows instead.
    That transposes those layers' weights and outputs. A matrix of inputs stays as it lies.
    """
    of_weights = {dimension.root for array in weights for dimension in array.dimensions.values()}
    front: list[Dimension] = []
    data: list[Dimension] = []
    inputs: list[Dimension] = []
    units: list[Dimension] = []
    for index, product in enumerate(products):
        left, summed, right = ([dimension.root for dimension in part] for part in product)
        if of_weights.issuperset(left) and not of_weights.issuperset(right):  # as in `w @ x`
            left, right = right, left
        is_transposed = transposed_from is not None and index >= transposed_from
        is_matrix = len(left) <= 1 and len(summed) <= 1
        for part, group in ((left, data), (summed, inputs), (right, units)):
            for dimension in part:
                if dimension in front + data + inputs + units:
                    continue
                are_rows = group is data and not data
                if is_transposed and not are_rows and (group is units or not is_matrix):
                    front.insert(0, dimension)
                else:
                    group.append(dimension)
    return front + data + inputs + units


def _has_scalar_condition(loop: JaxprEqn) -> bool:
    """Whether a loop has one condition. Under `vmap`, a line search has one for each run."""
    return not loop.params["cond_jaxpr"].out_avals[0].shape


def _product_dimensions(
    left_subscripts: tuple[int | None, ...], n_axes: int, dimensions: dict[int, Dimension]
) -> ProductDimensions:
    product = ProductDimensions([], [], [])
    for subscript, dimension in dimensions.items():
        if subscript >= n_axes:
            product.summed.append(dimension)
        elif subscript in left_subscripts:
            product.left.append(dimension)
        else:
            product.right.append(dimension)
    return product
