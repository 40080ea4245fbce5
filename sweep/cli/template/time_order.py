"""Finds out whether a table's rows are in time order."""

import contextlib
import warnings
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from sweep.cli.template.heuristics import ROUGH, SMOOTH, first_target, roughness, split_words, to_ranks
from sweep.data.tables.numbers import Numbers, as_numbers
from sweep.data.tables.sheet import Sheet
from sweep.data.tables.table import Table
from sweep.data.tables.values import as_written, trimmed
from sweep.errors import InputError

_TIME_WORDS = {
    *("time", "timestamp", "date", "datetime", "year", "month", "week", "day", "period"),
    *("t", "ts", "dt"),
}
_DATE_FORMATS: list[dict[str, Any]] = [{"dayfirst": False}, {"dayfirst": True}, {"format": "%b-%y"}]
_DATE_LIKE = r"\d{4}|\d+\D\w+\D\d|\d:\d\d|[A-Za-z]{3}-\d\d"  # pandas would read even "1st" as a date
_QUARTER = r"^(\d{4})[- ]?Q([1-4])$"

_NEARLY_ALL = 0.9  # of the rows must have a time and be in order. It also bounds their rank correlation
_MIN_ROWS = 30  # to judge a series by
_PROBED_ROWS = 30  # on which a date format is tried first
_SAMPLED_ROWS = 20_000


class TimeColumn(NamedTuple):
    name: str
    is_ascending: bool


def find_time_column(sheet: Sheet, names: Collection[str]) -> TimeColumn | None:
    """Finds a column of dates or times that the rows are sorted by."""
    for name in names:
        for times in _readings_as_time(sheet, name):
            ranks = to_ranks(times[~np.isnan(times)])
            steps = np.diff(ranks)
            n_steps = np.count_nonzero(steps)
            if n_steps < 2 or len(ranks) < _NEARLY_ALL * len(times):
                continue
            trend = np.corrcoef(ranks, np.arange(len(ranks)))[0, 1]
            n_with_trend = (steps * trend > 0).sum()
            if abs(trend) > _NEARLY_ALL and n_with_trend > _NEARLY_ALL * n_steps:
                return TimeColumn(name, is_ascending=bool(trend > 0))
    return None


def looks_like_time_series(table: Table) -> bool:
    """Tells whether the target and most inputs change little from row to row.

    A table that is merely sorted by one of them does not count.
    """
    target = first_target(table)[:_SAMPLED_ROWS]
    if len(table) < _MIN_ROWS or roughness(to_ranks(target)) > ROUGH:
        return False
    inputs = [column.values[:_SAMPLED_ROWS] for column in table.used.values() if isinstance(column, Numbers)]
    if any(map(_is_sorted, [*inputs, target])):
        return False
    n_smooth = sum(roughness(to_ranks(values)) < SMOOTH for values in inputs)
    return n_smooth > max(1, len(inputs) / 2)


def _is_sorted(values: np.ndarray) -> bool:
    steps = np.diff(values)
    return not ((steps > 0).any() and (steps < 0).any())


def _readings_as_time(sheet: Sheet, name: str) -> Iterator[np.ndarray]:
    """Yields each way to read a sample of a column's rows as times."""
    stride = 1 + len(sheet) // _SAMPLED_ROWS
    rows = np.arange(0, len(sheet), stride)
    with contextlib.suppress(InputError, pa.ArrowException):
        numbers = as_numbers(sheet, name)
        if numbers:
            values = numbers.values[rows]
            if _are_yyyymmdd(values) or _is_time_name(name):
                yield values
            return
        texts = trimmed(sheet, as_written(sheet, name).take(rows)).to_pandas()
        texts = texts.str.replace(_QUARTER, r"\1-0\2", regex=True)  # as months, which sort the same
        first_texts = texts[:_PROBED_ROWS]
        if not first_texts.str.contains(_DATE_LIKE).any():
            return
        for date_format in _DATE_FORMATS:
            parsed_fraction = _to_seconds(first_texts, date_format).notna().mean()
            if parsed_fraction > 0.5:
                yield _to_seconds(texts, date_format).to_numpy()


def _are_yyyymmdd(values: np.ndarray) -> bool:
    return bool(((values > 1900_00_00) & (values < 2100_00_00) & (values % 100 < 32)).all())


def _is_time_name(name: str) -> bool:
    words = split_words(name)
    return len(words) <= 2 and not _TIME_WORDS.isdisjoint(words)


def _to_seconds(texts: pd.Series, date_format: dict[str, Any]) -> pd.Series:
    """Parses dates as seconds since the earliest. Any other text gives NaN."""
    with warnings.catch_warnings(action="ignore"):  # pandas warns of a format that it must guess
        times = pd.to_datetime(texts, errors="coerce", utc=True, **date_format)
    return (times - times.min()).dt.total_seconds()
