"""Builds an ONNX graph, and traces elementwise JAX functions into it, so no activation is written twice."""

import itertools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.extend.core import JaxprEqn
from onnx import NodeProto, TensorProto, helper, numpy_helper

from sweep.engine.interpreter import bind, interpret
from sweep.errors import InputError

# The JAX primitives whose ONNX operator has the same name, capitalised.
_SAME_NAME = """
    abs add and ceil cos cosh div erf exp floor log max min mul neg not or pow sign sin sinh sqrt sub tan tanh
    xor asin acos atan asinh acosh atanh
"""
# The primitives that leave a scalar as it is.
_IDENTITIES = ("copy", "copy_p", "stop_gradient", "broadcast_in_dim", "reshape", "squeeze")
# Every primitive that is one ONNX operator.
_OPERATORS = {
    **{name: name.capitalize() for name in _SAME_NAME.split()},
    **dict.fromkeys(_IDENTITIES, "Identity"),
    "eq": "Equal",
    "gt": "Greater",
    "ge": "GreaterOrEqual",
    "lt": "Less",
    "le": "LessOrEqual",
    "logistic": "Sigmoid",
}


class Graph:
    """An ONNX graph under construction. An operand is the name of a value, or else a constant."""

    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self._counter = itertools.count()

    def add(self, operator: str, *operands: Any, name: str = "", **attributes: Any) -> str:
        """Adds a node, and returns the name of its result."""
        name = name or f"t{next(self._counter)}"
        outputs = [name]
        if operator == "TopK":  # its second output must be named, though nothing reads it
            outputs.append(f"{name}_indexes")
        inputs = [
            operand if isinstance(operand, str) else self._add_constant(operand) for operand in operands
        ]
        self.nodes.append(helper.make_node(operator, inputs, outputs, **attributes))
        return name

    def cast(self, value: Any, dtype: Any, name: str = "") -> str:
        return self.add("Cast", value, name=name, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def trace_elementwise(self, function: Callable[[Any], Any], x: str) -> str:
        """Adds the nodes that apply a JAX function of one scalar to every element of `x`."""
        traced = jax.make_jaxpr(function)(np.float32(0))
        [result] = interpret(traced, [x], self._translate_equation)
        if not isinstance(result, str):  # a constant function
            result = np.float32(result)
        return self.add("Expand", result, self.add("Shape", x))

    def _add_constant(self, value: Any) -> str:
        name = f"c{next(self._counter)}"
        array = np.asarray(value, np.float32 if type(value) is float else None)
        self.constants.append(numpy_helper.from_array(array, name))
        return name

    def _translate_equation(self, equation: JaxprEqn, operands: list[Any]) -> Any:
        """Adds the nodes for one equation of a jaxpr. One that has only constants is evaluated instead."""
        if not any(isinstance(operand, str) for operand in operands):
            return bind(equation, operands)
        if not equation.outvars:
            return []
        output_types: list[Any] = [variable.aval for variable in equation.outvars]
        if any(output.shape for output in output_types):
            raise _unsupported("arrays within the activation")
        input_types: list[Any] = [variable.aval for variable in equation.invars]
        typed_operands = [
            operand if isinstance(operand, str) else np.asarray(operand, input_type.dtype)
            for operand, input_type in zip(operands, input_types, strict=True)
        ]
        return self._translate_primitive(equation.primitive.name, equation.params, *typed_operands)

    def _translate_primitive(self, name: str, params: dict[str, Any], x: Any, *others: Any) -> str:
        add = self.add
        if name in _OPERATORS:
            return add(_OPERATORS[name], x, *others)
        rules: dict[str, Callable[[], str]] = {
            "select_n": lambda: add("Where", x, others[1], others[0]),
            "convert_element_type": lambda: self.cast(x, params["new_dtype"]),
            "integer_pow": lambda: add("Pow", x, float(params["y"])),
            "square": lambda: add("Mul", x, x),
            "ne": lambda: add("Not", add("Equal", x, *others)),
            "rsqrt": lambda: add("Reciprocal", add("Sqrt", x)),
            "expm1": lambda: add("Sub", add("Exp", x), 1.0),
            "exp2": lambda: add("Pow", 2.0, x),
            "log1p": lambda: add("Log", add("Add", x, 1.0)),
            "erfc": lambda: add("Sub", 1.0, add("Erf", x)),
            "clamp": lambda: add("Min", add("Max", others[0], x), others[1]),
            "rem": lambda: add("Mod", x, *others, fmod=1),
            "round": lambda: self._round(x, params["rounding_method"]),
        }
        if name not in rules:
            raise _unsupported(f'"{name}"')
        return rules[name]()

    def _round(self, x: str, method: jax.lax.RoundingMethod) -> str:
        """Rounds to a whole number. ONNX's `Round` sends halves to the even one, as `jnp.round` does."""
        to_even = self.add("Round", x)
        if method == jax.lax.RoundingMethod.TO_NEAREST_EVEN:
            return to_even
        # Only exact halves move: floor(|x| + 0.5) would also round up the float just below 0.5.
        signed_half = self.add("Mul", self.add("Sign", x), self.add("CastLike", 0.5, x))
        is_rounded_inward = self.add("Equal", self.add("Sub", x, to_even), signed_half)
        return self.add("Where", is_rounded_inward, self.add("Add", x, signed_half), to_even)


def _unsupported(what: str) -> InputError:
    return InputError(f"The network's activation cannot be exported: sweep has no ONNX form of {what}.")
