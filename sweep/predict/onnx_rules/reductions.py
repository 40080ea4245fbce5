"""Rules for the primitives that combine or order the entries along axes: all at once, or in windows."""

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sweep.predict.onnx_graph import Rows
from sweep.predict.onnx_rules.operation import NoOnnxForm, Operation, Rule, Value, after_rows, formula

type _Combine = Callable[[Array, Array], Array]

_OPERATORS = {
    "reduce_and": "ReduceMin",
    "reduce_max": "ReduceMax",
    "reduce_min": "ReduceMin",
    "reduce_or": "ReduceMax",
    "reduce_prod": "ReduceProd",
    "reduce_sum": "ReduceSum",
}
_CUMULATIVE: dict[str, _Combine] = {
    "cumlogsumexp": jnp.logaddexp,
    "cummax": lax.max,
    "cummin": lax.min,
    "cumprod": lax.mul,
}
_POOLS: dict[str, _Combine] = {
    "reduce_window_max": lax.max,
    "reduce_window_min": lax.min,
    "reduce_window_sum": lax.add,
}


def _as_numbers(op: Operation, x: Rows) -> Rows | str:
    return op.graph.cast(x, np.int32) if x.dtype == bool else x


def _reduce(op: Operation, x: Rows) -> str:
    name = op.equation.primitive.name
    axes = after_rows(op.params["axes"])
    if not axes:
        return x.name
    if name in ("reduce_and", "reduce_or") and x.dtype != bool:
        raise NoOnnxForm(f'"{name}" for {x.dtype}')
    reduced = op.graph.add(_OPERATORS[name], _as_numbers(op, x), axes, keepdims=0)
    return op.graph.cast(reduced, bool) if x.dtype == bool else reduced


def _index_of_extreme(operator: str, op: Operation, x: Rows) -> str:
    [axis] = after_rows(op.params["axes"])
    return op.graph.cast(op.graph.add(operator, _as_numbers(op, x), axis=axis, keepdims=0), op.dtype)


def _cumulative_sum(op: Operation, x: Rows) -> str:
    return op.graph.add("CumSum", x, op.params["axis"] + 1, reverse=int(op.params["reverse"]))


def _cumulate(combine: _Combine, x: Array, axis: int, reverse: bool) -> Array:
    """Accumulates along an axis in steps, each of which doubles the entries that a result covers."""
    if reverse:
        return jnp.flip(_cumulate(combine, jnp.flip(x, axis), axis, reverse=False), axis)
    part = functools.partial(lax.slice_in_dim, axis=axis)
    covered = 1
    while covered < x.shape[axis]:
        later = combine(part(x, 0, -covered), part(x, covered, None))
        x = lax.concatenate([part(x, 0, covered), later], axis)
        covered *= 2
    return x


def _pool(op: Operation, x: Rows) -> Value:
    return op.call(functools.partial(_pooled, _POOLS[op.equation.primitive.name], op.params, op.shape), x)


def _pooled(combine: _Combine, params: dict[str, Any], shape: tuple[int, ...], x: Array) -> Array:
    """Pools along one axis after another, by combining a slice for each place in the window."""
    edges = zip(params["padding"], params["base_dilation"], strict=True)
    config = [(before, after, dilation - 1) for (before, after), dilation in edges]
    if np.any(config):
        x = lax.pad(x, _neutral(combine, x.dtype), config)
    windows = zip(
        params["window_dimensions"], params["window_strides"], params["window_dilation"], strict=True
    )
    for axis, (length, stride, dilation) in enumerate(windows):
        span = (shape[axis] - 1) * stride + 1
        starts = range(0, length * dilation, dilation)
        x = functools.reduce(combine, [lax.slice_in_dim(x, at, at + span, stride, axis) for at in starts])
    return x


def _neutral(combine: _Combine, dtype: np.dtype[Any]) -> np.ndarray:
    """Returns the number that changes nothing when it is combined with another."""
    if combine is lax.add:
        return np.zeros((), dtype)
    if dtype.kind == "b":
        return np.array(combine is lax.min)
    least, greatest = (-np.inf, np.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return np.array(least if combine is lax.max else greatest, dtype)


def _sort(op: Operation, keys: Value, *others: Value) -> list[str]:
    """Sorts arrays by the first. Equal keys keep their order in `TopK`."""
    if op.params["num_keys"] != 1:
        raise NoOnnxForm('"sort" by several keys')
    axis = op.params["dimension"]
    _, order = op.graph.top_k(_as_numbers(op, op.with_rows(keys)), keys.shape[axis], axis + 1, largest=False)
    return [op.graph.add("GatherElements", op.with_rows(x), order, axis=axis + 1) for x in (keys, *others)]


def _top_k(op: Operation, x: Rows) -> list[str]:
    values, indices = op.graph.top_k(x, op.params["k"], op.params["axis"] + 1, largest=True)
    return [values, op.graph.cast(indices, np.int32)]


RULES: dict[str, Rule] = {
    **dict.fromkeys(_OPERATORS, _reduce),
    **dict.fromkeys(_POOLS, _pool),
    **{
        name: formula(functools.partial(_cumulate, combine), "axis", "reverse")
        for name, combine in _CUMULATIVE.items()
    },
    "argmax": functools.partial(_index_of_extreme, "ArgMax"),
    "argmin": functools.partial(_index_of_extreme, "ArgMin"),
    "cumsum": _cumulative_sum,
    "select_and_scatter_add": Operation.expand,
    "sort": _sort,
    "top_k": _top_k,
}
