"""Counts the work in a user's model from its jaxpr, for the planner's cost models."""

import math
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from jax.extend.core import JaxprEqn, jaxprs_in_params

from sweep.engine.expansions import MOST_UNROLLED
from sweep.engine.interpreter import equations_of, interpret, shape_of, split_scan_operands
from sweep.engine.layouts.subscripts import VIEWS, size_of
from sweep.nn.tracing import TracedModel
from sweep.settings.model import Dense

# CPU nanoseconds for one number, forward and backward.
_ARITHMETIC_COST = 0.02
_COSTS = {
    **dict.fromkeys(["erf", "erfc", "exp", "expm1", "log", "log1p", "logistic", "pow", "tanh"], 0.14),
    **dict.fromkeys(["cos", "sin"], 0.4),
    **dict.fromkeys(["gather", "random_bits", "scatter-add", "sort", "top_k"], 1.0),
    **dict.fromkeys([*VIEWS, "convert_element_type", "reshape"], 0.0),
}
_BACKWARD_EQUATIONS = 2  # for each of the forward pass


class _FromRow:
    """Stands for an array that depends on the row."""


def count_layers(traced: TracedModel, n_inputs: int, n_outputs: int) -> tuple[Dense, ...]:
    """Lists the products that one row goes through, each with the elementwise work that follows it.

    They are in the order in which layouts meet them, so a scan that is unrolled has them for every turn.
    """
    options = dict.fromkeys(traced.options, np.float32(0))
    arrays = jax.eval_shape(traced.setup, np.uint32(0), options)
    jaxpr = jax.make_jaxpr(traced.evaluate)(*arrays, np.zeros(n_inputs, np.float32))
    counter = _Counter()
    interpret(jaxpr, [*jax.tree.leaves(arrays), _FromRow()], counter)

    layers = counter.layers or [Dense(1, n_outputs)]
    before_first, *after_each = counter.nanoseconds if counter.layers else [*counter.nanoseconds, 0]
    after_each[0] += before_first
    return tuple(
        layer._replace(unit_cost=round(nanoseconds / layer.units, 4))
        for layer, nanoseconds in zip(layers, after_each, strict=True)
    )


@dataclass
class _Counter:
    """A rule for the interpreter. It leaves out work on the weights alone, which all rows share."""

    layers: list[Dense] = field(default_factory=list)
    nanoseconds: list[float] = field(default_factory=lambda: [0])  # before the first layer, and after each
    turns: int = 1  # of the loops that it is in

    def __call__(self, equation: JaxprEqn, operands: list[Any]) -> list[Any]:
        are_from_row = [isinstance(operand, _FromRow) for operand in operands]
        if not any(are_from_row):
            return [0] * len(equation.outvars)
        name = equation.primitive.name
        if name in ("dot_general", "conv_general_dilated"):
            fan_in, fan_out = _fans(equation, weights_side=1 if are_from_row[0] else 0)
            repeats = self.turns * math.prod(shape_of(equation.outvars[0])) // fan_out
            self.layers.append(Dense(fan_in, fan_out, repeats=max(1, repeats)))
            self.nanoseconds.append(0)
        elif name == "scan":
            self._scan(equation, operands)
        elif name in ("cond", "while"):
            for inner in jaxprs_in_params(equation.params):
                for inner_equation in inner.eqns:
                    self(inner_equation, [_FromRow()] * len(inner_equation.invars))
        else:
            size = sum(math.prod(shape_of(variable)) for variable in _sized_by(equation))
            self.nanoseconds[-1] += self.turns * size * _COSTS.get(name, _ARITHMETIC_COST)
        return [_FromRow() for _ in equation.outvars]

    def _scan(self, equation: JaxprEqn, operands: list[Any]) -> None:
        body, length = equation.params["jaxpr"], equation.params["length"]
        constants, carry, scanned = split_scan_operands(equation, operands)
        is_unrolled = _BACKWARD_EQUATIONS * length * len(list(equations_of(body))) <= MOST_UNROLLED
        outer_turns = self.turns
        self.turns *= 1 if is_unrolled else length
        for _ in range(length if is_unrolled else 1):
            interpret(body, [*constants, *(_FromRow() for _ in carry), *scanned], self)
        self.turns = outer_turns


def _sized_by(equation: JaxprEqn) -> list[Any]:
    """Returns the arrays whose size sets an equation's work."""
    return equation.invars if equation.primitive.name.startswith("reduce") else equation.outvars


def _fans(equation: JaxprEqn, weights_side: int) -> tuple[int, int]:
    """Counts the inputs and the units of a product, or of a convolution at one place."""
    numbers = equation.params["dimension_numbers"]
    if equation.primitive.name == "conv_general_dilated":
        shape = shape_of(equation.invars[1])
        unit_axes, input_axes = numbers.rhs_spec[:1], numbers.rhs_spec[1:]
    else:
        shape = shape_of(equation.invars[weights_side])
        input_axes, batch_axes = (by_side[weights_side] for by_side in numbers)
        unit_axes = set(range(len(shape))) - {*input_axes, *batch_axes}
    return max(1, size_of(shape, input_axes)), max(1, size_of(shape, unit_axes))
