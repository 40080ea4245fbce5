"""Checks an exported model against the Python predictor, in ONNX Runtime."""

import os

import numpy as np
import pandas as pd

from sweep.errors import SweepError, missing_extra
from sweep.predict.networks import Model
from sweep.predict.onnx_inputs import Interface, numeric_categories

_N_ROWS = 256
_N_ROWS_WITH_MISSING = 8
_TOLERANCE = 1e-3  # on scaled outputs: absolute for small ones, and relative for large ones
_MAX_MISMATCHED = 0.01  # of the outputs. An activation with a jump can fall either way in a few rows
_ONLY_FATAL = 4  # a level of ONNX Runtime's log


def check_export(content: bytes, model: Model, interface: Interface) -> None:
    """Raises unless a serialised ONNX model predicts what `model` does."""
    rows = _make_rows(model, interface)
    feeds = {
        name: np.stack([rows[column] for column in columns], axis=1)
        for name, columns in interface.column_names().items()
    }
    actual = _run_onnx(content, feeds)[-1]  # the probabilities, or the predicted numbers
    expected = model.estimate(model.preprocessing.read_rows(pd.DataFrame(rows)))
    scaler = model.target_scaler
    magnitude = 1 + abs(expected - scaler.center) / scaler.spread
    errors = np.nan_to_num(abs(actual - expected) / scaler.spread / magnitude, nan=np.inf)
    is_mismatched = errors[np.isfinite(expected)] > _TOLERANCE
    if is_mismatched.mean() > _MAX_MISMATCHED:
        raise SweepError(f"ONNX Runtime does not reproduce run {model.run_id}, so nothing was written.")


def _make_rows(model: Model, interface: Interface) -> dict[str, np.ndarray]:
    """Makes up raw columns like the training rows, with missing values and every kind of category."""
    rng = np.random.default_rng(0)
    scaler = model.input_scaler
    rows = {}
    feature = 0  # the index of the column's first feature
    for column in model.preprocessing.inputs:
        is_numeric = column in interface.numbers
        if column.categories:
            choices = numeric_categories(column) if is_numeric else column.spellings
            values = rng.choice(np.array(choices, object), _N_ROWS)
        else:
            center = scaler.center[feature] if column.varies else 1.0
            spread = scaler.spread[feature] if column.varies else 1.0
            values = rng.normal(center, spread, _N_ROWS)
            if not np.isnan(column.median):  # without a median, a missing value is an error
                values[:_N_ROWS_WITH_MISSING] = np.nan
        rows[column.name] = np.array(values, interface.dtype) if is_numeric else values
        feature += column.width
    return rows


def _run_onnx(content: bytes, feeds: dict[str, np.ndarray]) -> list[np.ndarray]:
    """Runs a model in ONNX Runtime, and returns its outputs.

    ONNX Runtime starts its telemetry as it is imported. So only the helper process imports it, with that off.
    """
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    with missing_extra("onnx"):
        import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = _ONLY_FATAL
    try:
        return onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"]).run(None, feeds)
    except Exception as error:  # its errors have no base class of their own
        raise SweepError(f"ONNX Runtime cannot run the network, so nothing was written. {error}") from None
