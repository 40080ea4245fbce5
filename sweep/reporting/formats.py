"""Renders tables for the terminal, as Markdown and as LaTeX, with users' text escaped."""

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

# Dropped, in this order, from a table that is too wide for the terminal.
_OPTIONAL_COLUMNS = ("median", "runs", "baseline mean")
_COLUMN_GAP = 2
_UNLIMITED_WIDTH = 10_000  # so that a value is never wrapped

# An underscore inside a word is no markup.
_MARKDOWN_SPECIAL = re.compile(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])")

_LATEX_ROWS_PER_PAGE = 36
_LATEX_SHRINK_TO_FIT = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}"
_LATEX_LIGATURE = re.compile(r"([-'`,])(?=\1)|[!?](?=`)")  # such as "--", which would become a dash
_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[]*"}  # after \\ these would start an argument
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)


def print_utf8(text: str) -> None:
    """Prints in UTF-8 whatever the locale, so that a program that reads it loses no character."""
    sys.stdout.flush()
    sys.stdout.buffer.write(text.encode())
    sys.stdout.buffer.flush()


def print_terminal(table: Table) -> None:
    """Prints a table with aligned columns, leaving out optional ones if the terminal is too narrow."""
    columns = [
        column._replace(
            name=_escape_for_stdout(column.name), texts=list(map(_escape_for_stdout, column.texts))
        )
        for column in table.columns
    ]
    if sys.stdout.isatty():
        columns = _drop_columns_to_fit(columns, shutil.get_terminal_size().columns)
    rich_table = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for column in columns:
        rich_table.add_column(Text(column.name), justify="right" if column.kind == "number" else "left")
    for row in table._replace(columns=columns).rows():
        rich_table.add_row(*map(Text, row))
    Console(width=_UNLIMITED_WIDTH).print(Text(table.title, style="bold"), rich_table, sep="\n")
    print(*table.notes, "", sep="\n")


def _escape_for_stdout(text: str) -> str:
    """Returns the text as standard output will show it, so that its width is known."""
    encoding = sys.stdout.encoding or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def _drop_columns_to_fit(columns: list[Column], max_width: int) -> list[Column]:
    """Drops optional columns while the table is too wide, first a count of diverged runs that is all 0."""
    optional = [column for column in columns if column.name == "diverged" and set(column.texts) == {"0"}]
    for name in _OPTIONAL_COLUMNS:
        optional += [column for column in columns if column.name == name]
    kept = list(columns)
    for column in optional:
        # A user's axis may have one of those names, and is of another kind.
        if column.kind == "number" and _terminal_width(kept) > max_width:
            kept.remove(column)
    return kept


def _terminal_width(columns: list[Column]) -> int:
    widths = [max(map(cell_len, [column.name, *column.texts])) for column in columns]
    return sum(widths) + _COLUMN_GAP * (len(widths) - 1)


def markdown(table: Table) -> str:
    """Renders a table as Markdown, between its title and its notes."""
    header = _markdown_row(column.name for column in table.columns)
    alignment = "|".join("--:" if column.kind == "number" else "---" for column in table.columns)
    lines = [header, f"|{alignment}|", *map(_markdown_row, table.rows())]
    paragraphs = [
        f"**{_escape_markdown(table.title)}**",
        "\n".join(lines),
        _escape_markdown(" ".join(table.notes)),
    ]
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def _markdown_row(texts: Iterable[str]) -> str:
    return f"| {' | '.join(map(_escape_markdown, texts))} |"


def _escape_markdown(text: str) -> str:
    return _MARKDOWN_SPECIAL.sub(r"\\\g<0>", text)


def latex(table: Table) -> str:
    """Renders a table as LaTeX.

    One that is wider than the text shrinks to fit. A long one comes in blocks, a page each.
    """
    rows = [_latex_row(map(_latex_value, table.columns, row, strict=True)) for row in table.rows()]
    caption_text = " ".join([f"{table.title}.", *table.notes])
    caption = rf"\caption{{{_escape_latex(caption_text)}}}"
    if len(rows) <= _LATEX_ROWS_PER_PAGE:
        lines = [
            r"\begin{table}  % needs booktabs and graphicx",
            r"\centering",
            caption,
            _latex_tabular(table.columns, rows),
            r"\end{table}",
        ]
    else:
        pages = [
            _latex_tabular(table.columns, rows[start : start + _LATEX_ROWS_PER_PAGE])
            for start in range(0, len(rows), _LATEX_ROWS_PER_PAGE)
        ]
        lines = [
            r"\begin{longtable}{@{}c@{}}  % needs booktabs, graphicx and longtable",
            " \\\\\n".join([caption, *pages]),
            r"\end{longtable}",
        ]
    return "\n".join(lines) + "\n"


def _latex_tabular(columns: list[Column], rows: list[str]) -> str:
    alignment = "".join("r" if column.kind == "number" else "l" for column in columns)
    lines = [
        rf"{_LATEX_SHRINK_TO_FIT}{{\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        _latex_row(_escape_latex(column.name) for column in columns),
        r"\midrule",
        *rows,
        r"\bottomrule",
        r"\end{tabular}}",
    ]
    return "\n".join(lines)


def _latex_row(texts: Iterable[str]) -> str:
    return " & ".join(texts) + r" \\"


def _latex_value(column: Column, text: str) -> str:
    """Sets numbers and intervals as mathematics, and escapes all else."""
    if column.kind != "number":
        return _escape_latex(text)
    if text == "-":
        return "--"
    text = re.sub(r"e\+?(-?)0?(\d+)", r"\\times 10^{\1\2}", text)
    for plain, typeset in [("inf", r"\infty"), (" to ", "$ to $"), (",", "{,}"), ("%", r"\%")]:
        text = text.replace(plain, typeset)
    return f"${text}$"


def _escape_latex(text: str) -> str:
    return _LATEX_LIGATURE.sub(r"\g<0>{}", text.translate(_LATEX_ESCAPES))
