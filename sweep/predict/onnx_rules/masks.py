"""Adds elementwise nodes, and leaves out each choice by a constant mask that a later one makes needless.

JAX code often has `where(mask, f(where(mask, x, 0)), y)`, to keep NaN out of a gradient. The inner choice
cannot change the result, and `Where` is among the slowest elementwise operators in ONNX Runtime.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sweep.predict.onnx_graph import Graph, Rows
from sweep.predict.onnx_rules.operation import Operation, Value

_MAX_DEPTH = 50  # nodes that are looked back through


@dataclass(frozen=True)
class _Elementwise(Rows):
    """The result of an elementwise node, which remembers how it was computed."""

    operator: str
    operands: list[Value] = field(repr=False)
    attributes: dict[str, Any]


def add_elementwise(op: Operation, operator: str, *operands: Value, **attributes: Any) -> Rows:
    """Adds the one node that gives an operation's result."""
    if operator == "Where" and not isinstance(operands[0], Rows):
        mask, yes, no = operands
        operands = mask, _on_mask(op.graph, yes, mask, {}), _on_mask(op.graph, no, ~mask, {})
    aligned = _aligned(op, operands)
    name = op.graph.add(operator, *aligned, **attributes)
    return _Elementwise(name, op.shape, op.dtype, operator, aligned, attributes)


def _aligned(op: Operation, operands: tuple[Value, ...]) -> list[Value]:
    """Returns operands that ONNX broadcasts as JAX does. A constant of one repeated number becomes that."""
    has_full_rows = any(isinstance(operand, Rows) and operand.shape == op.shape for operand in operands)
    aligned: list[Value] = []
    for operand in operands:
        if isinstance(operand, Rows):
            aligned.append(op.reshape(operand, operand.shape or (1,) * len(op.shape)))
        elif has_full_rows and operand.size and (operand == operand.flat[0]).all():
            aligned.append(operand.flat[0])
        else:
            aligned.append(operand)
    return aligned


def _on_mask(graph: Graph, value: Value, mask: np.ndarray, done: dict[str, Value], depth: int = 0) -> Value:
    """Returns a value that equals `value` where the mask is true. `done` holds those found so far."""
    if not isinstance(value, _Elementwise) or depth > _MAX_DEPTH:
        return value
    if value.name not in done:
        operands = [_on_mask(graph, operand, mask, done, depth + 1) for operand in value.operands]
        done[value.name] = _chosen_on_mask(value, operands, mask) or _recomputed(graph, value, operands)
    return done[value.name]


def _chosen_on_mask(value: _Elementwise, operands: list[Value], mask: np.ndarray) -> Rows | None:
    """Returns the operand that a choice takes everywhere on the mask, if it can stand in for the choice."""
    if value.operator != "Where" or isinstance(operands[0], Rows):
        return None
    own_mask, yes, no = operands
    for operand, is_taken in [(yes, own_mask), (no, ~own_mask)]:
        if isinstance(operand, Rows) and operand.shape == value.shape and (is_taken | ~mask).all():
            return operand
    return None


def _recomputed(graph: Graph, value: _Elementwise, operands: list[Value]) -> Rows:
    if all(new is old for new, old in zip(operands, value.operands, strict=True)):
        return value
    name = graph.add(value.operator, *operands, **value.attributes)
    return _Elementwise(name, value.shape, value.dtype, value.operator, operands, value.attributes)
