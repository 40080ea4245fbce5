"""Tables for the terminal, a spreadsheet or a paper. In each, users' text stays text."""

import math
import re
import shutil
import sys
from collections.abc import Iterable

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from sweep.reporting.table import Column, Table

_SPARE = ("median", "runs", "baseline mean")  # dropped, in this order, from a table too wide for the terminal
_ROWS_ON_A_PAGE = 36
_FITTED = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}"
_LIGATURE = re.compile(r"([-'`,])(?=\1)|[!?](?=`)")  # such as "--", which would become a dash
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


def print_utf8(text: str) -> None:
    """For a file that another program reads, which must lose no character."""
    sys.stdout.flush()
    sys.stdout.buffer.write(text.encode())
    sys.stdout.buffer.flush()


def _escaped(text: str) -> str:
    """As standard output will show it, so that its width is known."""
    encoding = sys.stdout.encoding or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def print_terminal(table: Table) -> None:
    columns = [
        each._replace(name=_escaped(each.name), texts=[*map(_escaped, each.texts)]) for each in table.columns
    ]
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
    """A table that is wider than the text shrinks to fit. A long one comes in blocks, a page each."""
    rows = [" & ".join(map(_latex_cell, table.columns, row, strict=True)) + r" \\" for row in table.rows()]
    alignment = "".join("r" if column.kind == "number" else "l" for column in table.columns)
    heading = " & ".join(_latex_text(column.name) for column in table.columns) + r" \\"
    caption = rf"\caption{{{_latex_text(' '.join([f'{table.title}.', *table.notes]))}}}"

    def block(start: int) -> str:
        top = [rf"{_FITTED}{{\begin{{tabular}}{{{alignment}}}", r"\toprule", heading, r"\midrule"]
        return "\n".join([*top, *rows[start : start + _ROWS_ON_A_PAGE], r"\bottomrule", r"\end{tabular}}"])

    if len(rows) <= _ROWS_ON_A_PAGE:
        lines = [
            r"\begin{table}  % needs booktabs and graphicx",
            r"\centering",
            caption,
            block(0),
            r"\end{table}",
        ]
    else:
        blocks = " \\\\\n".join([caption, *map(block, range(0, len(rows), _ROWS_ON_A_PAGE))])
        lines = [
            r"\begin{longtable}{@{}c@{}}  % needs booktabs, graphicx and longtable",
            blocks,
            r"\end{longtable}",
        ]
    return "\n".join([*lines, ""])


def _latex_cell(column: Column, text: str) -> str:
    if column.kind != "number":
        return _latex_text(text)
    text = re.sub(r"e\+?(-?)0?(\d+)", r"\\times 10^{\1\2}", text).replace("inf", r"\infty")
    text = text.replace(" to ", "$ to $").replace(",", "{,}").replace("%", r"\%")
    return "--" if text == "-" else f"${text}$"


def _latex_text(text: str) -> str:
    return _LIGATURE.sub(r"\g<0>{}", text.translate(_LATEX))
