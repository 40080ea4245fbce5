"""A table of finished text, which the terminal, Markdown, LaTeX and the report each render."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, NamedTuple

import pandas as pd

from sweep._util.text import interval, label, number


class Column(NamedTuple):
    name: str
    texts: list[str]
    kind: Literal["label", "number", "prose", "verdict"] = "label"
    order: Sequence[float] | None = None  # what a reader's click sorts by, if not the text
    over: str = ""  # a heading that it shares with its neighbours in the report


class Table(NamedTuple):
    title: str
    columns: list[Column]
    notes: Sequence[str] = ()

    def rows(self) -> Iterable[tuple[str, ...]]:
        return zip(*(column.texts for column in self.columns), strict=True)

    def spans(self) -> list[tuple[str, int]]:
        """The shared headings, each with its number of columns."""
        return [(over, len([*same])) for over, same in itertools.groupby(each.over for each in self.columns)]


def labels(frame: pd.DataFrame, names: Iterable[str]) -> list[Column]:
    return [Column(label(name), [*map(label, frame[name])]) for name in names]


def numbers(name: str, values: pd.Series, written: Callable[[Any], str] = number) -> Column:
    return Column(name, [*map(written, values)], "number", values.to_numpy(float).tolist())


def counts(name: str, values: pd.Series) -> Column:
    return numbers(name, values, "{:,}".format)


def run_counts(frame: pd.DataFrame) -> list[Column]:
    return [counts("runs", frame["n"]), counts("diverged", frame["n_diverged"])]


def intervals(low: pd.Series, high: pd.Series) -> Column:
    return Column("95% interval", [*map(interval, low, high, strict=True)], "number", low.tolist())


def p_values(frame: pd.DataFrame) -> Column:
    return numbers(
        "p (Holm)", frame["p_holm"], lambda p: "-" if pd.isna(p) else "<0.001" if p < 0.001 else f"{p:.3f}"
    )
