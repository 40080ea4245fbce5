"""The inputs of an exported model, and the nodes that preprocess them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sweep.data.dataset import Scaler
from sweep.data.tables.encoding import Input
from sweep.data.tables.frames import from_memory
from sweep.data.tables.labels import BOOLEANS, gap_keys, labels_like
from sweep.data.tables.notation import with_rules
from sweep.data.tables.numbers import numeric_markers
from sweep.data.tables.reading import ValueRules
from sweep.data.tables.sheet import is_number
from sweep.data.tables.values import PANDAS_GAPS
from sweep.predict.onnx_graph import Graph
from sweep.predict.onnx_numpy import trace_numpy
from sweep.predict.preprocessing import Preprocessing

# The names of an exported model's inputs.
NUMBERS = "X"
TEXT = "text"
ML_DOMAIN = "ai.onnx.ml"

_MAX_FLOAT32_OFFSET = 1000  # spreads from 0. Further out, float32 would lose a column's detail
_MAX_FLOAT32_SIZE = 1e30
_MAX_FLOAT32_INTEGER = 2**24  # float32 holds every whole number up to this
_NO_BOUNDS = (-np.inf, np.inf)


class Interface(NamedTuple):
    """Which columns an exported model takes as numbers, and which as text."""

    numbers: list[Input]  # numeric columns, and those whose categories are all numbers
    texts: list[Input]
    dtype: type  # of the numbers

    @classmethod
    def of(cls, preprocessing: Preprocessing) -> Interface:
        numbers = []
        texts = []
        compared_exactly = list(numeric_markers(preprocessing.rules.missing))
        for column in preprocessing.inputs:
            if column.is_text and not column.width:
                continue
            categories = numeric_categories(column)
            if categories is None:
                texts.append(column)
            else:
                numbers.append(column)
                compared_exactly += categories
        has_long_codes = any(abs(value) > _MAX_FLOAT32_INTEGER for value in compared_exactly)
        dtype = np.float64 if has_long_codes else float_type(preprocessing.scaler)
        return cls(numbers, texts, dtype)

    def column_names(self) -> dict[str, list[str]]:
        """Names the columns of each input that has any."""
        inputs = {NUMBERS: self.numbers, TEXT: self.texts}
        return {name: [column.name for column in columns] for name, columns in inputs.items() if columns}


def float_type(scaler: Scaler) -> type:
    """Returns float32 if that keeps the detail of a scaler's raw values, and otherwise float64."""
    max_center = np.minimum(_MAX_FLOAT32_OFFSET * scaler.spread, _MAX_FLOAT32_SIZE)
    needs_float64 = (abs(scaler.center) > max_center).any() or scaler.spread.max() > _MAX_FLOAT32_SIZE
    return np.float64 if needs_float64 else np.float32


def numeric_categories(column: Input) -> list[float] | None:
    """Returns a column's categories as numbers, with NaN for the missing one, or None if they are text."""
    missing = gap_keys(column.categories, column.spellings)
    texts = {key: BOOLEANS.get(key, key) for key in column.categories if key not in missing}
    if len(missing) > 1 or column.apart or not all(map(is_number, texts.values())):
        return None
    return [np.nan if key in missing else float(texts[key]) for key in column.categories]


def add_preprocessing(graph: Graph, preprocessing: Preprocessing, interface: Interface) -> str:
    """Adds the nodes from the model's raw inputs to the network's scaled ones.

    Every candidate feature is laid side by side: the values of the numeric input, a flag for each that is
    missing, and the one-hot categories. One `Gather` then picks those that the network uses, in its order.
    """
    missing = preprocessing.rules.missing
    n_numbers = len(interface.numbers)
    numbers = NUMBERS
    blocks = []
    if n_numbers:
        for marker in numeric_markers(missing):
            is_marker = graph.add("Equal", numbers, interface.dtype(marker))
            numbers = graph.add("Where", is_marker, interface.dtype(np.nan), numbers)
        blocks += _fill_and_flag(graph, graph.cast(numbers, np.float64), interface.numbers)

    picked: list[int] = []
    n_candidates = 2 * n_numbers
    for column in preprocessing.used_inputs:
        if column.categories:
            if column in interface.numbers:
                one_hot = _one_hot_of_number(graph, numbers, column, interface)
            else:
                one_hot = _one_hot_of_text(graph, column, interface, missing)
            blocks.append(graph.cast(one_hot, np.float64))
            picked += range(n_candidates, n_candidates + column.width)
            n_candidates += column.width
        else:
            index = interface.numbers.index(column)
            if column.varies:
                picked.append(index)
            if column.was_missing:
                picked.append(n_numbers + index)
    features = graph.add("Gather", graph.add("Concat", *blocks, axis=1), picked, axis=1)
    return trace_numpy(graph, preprocessing.scaler.apply, features, np.float64, len(picked))


def _fill_and_flag(graph: Graph, values: str, columns: list[Input]) -> list[str]:
    """Returns the values, filled in and clipped, and flags for those that are missing or outliers.

    This is `Input.features` for all numeric columns at once, so that the graph does not grow with them.
    """
    low_fences, high_fences = np.array([column.fences or _NO_BOUNDS for column in columns]).T
    low_bounds, high_bounds = np.array([column.bounds or _NO_BOUNDS for column in columns]).T
    fills_outliers = [not column.clips_strays for column in columns]
    medians = np.array([column.median for column in columns])

    is_outlier = graph.add(
        "Or", graph.add("Less", values, low_fences), graph.add("Greater", values, high_fences)
    )
    is_nan = graph.add("IsNaN", values)
    is_flagged = graph.add("Or", is_nan, is_outlier)
    is_filled = graph.add("Or", is_nan, graph.add("And", is_outlier, fills_outliers))
    filled = graph.add("Where", is_filled, medians, values)
    clipped = graph.add("Min", graph.add("Max", filled, low_bounds), high_bounds)
    return [clipped, graph.cast(is_flagged, np.float64)]


def _one_hot_of_number(graph: Graph, numbers: str, column: Input, interface: Interface) -> str:
    values = graph.add("Gather", numbers, [interface.numbers.index(column)], axis=1)
    categories = np.array(numeric_categories(column))
    is_missing_category = graph.add("And", graph.add("IsNaN", values), np.isnan(categories))
    return graph.add(
        "Or", is_missing_category, graph.add("Equal", values, categories.astype(interface.dtype))
    )


def _one_hot_of_text(graph: Graph, column: Input, interface: Interface, missing: Sequence[str]) -> str:
    codes = _codes_by_text(column, missing)
    code = graph.add(
        "LabelEncoder",
        graph.add("Gather", TEXT, [interface.texts.index(column)], axis=1),
        domain=ML_DOMAIN,
        keys_strings=list(codes),
        values_int64s=list(codes.values()),
        default_int64=-1,
    )
    return graph.add("Equal", code, np.arange(column.width))


def _codes_by_text(column: Input, missing: Sequence[str]) -> dict[str, int]:
    """Lists the texts that new rows are likely to hold, each with the category that `predict` gives it.

    ONNX Runtime makes text of whatever pandas passes, so a missing value arrives as "nan", "None" or "<NA>".
    """
    letter_cases = (str, str.lower, str.upper, str.capitalize, str.title)
    texts = [to_case(spelling) for spelling in column.spellings for to_case in letter_cases]
    texts += [str(float(key)) for key in column.categories if is_number(key)]
    texts += [*column.categories, *column.aliases, *PANDAS_GAPS, *missing]
    texts = list(dict.fromkeys(texts))
    sheet = with_rules(from_memory({column.name: texts}, "text"), ValueRules(missing=missing))
    labels = labels_like(sheet, column.name, column.categories, column.spellings, column.apart)
    codes = dict(zip(texts, labels.codes_in(column.categories).tolist(), strict=True))
    return codes | {text: column.categories.index(key) for text, key in column.aliases.items()}
