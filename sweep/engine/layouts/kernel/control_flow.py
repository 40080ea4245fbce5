"""Translates the equations that hold jaxprs of their own: loops and branches."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np
from jax.extend.core import JaxprEqn
from jax.interpreters.partial_eval import dce_jaxpr

from sweep.engine.interpreter import Rule, interpret, split_scan_operands, split_while_operands
from sweep.engine.layouts.kernel.code import Register, Unsupported
from sweep.engine.layouts.kernel.rules import select_template
from sweep.engine.layouts.kernel.threads import Threads
from sweep.engine.layouts.kernel.values import InRegisters, LazyProduct, materialize

if TYPE_CHECKING:
    from sweep.engine.layouts.kernel.threads import RegisterArray

_UNEQUAL_LOOP = "it has a loop whose length differs between runs"


class ControlFlow:
    """Each public method but `inline` takes an equation and its operands, and returns its results."""

    def __init__(self, threads: Threads, translate: Rule) -> None:
        self._threads = threads
        self._code = threads.code
        self._translate = translate
        self._open_branches = 0

    def inline(self, traced: Any, arguments: Sequence[Any]) -> list[RegisterArray]:
        """Translates a jaxpr in place, without the equations that its results do not need."""
        jaxpr, _ = dce_jaxpr(traced.jaxpr, [True] * len(traced.jaxpr.outvars), instantiate=True)
        values = interpret(SimpleNamespace(jaxpr=jaxpr, consts=traced.consts), arguments, self._translate)
        return materialize(self._threads, values, jaxpr.outvars)

    def cond(self, equation: JaxprEqn, operands: list[Any]) -> list[RegisterArray]:
        """Computes every branch and selects one, as `vmap` does, since runs that share a warp may differ."""
        [index] = materialize(self._threads, operands[:1], equation.invars[:1])
        known = self._threads.known_values(index)
        if known is not None:
            return self.inline(equation.params["branches"][int(known)], operands[1:])
        self._open_branches += 1
        branches = [self.inline(branch, operands[1:]) for branch in equation.params["branches"]]
        self._open_branches -= 1
        template = select_template(len(branches))
        return [
            self._threads.map(self._threads.ctype(cases[0]), template, index, *cases)
            for cases in zip(*branches, strict=True)
        ]

    def while_loop(self, equation: JaxprEqn, operands: list[Any]) -> list[RegisterArray]:
        """Emits a loop, with a variable for each slot of its carry.

        All runs must take the same number of iterations, since runs that share a warp wait for each other.
        """
        if self._open_branches:
            raise Unsupported("it has a loop in a branch")  # it might never end where the branch is not taken
        params = equation.params
        cond_constants, body_constants, initial = split_while_operands(equation, self._computed(operands))
        _, _, carry_variables = split_while_operands(equation, equation.invars)
        carry = _Carry(self._threads, materialize(self._threads, initial, carry_variables), has_counters=True)

        with self._code.loop():
            values = carry.snapshot()
            [goes_on] = self.inline(params["cond_jaxpr"], [*cond_constants, *values])
            [condition] = self._threads.to_slots(goes_on)
            if condition.per_run:
                raise Unsupported(_UNEQUAL_LOOP)
            self._code.emit("if (!{}) break;", condition)
            carry.assign(self.inline(params["body_jaxpr"], [*body_constants, *values]))
        return carry.final()

    def scan(self, equation: JaxprEqn, operands: list[Any]) -> list[RegisterArray]:
        """Emits a loop of a fixed length. Each thread keeps its slots of every step in arrays of its own."""
        params = equation.params
        length = params["length"]
        if not length:
            raise Unsupported("it has an empty array")
        constants, initial, scanned = split_scan_operands(equation, self._computed(operands))
        _, carry_variables, scanned_variables = split_scan_operands(equation, equation.invars)
        n_carry = len(initial)
        carry = _Carry(
            self._threads, materialize(self._threads, initial, carry_variables), has_counters=False
        )
        sequences = [
            (self._by_step(array), array.shape[1:])
            for array in materialize(self._threads, scanned, scanned_variables)
        ]

        with self._code.counted_loop(length, reverse=params["reverse"]) as step:
            entries = [InRegisters(self._at_step(slots, step, shape)) for slots, shape in sequences]
            results = self.inline(params["jaxpr"], [*constants, *carry.snapshot(), *entries])
            outputs = [(self._record(array, step, length), array.shape) for array in results[n_carry:]]
            carry.assign(results[:n_carry])

        stacked = [
            np.stack([self._at_step(slots, at, shape) for at in range(length)]) for slots, shape in outputs
        ]
        return [*carry.final(), *stacked]

    def _computed(self, operands: list[Any]) -> list[Any]:
        """Computes the products among a loop's operands once, before the loop."""
        return [
            InRegisters(operand.compute(self._threads)) if isinstance(operand, LazyProduct) else operand
            for operand in operands
        ]

    def _by_step(self, sequence: RegisterArray) -> list[Register]:
        """Returns, for each slot of a sequence's entries, a C++ array with its value at each step."""
        steps = self._threads.to_slots_batched(sequence)
        return [self._code.array_of(slot) for slot in zip(*steps, strict=True)]

    def _record(self, array: RegisterArray, step: Register, length: int) -> list[Register]:
        """Stores each slot of one step's output in a C++ array, and returns those."""
        return [self._code.record(slot, step, length) for slot in self._threads.to_slots(array)]

    def _at_step(self, slots: list[Register], step: Register | int, shape: tuple[int, ...]) -> RegisterArray:
        return self._threads.from_slots([self._code.element(slot, step) for slot in slots], shape)


class _Carry:
    """The variables that carry arrays through a loop, one for each slot."""

    def __init__(self, threads: Threads, initial: list[RegisterArray], *, has_counters: bool) -> None:
        """With `has_counters`, an integer that starts the same in all runs is assumed to stay so."""
        self._threads = threads
        self._shapes = [array.shape for array in initial]
        self._variables = [self._declare(array, has_counters) for array in initial]

    def snapshot(self) -> list[InRegisters]:
        """Copies the variables as an iteration begins, so that the assignments at its end are independent."""
        declare = self._threads.code.declare
        copies = [
            [declare(slot, per_run=slot.per_run, per_thread=slot.per_thread) for slot in slots]
            for slots in self._variables
        ]
        return [InRegisters(array) for array in self._as_arrays(copies)]

    def assign(self, arrays: list[RegisterArray]) -> None:
        """Ends an iteration."""
        values = [slot for array in arrays for slot in self._threads.to_slots(array)]
        for variable, value in zip(itertools.chain(*self._variables), values, strict=True):
            if value.per_run and not variable.per_run:
                raise Unsupported(_UNEQUAL_LOOP)
            self._threads.code.emit("{} = {};", variable, value)
        self._threads.synchronize()  # the next iteration overwrites shared memory

    def final(self) -> list[RegisterArray]:
        return self._as_arrays(self._variables)

    def _declare(self, initial: RegisterArray, has_counters: bool) -> list[Register]:
        is_scalar = initial.size == 1
        variables = []
        for slot in self._threads.to_slots(initial):
            is_counter = has_counters and is_scalar and slot.ctype in ("int", "unsigned") and not slot.per_run
            variables.append(
                self._threads.code.declare(slot, per_run=not is_counter, per_thread=not is_scalar)
            )
        return variables

    def _as_arrays(self, slots_by_array: list[list[Register]]) -> list[RegisterArray]:
        pairs = zip(slots_by_array, self._shapes, strict=True)
        return [self._threads.from_slots(slots, shape) for slots, shape in pairs]
