"""An ONNX graph under construction."""

import hashlib
import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper


@dataclass(frozen=True)
class Rows:
    """A value of the graph that holds an array for each row. The rows are its first axis."""

    name: str
    shape: tuple[int, ...]  # of one row's array
    dtype: np.dtype[Any]


class Graph:
    """Collects nodes and constants. An operand is the name of a value, or `Rows`, or else a constant."""

    def __init__(self) -> None:
        self._nodes: list[NodeProto] = []
        self._constants: dict[bytes, TensorProto] = {}  # by content, so that tied weights are stored once
        self._counter = itertools.count()

    def add(self, operator: str, *operands: Any, name: str = "", **attributes: Any) -> str:
        """Adds a node, and returns the name of its result."""
        name = name or f"t{next(self._counter)}"
        inputs = [self._name_of(operand) for operand in operands]
        self._nodes.append(helper.make_node(operator, inputs, [name], **attributes))
        return name

    def cast(self, value: Any, dtype: Any, name: str = "") -> str:
        return self.add("Cast", value, name=name, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def top_k(self, value: Any, k: int, axis: int, *, largest: bool) -> tuple[str, str]:
        """Returns the k largest or smallest entries along an axis, in order, and their indices."""
        values = self.add("TopK", value, [k], axis=axis, largest=int(largest))
        indices = f"{values}_indices"
        self._nodes[-1].output.append(indices)
        return values, indices

    def nodes_behind(self, names: Iterable[str]) -> list[NodeProto]:
        """Returns the nodes that these values are computed from, in order."""
        needed = set(names)
        nodes = []
        for node in reversed(self._nodes):
            if needed.intersection(node.output):
                needed.update(node.input)
                nodes.append(node)
        return nodes[::-1]

    def finish(self, name: str, inputs: list[ValueInfoProto], outputs: list[ValueInfoProto]) -> GraphProto:
        """Returns the graph, without the nodes and constants that no output needs."""
        nodes = self.nodes_behind(output.name for output in outputs)
        operands = {operand for node in nodes for operand in node.input}
        constants = [constant for constant in self._constants.values() if constant.name in operands]
        return helper.make_graph(nodes, name, inputs, outputs, constants)

    def _name_of(self, operand: Any) -> str:
        if isinstance(operand, Rows):
            return operand.name
        if isinstance(operand, str):
            return operand
        tensor = numpy_helper.from_array(np.asarray(operand, np.float32 if type(operand) is float else None))
        content = hashlib.sha256(tensor.SerializeToString()).digest()
        tensor.name = f"c{len(self._constants)}"
        return self._constants.setdefault(content, tensor).name
