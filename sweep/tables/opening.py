"""A file, a DataFrame or arrays as a sheet."""

import contextlib
import csv
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from sweep.errors import InputError
from sweep.locations import Location, local_copy
from sweep.settings.values import is_list, shown
from sweep.tables.delimited import read_delimited
from sweep.tables.sheet import BLANKS, Sheet, column_names

_FRAME_LIKE = (pd.DataFrame, pd.Series, pd.Index, pd.api.extensions.ExtensionArray, dict, list)
_PARQUET = (".parquet", ".pq", ".parq")
_PACKED = (".gz", ".bz2", ".xz", ".zst", ".lz4", ".zip", ".7z")
_OTHER_FORMATS = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers", ".feather", ".npy", ".npz", ".json", ".jsonl")


def open_sheet(data: Any, name: str, header: bool, targets: tuple[str, ...]) -> Sheet:
    """A path, a table in memory, or `(X, y)`, whose y takes the names `targets` if there are as many."""
    if not isinstance(data, tuple):
        return read_file(data, name, header) if isinstance(data, Location) else from_memory(data, name)
    X, y = (from_memory(each, name) for each in data)
    if len(X) != len(y):
        raise X.error(f"X has {len(X):,} rows, but y has {len(y):,}.")
    if len(targets) != len(y.names):
        plain = ["target"] if len(y.names) == 1 else [f"target_{each}" for each in y.names]
        targets = tuple(y.names if y.has_names else plain)
    if both := [each for each in targets if each in X.names]:
        raise X.error(f"y is the target {shown(both[0])}, but X has a column of that name too. Rename one.")
    return replace(X, names=[*X.names, *targets], columns=X.columns + y.columns, targets=targets)


def read_file(path: Location, name: str, header: bool = True) -> Sheet:
    if (suffix := path.suffix.lower()) in _PACKED + _OTHER_FORMATS:
        fix = "Unpack it." if suffix in _PACKED else "Save it as one of them."
        raise InputError(f"{name}: a table must be CSV, TSV or Parquet. {fix}")
    try:
        if isinstance(path, Path) and path.is_dir() and suffix not in _PARQUET:
            raise InputError(f"{name}: this is a folder. Name a CSV, TSV or Parquet file.")
        with local_copy(path) as file, _unchanged(file, name):
            if suffix in _PARQUET:
                return _from_arrow(_read_parquet(file), name)
            return read_delimited(file, name, header)
    except InputError, MemoryError:
        raise
    except FileNotFoundError:
        raise InputError(f"{name}: there is no such file. It was looked for at {path.resolve()}.") from None
    except (OSError, ValueError, csv.Error, pa.ArrowException) as error:
        if suffix not in _PARQUET and (isinstance(error, UnicodeError) or "invalid UTF8" in str(error)):
            raise InputError(
                f'{name}: the file is not UTF-8. Save it as UTF-8 text ("CSV UTF-8" in Excel), or if it is '
                "Parquet, end its name in .parquet."
            ) from None
        raise InputError(f"{name}: cannot read it as a table: {error}") from None


def from_memory(data: Any, name: str) -> Sheet:
    """A DataFrame, any table or column that Arrow takes, or rows of values. Its rows count from 0."""
    if not isinstance(data, _FRAME_LIKE) and hasattr(data, "__arrow_c_stream__"):
        try:
            table = data if isinstance(data, pa.Table) else pa.table(data)  # pyarrow 21 can crash on its own
        except pa.ArrowInvalid:  # one column
            return replace(_from_arrow(pa.table({"0": pa.chunked_array(data)}), name), has_names=False)
        return _from_arrow(table, name)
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


@contextlib.contextmanager
def _unchanged(path: Path, name: str) -> Iterator[None]:
    """What is read meanwhile could be a mix of two tables, and any other error would be a false one."""

    def state() -> list[tuple[int, ...]]:
        found = (each.stat() for each in [path, *sorted(path.rglob("*"))])
        return [(each.st_ino, each.st_size, each.st_mtime_ns, each.st_ctime_ns) for each in found]

    before = state()
    try:
        yield
    finally:
        if state() != before:
            raise InputError(f"{name}: it changed while it was being read. Try again once it is saved.")


def _read_parquet(path: Path) -> pa.Table:
    """One file, or a folder of them such as Spark writes."""
    if path.is_dir():
        table = pq.read_table(path, page_checksum_verification=True)
    else:
        with pq.ParquetFile(path, page_checksum_verification=True) as file:
            table = file.read()
    table.validate(full=True)
    return table


def _to_arrow(column: pd.Series) -> pa.ChunkedArray:
    """Of a copy: Arrow shares NumPy's memory, which the caller may change after it has been hashed."""
    try:
        cells = pa.array(column.copy(), from_pandas=True)
    except pa.ArrowException, OverflowError:  # a mix of types is read as a file's text would be
        cells = pa.array(column.astype("string"), from_pandas=True)
        cells = cells.dictionary_encode() if isinstance(column.dtype, pd.CategoricalDtype) else cells
    return cells if isinstance(cells, pa.ChunkedArray) else pa.chunked_array([cells])


def _from_arrow(table: pa.Table, name: str) -> Sheet:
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
