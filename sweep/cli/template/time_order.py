"""Finding that a table's rows are in time order."""

import contextlib
import warnings
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from sweep.cli.template.heuristics import ranks_of, roughness, words_of
from sweep.data.tables.encoding import comparable
from sweep.data.tables.numbers import Numbers, as_numbers
from sweep.data.tables.sheet import Sheet
from sweep.data.tables.table import Table
from sweep.data.tables.values import as_written, trimmed
from sweep.errors import InputError

_TIMES = {"time", "timestamp", "date", "datetime", "year", "month", "week", "day", "period", "t", "ts", "dt"}
_FORMATS: list[dict[str, Any]] = [{"dayfirst": False}, {"dayfirst": True}, {"format": "%b-%y"}]
_DATE_LIKE = r"\d{4}|\d+\D\w+\D\d|\d:\d\d|[A-Za-z]{3}-\d\d"  # pandas would read even "1st" as a date
_IN_ORDER = 0.9
_FEWEST_ROWS, _SAMPLED_ROWS = 30, 20_000


def time_column(sheet: Sheet, names: Collection[str]) -> tuple[str, bool] | None:
    """Finds a column of dates or times that the rows are sorted by, and tells whether the latest is last."""
    for name in names:
        for times in _times(sheet, name):
            ranks = ranks_of(times[~np.isnan(times)])
            steps = np.diff(ranks)
            if np.count_nonzero(steps) < 2 or len(ranks) < _IN_ORDER * len(times):
                continue
            trend = np.corrcoef(ranks, np.arange(len(ranks)))[0, 1]
            if abs(trend) > _IN_ORDER and (steps * trend > 0).sum() > _IN_ORDER * np.count_nonzero(steps):
                return name, bool(trend > 0)
    return None


def drifts(table: Table) -> bool:
    """Tells whether the target and most inputs change little from row to row, as series in time do.

    A table that is merely sorted by one of them does not count.
    """
    target = comparable(table.targets, table.targets)[0][:_SAMPLED_ROWS]
    if len(table) < _FEWEST_ROWS or roughness(ranks_of(target)) > 0.5:
        return False
    inputs = [column.values[:_SAMPLED_ROWS] for column in table.used.values() if isinstance(column, Numbers)]
    if any(map(_is_sorted, [*inputs, target])):
        return False
    return sum(roughness(ranks_of(values)) < 0.25 for values in inputs) > max(1, len(inputs) / 2)


def _is_sorted(values: np.ndarray) -> bool:
    steps = np.diff(values)
    return not ((steps > 0).any() and (steps < 0).any())


def _times(sheet: Sheet, name: str) -> Iterator[np.ndarray]:
    """Yields each way to read some rows of a column as times."""
    words, rows = words_of(name), np.arange(0, len(sheet), 1 + len(sheet) // _SAMPLED_ROWS)
    with contextlib.suppress(InputError, pa.ArrowException):
        numbers = as_numbers(sheet, name)
        if numbers:
            values = numbers.values[rows]
            are_dates = ((values > 1900_00_00) & (values < 2100_00_00) & (values % 100 < 32)).all()
            if are_dates or (len(words) <= 2 and _TIMES & {*words}):
                yield values
            return
        texts = trimmed(sheet, as_written(sheet, name).take(rows)).to_pandas()
        texts = texts.str.replace(r"^(\d{4})[- ]?Q([1-4])$", r"\1-0\2", regex=True)  # in the same order
        for options in _FORMATS if texts[:_FEWEST_ROWS].str.contains(_DATE_LIKE).any() else ():
            if _as_seconds(texts[:_FEWEST_ROWS], options).notna().mean() > 0.5:
                yield _as_seconds(texts, options).to_numpy()


def _as_seconds(texts: pd.Series, options: dict[str, Any]) -> pd.Series:
    with warnings.catch_warnings(action="ignore"):  # pandas warns of a format that it must guess
        times = pd.to_datetime(texts, errors="coerce", utc=True, **options)
    return (times - times.min()).dt.total_seconds()
