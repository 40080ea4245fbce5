"""Traces NumPy functions into an ONNX graph, so that the export shares the Python predictor's formulas."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from sweep.predict.onnx_graph import Graph

_UFUNC_OPERATORS: dict[np.ufunc, str] = {
    np.add: "Add",
    np.subtract: "Sub",
    np.multiply: "Mul",
    np.divide: "Div",
    np.negative: "Neg",
    np.maximum: "Max",
}


def trace_numpy(graph: Graph, function: Callable[[Any], Any], matrix: str, dtype: Any, width: int) -> str:
    """Adds the nodes that apply a NumPy function to a matrix of the graph, and returns the result's name."""
    return function(_Tracer(graph, matrix, dtype, width)).name


@dataclass(frozen=True, eq=False)
class _Tracer(NDArrayOperatorsMixin):
    """Stands in for a matrix with any number of rows. NumPy operations on it add nodes to its graph.

    Unlike in NumPy, a constant operand always takes the tracer's dtype.
    """

    graph: Graph
    name: str
    dtype: Any
    width: int

    @property
    def shape(self) -> tuple[None, int]:
        return None, self.width

    def astype(self, dtype: Any) -> _Tracer:
        return replace(self, name=self.graph.cast(self.name, dtype), dtype=dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        if ufunc not in _UFUNC_OPERATORS or method != "__call__" or options:
            return NotImplemented
        inputs = [x.name if isinstance(x, _Tracer) else np.asarray(x, self.dtype) for x in operands]
        width = max(np.shape(x)[-1] for x in operands if np.shape(x))
        return replace(self, name=self.graph.add(_UFUNC_OPERATORS[ufunc], *inputs), width=width)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: dict[str, Any]) -> Any:
        if function is np.shape:
            return self.shape
        if function is np.sort and options == {"axis": 1}:
            values, _ = self.graph.top_k(self.name, self.width, axis=1, largest=False)
            return replace(self, name=values)
        if function is np.cumsum and options == {"axis": 1}:
            return replace(self, name=self.graph.add("CumSum", self.name, 1))
        if function is np.max and options == {"axis": 1, "keepdims": True}:
            return replace(self, name=self.graph.add("ReduceMax", self.name, [1]), width=1)
        return NotImplemented
