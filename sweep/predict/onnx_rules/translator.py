"""Hands each equation to the rule for its primitive, and reports those that have none."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.extend.core import Jaxpr, JaxprEqn, jaxprs_in_params

from sweep.engine.interpreter import bind, interpret
from sweep.errors import InputError
from sweep.plugins.modules import is_users_file
from sweep.predict.onnx_graph import Graph, Rows
from sweep.predict.onnx_rules import bits, control, elementwise, indexing, movement, products, reductions
from sweep.predict.onnx_rules.operation import NoOnnxForm, Operation, Rule, Value, typed, with_rows

_RULES: dict[str, Rule] = {
    name: rule
    for module in (bits, control, elementwise, indexing, movement, products, reductions)
    for name, rule in module.RULES.items()
}


def translate(graph: Graph, function: Callable[[Any], Any], x: Rows) -> Rows:
    """Adds the nodes that apply a function from one row's array to another to all rows of `x`."""
    traced = jax.make_jaxpr(function)(jax.ShapeDtypeStruct(x.shape, x.dtype))
    translator = _Translator(graph, n_rows=graph.add("Shape", x, end=1))
    [result] = interpret(traced, [x], translator.translate)
    rows = with_rows(graph, translator.n_rows, typed(result, *traced.out_avals))
    for node in graph.nodes_behind([rows.name]):
        if node.output[0] in translator.lacking:
            what, equation = translator.lacking[node.output[0]]
            where = _users_line([equation, *_callers(traced.jaxpr, equation)])
            raise InputError(f"The network cannot be exported: sweep has no ONNX form of {what}.{where}")
    return rows


class _Translator:
    """Translates equations. One that has no ONNX form gets a placeholder, since nothing may need it."""

    def __init__(self, graph: Graph, n_rows: str) -> None:
        self.graph = graph
        self.n_rows = n_rows
        self.lacking: dict[str, tuple[NoOnnxForm, JaxprEqn]] = {}  # by the name of the placeholder

    def translate(self, equation: JaxprEqn, operands: list[Any]) -> list[Value]:
        avals: list[Any] = [variable.aval for variable in equation.outvars]
        if not avals:  # it only prints, or the like
            return []
        operands = [typed(x, variable.aval) for x, variable in zip(operands, equation.invars, strict=True)]
        varying = [operand for operand in operands if isinstance(operand, Rows)]
        if not varying:
            return jax.tree.leaves(bind(equation, operands))
        try:
            rule = _rule_for(equation.primitive.name, [array.dtype for array in [*operands, *avals]])
            results = rule(Operation(self.graph, equation, self.n_rows, self.translate), *operands)
        except NoOnnxForm as lack:
            placeholder = self.graph.add("Placeholder", *varying)
            self.lacking[placeholder] = lack, equation
            results = [placeholder] * len(avals)
        # An empty array is the same in all rows. ONNX could not tell how many rows a reshape of one keeps.
        return [
            typed(result, aval) if aval.size else np.zeros(aval.shape, aval.dtype)
            for result, aval in zip(jax.tree.leaves(results), avals, strict=True)
        ]


def _rule_for(name: str, dtypes: list[Any]) -> Rule:
    if name not in _RULES:
        raise NoOnnxForm(f'"{name}"')
    for dtype in dtypes:
        is_real = isinstance(dtype, np.dtype) and dtype.kind in "biuf"
        if not is_real and name not in control.RULES:
            raise NoOnnxForm(f'"{name}" for {dtype}')
    return _RULES[name]


def _callers(jaxpr: Jaxpr, wanted: JaxprEqn) -> list[JaxprEqn]:
    """Returns an equation and the calls and loops that it lies in, innermost first, if the jaxpr has it."""
    for equation in jaxpr.eqns:
        if equation is wanted:
            return [equation]
        for inner in jaxprs_in_params(equation.params):
            path = _callers(inner, wanted)
            if path:
                return [*path, equation]
    return []


def _users_line(equations: list[JaxprEqn]) -> str:
    """Names the first of the user's lines that these equations come from, if any."""
    for equation in equations:
        traceback = equation.source_info.traceback
        frames: list[Any] = traceback.frames if traceback else []
        for frame in frames:
            if is_users_file(frame.file_name):
                return f'\n  File "{frame.file_name}", line {frame.line_num}'
    return ""
