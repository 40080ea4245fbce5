"""Evaluates a jaxpr one equation at a time, and traces each NaN and infinity back to where it arose.

Unlike `interpret`, it also steps through loops, and remembers the calls that lead to an equation.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import JaxprEqn, Literal

from sweep.engine.interpreter import bind, split_scan_operands, split_while_operands
from sweep.engine.layouts.subscripts import ELEMENTWISE

ARGUMENT = "argument"  # as the `checkpoint_name` of an array, it marks what a function is called with

_NO_ORIGIN = np.iinfo(np.int32).max
_MOST_EQUATIONS = 50_000
_CALLS = ("jit", "remat2", "custom_jvp_call", "custom_vjp_call", "closed_call")

type Path = tuple[JaxprEqn, ...]  # an equation, after the calls and loops that enclose it


class Origin(NamedTuple):
    """An equation that made NaN or infinity of other numbers."""

    path: Path
    is_nan: bool
    is_overflow: bool  # an infinity that stands for a large number, unlike that of log(0)
    largest_operand: float  # among the finite ones
    at: float | None  # the argument that led to it, or else its operand. None unless it is elementwise


@dataclass(frozen=True)
class Tracked:
    """An array, and for each of its numbers the index of its origin, if any has one."""

    value: Any
    origins: np.ndarray | None = None
    argument: Any = None  # the marked array of which it is an elementwise function


class TooLong(Exception):
    """The jaxpr's loops take too many equations."""


class Tracker:
    """Evaluates one jaxpr. With a `cap`, every overflow gives that number instead."""

    def __init__(self, cap: float | None = None) -> None:
        self._cap = cap
        self._origins: list[Origin] = []
        self._n_equations = 0

    def evaluate(self, traced: Any, arguments: Sequence[Any]) -> list[Tracked]:
        return self._call(traced, [Tracked(argument) for argument in arguments], ())

    def first_origin(self, results: Sequence[Tracked]) -> Origin | None:
        """Returns the earliest origin that reaches these results."""
        index = _earliest(results)
        return None if index == _NO_ORIGIN else self._origins[index]

    def _call(self, traced: Any, arguments: Sequence[Tracked], path: Path) -> list[Tracked]:
        jaxpr = getattr(traced, "jaxpr", traced)
        values = dict(zip(jaxpr.constvars, map(Tracked, getattr(traced, "consts", ())), strict=True))
        values.update(zip(jaxpr.invars, arguments, strict=True))

        def read(variable: Any) -> Tracked:
            return Tracked(variable.val) if isinstance(variable, Literal) else values[variable]

        for equation in jaxpr.eqns:
            results = self._equation([read(variable) for variable in equation.invars], (*path, equation))
            values.update(zip(equation.outvars, results, strict=True))
        return [read(variable) for variable in jaxpr.outvars]

    def _equation(self, operands: list[Tracked], path: Path) -> list[Tracked]:
        self._n_equations += 1
        if self._n_equations > _MOST_EQUATIONS:
            raise TooLong
        equation = path[-1]
        name, params = equation.primitive.name, equation.params
        if name in _CALLS:
            return self._call(params.get("call_jaxpr") or params["jaxpr"], operands, path)
        if name == "cond":
            return self._call(params["branches"][int(operands[0].value)], operands[1:], path)
        if name == "while":
            return self._while(operands, path)
        if name == "scan" and params["length"]:
            return self._scan(operands, path)
        if name == "name" and params["name"] == ARGUMENT:
            return [Tracked(operands[0].value, operands[0].origins, argument=operands[0].value)]
        results = bind(equation, [operand.value for operand in operands])
        return [self._track(result, operands, path) for result in jax.tree.leaves(results)]

    def _while(self, operands: list[Tracked], path: Path) -> list[Tracked]:
        params = path[-1].params
        of_condition, of_body, carry = split_while_operands(path[-1], operands)
        while self._call(params["cond_jaxpr"], of_condition + carry, path)[0].value:
            carry = self._call(params["body_jaxpr"], of_body + carry, path)
        return carry

    def _scan(self, operands: list[Tracked], path: Path) -> list[Tracked]:
        params = path[-1].params
        constants, carry, scanned = split_scan_operands(path[-1], operands)
        direction = -1 if params["reverse"] else 1
        turns = []
        for index in range(params["length"])[::direction]:
            entries = [_entry(array, index) for array in scanned]
            results = self._call(params["jaxpr"], constants + carry + entries, path)
            turns.append(results[len(carry) :])
            carry = results[: len(carry)]
        return carry + [_stack(entries) for entries in zip(*turns[::direction], strict=True)]

    def _track(self, result: Any, operands: list[Tracked], path: Path) -> Tracked:
        """Hands the operands' origins on to a result, and records a new one for what they do not explain."""
        name = path[-1].primitive.name
        is_elementwise = name in ELEMENTWISE
        arguments = (operand.argument for operand in operands if operand.argument is not None)
        argument = next(arguments, None) if is_elementwise else None
        if not _is_float(result) or np.isfinite(result).all():
            return Tracked(result, argument=argument)

        numbers = np.asarray(result, np.float32)
        inherited = _inherited(name, operands) if is_elementwise else _earliest(operands)
        origins = np.where(np.isfinite(numbers), _NO_ORIGIN, inherited)
        inputs = [np.asarray(operand.value, np.float32) for operand in operands if _is_float(operand.value)]
        has_finite_inputs: Any = all(np.isfinite(values).all() for values in inputs)
        if is_elementwise:
            inputs = [np.broadcast_to(values, numbers.shape) for values in inputs]
            has_finite_inputs = np.isfinite(np.array(inputs)).all(axis=0)
        # An infinity that is only passed on, as that of a mask is, has no origin.
        is_new = (origins == _NO_ORIGIN) & (np.isnan(numbers) | (np.isinf(numbers) & has_finite_inputs))
        if not is_new.any():
            return Tracked(result, origins, argument)

        place = np.unravel_index(is_new.argmax(), numbers.shape)
        if is_elementwise:
            inputs = [values[place] for values in inputs]
        is_nan = bool(np.isnan(numbers[place]))
        is_overflow = not is_nan and (not is_elementwise or all(abs(value) not in (0, 1) for value in inputs))
        if is_overflow and self._cap:
            capped = np.where(is_new & np.isinf(numbers), np.sign(numbers) * self._cap, numbers)
            return Tracked(jnp.asarray(capped, result.dtype), origins, argument)

        at = None
        if argument is not None and np.shape(argument) == numbers.shape:
            at = float(np.asarray(argument)[place])
        elif is_elementwise and inputs:
            at = float(inputs[-1] if name == "div" else inputs[0])
        largest = max(
            (np.abs(values).max(initial=0, where=np.isfinite(values)) for values in inputs), default=0
        )
        self._origins.append(Origin(path, is_nan, is_overflow, float(largest), at))
        return Tracked(result, np.where(is_new, len(self._origins) - 1, origins), argument)


def _is_float(value: Any) -> bool:
    return bool(jnp.issubdtype(jax.typeof(value).dtype, jnp.floating))


def _origins_of(array: Tracked) -> np.ndarray:
    return np.full(np.shape(array.value), _NO_ORIGIN) if array.origins is None else array.origins


def _earliest(arrays: Sequence[Tracked]) -> int:
    known = (int(array.origins.min()) for array in arrays if array.origins is not None)
    return min(itertools.chain(known, [_NO_ORIGIN]))


def _inherited(name: str, operands: list[Tracked]) -> np.ndarray:
    """Returns the origins that an elementwise equation takes from its operands, number by number."""
    origins = np.broadcast_arrays(*map(_origins_of, operands))
    if name == "select_n":
        return np.choose(np.asarray(operands[0].value, int), origins[1:])
    return np.min(origins, axis=0)


def _entry(array: Tracked, index: int) -> Tracked:
    return Tracked(array.value[index], None if array.origins is None else np.asarray(array.origins[index]))


def _stack(entries: Sequence[Tracked]) -> Tracked:
    origins = np.stack([_origins_of(entry) for entry in entries])
    return Tracked(jnp.stack([entry.value for entry in entries]), origins)
