"""Reads a DataFrame, an Arrow table or arrays as a sheet."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from sweep.data.tables.sheet import BLANKS, Sheet, column_names
from sweep.errors import InputError
from sweep.settings.values import format_value, is_list

_FRAME_LIKE = (pd.DataFrame, pd.Series, pd.Index, pd.api.extensions.ExtensionArray, dict, list)


def from_pair(data: tuple[Any, ...], name: str, targets: tuple[str, ...]) -> Sheet:
    """Joins `(X, y)` into one sheet. The columns of y take the names `targets` if there are as many."""
    X, y = (from_memory(part, name) for part in data)
    if len(X) != len(y):
        raise X.error(f"X has {len(X):,} rows, but y has {len(y):,}.")
    if len(targets) != len(y.names):
        targets = _default_target_names(y)
    for target in targets:
        if target in X.names:
            raise X.error(
                f"y is the target {format_value(target)}, but X has a column of that name too. Rename one."
            )
    return replace(X, names=[*X.names, *targets], columns=X.columns + y.columns, targets=targets)


def from_memory(data: Any, name: str) -> Sheet:
    """Reads a DataFrame, any table or column that Arrow takes, or rows of values. Its rows count from 0."""
    if not isinstance(data, _FRAME_LIKE) and hasattr(data, "__arrow_c_stream__"):
        return _from_arrow_stream(data, name)
    if isinstance(data, list) and len({len(row) for row in data if is_list(row)}) > 1:
        raise InputError(f"{name}: its rows differ in length. Write None for a missing value.")
    try:
        frame = pd.DataFrame(data if isinstance(data, _FRAME_LIKE) else np.asanyarray(data), copy=False)
        columns = [_normalize_type(_copy_to_arrow(column)) for _, column in frame.items()]
    except (ValueError, TypeError) as error:
        expected = f"expected a DataFrame or an array of rows, and cannot read this {type(data).__name__}"
        raise InputError(f"{name}: {expected}: {error}") from None
    has_names = not frame.columns.equals(pd.RangeIndex(frame.shape[1]))
    return Sheet(name, column_names(frame.columns), columns, np.arange(len(frame)), has_names=has_names)


def from_arrow(table: pa.Table, name: str) -> Sheet:
    """Reads an Arrow table, with the index and the categorical columns that pandas noted in it."""
    metadata = table.schema.pandas_metadata or {}
    index = [entry.strip(BLANKS) for entry in metadata.get("index_columns", []) if isinstance(entry, str)]
    categorical = [
        entry.get("field_name")
        for entry in metadata.get("columns", [])
        if entry.get("pandas_type") == "categorical"
    ]
    columns = []
    for field_name, values in zip(table.column_names, table.columns, strict=True):
        column = _normalize_type(values)
        if field_name in categorical:  # Parquet keeps categories of numbers as ordinary numbers
            column = column.dictionary_encode()
        columns.append(column)
    return Sheet(name, column_names(table.column_names), columns, np.arange(len(table)), index=index)


def _default_target_names(y: Sheet) -> tuple[str, ...]:
    if y.has_names:
        return tuple(y.names)
    if len(y.names) == 1:
        return ("target",)
    return tuple(f"target_{position}" for position in y.names)


def _from_arrow_stream(data: Any, name: str) -> Sheet:
    """Reads a table or a single column from any library that exports Arrow streams, such as polars."""
    try:
        # pyarrow 21 can crash when `pa.table` is given one of its own tables.
        table = data if isinstance(data, pa.Table) else pa.table(data)
    except pa.ArrowInvalid:
        single_column = pa.table({"0": pa.chunked_array(data)})
        return replace(from_arrow(single_column, name), has_names=False)
    return from_arrow(table, name)


def _copy_to_arrow(column: pd.Series) -> pa.ChunkedArray:
    """Copies a pandas column into Arrow.

    Without a copy, Arrow shares NumPy's memory, which the caller may change after it has been hashed.
    """
    try:
        values = pa.array(column.copy(), from_pandas=True)
    except pa.ArrowException, OverflowError:  # a mix of types is read as a file's text would be
        values = pa.array(column.astype("string"), from_pandas=True)
        if isinstance(column.dtype, pd.CategoricalDtype):
            values = values.dictionary_encode()
    return values if isinstance(values, pa.ChunkedArray) else pa.chunked_array([values])


def _normalize_type(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """Converts a column to a type that Arrow can compute with.

    It cannot with polars' text, nor with pandas' intervals and periods.
    """
    if pa.types.is_dictionary(values.type) and values.num_chunks:
        decoded = []
        for chunk in values.chunks:
            dictionary = _normalize_type(pa.chunked_array([chunk.dictionary]))
            decoded += dictionary.take(chunk.indices).chunks
        return pa.chunked_array(decoded or [[]]).dictionary_encode()
    if isinstance(values.type, pa.BaseExtensionType):
        texts = values.to_pandas().astype("string")
        return pa.chunked_array([pa.array(texts, pa.large_string(), from_pandas=True)])
    if values.type == pa.string_view():
        return values.cast(pa.large_string())
    return values
