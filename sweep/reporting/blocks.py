"""The blocks that a page is made of. A plain string is a paragraph, and a `Table` is a table.

`templates/page.html` tells blocks apart by the names of their classes, and reads their fields.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from sweep.reporting.table import Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Picture(NamedTuple):
    """A figure with its caption. It is drawn only when the page is written."""

    name: str  # of its file; never a user's text
    caption: str
    draw: Callable[[Figure], object]
    height: float = 3.0  # inches, without any legend


def on_axes(function: Callable[..., object], *arguments: Any) -> Callable[[Figure], object]:
    """Adapts one of `sweep.plot`'s functions to `Picture.draw`, so that it fills a whole figure."""
    return lambda figure: function(*arguments, ax=figure.subplots())


class Gallery(NamedTuple):
    """Pictures side by side."""

    pictures: Sequence[Picture]


class Lead(NamedTuple):
    """A highlighted paragraph that answers a question, opening with its topic in bold."""

    topic: str
    text: str


class Note(NamedTuple):
    """A paragraph in small print."""

    text: str


class Heading(NamedTuple):
    """A heading within a section."""

    text: str


class Code(NamedTuple):
    text: str


class Collapsible(NamedTuple):
    """Blocks that the reader shows or hides by clicking their title."""

    title: str
    blocks: Sequence[Block]
    is_open: bool = False


class Section(NamedTuple):
    """A top-level part of the page, with a link in its header."""

    title: str
    blocks: Sequence[Block]


Block = str | Table | Gallery | Lead | Note | Heading | Code | Collapsible
