"""What a rule is given: one equation of a jaxpr, and the means to add nodes for it."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import JaxprEqn

from sweep.engine import interpreter
from sweep.engine.expansions import EXPANSIONS
from sweep.predict.onnx_graph import Graph, Rows

type Value = Any  # `Rows`, or a constant array
type Shape = tuple[int, ...]


class NoOnnxForm(Exception):
    """A rule does not cover this use of its primitive. The argument describes the use."""


class Operation(NamedTuple):
    """An equation of which at least one operand is `Rows`."""

    graph: Graph
    equation: JaxprEqn
    n_rows: str  # the name of a vector that holds the number of rows
    translate: interpreter.Rule  # does any other equation

    @property
    def params(self) -> dict[str, Any]:
        return self.equation.params

    @property
    def shape(self) -> Shape:
        """The shape of its first result, for one row."""
        return interpreter.shape_of(self.equation.outvars[0])

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of its first result."""
        return self.equation.outvars[0].aval.dtype  # type: ignore[attr-defined]

    def run(self, jaxpr: Any, operands: Sequence[Value]) -> list[Value]:
        """Translates a jaxpr, such as a loop's body."""
        results = interpreter.interpret(jaxpr, operands, self.translate)
        return [typed(result, aval) for result, aval in zip(results, jaxpr.out_avals, strict=True)]

    def call(self, function: Callable[..., Any], *operands: Any) -> Any:
        """Translates a JAX function of one row, so that a rule can be written in other primitives."""
        types = jax.tree.map(lambda value: jax.ShapeDtypeStruct(value.shape, value.dtype), operands)
        traced, result_types = jax.make_jaxpr(function, return_shape=True)(*types)
        results = self.run(traced, jax.tree.leaves(operands))
        return jax.tree.unflatten(jax.tree.structure(result_types), results)

    def expand(self, *operands: Value) -> Any:
        """Translates the simpler primitives that the engine writes this one with."""
        name = self.equation.primitive.name
        results = self.call(lambda arrays: EXPANSIONS[name](self.equation, arrays), list(operands))
        if results is None:
            raise NoOnnxForm(f'"{name}" of this size and type')
        return results

    def reshape(self, x: Rows, shape: Shape) -> Rows:
        """Gives each row's array another shape."""
        if x.shape == shape:
            return x
        return Rows(self.graph.add("Reshape", x, np.array([-1, *shape], np.int64)), shape, x.dtype)

    def with_rows(self, value: Value) -> Rows:
        """Repeats a constant for every row. `Rows` stay as they are."""
        return with_rows(self.graph, self.n_rows, value)

    def flat(self, value: Value) -> Rows:
        """Returns a matrix that holds each row's array as a vector."""
        return self.reshape(self.with_rows(value), (math.prod(value.shape),))


# From an operation and its operands to its result, or a list of results. A name stands for `Rows`.
type Rule = Callable[..., Any]


def formula(function: Callable[..., Any], *param_names: str) -> Rule:
    """Makes a rule of a JAX function, which takes a primitive's operands and then the named parameters."""

    def rule(op: Operation, *operands: Value) -> Any:
        params = [op.params[name] for name in param_names]
        return op.call(lambda *arrays: function(*arrays, *params), *operands)

    return rule


def typed(value: Any, aval: Any) -> Value:
    """Gives a name or a constant the shape and the type that the jaxpr says it has."""
    if isinstance(value, str):
        return Rows(value, aval.shape, aval.dtype)
    is_numeric = isinstance(aval.dtype, np.dtype)  # unlike a random key
    return np.asarray(value, aval.dtype) if is_numeric and not isinstance(value, Rows) else value


def with_rows(graph: Graph, n_rows: str, value: Value) -> Rows:
    """Repeats a constant for every row. `Rows` stay as they are."""
    if isinstance(value, Rows):
        return value
    shape = graph.add("Concat", n_rows, np.array(value.shape, np.int64), axis=0)
    return Rows(graph.add("Expand", value, shape), value.shape, value.dtype)


def after_rows(axes: Sequence[int]) -> list[int]:
    """Returns where the axes of one row's array lie in the graph."""
    return [int(axis) + 1 for axis in axes]
