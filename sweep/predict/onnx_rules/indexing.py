"""Rules for the primitives that read or write at indices, which may depend on the row.

Each finds the positions of its entries in the flattened array. For constant indices those are constants too.
"""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sweep.predict.onnx_graph import Rows
from sweep.predict.onnx_rules.operation import NoOnnxForm, Operation, Rule, Shape, Value

# How `ScatterElements` combines an entry with its update, for each primitive.
_SCATTERS = {
    "scatter": "none",
    "scatter-add": "add",
    "scatter-sub": "add",
    "scatter-mul": "mul",
    "scatter-max": "max",
    "scatter-min": "min",
}


def _positions(
    shape: Shape, indices: Array, numbers: lax.GatherDimensionNumbers, window: Shape, *, clips: bool
) -> Array:
    """Returns where in a flattened array each entry of a gather's result comes from.

    A window that sticks out is moved inside if `clips`. Otherwise its entries get the position past the end.
    """
    size = math.prod(shape)
    all_positions = np.arange(size, dtype=np.int32).reshape(shape)
    from_origin = lax.gather(all_positions, np.zeros(indices.shape, np.int32), numbers, window)
    last_starts = np.array([shape[axis] - window[axis] for axis in numbers.start_index_map], np.int32)
    strides = np.array([math.prod(shape[axis + 1 :]) for axis in numbers.start_index_map], np.int32)
    starts = indices.astype(np.int32)
    clipped = jnp.clip(starts, 0, jnp.broadcast_to(last_starts, starts.shape))
    offsets = (clipped * jnp.broadcast_to(strides, starts.shape)).sum(axis=-1)
    positions = from_origin + jnp.expand_dims(offsets, numbers.offset_dims)
    if clips:
        return positions
    is_inside = (clipped == starts).all(axis=-1)
    return jnp.where(jnp.expand_dims(is_inside, numbers.offset_dims), positions, size)


def _flat_with_spare(op: Operation, x: Value, spare: float) -> Value:
    """Flattens an array, and adds an entry for the position past its end."""
    return op.call(lambda x: jnp.append(x, jnp.full(1, spare, x.dtype)), x)


def _gather(op: Operation, x: Value, indices: Value) -> Rows | str:
    numbers, window = op.params["dimension_numbers"], op.params["slice_sizes"]
    clips = op.params["mode"] != lax.GatherScatterMode.FILL_OR_DROP
    positions = op.call(lambda indices: _positions(x.shape, indices, numbers, window, clips=clips), indices)
    entries = op.call(jnp.ravel, x) if clips else _flat_with_spare(op, x, op.params["fill_value"])
    if not isinstance(entries, Rows):
        return op.graph.add("Gather", entries, positions, axis=0)
    if not isinstance(positions, Rows):
        return op.graph.add("Gather", entries, positions, axis=1)
    gathered = op.graph.add("GatherElements", entries, op.flat(positions), axis=1)
    return op.reshape(Rows(gathered, (math.prod(op.shape),), op.dtype), op.shape)


def _scatter(op: Operation, x: Value, indices: Value, updates: Value) -> Value:
    name = op.equation.primitive.name
    if name == "scatter" and op.params["update_jaxpr"] is not None:
        raise NoOnnxForm('"scatter" with a function to apply')
    if name == "scatter-sub":
        updates = op.call(jnp.negative, updates)
    numbers, window = _as_gather(op.params["dimension_numbers"], len(x.shape), updates.shape)
    clips = op.params["mode"] == lax.GatherScatterMode.CLIP
    positions = op.call(lambda indices: _positions(x.shape, indices, numbers, window, clips=clips), indices)
    entries = _flat_with_spare(op, x, 0)
    operands = map(op.flat, [entries, positions, updates])
    scattered = op.graph.add("ScatterElements", *operands, axis=1, reduction=_SCATTERS[name])
    return op.call(lambda flat: flat[:-1].reshape(x.shape), Rows(scattered, entries.shape, x.dtype))


def _as_gather(
    numbers: lax.ScatterDimensionNumbers, rank: int, updates_shape: Shape
) -> tuple[lax.GatherDimensionNumbers, Shape]:
    """Describes the gather that reads the entries which a scatter writes, and returns its window too."""
    lengths = (updates_shape[axis] for axis in numbers.update_window_dims)
    single_axes = (*numbers.inserted_window_dims, *numbers.operand_batching_dims)
    window = tuple(1 if axis in single_axes else next(lengths) for axis in range(rank))
    fields: list[Any] = list(numbers)  # a gather's correspond to them, in order
    return lax.GatherDimensionNumbers(*fields), window


def _dynamic_slice(op: Operation, x: Value, *starts: Value) -> Value:
    axes = tuple(range(len(x.shape)))
    numbers = lax.GatherDimensionNumbers(axes, (), axes)
    window = op.params["slice_sizes"]
    return op.call(
        lambda x, starts: lax.gather(x, jnp.stack(starts), numbers, window, mode="clip"), x, starts
    )


def _dynamic_update_slice(op: Operation, x: Value, update: Value, *starts: Value) -> Value:
    axes = tuple(range(len(x.shape)))
    numbers = lax.ScatterDimensionNumbers(axes, (), axes)

    def scatter(x: Array, update: Array, starts: list[Array]) -> Array:
        return lax.scatter(x, jnp.stack(starts), update, numbers, mode="clip")

    return op.call(scatter, x, update, starts)


RULES: dict[str, Rule] = {
    "dynamic_slice": _dynamic_slice,
    "dynamic_update_slice": _dynamic_update_slice,
    "gather": _gather,
}
RULES |= dict.fromkeys(_SCATTERS, _scatter)
