"""All that statistics know of a model's shape: one setting gives it, and its width and depth are columns too.

A grid can vary the shape as a whole, or its width and its depth as axes of their own.
A user's model may instead have options of those names, and then its width follows from nothing.
"""

import re

import pandas as pd
from pandas.api.types import is_numeric_dtype

from sweep.settings.model import DEPTH, SHAPE_SETTING, WIDTH

_REPEATED_WIDTH = re.compile(r"^(\d+)(x\1)+$")


def is_shape(name: object) -> bool:
    """Tells the column of whole shapes, from which the width and the depth follow."""
    return name == SHAPE_SETTING


def are_single_widths(values: pd.Series) -> bool:
    """Tells whether a column holds shapes that are each one number, though it holds them as text."""
    return is_shape(values.name) and bool(values.dropna().astype(str).str.isdecimal().all())


def is_width_an_option(runs: pd.DataFrame) -> bool:
    """Tells whether the column of widths holds an option of a user's model."""
    if WIDTH not in runs:
        return False
    if SHAPE_SETTING not in runs or WIDTH in runs.attrs.get("axes", []):
        return True
    has_width = runs[WIDTH].notna().to_numpy()
    has_shape = runs[SHAPE_SETTING].notna().to_numpy()
    return bool((has_width != has_shape).any())


def suggest_numeric_columns(name: str) -> str:
    """Returns what an error adds when this column of text was used as a number, or nothing."""
    return f" Use {WIDTH} or {DEPTH}." if is_shape(name) else ""


def add_depth_axis(cells: pd.DataFrame, axes: list[str]) -> list[str]:
    """Adds the depth after the shape, where the cells cross several widths with several depths."""
    if SHAPE_SETTING not in axes or WIDTH not in cells or DEPTH not in cells or is_width_an_option(cells):
        return axes
    n_widths = _count(cells, WIDTH)
    n_depths = _count(cells, DEPTH)
    if min(n_widths, n_depths) < 2 or _count(cells, WIDTH, DEPTH) != n_widths * n_depths:
        return axes
    after_shape = axes.index(SHAPE_SETTING) + 1
    return [*axes[:after_shape], DEPTH, *axes[after_shape:]]


def replace_shape_with_width(cells: pd.DataFrame, axes: list[str]) -> list[str]:
    """Puts the width in the shape's place where the depth is an axis too, since a shape holds both."""
    if SHAPE_SETTING not in axes or DEPTH not in axes or WIDTH not in cells or is_width_an_option(cells):
        return axes
    shaped = cells[cells[SHAPE_SETTING].notna()]
    if _count(shaped, WIDTH, DEPTH) != _count(shaped, SHAPE_SETTING):
        return axes
    return [WIDTH if is_shape(name) else name for name in axes]


def without_depth(runs: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """Writes the shape "8x8" as "8" if the depth is among these axes too, so that the two are crossed."""
    if SHAPE_SETTING not in names or DEPTH not in names or is_numeric_dtype(runs[SHAPE_SETTING]):
        return runs
    single_widths = runs[SHAPE_SETTING].str.replace(_REPEATED_WIDTH, r"\1", regex=True)
    return runs.assign(**{SHAPE_SETTING: single_widths})


def nest_width_like_shape(runs: pd.DataFrame, nested: dict[str, list[str]]) -> dict[str, list[str]]:
    """Nests the width in the same axes as the shape."""
    return nested if is_width_an_option(runs) else nested | {WIDTH: nested.get(SHAPE_SETTING, [])}


def add_sampled_width(runs: pd.DataFrame, sampled: list[str]) -> list[str]:
    """Counts the width as sampled wherever the shape is."""
    follows_shape = SHAPE_SETTING in sampled and WIDTH in runs and not is_width_an_option(runs)
    return [*sampled, WIDTH] if follows_shape else sampled


def _count(cells: pd.DataFrame, *names: str) -> int:
    """Counts the distinct combinations of these columns."""
    return len(cells[list(names)].drop_duplicates())
