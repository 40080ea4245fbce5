"""What all figures share: colours, legends, and users' text kept as text."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from sweep._util.text import label

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLORS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#555555", "#b8a900")
DIVERGED, MUTED = "#c1272d", "#9aa3ad"
_ELLIPSIS = "\N{HORIZONTAL ELLIPSIS}"


def canvas(ax: Axes | None) -> Axes:
    if ax is None:
        from matplotlib import pyplot  # it starts a back end, which the report has no need of

        ax = pyplot.subplots(layout="constrained")[1]
    return ax


def plain(value: object, limit: int = 40) -> str:
    """Shortened in the middle, and never read as mathematics."""
    return _shortened(label(value), limit).replace("$", r"\$")


def short_names(values: Iterable[object], limit: int) -> list[str]:
    """Short forms of an axis's values that can still be told apart."""
    values = list(values)
    for digits in (3, 6, 12):
        texts = [
            f"{each:.{digits}g}" if isinstance(each, float) and each % 1 > 0 else label(each)
            for each in values
        ]
        if len({*texts}) == len({*map(str, values)}):
            break
    if len({_shortened(text, limit) for text in texts}) < len({*texts}):
        start = max(0, len(_common_start(texts)) - 4)
        texts = [_ELLIPSIS * bool(start) + text[start:] for text in texts]
    if len({_shortened(text, limit) for text in texts}) < len({*texts}):
        texts = [f"({texts.index(text) + 1}) {text}" for text in texts]
    return [plain(text, limit) for text in texts]


def _common_start(texts: Sequence[str]) -> list[tuple[str, ...]]:
    return [*itertools.takewhile(lambda letters: len({*letters}) == 1, zip(*texts, strict=False))]


def _shortened(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit // 2]}{_ELLIPSIS}{text[-(limit // 2 - 1) :]}"


def colors(count: int, *, ordered: bool) -> list[Any]:
    if count <= (2 if ordered else len(COLORS)):
        return [*COLORS[:count]]
    return [*mpl.colormaps["viridis" if ordered else "turbo"](np.linspace(0.02, 0.85, count))]


def legend(ax: Axes, handles: Sequence[Artist], names: Sequence[str], title: str = "") -> None:
    """Above the axes, where it hides nothing."""
    if not names:
        return
    ax.legend(
        handles,
        names,
        title=title or None,
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=max(1, min(4, 54 // (max(map(len, names)) + 6))),
        alignment="left",
        frameon=False,
        borderaxespad=0,
        columnspacing=1,
        handlelength=1.4,
        handletextpad=0.4,
        fontsize="small",
        title_fontsize="small",
    )


def remark(ax: Axes, text: str) -> None:
    """Says why a figure shows so little."""
    ax.text(0.5, 0.75, text, transform=ax.transAxes, ha="center", va="center", color=COLORS[6])


def rows(ax: Axes, names: Sequence[str]) -> None:
    """Names the rows 0, 1, ... from the top."""
    ax.set_yticks(range(len(names)), names)
    ax.set_ylim(len(names) - 0.5, -0.5)
    ax.tick_params(axis="y", length=0)
    ax.yaxis.grid(False)
