"""Tables 1 to 4: each published rate beside our median and range over seeds."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import pandas as pd

from sweep.reporting.blocks import Block, Note
from sweep.reporting.table import Column, Table
from sweep.studies.hara import published
from sweep.studies.results import MissingResults, Results


class _ColumnSpec(NamedTuple):
    """A column of a published table, and where our runs have the same rate."""

    heading: str
    condition: str
    metric: str


class _TableSpec(NamedTuple):
    rates: published.Rates
    columns: list[_ColumnSpec]


def _class_columns(heading: str, condition: str, split: str) -> list[_ColumnSpec]:
    return [
        _ColumnSpec(f"{heading}, class {name}", condition, f"{split}_accuracy_{name}")
        for name in published.CLASSES
    ]


def _train_and_test_columns(condition: str) -> list[_ColumnSpec]:
    return _class_columns("training", condition, "train") + _class_columns("test", condition, "test")


def _average_column(condition: str) -> _ColumnSpec:
    return _ColumnSpec("test, average", condition, "test_accuracy")


_TABLES = {
    1: _TableSpec(published.TABLE_1, _train_and_test_columns("clean")),
    2: _TableSpec(
        published.TABLE_2,
        [
            *_class_columns("trained clean", "noisy_test", "test"),
            *_class_columns("trained noisy", "noisy", "test"),
        ],
    ),
    3: _TableSpec(published.TABLE_3, [*_train_and_test_columns("clean"), _average_column("clean")]),
    4: _TableSpec(published.TABLE_4, [*_train_and_test_columns("noisy"), _average_column("noisy")]),
}


def _compare_rates(results: Results, spec: _TableSpec) -> pd.DataFrame:
    """Returns a row per published rate, with our median, lowest and highest, which are NaN without runs."""
    rows = []
    for network, rates in spec.rates.items():
        for (heading, condition, metric), paper in zip(spec.columns, rates, strict=True):
            try:
                ours = 100 * results.per_seed(metric, condition=condition, combination=network)
            except MissingResults:
                ours = pd.Series(dtype=float)
            rows.append((heading, paper, ours.median(), ours.min(), ours.max()))
    table = pd.DataFrame(rows, columns=["heading", "paper", "median", "low", "high"]).round(1)
    return table.assign(is_outside=(table["paper"] < table["low"]) | (table["paper"] > table["high"]))


def agreement(results: Results) -> Iterator[Block]:
    """Says how close our rates are to the published ones, over all four tables."""
    rates = pd.concat([_compare_rates(results, spec) for spec in _TABLES.values()]).dropna()
    if rates.empty:
        raise MissingResults("none of the paper's networks is among these runs")
    gaps = (rates["paper"] - rates["median"]).abs()
    yield (
        "Rates are in percent. Ours are the median over seeds, with the lowest and highest. Of "
        f"{len(rates)} published rates, {rates['is_outside'].sum()} lie outside our range and are marked *. "
        f"Our medians are {gaps.mean():.1f} points from the paper on average, and {gaps.max():.1f} at most. "
        "Seeds differ in which class they favour, so a single class's rate ranges widely. A dash stands "
        "for runs that are not here. A network is named with its sigmoid, sine and Gaussian units."
    )
    yield Note(
        "The paper disagrees with itself in four places, shown as printed: B's clean test rate for class 1 "
        "(92.6 and 92.8), A's noisy test rate for class 2 (78.0 and 78.9), D's noisy average (77.6, where "
        "its two rates give 76.7) and K's clean average (97.2, where they give 97.0)."
    )


def table(number: int, results: Results) -> Iterator[Block]:
    """Shows the paper's table of that number, with our rate beside each of its own."""
    spec = _TABLES[number]
    networks = [f"{name} ({', '.join(map(str, published.UNITS[name]))})" for name in spec.rates]
    columns = [Column("network", networks)]
    for heading, rates in _compare_rates(results, spec).groupby("heading", sort=False):
        rows = list(rates.itertuples())
        columns.append(Column("paper", [_format_published(row) for row in rows], "number", group=heading))
        columns.append(Column("ours", [_format_ours(row) for row in rows], group=heading))
    yield Table("", columns)


def _format_published(row: Any) -> str:
    return f"*{row.paper:.1f}" if row.is_outside else f"{row.paper:.1f}"


def _format_ours(row: Any) -> str:
    if pd.isna(row.median):
        return "-"
    return f"{row.median:.1f} ({row.low:.1f}\N{EN DASH}{row.high:.1f})".replace("100.0", "100")
