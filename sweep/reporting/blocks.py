"""What a page is made of. A plain string is a paragraph, and a `Table` a table."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from sweep.reporting.table import Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Picture(NamedTuple):
    name: str  # of its file; never a user's text
    caption: str
    draw: Callable[[Figure], object]
    height: float = 3.0  # inches, without any legend


def on_axes(function: Callable[..., object], *arguments: Any) -> Callable[[Figure], object]:
    """Draws one of `sweep.plot`'s functions as a whole figure."""
    return lambda figure: function(*arguments, ax=figure.subplots())


class Gallery(NamedTuple):
    pictures: Sequence[Picture]


class Lead(NamedTuple):
    """A paragraph that answers a question."""

    topic: str
    text: str


class Note(NamedTuple):
    text: str


class Heading(NamedTuple):
    text: str


class Code(NamedTuple):
    text: str


class Fold(NamedTuple):
    title: str
    blocks: Sequence[Block]
    is_open: bool = False


class Section(NamedTuple):
    title: str
    blocks: Sequence[Block]


Block = str | Table | Gallery | Lead | Note | Heading | Code | Fold
