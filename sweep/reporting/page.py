"""Sections to one HTML file, with its figures inside it and beside it."""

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

_WIDTH, _DPI = 5.2, 180  # narrow enough to read on a phone, and with a pixel for each of 512 columns
_SIGNATURE = "sweep report"  # in the head of each file, so that no one else's is replaced
_ELSEWHERE = "write the page elsewhere with --out FILE (to= in Python)"
_FOR_OTHER_SCRIPTS = (
    *("Noto Sans CJK JP", "WenQuanYi Zen Hei", "Droid Sans Fallback"),
    *("Arial Unicode MS", "Hiragino Sans", "Microsoft YaHei", "Malgun Gothic", "Segoe UI Symbol"),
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
    """The page's text, and the files of its figures."""
    images: dict[Location, bytes] = {}
    folder = path.with_name(f"{path.stem}-figures")
    _require_ours(path)
    if isinstance(folder, Path) and os.path.lexists(folder) and not folder.is_dir():
        raise InputError(f"{folder} is in the way of the figures' folder. Move it, or {_ELSEWHERE}.")

    def embed(picture: Picture) -> str:
        png = images[folder / f"{picture.name}.png"] = _render(picture)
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
            title=title, subtitle=subtitle, sections=sections, signature=_SIGNATURE, width=_WIDTH, zip=zip
        )
    if any("Glyph" in str(warning.message) for warning in caught):
        _log.warning(
            "No installed font has all the characters of your labels, so figures show boxes for some."
        )

    for file in images:
        _require_ours(file)
    for file, content in [*images.items(), (path, html.encode())]:
        _write(file, content)
    for file in folder.glob("*.png"):
        if file not in images and _is_ours(file):
            with contextlib.suppress(OSError):  # the page is whole, and does not show it
                file.unlink()
    return html, [*images]


def _style() -> dict[str, Any]:
    installed = {font.name for font in fontManager.ttflist}
    return _STYLE | {"font.family": ["DejaVu Sans", *filter(installed.__contains__, _FOR_OTHER_SCRIPTS)]}


def _render(picture: Picture) -> bytes:
    figure = Figure((_WIDTH, picture.height), _DPI, layout="constrained")
    picture.draw(figure)
    legends = filter(None, (ax.get_legend() for ax in figure.axes))
    figure.set_figheight(picture.height + sum(legend.get_window_extent().height for legend in legends) / _DPI)
    figure.savefig(
        png := io.BytesIO(), format="png", metadata={"Software": f"{_SIGNATURE}, {picture.name}.png"}
    )
    return png.getvalue()


def _write(path: Location, content: bytes) -> None:
    try:
        with replacing(path) as file:
            file.write(content)
    except SweepError as error:
        raise SweepError(f"{error} Or {_ELSEWHERE}.") from error


def _is_ours(path: Location) -> bool:
    """A figure holds its own name, so a copy that someone keeps under another is theirs."""
    if not path.is_file() or _is_link(path):
        return False
    try:
        head = read_start(path, 256)
    except PermissionError:
        return False
    marks = (f"Software\0{_SIGNATURE}, {path.name}", f'<meta name="generator" content="{_SIGNATURE}">')
    return os.fsencode(marks[path.suffix != ".png"]) in head


def _is_link(path: Location) -> bool:
    return isinstance(path, Path) and path.is_symlink()


def _require_ours(path: Location) -> None:
    if (path.exists() or _is_link(path)) and not _is_ours(path):
        raise InputError(
            f"{path} is not from a sweep report, and would be overwritten. Move it, or {_ELSEWHERE}."
        )
