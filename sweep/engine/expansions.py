"""Rewrites complex primitives as simpler ones, so that layouts need rules only for those.

It is for functions that are differentiated already: like `interpret`, it drops custom derivatives.
"""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import JaxprEqn

from sweep.engine import windows
from sweep.engine.interpreter import (
    bind,
    equations_of,
    interpret,
    shape_of,
    split_scan_operands,
    split_while_operands,
)

# Does an equation with other primitives, which may be expanded in turn. It returns None to leave it as it is.
type Expansion = Callable[[JaxprEqn, list[Array]], Any]

MOST_UNROLLED = 600  # equations of a scan, in all its turns, that XLA compiles in about a second
_MOST_PAIRED = 16  # entries of an axis, where an expansion goes through all pairs of them


def expanded(
    function: Callable[..., Any], expansions: Mapping[str, Expansion] | None = None, most_unrolled: int = 0
) -> Callable[..., Any]:
    """Returns a function with the same results, up to rounding. `expansions` default to `EXPANSIONS`.

    A scan is unrolled if its turns have up to `most_unrolled` equations in all, and else becomes a `while`.
    """

    def rewritten(*arguments: Any) -> Any:
        traced, result_shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
        expander = _Expander(EXPANSIONS if expansions is None else expansions, most_unrolled)
        results = interpret(traced, jax.tree.leaves(arguments), expander)
        return jax.tree.unflatten(jax.tree.structure(result_shapes), results)

    return rewritten


class _Expander:
    """A rule for the interpreter that applies expansions, within loops too."""

    def __init__(self, expansions: Mapping[str, Expansion], most_unrolled: int) -> None:
        self._expansions = expansions
        self._most_unrolled = most_unrolled
        self._stacks: list[
            tuple[Array, list[Array]]
        ] = []  # what unrolled scans have stacked, and its entries

    def __call__(self, equation: JaxprEqn, operands: list[Any]) -> Any:
        name = equation.primitive.name
        results = None
        if name == "scan" and equation.params["length"]:
            n_equations = equation.params["length"] * len(list(equations_of(equation.params["jaxpr"])))
            is_unrolled = n_equations <= self._most_unrolled
            results = (self._unrolled_scan if is_unrolled else self._scan_as_loop)(equation, operands)
        elif name == "while" and self._may_change(equation.params["body_jaxpr"]):
            results = self._loop(equation, operands)
        elif name in self._expansions:
            results = self._expanded(
                lambda: self._expansions[name](equation, list(map(jnp.asarray, operands)))
            )
        return bind(equation, operands) if results is None else results

    def _expanded(self, function: Callable[[], Any]) -> Any:
        return expanded(function, self._expansions, self._most_unrolled)()

    def _may_change(self, traced: Any) -> bool:
        names = {equation.primitive.name for equation in equations_of(traced)}
        return "scan" in names or not names.isdisjoint(self._expansions)

    def _loop(self, equation: JaxprEqn, operands: list[Any]) -> list[Array] | None:
        condition = equation.params["cond_jaxpr"]
        if condition.out_avals[0].shape:  # `vmap` has made it a loop with a condition for each run
            return None
        condition_constants, body_constants, initial = split_while_operands(equation, operands)
        return lax.while_loop(
            lambda carry: interpret(condition, condition_constants + carry, self)[0],
            lambda carry: interpret(equation.params["body_jaxpr"], body_constants + carry, self),
            initial,
        )

    def _scan_as_loop(self, equation: JaxprEqn, operands: list[Any]) -> list[Array]:
        constants, initial, scanned = split_scan_operands(equation, operands)
        length = equation.params["length"]

        def turn(state: Any) -> Any:
            count, carry, stacks = state
            index = length - 1 - count if equation.params["reverse"] else count
            entries = [lax.dynamic_index_in_dim(array, index, keepdims=False) for array in scanned]
            results = interpret(equation.params["jaxpr"], constants + carry + entries, self)
            stacks = [
                lax.dynamic_update_index_in_dim(stack, entry, index, axis=0)
                for stack, entry in zip(stacks, results[len(carry) :], strict=True)
            ]
            return count + 1, results[: len(carry)], stacks

        stacked: list[Any] = equation.outvars[len(initial) :]
        empty = [jnp.zeros(variable.aval.shape, variable.aval.dtype) for variable in stacked]
        _, carry, stacks = lax.while_loop(
            lambda state: state[0] < length, turn, (jnp.uint32(0), initial, empty)
        )
        return carry + stacks

    def _unrolled_scan(self, equation: JaxprEqn, operands: list[Any]) -> list[Array]:
        constants, carry, scanned = split_scan_operands(equation, operands)
        direction = -1 if equation.params["reverse"] else 1
        entries_by_array = [self._entries(array) for array in scanned]
        outputs = []
        for index in range(equation.params["length"])[::direction]:
            entries = [array_entries[index] for array_entries in entries_by_array]
            results = interpret(equation.params["jaxpr"], constants + carry + entries, self)
            carry = results[: len(carry)]
            outputs.append(results[len(carry) :])
        stacks = [(_stacked(entries), list(entries)) for entries in zip(*outputs[::direction], strict=True)]
        self._stacks += stacks
        return carry + [stack for stack, _ in stacks]

    def _entries(self, array: Array) -> list[Array]:
        """Splits an array along its first axis. So a backward scan reads the forward one's own values."""
        known = (entries for stack, entries in self._stacks if stack is array)
        return next(known, None) or _unstacked(array)


def _stacked(entries: Sequence[Array], axis: int = 0) -> Array:
    return lax.concatenate([lax.expand_dims(entry, [axis]) for entry in entries], axis)


def _unstacked(array: Array, axis: int = 0) -> list[Array]:
    return [lax.index_in_dim(array, index, axis, keepdims=False) for index in range(array.shape[axis])]


def _split(equation: JaxprEqn, operands: list[Array]) -> list[Array]:
    parts = []
    start = 0
    for size in map(int, equation.params["sizes"]):
        parts.append(lax.slice_in_dim(operands[0], start, start + size, axis=equation.params["axis"]))
        start += size
    return parts


def _tile(equation: JaxprEqn, operands: list[Array]) -> Array:
    [array] = operands
    shape = [length for pair in zip(equation.params["reps"], array.shape, strict=True) for length in pair]
    repeated = lax.broadcast_in_dim(array, shape, range(1, len(shape), 2))
    return repeated.reshape(shape_of(equation.outvars[0]))


def _index_of(reduce: Callable[..., Array], equation: JaxprEqn, operands: list[Array]) -> Array:
    """Finds the first extreme entry, or the first NaN."""
    [array] = operands
    [axis] = equation.params["axes"]
    is_extreme = (array == reduce(array, axis, keepdims=True)) | jnp.isnan(array)
    indices = lax.broadcasted_iota(equation.params["index_dtype"], array.shape, axis)
    return jnp.where(is_extreme, indices, array.shape[axis] - 1).min(axis)


def _accumulation(
    reduce: Callable[..., Array], neutral: float, equation: JaxprEqn, operands: list[Array]
) -> Array | None:
    """Reduces the entries up to each place, all at once."""
    [array] = operands
    axis = equation.params["axis"]
    length = array.shape[axis]
    if array.dtype != jnp.float32 or not 0 < length <= _MOST_PAIRED:
        return None
    shape = (*array.shape[:axis], length, *array.shape[axis:])
    places, terms = (lax.broadcasted_iota(jnp.int32, shape, dimension) for dimension in (axis, axis + 1))
    counts = terms >= places if equation.params["reverse"] else terms <= places
    return reduce(jnp.where(counts, jnp.expand_dims(array, axis), neutral), axis + 1)


def _top_k(equation: JaxprEqn, operands: list[Array]) -> list[Array] | None:
    """Ranks each entry by counting those that go before it, and picks the entry of each rank."""
    axis = equation.params.get("axis", -1)
    array = jnp.moveaxis(operands[0], axis, -1)
    if array.dtype != jnp.float32 or not 0 < array.shape[-1] <= _MOST_PAIRED:
        return None
    bits = lax.bitcast_convert_type(array, jnp.int32)
    keys = jnp.where(bits < 0, bits ^ (2**31 - 1), bits)  # in the floats' total order, which has NaN too
    places = jnp.arange(array.shape[-1], dtype=jnp.int32)
    ours, theirs = keys[..., None], keys[..., None, :]
    ranks = ((theirs > ours) | ((theirs == ours) & (places < places[:, None]))).sum(-1, dtype=jnp.int32)
    is_picked = ranks[..., None, :] == places[: equation.params["k"], None]
    picks = [jnp.where(is_picked, entries, 0).sum(-1) for entries in (array[..., None, :], places)]
    return [jnp.moveaxis(picked, -1, axis) for picked in picks]


def scattered_sizes(scatter: JaxprEqn) -> list[int]:
    """Returns the shape of the slice that each index of a scatter updates."""
    operand, _, updates = map(shape_of, scatter.invars)
    numbers = scatter.params["dimension_numbers"]
    dropped = (*numbers.inserted_window_dims, *numbers.operand_batching_dims)
    sizes = iter(updates[axis] for axis in numbers.update_window_dims)
    return [1 if axis in dropped else next(sizes) for axis in range(len(operand))]


def _single_scatter(
    combine: Callable[[Array, Array], Array], equation: JaxprEqn, operands: list[Array]
) -> Array | None:
    """Updates one slice. It is what `x.at[i]` gives, and what `vmap` makes of `dynamic_update_slice`."""
    array, index, update = operands
    if index.ndim > 1 or not jnp.issubdtype(array.dtype, jnp.number):
        return None
    sizes = scattered_sizes(equation)
    starts = [jnp.zeros((), index.dtype)] * array.ndim
    is_within = jnp.array(True)
    for axis, start in zip(
        equation.params["dimension_numbers"].scatter_dims_to_operand_dims, index, strict=True
    ):
        starts[axis] = start
        is_within &= (start >= 0) & (start <= array.shape[axis] - sizes[axis])
    old = lax.dynamic_slice(array, starts, sizes, allow_negative_indices=False)
    new = combine(old, update.reshape(sizes))
    if equation.params["mode"] != lax.GatherScatterMode.CLIP:
        new = jnp.where(is_within, new, old)
    return lax.dynamic_update_slice(array, new, starts, allow_negative_indices=False)


def _high_level(equation: JaxprEqn, operands: list[Array]) -> list[Array]:
    """Does what a high-level primitive, such as `searchsorted`, says that it stands for."""
    primitive = equation.params["_prim"]
    return jax.tree.leaves(primitive.expand(*jax.tree.unflatten(primitive.in_tree, operands)))


EXPANSIONS: dict[str, Expansion] = {
    "argmax": functools.partial(_index_of, jnp.max),
    "argmin": functools.partial(_index_of, jnp.min),
    "call_hi_primitive": _high_level,
    "conv_general_dilated": windows.convolution,
    "cummax": functools.partial(_accumulation, jnp.max, -math.inf),
    "cummin": functools.partial(_accumulation, jnp.min, math.inf),
    "cumprod": functools.partial(_accumulation, jnp.prod, 1.0),
    "cumsum": functools.partial(_accumulation, jnp.sum, 0.0),
    "reduce_window_max": windows.max_pooling,
    "reduce_window_min": windows.min_pooling,
    "reduce_window_sum": windows.sum_pooling,
    "scatter": functools.partial(_single_scatter, lambda old, update: update),
    "scatter-add": functools.partial(_single_scatter, jnp.add),
    "select_and_scatter_add": windows.pooling_gradient,
    "split": _split,
    "stack": lambda equation, operands: _stacked(operands, equation.params["axis"]),
    "tile": _tile,
    "top_k": _top_k,
    "unstack": lambda equation, operands: _unstacked(operands[0], equation.params["axis"]),
}
