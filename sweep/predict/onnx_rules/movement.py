"""Rules for the primitives that move entries to places which are the same in every row."""

import math

import numpy as np

from sweep.engine.interpreter import bind
from sweep.predict.onnx_graph import Rows
from sweep.predict.onnx_rules.operation import Operation, Rule, Value, after_rows


def _reshape(op: Operation, x: Rows) -> Rows:
    order = op.params.get("dimensions") if op.equation.primitive.name == "reshape" else None
    return op.reshape(op.call(lambda x: x.transpose(order), x) if order else x, op.shape)


def _transpose(op: Operation, x: Rows) -> Rows | str:
    order = op.params["permutation"]
    long_axes = [axis for axis in order if x.shape[axis] != 1]
    if long_axes == sorted(long_axes):
        return op.reshape(x, op.shape)
    return op.graph.add("Transpose", x, perm=[0, *after_rows(order)])


def _broadcast(op: Operation, x: Rows) -> Rows | str:
    axes = op.params["broadcast_dimensions"]
    ordered = op.call(lambda x: x.transpose(np.argsort(axes)), x) if list(axes) != sorted(axes) else x
    lengths = dict(zip(axes, x.shape, strict=True))
    shape = tuple(lengths.get(axis, 1) for axis in range(len(op.shape)))
    reshaped = op.reshape(ordered, shape)
    return reshaped if shape == op.shape else op.graph.add("Expand", reshaped, [1, *op.shape])


def _slice(op: Operation, x: Rows) -> str:
    if x.shape == op.shape:
        return x.name
    starts, ends = op.params["start_indices"], op.params["limit_indices"]
    axes = after_rows(range(len(x.shape)))
    strides = op.params["strides"] or [1] * len(axes)
    return op.graph.add("Slice", x, *np.array([starts, ends, axes, strides], np.int64))


def _concatenate(op: Operation, *parts: Value) -> str:
    filled = [op.with_rows(part) for part in parts if math.prod(part.shape)]
    return op.graph.add("Concat", *filled, axis=op.params["dimension"] + 1)


def _rearrange(op: Operation, *operands: Value) -> str:
    """Does any movement as a gather. Doing it to the entries' positions shows where each comes from."""
    positions = []
    start = 0
    for operand in operands:
        size = math.prod(operand.shape)
        positions.append(np.arange(start, start + size, dtype=np.int32).reshape(operand.shape))
        start += size
    entries = op.graph.add("Concat", *(op.flat(x) for x in operands if math.prod(x.shape)), axis=1)
    return op.graph.add("Gather", entries, np.asarray(bind(op.equation, positions)), axis=1)


def _unstack(op: Operation, x: Rows) -> list[str]:
    axis = op.params["axis"]
    return [op.graph.add("Gather", x, index, axis=axis + 1) for index in range(x.shape[axis])]


RULES: dict[str, Rule] = {
    **dict.fromkeys(["pad", "rev"], _rearrange),
    **dict.fromkeys(["split", "stack", "tile"], Operation.expand),
    "broadcast_in_dim": _broadcast,
    "concatenate": _concatenate,
    "reshape": _reshape,
    "slice": _slice,
    "squeeze": _reshape,
    "transpose": _transpose,
    "unstack": _unstack,
}
