"""What all figures share: colours, legends, and labels that show a user's text as it is."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from sweep._util.text import label
from sweep.stats.metric_info import direction, title_of

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLORS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#555555", "#b8a900")
DIVERGED = "#c1272d"
MUTED = "#9aa3ad"
NEVER = "some runs never got there"  # in the legend of a figure of first epochs

_ELLIPSIS = "\N{HORIZONTAL ELLIPSIS}"
_PREFIX_KEPT = 4  # characters of a common prefix that stay, as context for what follows

_MAX_LEGEND_COLUMNS = 4
_LEGEND_WIDTH = 54  # characters
_LEGEND_HANDLE_WIDTH = 6  # characters


def ensure_axes(ax: Axes | None) -> Axes:
    """Returns `ax`, or the axes of a new figure if it is None."""
    if ax is None:
        from matplotlib import pyplot  # it starts a back end, which the report has no need of

        _, ax = pyplot.subplots(layout="constrained")
    return ax


def plain_label(value: object, limit: int = 40) -> str:
    """Formats a value in at most `limit` characters, escaped so that it is never read as mathematics."""
    return _shorten(label(value), limit).replace("$", r"\$")


def metric_label(metric: str, has_diverged_runs: bool) -> str:
    """Names a metric on a figure's axis, and says if diverged runs are left out of it."""
    text = plain_label(title_of(metric), 48)
    return f"{text}\n(without diverged runs)" if has_diverged_runs and not direction(metric) else text


def short_labels(values: Iterable[object], limit: int) -> list[str]:
    """Formats an axis's values in at most `limit` characters each, so that they can still be told apart.

    Where labels would be the same, it uses more digits, then drops their common prefix, then numbers them.
    """
    values = list(values)
    n_distinct = len(set(map(str, values)))
    for digits in (3, 6, 12):
        texts = [_format_value(value, digits) for value in values]
        if len(set(texts)) == n_distinct:
            break
    if _collide_when_shortened(texts, limit):
        start = _common_prefix_length(texts) - _PREFIX_KEPT
        if start > 0:
            texts = [_ELLIPSIS + text[start:] for text in texts]
    if _collide_when_shortened(texts, limit):
        texts = [f"({texts.index(text) + 1}) {text}" for text in texts]
    return [plain_label(text, limit) for text in texts]


def _format_value(value: object, digits: int) -> str:
    has_fraction = isinstance(value, float) and value % 1 > 0
    return f"{value:.{digits}g}" if has_fraction else label(value)


def _collide_when_shortened(texts: Sequence[str], limit: int) -> bool:
    return len({_shorten(text, limit) for text in texts}) < len(set(texts))


def _common_prefix_length(texts: Sequence[str]) -> int:
    letters_by_position = zip(*texts, strict=False)
    shared = itertools.takewhile(lambda letters: len(set(letters)) == 1, letters_by_position)
    return len(list(shared))


def _shorten(text: str, limit: int) -> str:
    """Replaces the middle of a text that is too long with an ellipsis."""
    if len(text) <= limit:
        return text
    half = limit // 2
    return f"{text[:half]}{_ELLIPSIS}{text[-(half - 1) :]}"


def line_colors(count: int, *, ordered: bool) -> list[Any]:
    """Picks a colour for each of `count` lines: a gradient if they have an order, or are too many."""
    max_from_palette = 2 if ordered else len(COLORS)
    if count <= max_from_palette:
        return list(COLORS[:count])
    colormap = mpl.colormaps["viridis" if ordered else "turbo"]
    return list(colormap(np.linspace(0.02, 0.85, count)))


def add_legend(ax: Axes, handles: Sequence[Artist], names: Sequence[str], title: str = "") -> None:
    """Puts a legend above the axes, where it hides nothing."""
    if not names:
        return
    entry_width = max(map(len, names)) + _LEGEND_HANDLE_WIDTH
    ax.legend(
        handles,
        names,
        title=title or None,
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=max(1, min(_MAX_LEGEND_COLUMNS, _LEGEND_WIDTH // entry_width)),
        alignment="left",
        frameon=False,
        borderaxespad=0,
        columnspacing=1,
        handlelength=1.4,
        handletextpad=0.4,
        fontsize="small",
        title_fontsize="small",
    )


def add_remark(ax: Axes, text: str) -> None:
    """Writes across the axes why a figure shows so little."""
    ax.text(0.5, 0.75, text, transform=ax.transAxes, ha="center", va="center", color=COLORS[6])


def label_rows(ax: Axes, names: Sequence[str]) -> None:
    """Names the y positions 0, 1, ... from the top."""
    ax.set_yticks(range(len(names)), names)
    ax.set_ylim(len(names) - 0.5, -0.5)
    ax.tick_params(axis="y", length=0)
    ax.yaxis.grid(False)
