"""Counts the work in a user's model from its jaxpr, for the planner's cost models."""

import math
from typing import Any

import jax
import numpy as np
from jax.extend.core import JaxprEqn, jaxprs_in_params

from sweep.nn.tracing import TracedModel
from sweep.settings.model import Dense

# CPU nanoseconds for one number, forward and backward.
_ARITHMETIC_COST = 0.03
_FUNCTION_COST = 0.2
_FUNCTIONS = {"cos", "erf", "erfc", "exp", "expm1", "log", "log1p", "logistic", "pow", "sin", "tanh"}
_FREE = {"broadcast_in_dim", "convert_element_type", "reshape", "squeeze", "transpose"}


def count_layers(traced: TracedModel, n_inputs: int, n_outputs: int) -> tuple[Dense, ...]:
    """Lists the products that one row goes through, each with its share of the elementwise work."""

    options = dict.fromkeys(traced.options, np.float32(0))
    weights, constants = jax.eval_shape(traced.setup, np.uint32(0), options)
    jaxpr = jax.make_jaxpr(traced.evaluate)(weights, constants, np.zeros(n_inputs, np.float32)).jaxpr
    products: list[Dense] = []
    nanoseconds = _count(jaxpr, 1, products)
    products = products or [Dense(1, n_outputs)]
    unit_cost = nanoseconds / sum(product.fan_out for product in products)
    return tuple(product._replace(unit_cost=unit_cost) for product in products)


def _count(jaxpr: Any, repeats: int, products: list[Dense]) -> float:
    """Adds a jaxpr's products to the list, and returns the nanoseconds of its other work."""
    nanoseconds = 0.0
    for equation in jaxpr.eqns:
        name = equation.primitive.name
        callees = list(jaxprs_in_params(equation.params))
        if callees:
            turns = equation.params["length"] if name == "scan" else 1
            nanoseconds += sum(_count(callee, repeats * turns, products) for callee in callees)
            continue
        size = repeats * sum(math.prod(result.aval.shape) for result in equation.outvars)
        if name in ("dot_general", "conv_general_dilated"):
            products.append(Dense(max(1, _summed_length(equation)), max(1, size)))
        elif name not in _FREE:
            nanoseconds += size * (_FUNCTION_COST if name in _FUNCTIONS else _ARITHMETIC_COST)
    return nanoseconds


def _summed_length(equation: JaxprEqn) -> int:
    """Counts the multiplications for one number of a product or a convolution."""
    right: Any = equation.invars[1].aval
    numbers = equation.params["dimension_numbers"]
    if equation.primitive.name == "conv_general_dilated":
        return math.prod(right.shape) // right.shape[numbers.rhs_spec[0]]
    (_, summed_axes), _ = numbers
    return math.prod(right.shape[axis] for axis in summed_axes)
