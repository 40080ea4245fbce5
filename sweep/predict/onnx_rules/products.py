"""Rules for matrix products and convolutions."""

import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sweep.predict.onnx_graph import Rows
from sweep.predict.onnx_rules.operation import Operation, Rule, Shape, Value


def _product(op: Operation, left: Value, right: Value) -> Value:
    """Does any `dot_general` as a `MatMul` of (batch, left's others, summed) and (batch, summed, right's)."""
    (left_summed, right_summed), (left_batch, right_batch) = op.params["dimension_numbers"]
    if not isinstance(left, Rows):
        return op.call(lambda left, right: _swapped_product(left, right, op.params), left, right)
    left_free = _other_axes(left.shape, left_summed, left_batch)
    right_free = _other_axes(right.shape, right_summed, right_batch)
    if left_batch or isinstance(right, Rows):
        left_groups, right_groups = (
            [left_batch, left_free, left_summed],
            [right_batch, right_summed, right_free],
        )
    else:  # one product with a matrix of weights serves all rows
        left_groups = [left_free, left_summed] if left_free else [left_summed]
        right_groups = [right_summed, right_free]
    left_matrix = op.call(lambda x: _grouped(x.astype(op.dtype), left_groups), left)
    right_matrix = op.call(lambda x: _grouped(x.astype(op.dtype), right_groups), right)
    shape = (*left_matrix.shape[:-1], right_matrix.shape[-1])
    return op.reshape(Rows(op.graph.add("MatMul", left_matrix, right_matrix), shape, op.dtype), op.shape)


def _swapped_product(left: Array, right: Array, params: dict[str, Any]) -> Array:
    """Computes a product with its factors exchanged, and puts the result's axes back in order."""
    summed, batch = params["dimension_numbers"]
    numbers = (summed[::-1], batch[::-1])
    product = lax.dot_general(right, left, numbers, preferred_element_type=params["preferred_element_type"])
    right_axes = range(len(batch[1]), right.ndim - len(summed[1]))
    return jnp.moveaxis(product, tuple(right_axes), tuple(range(-len(right_axes), 0)))


def _other_axes(shape: Shape, summed: Sequence[int], batch: Sequence[int]) -> list[int]:
    return [axis for axis in range(len(shape)) if axis not in (*summed, *batch)]


def _grouped(x: Array, groups: list[Sequence[int]]) -> Array:
    """Merges each group of axes into one."""
    order = [axis for group in groups for axis in group]
    return x.transpose(order).reshape([math.prod(x.shape[axis] for axis in group) for group in groups])


def _convolution(op: Operation, x: Value, kernel: Value) -> Value:
    """Does a convolution with the axes in ONNX's order: batch, channels and then space."""
    if isinstance(kernel, Rows) or op.params["batch_group_count"] != 1 or not op.params["window_strides"]:
        return op.expand(x, kernel)
    numbers = op.params["dimension_numbers"]
    x = op.call(lambda x: _dilated(x.astype(op.dtype).transpose(numbers.lhs_spec), op.params), x)
    convolved = op.graph.add(
        "Conv",
        op.reshape(x, x.shape[1:]),  # the rows join the batch
        kernel.astype(op.dtype).transpose(numbers.rhs_spec),
        strides=op.params["window_strides"],
        dilations=op.params["rhs_dilation"],
        pads=np.maximum(op.params["padding"], 0).T.ravel().tolist(),
        group=op.params["feature_group_count"],
    )
    shape = tuple(op.shape[axis] for axis in numbers.out_spec)
    result = op.reshape(Rows(convolved, shape[1:], op.dtype), shape)
    return op.call(lambda result: result.transpose(np.argsort(numbers.out_spec)), result)


def _dilated(x: Array, params: dict[str, Any]) -> Array:
    """Spreads out and crops a convolution's input, which ONNX's `Conv` does not do."""
    edges = zip(params["padding"], params["lhs_dilation"], strict=True)
    config = [(min(before, 0), min(after, 0), dilation - 1) for (before, after), dilation in edges]
    return lax.pad(x, np.zeros((), x.dtype), [(0, 0, 0), (0, 0, 0), *config]) if np.any(config) else x


RULES: dict[str, Rule] = {"conv_general_dilated": _convolution, "dot_general": _product}
