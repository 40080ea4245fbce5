"""Translates a jaxpr's equations into a kernel's code.

The value of a jaxpr's variable is one of four things: `InMemory`, `InRegisters`, a `LazyProduct`, or a plain
array, which is one of the jaxpr's constants.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jax.extend.core import JaxprEqn

from sweep.engine.interpreter import interpret, split_while_operands
from sweep.engine.layouts.kernel.code import Register, Unsupported
from sweep.engine.layouts.kernel.memory import InMemory
from sweep.engine.layouts.kernel.rules import MOVEMENTS, REDUCTIONS, elementwise_template, reduction_template
from sweep.engine.layouts.kernel.threads import Threads, ctype_of

if TYPE_CHECKING:
    from sweep.engine.layouts.kernel.threads import RegisterArray


@dataclass(frozen=True)
class InRegisters:
    """Wraps an array of handles, so that it is not mistaken for a constant array of integers."""

    array: RegisterArray


@dataclass
class LazyProduct:
    """A matrix product that is computed at its first use.

    If it is transposed before then, its factors are transposed instead, and no number has to change threads.
    """

    ctype: str
    left: RegisterArray  # both factors have the contracted axis first, and then the result's shape
    right: RegisterArray
    result: RegisterArray | None = None

    def transpose(self, permutation: Sequence[int]) -> LazyProduct:
        axes = [0, *(axis + 1 for axis in permutation)]
        return replace(self, left=self.left.transpose(axes), right=self.right.transpose(axes))

    def compute(self, threads: Threads) -> RegisterArray:
        if self.result is None:
            self.result = threads.fold(self.ctype, "{} * {}", "{} * {} + {}", self.left, self.right)
        return self.result


class Translator:
    """Emits the code for one equation at a time. The interpreter calls it with each equation's operands."""

    def __init__(self, threads: Threads) -> None:
        self._threads = threads
        self._code = threads.code

    def __call__(self, equation: JaxprEqn, operands: list[Any]) -> Any:
        view = self._try_view(equation, operands)
        if view is not None:
            return view
        name = equation.primitive.name
        if name == "while":
            return self._while(equation, operands)
        if name == "gather" and isinstance(operands[0], InMemory):
            return self._gather(equation, operands)
        operands = self.materialize(operands, equation.invars)
        if name == "dot_general":
            return _dot_general(equation, *operands)
        results = self._compute(equation, operands)
        return jax.tree.map(lambda result: InRegisters(np.asarray(result)), results)

    def materialize(self, values: Sequence[Any], variables: Sequence[Any]) -> list[RegisterArray]:
        """Brings the values of a jaxpr's variables into registers."""
        pairs = zip(values, variables, strict=True)
        return [self._materialize_one(value, variable.aval) for value, variable in pairs]

    def _materialize_one(self, value: Any, aval: Any) -> RegisterArray:
        if isinstance(value, InRegisters):
            return value.array
        if isinstance(value, InMemory):
            return value.load(self._threads)
        if isinstance(value, LazyProduct):
            return value.compute(self._threads)
        ctype_of(aval.dtype)  # refuses a type that NumPy might fail to convert to
        return self._threads.constant(np.array(value, aval.dtype))

    def _try_view(self, equation: JaxprEqn, operands: list[Any]) -> InMemory | LazyProduct | None:
        """Returns the equation's result if that can stay in memory or stay uncomputed, and otherwise None."""
        name = equation.primitive.name
        params = equation.params
        first = operands[0] if operands else None
        if isinstance(first, LazyProduct) and first.result is None and name == "transpose":
            return first.transpose(params["permutation"])
        if not isinstance(first, InMemory):
            return None
        if name == "dynamic_slice":
            starts = self.materialize(operands[1:], equation.invars[1:])
            return first.dynamic_slice(self._threads, starts, params["slice_sizes"])
        if name == "squeeze" or (name == "reshape" and not params["dimensions"]):
            return first.reshape(_result_aval(equation).shape)
        return None

    def _compute(self, equation: JaxprEqn, operands: list[RegisterArray]) -> Any:
        """Applies an equation to operands in registers, and returns an array or a list of arrays."""
        name = equation.primitive.name
        params = equation.params
        if name in MOVEMENTS:
            return MOVEMENTS[name](*operands, **params)
        if name == "iota":
            indices = np.indices(params["shape"])[params["dimension"]]
            return self._threads.constant(indices.astype(params["dtype"]))
        if name in REDUCTIONS:
            return self._reduce(equation, *operands)
        template = elementwise_template(equation)
        return self._threads.map(ctype_of(_result_aval(equation).dtype), template, *operands)

    def _reduce(self, equation: JaxprEqn, x: RegisterArray) -> RegisterArray:
        """Reduces one axis at a time, from the first: along leading axes each thread has its own terms."""
        ctype = ctype_of(_result_aval(equation).dtype)
        template = reduction_template(equation)
        for n_reduced, axis in enumerate(sorted(equation.params["axes"])):
            x = self._threads.fold(ctype, "{}", template, np.moveaxis(x, axis - n_reduced, 0))
        return x

    def _gather(self, equation: JaxprEqn, operands: list[Any]) -> InRegisters:
        """Gathers from an array in memory."""
        params = equation.params
        if params["mode"] == jax.lax.GatherScatterMode.FILL_OR_DROP:
            raise Unsupported("it has a gather that fills gaps")
        [indices] = self.materialize(operands[1:], equation.invars[1:])
        array = operands[0].gather(self._threads, indices, params["dimension_numbers"], params["slice_sizes"])
        return InRegisters(array)

    def _while(self, equation: JaxprEqn, operands: list[Any]) -> list[InRegisters]:
        """Emits a loop, with a variable for each slot of its carry.

        All runs must take the same number of iterations, since runs that share a warp wait for each other.
        """
        params = equation.params
        operands = [  # a product is computed once, before the loop
            InRegisters(operand.compute(self._threads)) if isinstance(operand, LazyProduct) else operand
            for operand in operands
        ]
        cond_constants, body_constants, initial_values = split_while_operands(equation, operands)
        _, _, carry_variables = split_while_operands(equation, equation.invars)
        initial = self.materialize(initial_values, carry_variables)
        variables = [self._declare_carry(array) for array in initial]

        def as_carry(slots_by_array: list[list[Register]]) -> list[InRegisters]:
            pairs = zip(slots_by_array, initial, strict=True)
            return [InRegisters(self._threads.from_slots(slots, array.shape)) for slots, array in pairs]

        with self._code.loop():
            carry = as_carry([[self._snapshot(variable) for variable in slots] for slots in variables])
            [[condition]] = self._inline(params["cond_jaxpr"], [*cond_constants, *carry])
            self._code.emit("if (!{}) break;", condition)
            updated = self._inline(params["body_jaxpr"], [*body_constants, *carry])
            for variable, value in zip(itertools.chain(*variables), itertools.chain(*updated), strict=True):
                if condition.per_run or (value.per_run and not variable.per_run):
                    raise Unsupported("it has a loop whose length differs between runs")
                self._code.emit("{} = {};", variable, value)
            self._threads.synchronize()  # the next iteration overwrites shared memory
        return as_carry(variables)

    def _inline(self, traced: Any, arguments: list[Any]) -> list[list[Register]]:
        """Translates a nested jaxpr in place, and returns the slots of each of its results."""
        values = interpret(traced, arguments, self)
        return [self._threads.to_slots(array) for array in self.materialize(values, traced.jaxpr.outvars)]

    def _declare_carry(self, initial: RegisterArray) -> list[Register]:
        """Declares the variables that carry an array through a loop.

        Only a counter is assumed to stay the same in all runs.
        """
        is_scalar = initial.size == 1
        variables = []
        for slot in self._threads.to_slots(initial):
            is_counter = is_scalar and slot.ctype in ("int", "unsigned") and not slot.per_run
            variables.append(self._code.declare(slot, per_run=not is_counter, per_thread=not is_scalar))
        return variables

    def _snapshot(self, variable: Register) -> Register:
        """Copies a variable as an iteration begins, so that the assignments at its end are independent."""
        return self._code.declare(variable, per_run=variable.per_run, per_thread=variable.per_thread)


def _result_aval(equation: JaxprEqn) -> Any:
    return equation.outvars[0].aval


def _dot_general(equation: JaxprEqn, left: RegisterArray, right: RegisterArray) -> LazyProduct:
    """Broadcasts both factors to one shape: the contracted axis, and then the result's axes.

    The result has the batch axes first, then the left factor's free axes, and then the right factor's.
    """
    (left_contracted, right_contracted), (left_batch, right_batch) = equation.params["dimension_numbers"]
    result = _result_aval(equation)
    left = _contracted_axis_first(left, left_contracted, left_batch)
    right = _contracted_axis_first(right, right_contracted, right_batch)
    shape = (len(left), *result.shape)
    left_free_axes = tuple(range(1 + len(left_batch), left.ndim))
    right_free_axes = tuple(range(left.ndim, len(shape)))
    return LazyProduct(
        ctype_of(result.dtype),
        np.broadcast_to(np.expand_dims(left, right_free_axes), shape),
        np.broadcast_to(np.expand_dims(right, left_free_axes), shape),
    )


def _contracted_axis_first(
    factor: RegisterArray, contracted: Sequence[int], batch: Sequence[int]
) -> RegisterArray:
    """Reorders a factor's axes: the contracted ones merged into one, the batch axes, and the free axes."""
    leading = [*contracted, *batch]
    factor = np.moveaxis(factor, leading, range(len(leading)))
    return factor.reshape(-1, *factor.shape[len(contracted) :])
