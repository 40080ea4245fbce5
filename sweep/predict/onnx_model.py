"""Converts one network into an ONNX model that goes from raw rows to predictions."""

import json
from typing import Any

import numpy as np
import onnx
from onnx import helper

from sweep.predict.forward import row_function
from sweep.predict.networks import Model
from sweep.predict.onnx_check import check_export
from sweep.predict.onnx_graph import Graph, Rows
from sweep.predict.onnx_inputs import ML_DOMAIN, NUMBERS, Interface, add_preprocessing, float_type
from sweep.predict.onnx_numpy import trace_numpy
from sweep.predict.onnx_rules import translate
from sweep.predict.probabilities import nearest_probabilities

_OPSETS = {"": 19, ML_DOMAIN: 2}  # the version of each domain of operators
_IR_VERSION = 9


def to_onnx(model: Model) -> tuple[bytes, Interface]:
    """Returns the serialised model and its inputs, once ONNX Runtime has reproduced its predictions."""
    graph = Graph()
    interface = Interface.of(model.preprocessing)
    scaled = add_preprocessing(graph, model.preprocessing, interface)
    network_outputs = _add_network(graph, model, scaled)
    if model.is_classifier:
        outputs = _add_classifier_outputs(graph, model, network_outputs)
    else:
        outputs = _add_regressor_outputs(graph, model, network_outputs)
    inputs = [
        _declare(name, interface.dtype if name == NUMBERS else object, len(columns))
        for name, columns in interface.column_names().items()
    ]
    body = graph.finish(model.run_id, inputs, outputs)
    domains = {node.domain for node in body.node}
    opsets = [
        helper.make_opsetid(domain, version) for domain, version in _OPSETS.items() if domain in domains
    ]
    proto = helper.make_model(
        body,
        opset_imports=opsets,
        ir_version=_IR_VERSION,
        producer_name="sweep",
    )
    helper.set_model_props(proto, _metadata(model, interface))
    onnx.checker.check_model(proto)
    content = proto.SerializeToString()
    check_export(content, model, interface)
    return content, interface


def _add_network(graph: Graph, model: Model, scaled: str) -> str:
    """Adds the network itself: the very function that predicts in Python."""
    x = Rows(scaled, model.input_scaler.center.shape, np.dtype(np.float32))
    return translate(graph, row_function(model), x).name


def _add_classifier_outputs(graph: Graph, model: Model, outputs: str) -> list[onnx.ValueInfoProto]:
    n_classes = len(model.classes)
    are_text = model.classes.dtype.kind in "UO"
    labels = model.classes.astype(object) if are_text else model.classes
    graph.add("Gather", labels, graph.add("ArgMax", outputs, axis=1, keepdims=0), name="label")
    if model.gives_logits:
        graph.add("Softmax", outputs, axis=1, name="probabilities")
    else:
        probabilities = trace_numpy(graph, nearest_probabilities, outputs, np.float32, n_classes)
        graph.add("Identity", probabilities, name="probabilities")
    return [_declare("label", labels.dtype), _declare("probabilities", np.float32, n_classes)]


def _add_regressor_outputs(graph: Graph, model: Model, outputs: str) -> list[onnx.ValueInfoProto]:
    scaler = model.target_scaler
    n_targets = len(scaler.center)
    dtype = float_type(scaler)
    unscaled = trace_numpy(graph, scaler.undo, graph.cast(outputs, np.float64), np.float64, n_targets)
    graph.cast(unscaled, dtype, name="prediction")
    return [_declare("prediction", dtype, n_targets)]


def _declare(name: str, dtype: Any, *row_shape: int) -> onnx.ValueInfoProto:
    """Declares an input or an output that has any number of rows."""
    element_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, element_type, ["rows", *row_shape])


def _metadata(model: Model, interface: Interface) -> dict[str, str]:
    """Returns what a user of the file needs in order to feed it, with each value as JSON."""
    metadata = {
        **interface.column_names(),
        "classes": model.classes.tolist(),
        "settings": model.settings,
        "categories": {column.name: column.spellings for column in interface.texts},
    }
    return {name: json.dumps(value) for name, value in metadata.items()}
