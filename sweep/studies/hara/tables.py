"""Tables 1 to 4: each published rate beside our median and range over seeds."""

from collections.abc import Iterator
from typing import NamedTuple

import pandas as pd

from sweep.reporting.blocks import Block, Note
from sweep.reporting.table import Column, Table
from sweep.studies.hara import published
from sweep.studies.results import Missing, Results


class Layout(NamedTuple):
    rates: published.Rates
    columns: list[tuple[str, str, str]]  # heading, condition, metric


def _by_class(heading: str, condition: str, split: str) -> list[tuple[str, str, str]]:
    return [(f"{heading}, class {name}", condition, f"{split}_accuracy_{name}") for name in (1, 2)]


def _both_splits(condition: str) -> list[tuple[str, str, str]]:
    return _by_class("training", condition, "train") + _by_class("test", condition, "test")


_LAYOUTS = {
    1: Layout(published.TABLE_1, _both_splits("clean")),
    2: Layout(
        published.TABLE_2,
        _by_class("trained clean", "noisy_test", "test") + _by_class("trained noisy", "noisy", "test"),
    ),
    3: Layout(published.TABLE_3, [*_both_splits("clean"), ("test, average", "clean", "test_accuracy")]),
    4: Layout(published.TABLE_4, [*_both_splits("noisy"), ("test, average", "noisy", "test_accuracy")]),
}


def _beside(results: Results, layout: Layout) -> pd.DataFrame:
    """A row per published rate."""
    rows = []
    for network, rates in layout.rates.items():
        for (heading, condition, metric), paper in zip(layout.columns, rates, strict=True):
            try:
                ours = 100 * results.per_seed(metric, condition=condition, combination=network)
            except Missing:
                ours = pd.Series(dtype=float)
            rows.append((heading, paper, ours.median(), ours.min(), ours.max()))
    table = pd.DataFrame(rows, columns=["heading", "paper", "median", "low", "high"]).round(1)
    return table.assign(is_outside=(table["paper"] < table["low"]) | (table["paper"] > table["high"]))


def agreement(results: Results) -> Iterator[Block]:
    rates = pd.concat([_beside(results, layout) for layout in _LAYOUTS.values()]).dropna()
    if rates.empty:
        raise Missing("none of the paper's networks is among these runs")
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
    layout = _LAYOUTS[number]
    names = [f"{name} ({', '.join(map(str, published.UNITS[name]))})" for name in layout.rates]
    columns = [Column("network", names)]
    for heading, rows in _beside(results, layout).groupby("heading", sort=False):
        paper = [f"{'*' * row.is_outside}{row.paper:.1f}" for row in rows.itertuples()]
        ours = [
            "-" if pd.isna(row.median) else f"{row.median:.1f} ({row.low:.1f}\N{EN DASH}{row.high:.1f})"
            for row in rows.itertuples()
        ]
        columns += [
            Column("paper", paper, "number", over=heading),
            Column("ours", [text.replace("100.0", "100") for text in ours], over=heading),
        ]
    yield Table("", columns)
