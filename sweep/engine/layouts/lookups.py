"""Gathers and scatters for the `lanes` layout on a CPU. They are rules for `expanded`.

XLA moves one number at a time where each run has its own table and its own indices, as in an embedding.
Comparing the indices with every place of a small table does more work, but on whole vectors of runs.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import JaxprEqn

from sweep.engine.expansions import scattered_sizes
from sweep.engine.layouts.subscripts import size_of
from sweep.engine.layouts.views import View

MOST_PLACES = 128


class _Lookup(NamedTuple):
    """The pairs of an index and a table's entry. They have the indices' axes, then the table's own."""

    shape: tuple[int, ...]
    table_axes: tuple[int, ...]  # where each axis of the table is in `shape`
    indexed_axes: tuple[int, ...]  # those of `table_axes` that the indices pick from
    is_match: Array
    is_within: Array  # whether an index is within the table

    @classmethod
    def of(
        cls, table: Array, indices: Array, indexed: Sequence[int], batch_axes: dict[int, int], clips: bool
    ) -> _Lookup:
        """`batch_axes` maps axes of the table to those of the indices that they go with."""
        n_index_axes = indices.ndim - 1
        own_axes = [axis for axis in range(table.ndim) if axis not in batch_axes]
        shape = (*indices.shape[:-1], *(table.shape[axis] for axis in own_axes))
        places = batch_axes | {axis: n_index_axes + place for place, axis in enumerate(own_axes)}
        are_matches, are_within = [], []
        for component, axis in enumerate(indexed):
            index = lax.index_in_dim(indices, component, -1, keepdims=False)
            clipped = jnp.clip(index, 0, table.shape[axis] - 1)
            chosen = lax.broadcast_in_dim(clipped if clips else index, shape, range(n_index_axes))
            are_matches.append(chosen == lax.broadcasted_iota(index.dtype, shape, places[axis]))
            are_within.append(lax.broadcast_in_dim(clipped == index, shape, range(n_index_axes)))
        return cls(
            shape,
            tuple(places[axis] for axis in range(table.ndim)),
            tuple(places[axis] for axis in indexed),
            functools.reduce(jnp.logical_and, are_matches),
            functools.reduce(jnp.logical_and, are_within),
        )

    def slice_axes(self, window_axes: Sequence[int], dropped: Sequence[int], n_axes: int) -> tuple[int, ...]:
        """Says where each axis of a gather's result, or of a scatter's updates, is in `shape`."""
        of_windows = iter(place for axis, place in enumerate(self.table_axes) if axis not in dropped)
        of_indices = iter(range(n_axes))
        return tuple(next(of_windows if axis in window_axes else of_indices) for axis in range(n_axes))

    def summed(self, terms: Array, kept: Sequence[int], shape: Sequence[int]) -> Array:
        """Sums the terms that match over all axes but `kept`, which it returns in that order."""
        others = tuple(axis for axis in range(len(self.shape)) if axis not in kept)
        sums = jnp.where(self.is_match, terms, 0).sum(others, keepdims=True)
        return sums.transpose([*kept, *others]).reshape(shape)


def gather(equation: JaxprEqn, operands: list[Array]) -> Array | None:
    table, indices = operands
    params = equation.params
    numbers = params["dimension_numbers"]
    batch_axes = dict(zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True))
    indexed = numbers.start_index_map
    if not batch_axes or not _is_covered(table, indices, indexed, batch_axes, params["slice_sizes"]):
        return None
    fills = params["mode"] == lax.GatherScatterMode.FILL_OR_DROP
    lookup = _Lookup.of(table, indices, indexed, batch_axes, clips=True)
    entries = View(table, lookup.table_axes, lookup.shape).materialize()
    if fills:
        entries = jnp.where(lookup.is_within, entries, jnp.array(params["fill_value"], table.dtype))
    result: Any = equation.outvars[0].aval
    axes = lookup.slice_axes(numbers.offset_dims, [*numbers.collapsed_slice_dims, *batch_axes], result.ndim)
    return lookup.summed(entries, [axis for axis in axes if axis not in lookup.indexed_axes], result.shape)


def scatter_add(equation: JaxprEqn, operands: list[Array]) -> Array | None:
    table, indices, updates = operands
    numbers = equation.params["dimension_numbers"]
    batch_axes = dict(zip(numbers.operand_batching_dims, numbers.scatter_indices_batching_dims, strict=True))
    indexed = numbers.scatter_dims_to_operand_dims
    if not _is_covered(table, indices, indexed, batch_axes, scattered_sizes(equation)):
        return None
    clips = equation.params["mode"] == lax.GatherScatterMode.CLIP
    lookup = _Lookup.of(table, indices, indexed, batch_axes, clips)
    axes = lookup.slice_axes(
        numbers.update_window_dims, [*numbers.inserted_window_dims, *batch_axes], updates.ndim
    )
    terms = View.of(updates).renamed(axes, lookup.shape).materialize()
    return table + lookup.summed(terms, lookup.table_axes, table.shape)


def _is_covered(
    table: Array, indices: Array, indexed: Sequence[int], batch_axes: dict[int, int], sizes: Sequence[int]
) -> bool:
    """Whether the table is small, and each index picks one place and takes all of the other axes."""
    whole = [
        1 if axis in indexed or axis in batch_axes else length for axis, length in enumerate(table.shape)
    ]
    is_small = len(indexed) > 0 and 0 < size_of(table.shape, indexed) <= MOST_PLACES
    return is_small and list(sizes) == whole and table.dtype in (jnp.float32, jnp.int32) and indices.size > 0
