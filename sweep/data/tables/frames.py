"""A DataFrame, an Arrow table or arrays as a sheet."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from sweep.data.tables.sheet import BLANKS, Sheet, column_names
from sweep.errors import InputError
from sweep.settings.values import is_list, shown

_FRAME_LIKE = (pd.DataFrame, pd.Series, pd.Index, pd.api.extensions.ExtensionArray, dict, list)


def from_pair(data: tuple[Any, ...], name: str, targets: tuple[str, ...]) -> Sheet:
    """Joins `(X, y)`. The columns of y take the names `targets` if there are as many."""
    X, y = (from_memory(each, name) for each in data)
    if len(X) != len(y):
        raise X.error(f"X has {len(X):,} rows, but y has {len(y):,}.")
    if len(targets) != len(y.names):
        plain = ["target"] if len(y.names) == 1 else [f"target_{each}" for each in y.names]
        targets = tuple(y.names if y.has_names else plain)
    if both := [each for each in targets if each in X.names]:
        raise X.error(f"y is the target {shown(both[0])}, but X has a column of that name too. Rename one.")
    return replace(X, names=[*X.names, *targets], columns=X.columns + y.columns, targets=targets)


def from_memory(data: Any, name: str) -> Sheet:
    """A DataFrame, any table or column that Arrow takes, or rows of values. Its rows count from 0."""
    if not isinstance(data, _FRAME_LIKE) and hasattr(data, "__arrow_c_stream__"):
        try:
            table = data if isinstance(data, pa.Table) else pa.table(data)  # pyarrow 21 can crash on its own
        except pa.ArrowInvalid:  # one column
            return replace(from_arrow(pa.table({"0": pa.chunked_array(data)}), name), has_names=False)
        return from_arrow(table, name)
    if isinstance(data, list) and len({len(row) for row in data if is_list(row)}) > 1:
        raise InputError(f"{name}: its rows differ in length. Write None for a missing value.")
    try:
        frame = pd.DataFrame(data if isinstance(data, _FRAME_LIKE) else np.asanyarray(data), copy=False)
        columns = [_ordinary(_to_arrow(column)) for _, column in frame.items()]
    except (ValueError, TypeError) as error:
        expected = f"expected a DataFrame or an array of rows, and cannot read this {type(data).__name__}"
        raise InputError(f"{name}: {expected}: {error}") from None
    has_names = not frame.columns.equals(pd.RangeIndex(frame.shape[1]))
    return Sheet(name, column_names(frame.columns), columns, np.arange(len(frame)), has_names=has_names)


def _to_arrow(column: pd.Series) -> pa.ChunkedArray:
    """Of a copy: Arrow shares NumPy's memory, which the caller may change after it has been hashed."""
    try:
        cells = pa.array(column.copy(), from_pandas=True)
    except pa.ArrowException, OverflowError:  # a mix of types is read as a file's text would be
        cells = pa.array(column.astype("string"), from_pandas=True)
        cells = cells.dictionary_encode() if isinstance(column.dtype, pd.CategoricalDtype) else cells
    return cells if isinstance(cells, pa.ChunkedArray) else pa.chunked_array([cells])


def from_arrow(table: pa.Table, name: str) -> Sheet:
    saved = table.schema.pandas_metadata or {}
    index = [each.strip(BLANKS) for each in saved.get("index_columns", []) if isinstance(each, str)]
    # Parquet keeps categories of numbers as plain numbers.
    declared = [
        each.get("field_name")
        for each in saved.get("columns", [])
        if each.get("pandas_type") == "categorical"
    ]
    columns = [
        _ordinary(cells).dictionary_encode() if key in declared else _ordinary(cells)
        for key, cells in zip(table.column_names, table.columns, strict=True)
    ]
    return Sheet(name, column_names(table.column_names), columns, np.arange(len(table)), index=index)


def _ordinary(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """In a type that Arrow can compute with, which polars' text and pandas' intervals and periods are not."""
    if pa.types.is_dictionary(cells.type) and cells.num_chunks:
        parts = (_ordinary(pa.chunked_array([each.dictionary])).take(each.indices) for each in cells.chunks)
        return pa.chunked_array(
            [chunk for part in parts for chunk in part.chunks] or [[]]
        ).dictionary_encode()
    if isinstance(cells.type, pa.BaseExtensionType):
        return pa.chunked_array(
            [pa.array(cells.to_pandas().astype("string"), pa.large_string(), from_pandas=True)]
        )
    return cells.cast(pa.large_string()) if cells.type == pa.string_view() else cells
