"""Translates a jaxpr's equations into a kernel's code."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jax.extend.core import JaxprEqn
from jax.lax import GatherScatterMode

from sweep.engine.expansions import EXPANSIONS
from sweep.engine.interpreter import shape_of
from sweep.engine.layouts.kernel import indexing, rules
from sweep.engine.layouts.kernel.code import Unsupported, blaming
from sweep.engine.layouts.kernel.control_flow import ControlFlow
from sweep.engine.layouts.kernel.indexing import Windows
from sweep.engine.layouts.kernel.keys import GENERATOR_CALLS, is_key, trace_generator
from sweep.engine.layouts.kernel.memory import InMemory
from sweep.engine.layouts.kernel.threads import Threads, ctype_of
from sweep.engine.layouts.kernel.values import InRegisters, LazyProduct, materialize

if TYPE_CHECKING:
    from sweep.engine.layouts.kernel.threads import RegisterArray

# Primitives that move keys as they would numbers, and those that only change how their words are labelled.
_MOVING_KEYS = (*rules.MOVEMENTS, "select_n", "gather", "dynamic_slice", "dynamic_update_slice")
_RELABELLING_KEYS = ("random_wrap", "random_unwrap", "random_clone")


class Translator:
    """Emits the code for one equation at a time. The interpreter calls it with each equation's operands."""

    def __init__(self, threads: Threads) -> None:
        self._threads = threads
        flow = ControlFlow(threads, self)
        self.inline = flow.inline
        # These rules take operands as they are, which may be in memory.
        self._control_flow = {
            "cond": flow.cond,
            "scan": flow.scan,
            "while": flow.while_loop,
        }
        # These take operands in registers.
        self._rules: dict[str, Any] = {
            **dict.fromkeys(rules.REDUCTIONS, self._reduce),
            **dict.fromkeys(rules.CUMULATIVE, self._accumulate),
            **dict.fromkeys(rules.SCATTERS, self._scatter),
            "dynamic_slice": self._dynamic_slice,
            "dynamic_update_slice": self._dynamic_update_slice,
            "gather": self._gather,
            "threefry2x32": self._threefry,
        }

    def __call__(self, equation: JaxprEqn, operands: list[Any]) -> Any:
        with blaming(equation.primitive.name):
            view = self._try_view(equation, operands)
            if view is not None:
                return view
            shapes = [shape_of(variable) for variable in equation.outvars]
            for shape in shapes:
                self._threads.require_registers(shape)
            if shapes and all(0 in shape for shape in shapes) and not equation.effects:
                return [InRegisters(np.zeros(shape, np.int64)) for shape in shapes]
            if equation.primitive.name == "dot_general":
                return LazyProduct.of(equation, *materialize(self._threads, operands, equation.invars))
            results = self._translate(equation, operands)
        return jax.tree.map(lambda result: InRegisters(np.asarray(result)), results)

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
            starts = materialize(self._threads, operands[1:], equation.invars[1:])
            return first.dynamic_slice(self._threads, starts, params["slice_sizes"])
        if name == "squeeze" or (name == "reshape" and not params["dimensions"]):
            return first.reshape(_result_aval(equation).shape)
        return None

    def _translate(self, equation: JaxprEqn, operands: list[Any]) -> Any:
        """Returns an equation's result in registers, as an array or a list of arrays."""
        name = equation.primitive.name
        if name in self._control_flow:
            return self._control_flow[name](equation, operands)
        if name == "gather" and isinstance(operands[0], InMemory):
            [indices] = materialize(self._threads, operands[1:], equation.invars[1:])
            return self._gather(equation, operands[0], indices)

        arrays = materialize(self._threads, operands, equation.invars)
        if name in _RELABELLING_KEYS:
            return arrays
        if name in GENERATOR_CALLS:
            return self.inline(trace_generator(equation), [InRegisters(array) for array in arrays])
        holds_keys = [is_key(variable.aval) for variable in equation.invars]
        if any(holds_keys):
            return self._move_keys(equation, arrays, holds_keys)
        return self._compute(equation, arrays)

    def _move_keys(self, equation: JaxprEqn, arrays: list[RegisterArray], holds_keys: list[bool]) -> Any:
        """Applies an equation to the first word of each key, then to the second, and so on."""
        if equation.primitive.name not in _MOVING_KEYS or not all(is_key(v.aval) for v in equation.outvars):
            raise Unsupported("it computes with random keys")
        results_by_word = []
        for word in range(arrays[holds_keys.index(True)].shape[-1]):
            pairs = zip(arrays, holds_keys, strict=True)
            operands = [array[..., word] if has_words else array for array, has_words in pairs]
            results_by_word.append(self._compute(equation, operands))
        return jax.tree.map(lambda *words: np.stack(words, -1), *results_by_word)

    def _compute(self, equation: JaxprEqn, operands: list[RegisterArray]) -> Any:
        """Applies an equation to operands in registers."""
        name = equation.primitive.name
        if name in rules.MOVEMENTS:
            return rules.MOVEMENTS[name](*operands, **equation.params)
        if name in self._rules:
            return self._rules[name](equation, *operands)
        if name in rules.CONSTANTS:
            aval = _result_aval(equation)
            ctype_of(aval.dtype)  # refuses a type that NumPy might fail to convert to
            values = rules.CONSTANTS[name](aval.shape, **equation.params)
            return jax.tree.map(lambda array: self._threads.constant(array.astype(aval.dtype)), values)
        if name in EXPANSIONS:
            return self._expand(equation, operands)
        return self._map(equation, operands)

    def _map(self, equation: JaxprEqn, operands: list[RegisterArray]) -> RegisterArray:
        """Does an elementwise equation. Arithmetic on known indices is done now, so that they stay known."""
        name = equation.primitive.name
        template = rules.elementwise_template(equation)
        dtype = _result_aval(equation).dtype
        ctype = self._threads.ctype(operands[-1]) if name == "select_n" else ctype_of(dtype)
        if name in rules.INDEX_ARITHMETIC and dtype in (np.int32, np.bool):
            known = [self._threads.known_values(operand) for operand in operands]
            if all(values is not None for values in known):
                return self._threads.constant(np.array(rules.INDEX_ARITHMETIC[name](*known), dtype))
        return self._threads.map(ctype, template, *operands)

    def _expand(self, equation: JaxprEqn, operands: list[RegisterArray]) -> list[RegisterArray]:
        """Translates the simpler equations that an equation can be written as."""
        expansion = EXPANSIONS[equation.primitive.name]
        avals = [variable.aval for variable in equation.invars]
        traced = jax.make_jaxpr(lambda *arrays: expansion(equation, list(arrays)))(*avals)
        if not traced.out_avals:
            raise Unsupported("it has no rule for these sizes or types")
        return self.inline(traced, [InRegisters(array) for array in operands])

    def _reduce(self, equation: JaxprEqn, x: RegisterArray) -> RegisterArray:
        """Reduces one axis at a time, from the first: along leading axes each thread has its own terms."""
        ctype = ctype_of(_result_aval(equation).dtype)
        template = rules.combining_template(equation)
        for n_reduced, axis in enumerate(sorted(equation.params["axes"])):
            x = self._threads.fold(ctype, "{}", template, np.moveaxis(x, axis - n_reduced, 0))
        return x

    def _accumulate(self, equation: JaxprEqn, x: RegisterArray) -> RegisterArray:
        """Does a cumulative sum, or the like."""
        axis = equation.params["axis"]
        direction = -1 if equation.params["reverse"] else 1
        terms = np.moveaxis(x, axis, 0)[::direction]
        template = rules.combining_template(equation)
        totals = self._threads.partial_folds(self._threads.ctype(x), "{}", template, terms)
        arrays = [self._threads.from_slots(slots, terms.shape[1:]) for slots in totals]
        return np.stack(arrays[::direction], axis)

    def _gather(
        self, equation: JaxprEqn, x: RegisterArray | InMemory, indices: RegisterArray
    ) -> RegisterArray:
        params = equation.params
        result = _result_aval(equation)
        windows = Windows.of_indices(x.shape, indices, params["dimension_numbers"], result.shape)
        if isinstance(x, InMemory):
            gathered = x.gather(self._threads, windows)
        else:
            gathered = indexing.gather(self._threads, x, windows)
        if params["mode"] != GatherScatterMode.FILL_OR_DROP:
            return gathered
        ctype_of(result.dtype)  # refuses keys
        fill = self._threads.constant(np.array(params["fill_value"], result.dtype))
        return indexing.fill_outside(self._threads, gathered, windows, fill)

    def _dynamic_slice(self, equation: JaxprEqn, x: RegisterArray, *starts: RegisterArray) -> RegisterArray:
        windows = Windows.of_slice(x.shape, starts, equation.params["slice_sizes"])
        return indexing.gather(self._threads, x, windows)

    def _scatter(
        self, equation: JaxprEqn, x: RegisterArray, indices: RegisterArray, updates: RegisterArray
    ) -> RegisterArray:
        params = equation.params
        windows = Windows.of_indices(x.shape, indices, params["dimension_numbers"], updates.shape)
        template = rules.scatter_template(equation)
        is_clipped = params["mode"] == GatherScatterMode.CLIP
        return indexing.scatter(self._threads, x, updates, windows, template, is_clipped=is_clipped)

    def _dynamic_update_slice(
        self, equation: JaxprEqn, x: RegisterArray, update: RegisterArray, *starts: RegisterArray
    ) -> RegisterArray:
        windows = Windows.of_slice(x.shape, starts, update.shape)
        return indexing.scatter(self._threads, x, update, windows, rules.OVERWRITE, is_clipped=True)

    def _threefry(self, equation: JaxprEqn, *words: RegisterArray) -> list[RegisterArray]:
        """Hashes two words under a key of two words."""
        pairs = self._threads.map("WordPair", "threefry({}, {}, {}, {})", *words)
        return [self._threads.map("unsigned", template, pairs) for template in ("{}.first", "{}.second")]


def _result_aval(equation: JaxprEqn) -> Any:
    return equation.outvars[0].aval
