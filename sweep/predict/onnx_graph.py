"""An ONNX graph under construction, and any elementwise JAX function as nodes of it."""

import itertools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from sweep.engine.interpreter import replayed
from sweep.errors import InputError

# JAX's primitives that are one ONNX operator. The activations are traced, so none is written twice.
_OPERATORS = {
    **{name: name.capitalize() for name in "abs add and ceil cos cosh div erf exp floor log max min".split()},  # noqa: SIM905
    **{name: name.capitalize() for name in "mul neg not or pow sign sin sinh sqrt sub tan tanh xor".split()},  # noqa: SIM905
    **{name: name.capitalize() for name in ("asin", "acos", "atan", "asinh", "acosh", "atanh")},
    **dict.fromkeys(
        ["copy", "copy_p", "stop_gradient", "broadcast_in_dim", "reshape", "squeeze"], "Identity"
    ),
    **{"eq": "Equal", "gt": "Greater", "ge": "GreaterOrEqual", "lt": "Less", "le": "LessOrEqual"},
    "logistic": "Sigmoid",
}


class Graph:
    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self._count = itertools.count()

    def __call__(self, operator: str, *inputs: Any, name: str = "", **attributes: Any) -> str:
        """Adds a node and names its result. An input is such a name, or else a constant."""
        name = name or f"t{next(self._count)}"
        spare = [f"{name}_indexes"] * (operator == "TopK")
        self.nodes.append(
            helper.make_node(operator, [*map(self._named, inputs)], [name, *spare], **attributes)
        )
        return name

    def cast(self, value: Any, dtype: Any, name: str = "") -> str:
        return self("Cast", value, name=name, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def elementwise(self, function: Callable[[Any], Any], x: str) -> str:
        [result] = replayed(jax.make_jaxpr(function)(np.float32(0)), [x], self._operation)
        result = result if isinstance(result, str) else np.float32(result)  # a constant function
        return self("Expand", result, self("Shape", x))

    def _named(self, value: Any) -> str:
        if isinstance(value, str):
            return value
        array = np.asarray(value, np.float32 if type(value) is float else None)
        self.constants.append(numpy_helper.from_array(array, name := f"c{next(self._count)}"))
        return name

    def _operation(self, step: Any, operands: list[Any]) -> Any:
        """One on constants alone is done now."""
        if not any(isinstance(each, str) for each in operands):
            return step.primitive.bind(*operands, **step.params)
        if any(each.aval.shape for each in step.outvars):
            raise _unsupported("arrays within the activation")
        inputs = (
            each if isinstance(each, str) else np.asarray(each, variable.aval.dtype)
            for each, variable in zip(operands, step.invars, strict=True)
        )
        return self._primitive(step.primitive.name, step.params, *inputs) if step.outvars else []

    def _primitive(self, name: str, params: dict[str, Any], x: Any, *others: Any) -> str:
        if name in _OPERATORS:
            return self(_OPERATORS[name], x, *others)
        spelt_out: dict[str, Callable[[], str]] = {
            "select_n": lambda: self("Where", x, others[1], others[0]),
            "convert_element_type": lambda: self.cast(x, params["new_dtype"]),
            "integer_pow": lambda: self("Pow", x, float(params["y"])),
            "square": lambda: self("Mul", x, x),
            "ne": lambda: self("Not", self("Equal", x, *others)),
            "rsqrt": lambda: self("Reciprocal", self("Sqrt", x)),
            "expm1": lambda: self("Sub", self("Exp", x), 1.0),
            "exp2": lambda: self("Pow", 2.0, x),
            "log1p": lambda: self("Log", self("Add", x, 1.0)),
            "erfc": lambda: self("Sub", 1.0, self("Erf", x)),
            "clamp": lambda: self("Min", self("Max", others[0], x), others[1]),
            "rem": lambda: self("Mod", x, *others, fmod=1),
            "round": lambda: self._round(x, params["rounding_method"]),
        }
        if name not in spelt_out:
            raise _unsupported(f'"{name}"')
        return spelt_out[name]()

    def _round(self, x: str, method: jax.lax.RoundingMethod) -> str:
        """Rounds to a whole number. ONNX's `Round` sends halves to the even one, as `jnp.round` does."""
        to_even = self("Round", x)
        if method == jax.lax.RoundingMethod.TO_NEAREST_EVEN:
            return to_even
        # Only exact halves move: floor(|x| + 0.5) would also round up the float just below 0.5.
        to_half = self("Mul", self("Sign", x), self("CastLike", 0.5, x))
        is_rounded_inward = self("Equal", self("Sub", x, to_even), to_half)
        return self("Where", is_rounded_inward, self("Add", x, to_half), to_even)


def _unsupported(what: str) -> InputError:
    return InputError(f"The network's activation cannot be exported: sweep has no ONNX form of {what}.")
