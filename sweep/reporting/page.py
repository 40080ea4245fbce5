"""Writes sections as one HTML file. Its figures are embedded in it, and also saved beside it."""

import base64
import contextlib
import io
import logging
import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
import matplotlib.style
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager

from sweep._util.locations import Location, read_start, replacing
from sweep.errors import InputError, SweepError
from sweep.reporting.blocks import Picture, Section

_FIGURE_WIDTH = 5.2  # inches: narrow enough to read on a phone
_DPI = 180  # enough for a pixel for each of a heat map's 512 columns
_SIGNATURE = "sweep report"  # in the head of each file, so that no one else's is replaced
_HEAD_BYTES = 256
_WRITE_ELSEWHERE = "write the page elsewhere with --out FILE (to= in Python)"

# For labels in scripts that DejaVu Sans lacks.
_FALLBACK_FONTS = (
    "Noto Sans CJK JP",
    "WenQuanYi Zen Hei",
    "Droid Sans Fallback",
    "Arial Unicode MS",
    "Hiragino Sans",
    "Microsoft YaHei",
    "Malgun Gothic",
    "Segoe UI Symbol",
)
_STYLE = {
    "axes.axisbelow": True,
    "axes.edgecolor": "#777777",
    "axes.formatter.useoffset": False,
    "axes.grid": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": "medium",
    "font.size": 10.5,
    "grid.color": "#e6e6e6",
}

_log = logging.getLogger("sweep")


def write_page(
    path: Location, title: str, subtitle: str, sections: Sequence[Section]
) -> tuple[str, list[Location]]:
    """Writes a page and its figures, and returns its HTML and the figures' files.

    Only files from an earlier report are replaced, and its figures that this page lacks are removed.
    """
    figures_folder = path.with_name(f"{path.stem}-figures")
    _require_replaceable(path)
    if isinstance(figures_folder, Path) and os.path.lexists(figures_folder) and not figures_folder.is_dir():
        raise InputError(
            f"{figures_folder} is in the way of the figures' folder. Move it, or {_WRITE_ELSEWHERE}."
        )

    html, pngs = _render_page(title, subtitle, sections)
    images = {figures_folder / file_name: png for file_name, png in pngs.items()}
    for file in images:
        _require_replaceable(file)
    for file, png in images.items():
        _write_file(file, png)
    _write_file(path, html.encode())

    for file in figures_folder.glob("*.png"):
        if file not in images and _is_from_report(file):
            with contextlib.suppress(OSError):  # the page is whole, and does not show it
                file.unlink()
    return html, list(images)


def _render_page(title: str, subtitle: str, sections: Sequence[Section]) -> tuple[str, dict[str, bytes]]:
    """Returns the page's HTML, and the PNG of each of its figures by file name."""
    pngs: dict[str, bytes] = {}

    def embed(picture: Picture) -> str:
        png = _render_png(picture)
        pngs[f"{picture.name}.png"] = png
        return f"data:image/png;base64,{base64.b64encode(png).decode()}"

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("sweep.reporting"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    templates.filters.update(embed=embed, kind=lambda block: type(block).__name__)
    with matplotlib.style.context(["default", _style()]), warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", "Glyph .* missing")
        html = templates.get_template("page.html").render(
            title=title,
            subtitle=subtitle,
            sections=sections,
            signature=_SIGNATURE,
            figure_width=_FIGURE_WIDTH,
            zip=zip,
        )
    if any("Glyph" in str(warning.message) for warning in caught):
        _log.warning(
            "No installed font has all the characters of your labels, so figures show boxes for some."
        )
    return html, pngs


def _style() -> dict[str, Any]:
    """Returns Matplotlib's settings for a report, with those fallback fonts that are installed."""
    installed = {font.name for font in fontManager.ttflist}
    fallbacks = [name for name in _FALLBACK_FONTS if name in installed]
    return _STYLE | {"font.family": ["DejaVu Sans", *fallbacks]}


def _render_png(picture: Picture) -> bytes:
    """Draws a picture, making it taller by the height of its legends."""
    figure = Figure((_FIGURE_WIDTH, picture.height), _DPI, layout="constrained")
    picture.draw(figure)
    legends = filter(None, (ax.get_legend() for ax in figure.axes))
    legend_pixels = sum(legend.get_window_extent().height for legend in legends)
    figure.set_figheight(picture.height + legend_pixels / _DPI)
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", metadata={"Software": f"{_SIGNATURE}, {picture.name}.png"})
    return buffer.getvalue()


def _write_file(path: Location, content: bytes) -> None:
    try:
        with replacing(path) as file:
            file.write(content)
    except SweepError as error:
        raise SweepError(f"{error} Or {_WRITE_ELSEWHERE}.") from error


def _is_from_report(path: Location) -> bool:
    """Tells whether a report wrote this file, by the signature in its head.

    A figure's signature holds its own name, so a copy that someone keeps under another is theirs.
    """
    if not path.is_file() or _is_link(path):
        return False
    try:
        head = read_start(path, _HEAD_BYTES)
    except PermissionError:
        return False
    if path.suffix == ".png":
        signature = f"Software\0{_SIGNATURE}, {path.name}"
    else:
        signature = f'<meta name="generator" content="{_SIGNATURE}">'
    return os.fsencode(signature) in head


def _is_link(path: Location) -> bool:
    return isinstance(path, Path) and path.is_symlink()


def _require_replaceable(path: Location) -> None:
    if (path.exists() or _is_link(path)) and not _is_from_report(path):
        raise InputError(
            f"{path} is not from a sweep report, and would be overwritten. Move it, or {_WRITE_ELSEWHERE}."
        )
