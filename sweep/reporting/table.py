"""A table of formatted text, which the terminal, Markdown, LaTeX and the report each render."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, NamedTuple

import pandas as pd

from sweep._util.text import interval, label, number


class Column(NamedTuple):
    name: str
    texts: list[str]
    kind: Literal["label", "number", "prose", "verdict"] = "label"
    sort_keys: Sequence[float] | None = None  # what a reader's click sorts by, if not the text
    group: str = ""  # a heading that it shares with its neighbours in the report


class Table(NamedTuple):
    title: str
    columns: list[Column]
    notes: Sequence[str] = ()

    def rows(self) -> Iterable[tuple[str, ...]]:
        return zip(*(column.texts for column in self.columns), strict=True)

    def group_spans(self) -> list[tuple[str, int]]:
        """Lists the headings that columns share, each with its number of columns."""
        groups = itertools.groupby(self.columns, key=lambda column: column.group)
        return [(heading, len(list(columns))) for heading, columns in groups]


def label_columns(frame: pd.DataFrame, names: Iterable[str]) -> list[Column]:
    """Formats the named columns of a frame as settings' values."""
    return [Column(label(name), [label(value) for value in frame[name]]) for name in names]


def number_column(name: str, values: pd.Series, formatter: Callable[[Any], str] = number) -> Column:
    return Column(name, [formatter(value) for value in values], "number", values.to_numpy(float).tolist())


def count_column(name: str, values: pd.Series) -> Column:
    return number_column(name, values, "{:,}".format)


def run_count_columns(frame: pd.DataFrame) -> list[Column]:
    return [count_column("runs", frame["n"]), count_column("diverged", frame["n_diverged"])]


def interval_column(low: pd.Series, high: pd.Series) -> Column:
    return Column("95% interval", list(map(interval, low, high, strict=True)), "number", low.tolist())


def p_value_column(frame: pd.DataFrame) -> Column:
    return number_column("p (Holm)", frame["p_holm"], _format_p_value)


def _format_p_value(p_value: float) -> str:
    if pd.isna(p_value):
        return "-"
    return "<0.001" if p_value < 0.001 else f"{p_value:.3f}"
