"""Tables for the terminal, a spreadsheet or a paper. In each, users' text stays text."""

import math
import re
import shutil
import sys
from collections.abc import Iterable

import pandas as pd
from pandas.api.types import is_numeric_dtype
from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from sweep.reporting.table import Column, Table

_SPARE = ("median", "runs", "baseline mean")  # dropped, in this order, from a table too wide for the terminal
_ROWS_ON_A_PAGE = 36
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_MARKDOWN = re.compile(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])")
_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[]*"}  # after \\ these would start an argument
    | {
        character: f"\\text{name}{{}}"
        for character, name in zip(
            "\\~^<>|", ("backslash", "asciitilde", "asciicircum", "less", "greater", "bar"), strict=True
        )
    }
)


def print_terminal(table: Table) -> None:
    columns = list(table.columns)
    room = shutil.get_terminal_size().columns if sys.stdout.isatty() else math.inf
    idle = [column for column in columns if column.name == "diverged" and {*column.texts} == {"0"}]
    for spare in idle + [column for name in _SPARE for column in columns if column.name == name]:
        width = sum(2 + max(map(cell_len, [column.name, *column.texts])) for column in columns) - 2
        if width > room and spare.kind == "number":
            columns.remove(spare)
    shown = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for column in columns:
        shown.add_column(Text(column.name), justify="right" if column.kind == "number" else "left")
    for row in table._replace(columns=columns).rows():
        shown.add_row(*map(Text, row))
    Console(width=10_000).print(Text(table.title, style="bold"), shown, sep="\n")  # a value is never folded
    print(*table.notes, "", sep="\n")


def markdown(table: Table) -> str:
    def line(texts: Iterable[str]) -> str:
        return f"| {' | '.join(map(markdown_text, texts))} |"

    rule = "|".join("--:" if column.kind == "number" else "---" for column in table.columns)
    lines = [line(column.name for column in table.columns), f"|{rule}|", *map(line, table.rows())]
    paragraphs = [f"**{markdown_text(table.title)}**", "\n".join(lines), markdown_text(" ".join(table.notes))]
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def markdown_text(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", text)


def latex(table: Table) -> str:
    """Needs the booktabs package, and longtable for many rows."""

    def cell(column: Column, text: str) -> str:
        if column.kind != "number":
            return text.translate(_LATEX)
        text = re.sub(r"e\+?(-?)0?(\d+)", r"\\times 10^{\1\2}", text).replace("inf", r"\infty")
        text = text.replace(" to ", "$ to $").replace(",", "{,}").replace("%", r"\%")
        return "--" if text == "-" else f"${text}$"

    rows = [" & ".join(map(cell, table.columns, row)) + r" \\" for row in table.rows()]
    alignment = "".join("r" if column.kind == "number" else "l" for column in table.columns)
    caption = " ".join([f"{table.title}.", *table.notes]).translate(_LATEX)
    heading = " & ".join(column.name.translate(_LATEX) for column in table.columns) + r" \\"
    if len(rows) > _ROWS_ON_A_PAGE:
        start = [rf"\begin{{longtable}}{{{alignment}}}", rf"\caption{{{caption}}} \\"]
        end = [r"\end{longtable}"]
    else:
        start = [
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{caption}}}",
            rf"\begin{{tabular}}{{{alignment}}}",
        ]
        end = [r"\end{tabular}", r"\end{table}"]
    return "\n".join([*start, r"\toprule", heading, r"\midrule", *rows, r"\bottomrule", *end, ""])


def csv(frame: pd.DataFrame, separator: str = ",") -> str:
    """At full precision. Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def inert(value: object) -> object:
        is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
        return f"'{value}" if is_formula and not _NUMBER.fullmatch(str(value)) else value

    frame = frame.apply(lambda column: column if is_numeric_dtype(column) else column.map(inert))
    # Only with both in the line ending are a lone carriage return and a lone newline both quoted.
    return frame.rename(columns=inert).to_csv(sep=separator, index=False, lineterminator="\r\n")
