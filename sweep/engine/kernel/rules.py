"""What each of JAX's primitives becomes in a kernel."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jax.extend.core import JaxprEqn

from sweep.engine.interpreter import replayed
from sweep.engine.kernel.code import Register, Unsupported
from sweep.engine.kernel.memory import Stored
from sweep.engine.kernel.threads import Threads, ctype_of

if TYPE_CHECKING:
    from sweep.engine.kernel.threads import Elements

_FUNCTIONS = "acos acosh asin asinh atan atanh cbrt ceil cos cosh erf erfc exp exp2 expm1 floor log log1p"
_FUNCTIONS += " sin sinh sqrt rsqrt tan tanh"
_OPERATORS = {"add": "+", "add_any": "+", "sub": "-", "mul": "*", "and": "&", "or": "|", "xor": "^"}
_OPERATORS |= {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}

# Functions that C++ lacks are in prelude.h.
_ELEMENTWISE = {
    **{name: name + "f({})" for name in _FUNCTIONS.split()},
    **{name: f"{{}} {operator} {{}}" for name, operator in _OPERATORS.items()},
    "abs": "magnitude({})",
    "atan2": "atan2f({}, {})",
    "clamp": "minimum(maximum({1}, {0}), {2})",
    "convert_element_type": "{}",
    "div": "quotient({}, {})",
    "is_finite": "fabsf({}) <= 3.402823466e38f",
    "logistic": "1.f / (1.f + expf(-{}))",
    "max": "maximum({}, {})",
    "min": "minimum({}, {})",
    "neg": "-{}",
    "not": "complement({})",
    "one_minus_square": "(1.f - {0}) * (1.f + {0})",
    "pow": "powf({}, {})",
    "rem": "modulo({}, {})",
    "shift_left": "unsigned({1}) < 32 ? unsigned({0}) << {1} : 0",
    "shift_right_logical": "unsigned({1}) < 32 ? unsigned({0}) >> {1} : 0",
    "sign": "{0} > 0 ? 1 : {0} < 0 ? -1 : {0}",
    "square": "{0} * {0}",
}

# These saturate, as XLA does. A cast's result is undefined out of range.
_FROM_FLOAT = {"int32": "__float2int_rz({})", "uint32": "__float2uint_rz({})"}

# By the elementwise primitive that joins two terms.
_REDUCTIONS = {
    "reduce_sum": "add",
    "reduce_prod": "mul",
    "reduce_max": "max",
    "reduce_min": "min",
    "reduce_and": "and",
    "reduce_or": "or",
}


def _broadcast_in_dim(x: Elements, shape: Any, broadcast_dimensions: Any, **_: Any) -> Elements:
    new_axes = [axis for axis in range(len(shape)) if axis not in broadcast_dimensions]
    return np.broadcast_to(np.expand_dims(x, new_axes), shape)


def _slice(x: Elements, start_indices: Any, limit_indices: Any, strides: Any) -> Elements:
    strides = strides or [1] * len(start_indices)
    return x[tuple(map(slice, start_indices, limit_indices, strides, strict=True))]


def _pad(x: Elements, filling: Elements, padding_config: Any) -> Elements:
    for axis, (before, after, between) in enumerate(padding_config):
        places = before + (between + 1) * np.arange(x.shape[axis])
        length = places[-1] + 1 + after
        padded = np.full((length, *np.delete(x.shape, axis)), filling)
        is_kept = (places >= 0) & (places < length)
        padded[places[is_kept]] = np.moveaxis(x, axis, 0)[is_kept]
        x = np.moveaxis(padded, 0, axis)
    return x


# These compute nothing. They take a primitive's operands and its parameters.
_MOVEMENTS: dict[str, Callable[..., Any]] = {
    "broadcast_in_dim": _broadcast_in_dim,
    "concatenate": lambda *arrays, dimension: np.concatenate(arrays, dimension),
    "copy": lambda x: x,
    "optimization_barrier": lambda *arrays: list(arrays),
    "pad": _pad,
    "reshape": lambda x, new_sizes, dimensions, **_: x.transpose(dimensions or range(x.ndim)).reshape(
        new_sizes
    ),
    "rev": lambda x, dimensions: np.flip(x, dimensions),
    "slice": _slice,
    "split": lambda x, sizes, axis: np.split(x, np.cumsum(sizes)[:-1], axis),
    "squeeze": lambda x, dimensions: x.squeeze(dimensions),
    "stack": lambda *arrays, axis: np.stack(arrays, axis),
    "stop_gradient": lambda x: x,
    "transpose": lambda x, permutation: x.transpose(permutation),
    "unstack": lambda x, axis: list(np.moveaxis(x, axis, 0)),
}


@dataclass(frozen=True)
class Held:
    """An array in registers. Any array that is not wrapped is one of the jaxpr's constants."""

    elements: Elements


@dataclass
class Product:
    """A matrix product, which waits for its first use. If that transposes it, no number has to move."""

    ctype: str
    left: Elements  # both have the summed axis first, and then the result's shape
    right: Elements
    result: Elements | None = None


class Translator:
    """Writes the code for a jaxpr's equations, one at a time."""

    def __init__(self, threads: Threads) -> None:
        self._threads, self._code = threads, threads.code

    def __call__(self, equation: JaxprEqn, operands: list[Any]) -> Any:
        view = self._view(equation, operands)
        if view is not None:
            return view
        name = equation.primitive.name
        if name == "while":
            return self._while(equation, operands)
        if name == "gather" and isinstance(operands[0], Stored):
            return self._gather(equation, operands)
        arrays = self.arrays(operands, equation.invars)
        if name == "dot_general":
            return _product(equation, *arrays)
        return jax.tree.map(lambda result: Held(np.asarray(result)), self._computed(equation, arrays))

    def arrays(self, values: Sequence[Any], variables: Sequence[Any]) -> list[Elements]:
        """The values of a jaxpr's variables, in registers."""
        return [self._array(value, variable.aval) for value, variable in zip(values, variables, strict=True)]

    def _array(self, value: Any, aval: Any) -> Elements:
        if isinstance(value, Held):
            return value.elements
        if isinstance(value, Stored):
            return value.loaded(self._threads)
        if isinstance(value, Product):
            if value.result is None:
                factors = value.left, value.right
                value.result = self._threads.fold(value.ctype, "{} * {}", "{} * {} + {}", *factors)
            return value.result
        ctype_of(aval.dtype)
        return self._threads.constant(np.array(value, aval.dtype))

    def _view(self, equation: JaxprEqn, operands: list[Any]) -> Stored | Product | None:
        """The result, if it can stay in memory or wait to be multiplied."""
        name, params = equation.primitive.name, equation.params
        first = operands[0] if operands else None
        if isinstance(first, Product) and name == "transpose" and first.result is None:
            axes = [0, *(axis + 1 for axis in params["permutation"])]
            return replace(first, left=first.left.transpose(axes), right=first.right.transpose(axes))
        if isinstance(first, Stored) and name == "dynamic_slice":
            starts = self.arrays(operands[1:], equation.invars[1:])
            return first.sliced(self._threads, starts, params["slice_sizes"])
        if isinstance(first, Stored) and (
            name == "squeeze" or (name == "reshape" and not params["dimensions"])
        ):
            return first.reshaped(_result(equation).shape)
        return None

    def _computed(self, equation: JaxprEqn, arrays: list[Elements]) -> Any:
        name, params = equation.primitive.name, equation.params
        if name in _MOVEMENTS:
            return _MOVEMENTS[name](*arrays, **params)
        if name == "iota":
            indices = np.indices(params["shape"])[params["dimension"]]
            return self._threads.constant(indices.astype(params["dtype"]))
        if name in _REDUCTIONS:
            return self._reduce(equation, *arrays)
        template = _template(equation)
        return self._threads.map(ctype_of(_result(equation).dtype), template, *arrays)

    def _reduce(self, equation: JaxprEqn, x: Elements) -> Elements:
        """Takes the first axes first, along which each thread has its own terms."""
        ctype, template = (
            ctype_of(_result(equation).dtype),
            _ELEMENTWISE[_REDUCTIONS[equation.primitive.name]],
        )
        for n_gone, axis in enumerate(sorted(equation.params["axes"])):
            x = self._threads.fold(ctype, "{}", template, np.moveaxis(x, axis - n_gone, 0))
        return x

    def _gather(self, equation: JaxprEqn, operands: list[Any]) -> Held:
        params = equation.params
        if params["mode"] == jax.lax.GatherScatterMode.FILL_OR_DROP:
            raise Unsupported("it has a gather that fills gaps")
        [indices] = self.arrays(operands[1:], equation.invars[1:])
        numbers, sizes = params["dimension_numbers"], params["slice_sizes"]
        return Held(operands[0].gathered(self._threads, indices, numbers, sizes))

    def _while(self, equation: JaxprEqn, operands: list[Any]) -> list[Held]:
        """All runs must take the same number of turns, since runs that share a warp wait for each other."""
        params, threads, code = equation.params, self._threads, self._code
        operands = [
            Held(self._array(value, None)) if isinstance(value, Product) else value for value in operands
        ]
        body_start = params["cond_nconsts"]
        carry_start = body_start + params["body_nconsts"]
        initial = self.arrays(operands[carry_start:], equation.invars[carry_start:])
        variables = [self._variables(array) for array in initial]

        def carried(slots: list[list[Register]]) -> list[Held]:
            pairs = zip(slots, initial, strict=True)
            return [Held(threads.elements(registers, array.shape)) for registers, array in pairs]

        def results(function: Any, constants: list[Any]) -> list[list[Register]]:
            values = replayed(function, [*constants, *carry], self)
            return [threads.registers(array) for array in self.arrays(values, function.jaxpr.outvars)]

        with code.loop():
            carry = carried([[self._copy(variable) for variable in slots] for slots in variables])
            [[goes_on]] = results(params["cond_jaxpr"], operands[:body_start])
            code.statement("if (!{}) break;", goes_on)
            after = results(params["body_jaxpr"], operands[body_start:carry_start])
            for variable, value in zip(itertools.chain(*variables), itertools.chain(*after), strict=True):
                if goes_on.per_run or (value.per_run and not variable.per_run):
                    raise Unsupported("it has a loop whose length differs between runs")
                code.statement("{} = {};", variable, value)
            threads.synchronize()  # the next turn overwrites shared memory
        return carried(variables)

    def _variables(self, initial: Elements) -> list[Register]:
        """Those that carry an array through a loop. Only a counter is taken to be the same in all runs."""
        variables = []
        for register in self._threads.registers(initial):
            is_counter = initial.size == 1 and register.ctype in ("int", "unsigned") and not register.per_run
            variables.append(
                self._code.variable(register, per_run=not is_counter, per_thread=initial.size > 1)
            )
        return variables

    def _copy(self, variable: Register) -> Register:
        """A variable's value as a turn begins, which later assignments leave alone."""
        return self._code.variable(variable, per_run=variable.per_run, per_thread=variable.per_thread)


def _operand(equation: JaxprEqn) -> Any:
    return equation.invars[0].aval


def _result(equation: JaxprEqn) -> Any:
    return equation.outvars[0].aval


def _template(equation: JaxprEqn) -> str:
    """The C++ expression of an elementwise primitive."""
    name, params = equation.primitive.name, equation.params
    if name == "select_n" and len(equation.invars) == 3:
        return "{0} ? {2} : {1}"
    if name == "integer_pow":
        power = " * ".join(["{0}"] * abs(params["y"])) or "1"
        return f"1.f / ({power})" if params["y"] < 0 else power
    if name == "convert_element_type" and _operand(equation).dtype.kind == "f":
        return _FROM_FLOAT.get(params["new_dtype"].name, "{}")
    if name == "round":
        is_to_even = params["rounding_method"] == jax.lax.RoundingMethod.TO_NEAREST_EVEN
        return "rintf({})" if is_to_even else "roundf({})"
    if name not in _ELEMENTWISE:
        raise Unsupported(f'it has the operation "{name}"')
    return _ELEMENTWISE[name]


def _product(equation: JaxprEqn, left: Elements, right: Elements) -> Product:
    """Lines a `dot_general`'s factors up with its result: batch axes, the left's, and the right's."""
    summed, batch = equation.params["dimension_numbers"]
    shape, n_batch = _result(equation).shape, len(batch[0])
    factors = []
    for side, factor in enumerate((left, right)):
        leading = [*summed[side], *batch[side]]
        factor = np.moveaxis(factor, leading, range(len(leading)))
        factor = factor.reshape(-1, *factor.shape[len(summed[side]) :])
        start = factor.ndim if side == 0 else 1 + n_batch
        others_axes = range(start, start + 1 + len(shape) - factor.ndim)
        factors.append(np.broadcast_to(np.expand_dims(factor, tuple(others_axes)), (len(factor), *shape)))
    return Product(ctype_of(_result(equation).dtype), *factors)
