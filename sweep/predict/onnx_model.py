"""One network as an ONNX model, from raw rows to predictions, checked against ONNX Runtime."""

import json
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
import pandas as pd
from onnx import helper

from sweep.data.dataset import Scaler
from sweep.data.tables.encoding import Input
from sweep.data.tables.frames import from_memory
from sweep.data.tables.labels import BOOLEANS, gap_keys, labels_like
from sweep.data.tables.notation import with_rules
from sweep.data.tables.numbers import marked_numbers
from sweep.data.tables.reading import ValueRules
from sweep.data.tables.sheet import is_number
from sweep.data.tables.values import PANDAS_GAPS
from sweep.errors import SweepError, missing_extra
from sweep.nn import plugged
from sweep.predict.networks import Model
from sweep.predict.onnx_graph import Graph

_OPSETS, _IR_VERSION = {"": 19, "ai.onnx.ml": 2}, 9
_FAR = 1000  # spreads from 0. Further out, float32 would lose a column's detail
_CHECKED_ROWS, _TOLERANCE = 256, 1e-3


class Interface(NamedTuple):
    numbers: list[Input]  # the columns of the input "X"
    texts: list[Input]  # and of the input "text"
    dtype: type

    @classmethod
    def of(cls, model: Model) -> Interface:
        inputs = [each for each in model.preprocessing.inputs if each.width or not each.is_text]
        numbers = [each for each in inputs if _codes(each) is not None]
        exact = [code for each in numbers for code in _codes(each) or ()]
        exact += marked_numbers(model.preprocessing.rules.missing)
        is_far = _is_far(model.input_scaler) or any(abs(code) > 2**24 for code in exact)
        return cls(
            numbers, [each for each in inputs if each not in numbers], np.float64 if is_far else np.float32
        )

    def names(self) -> dict[str, list[str]]:
        parts = {"X": self.numbers, "text": self.texts}
        return {name: [each.name for each in inputs] for name, inputs in parts.items() if inputs}


def to_onnx(model: Model) -> tuple[bytes, Interface]:
    graph, interface = Graph(), Interface.of(model)
    x = _inputs(graph, model, interface)
    functions = plugged.activations(model.plugins.values(), model.options)
    for layer, units in zip(model.params, model.units, strict=True):
        sums = graph("Gemm", x, layer["w"], layer["b"])
        for index, name in enumerate(dict.fromkeys(units)):
            own = graph.elementwise(functions[name], sums)
            x = graph("Where", np.array(units) == name, own, x) if index else own
    outputs = _classes(graph, model, x) if len(model.classes) else _numbers(graph, model, x)
    inputs = [
        _port(name, interface.dtype if name == "X" else object, len(columns))
        for name, columns in interface.names().items()
    ]
    domains = {node.domain for node in graph.nodes}
    built = helper.make_model(
        helper.make_graph(graph.nodes, model.run_id, inputs, outputs, graph.constants),
        opset_imports=[helper.make_opsetid(*opset) for opset in _OPSETS.items() if opset[0] in domains],
        ir_version=_IR_VERSION,
        producer_name="sweep",
    )
    described = interface.names() | {"classes": model.classes.tolist(), "settings": model.settings}
    described["categories"] = {each.name: each.spellings for each in interface.texts}
    helper.set_model_props(built, {name: json.dumps(value) for name, value in described.items()})
    onnx.checker.check_model(built)
    _check(content := built.SerializeToString(), model, interface)
    return content, interface


def _port(name: str, dtype: Any, *width: int) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), ["rows", *width]
    )


def _is_far(scaler: Scaler) -> bool:
    return bool(
        (abs(scaler.center) > np.minimum(_FAR * scaler.spread, 1e30)).any() or scaler.spread.max() > 1e30
    )


def _codes(column: Input) -> list[float] | None:
    """Gives a column's categories as numbers, with NaN for a gap. Returns None if they are text."""
    gaps = gap_keys(column.categories, column.spellings)
    texts = [BOOLEANS.get(key, key) for key in column.categories if key not in gaps]
    if len(gaps) > 1 or column.apart or not all(map(is_number, texts)):
        return None
    return [np.nan if key in gaps else float(BOOLEANS.get(key, key)) for key in column.categories]


def _inputs(graph: Graph, model: Model, interface: Interface) -> str:
    """All candidates side by side: the numbers, their gaps and the categories. The network picks its own."""
    numbers, blocks, picked = interface.numbers, list[str](), list[int]()
    missing, X = model.preprocessing.rules.missing, "X"
    if numbers:
        for marker in marked_numbers(missing):
            X = graph("Where", graph("Equal", X, interface.dtype(marker)), interface.dtype(np.nan), X)
        blocks += _values_and_gaps(graph, graph.cast(X, np.float64), numbers)
    end = 2 * len(numbers)
    for each in (each for each in model.preprocessing.inputs if each.width):
        if not each.categories:
            place = numbers.index(each)
            picked += [place] * each.varies + [len(numbers) + place] * each.was_missing
            continue
        if each in numbers:
            values, codes = graph("Gather", X, [numbers.index(each)], axis=1), np.array(_codes(each))
            is_gap = graph("And", graph("IsNaN", values), np.isnan(codes))
            one_hot = graph("Or", is_gap, graph("Equal", values, codes.astype(interface.dtype)))
        else:
            places = _places_by_text(each, missing)
            found = graph(
                "LabelEncoder",
                graph("Gather", "text", [interface.texts.index(each)], axis=1),
                domain="ai.onnx.ml",
                keys_strings=[*places],
                values_int64s=[*places.values()],
                default_int64=-1,
            )
            one_hot = graph("Equal", found, np.arange(each.width))
        blocks.append(graph.cast(one_hot, np.float64))
        picked += range(end, end := end + each.width)
    center, spread = model.input_scaler
    centered = graph("Sub", graph("Gather", graph("Concat", *blocks, axis=1), picked, axis=1), center)
    return graph.cast(graph("Div", centered, spread), np.float32)


def _values_and_gaps(graph: Graph, X: str, numbers: list[Input]) -> list[str]:
    lowest, highest = np.array([each.fences or (-np.inf, np.inf) for each in numbers]).T
    lows, highs = np.array([each.bounds or (-np.inf, np.inf) for each in numbers]).T
    is_stray = graph("Or", graph("Less", X, lowest), graph("Greater", X, highest))
    is_nan = graph("IsNaN", X)
    is_gap = graph("Or", is_nan, is_stray)
    is_filled = graph("Or", is_nan, graph("And", is_stray, [not each.clips_strays for each in numbers]))
    filled = graph("Where", is_filled, np.array([each.median for each in numbers]), X)
    return [graph("Min", graph("Max", filled, lows), highs), graph.cast(is_gap, np.float64)]


def _places_by_text(column: Input, missing: Sequence[str]) -> dict[str, int]:
    """Lists the texts that new rows are likely to hold, each with the category that `predict` gives it.

    ONNX Runtime makes text of whatever pandas passes, so a gap arrives as "nan", "None" or "<NA>".
    """
    cases = (str, str.lower, str.upper, str.capitalize, str.title)
    texts = [case(spelling) for spelling in column.spellings for case in cases]
    texts += [str(float(key)) for key in column.categories if is_number(key)]
    texts = [*dict.fromkeys([*texts, *column.categories, *column.aliases, *PANDAS_GAPS, *missing])]
    sheet = with_rules(from_memory({column.name: texts}, "text"), ValueRules(missing=missing))
    found = labels_like(sheet, column.name, column.categories, column.spellings, column.apart)
    places = dict(zip(texts, found.codes_in(column.categories).tolist(), strict=True))
    return places | {text: column.categories.index(key) for text, key in column.aliases.items()}


def _classes(graph: Graph, model: Model, outputs: str) -> list[onnx.ValueInfoProto]:
    count = len(model.classes)
    labels = model.classes.astype(object) if model.classes.dtype.kind in "UO" else model.classes
    graph("Gather", labels, graph("ArgMax", outputs, axis=1, keepdims=0), name="label")
    if model.gives_logits:
        graph("Softmax", outputs, axis=1, name="probabilities")
    else:
        sums = graph("CumSum", graph("TopK", outputs, [count], axis=1), 1)
        excess = graph("Div", graph("Sub", sums, 1.0), np.arange(1, count + 1, dtype=np.float32))
        graph("Relu", graph("Sub", outputs, graph("ReduceMax", excess, [1])), name="probabilities")
    return [_port("label", labels.dtype), _port("probabilities", np.float32, count)]


def _numbers(graph: Graph, model: Model, outputs: str) -> list[onnx.ValueInfoProto]:
    center, spread = model.target_scaler
    dtype = np.float64 if _is_far(model.target_scaler) else np.float32
    graph.cast(
        graph("Add", graph("Mul", graph.cast(outputs, np.float64), spread), center), dtype, "prediction"
    )
    return [_port("prediction", dtype, len(center))]


def _run_onnx(content: bytes, feeds: dict[str, np.ndarray]) -> list[np.ndarray]:
    """Runs a model in ONNX Runtime, and returns its outputs.

    ONNX Runtime starts its telemetry as it is imported. So only the helper process imports it, with that off.
    """
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    with missing_extra("onnx"):
        import onnxruntime

    return onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"]).run(None, feeds)


def _check(content: bytes, model: Model, interface: Interface) -> None:
    """On made-up rows around the training rows, with gaps and every kind of category."""
    rng, rows, unit = np.random.default_rng(0), {}, 0
    for each in model.preprocessing.inputs:
        if each.categories:
            choices = _codes(each) if each in interface.numbers else each.spellings
            values = rng.choice(np.array(choices, object), _CHECKED_ROWS)
        else:
            center, spread = (part[unit] if each.varies else 1.0 for part in model.input_scaler)
            values = rng.normal(center, spread, _CHECKED_ROWS)
            values[: 8 * (not np.isnan(each.median))] = np.nan
        if each in interface.numbers:
            values = np.array(values, interface.dtype)
        rows[each.name], unit = values, unit + each.width
    feeds = {
        name: np.stack([rows[each] for each in columns], 1) for name, columns in interface.names().items()
    }
    found = _run_onnx(content, feeds)[-1]
    expected = model.estimates(model.preprocessing.sheet(pd.DataFrame(rows)))
    size = 1 + abs(expected - model.target_scaler.center) / model.target_scaler.spread
    errors = np.nan_to_num(abs(found - expected) / model.target_scaler.spread / size, nan=np.inf)
    if (errors[np.isfinite(expected)] > _TOLERANCE).mean() > 0.01:  # a step can fall either way in a few rows
        raise SweepError(f"ONNX Runtime does not reproduce run {model.run_id}, so nothing was written.")
