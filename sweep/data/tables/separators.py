"""Detects what separates the columns of a text file."""

import contextlib
import csv
import io
import itertools
import re
from pathlib import Path

from sweep.data.tables.reading import FileFormat
from sweep.settings.reading import WHITESPACE

TextSource = Path | bytes  # a file or its content, in UTF-8

HEAD_ROWS = 30  # within which the table must begin
SEPARATOR_HINT = ' If the columns are split wrongly, set `separator`, such as separator = "whitespace".'

_SEPARATORS = "\t;,|"  # in order of preference: names hold commas more often than the first two
_SAMPLED_CHARACTERS = 1 << 20


def open_text(text: TextSource) -> io.TextIOWrapper:
    file = text.open("rb") if isinstance(text, Path) else io.BytesIO(text)
    return io.TextIOWrapper(file, encoding="utf-8-sig", newline="")


def detect_separator(text: TextSource, file_format: FileFormat) -> str:
    """Finds the separator that the first rows agree on."""
    lines = _sample_lines(text, file_format)
    body_widths = {len(line.split()) for line in lines[1:]}
    is_spaced = len(body_widths) == 1 and min(body_widths) > 1 and len(lines[0].split()) > 1
    if is_spaced:
        header = lines[0]
        if len(header.split()) in body_widths and set(header).isdisjoint(_SEPARATORS):
            return WHITESPACE  # any commas below are decimal commas

    separator = WHITESPACE if is_spaced else ","
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_SEPARATORS)
    for sample in (lines[:1], lines[:2], lines[10:], lines[:10]):  # later ones overrule, and titles mislead
        with contextlib.suppress(csv.Error):
            separator = sniffer.sniff("\n".join(sample).replace("'", ""), _SEPARATORS).delimiter
    return separator


def whitespace_to_tabs(text: TextSource) -> bytes:
    """Rewrites columns that runs of spaces or tabs separate, with one tab between them."""
    rewritten = io.StringIO()
    with open_text(text) as file:
        lines = (line.replace("\t", " ").strip() for line in file)
        header = next(lines, "").removeprefix("# ")  # NumPy writes this before the names
        rows = csv.reader(itertools.chain([header], lines), delimiter=" ", skipinitialspace=True)
        csv.writer(rewritten, delimiter="\t").writerows(rows)
    return rewritten.getvalue().encode()


def is_blank_line(line: str) -> bool:
    """Tells whether a line holds nothing but separators, spaces and quotes."""
    return not line.strip(f'{_SEPARATORS} "\r\n\ufeff')


def _sample_lines(text: TextSource, file_format: FileFormat) -> list[str]:
    """Reads the first lines that are neither blank nor skipped, with what is in quotes masked."""
    skipped = set(file_format.skip_rows)
    with open_text(text) as file:
        first_lines = file.readlines(_SAMPLED_CHARACTERS)
    start = "".join(line for row, line in enumerate(first_lines) if row not in skipped)
    if "\0" in start[:8]:  # UTF-16 without its byte-order mark
        raise UnicodeError
    masked = re.sub('"([^"]*)"', lambda quoted: "_" if quoted[1].strip() else "", start)
    filled_lines = itertools.filterfalse(is_blank_line, re.split("[\r\n]+", masked))
    return list(itertools.islice(filled_lines, HEAD_ROWS))
