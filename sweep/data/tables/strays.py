"""Finds strays (outliers far from all other values), and the bounds that keep them from doing harm.

A column's *usual range* holds all its values but the strays. Its *fences* lie well outside that range, and a
value beyond them is a stray. Its *bounds* are what values are clipped to.
"""

from collections.abc import Sequence

import numpy as np

Range = tuple[float, float]

_FENCE_DISTANCE = 4  # times the extent of the usual values
# The share of the rows that can stray to one side. Large targets are often what is sought.
_MAX_INPUT_SHARE = 0.02
_MAX_TARGET_SHARE = 0.005
# An input's strays can be more, if they are a few codes such as 998 and 999.
_MAX_CODES = 2
_MAX_CODED_SHARE = 0.25


def usual_range(ordered: np.ndarray, is_target: bool = False) -> Range:
    """Finds the least and the greatest of these sorted values that are no strays.

    Going outward from the middle, strays begin at the first jump that is far wider than all that came before.
    So a long tail without such a jump has none, and neither has a column of two values.
    """
    distinct = ordered[np.r_[True, ordered[1:] > ordered[:-1]]]
    if len(distinct) < 3:
        return float(ordered[0]), float(ordered[-1])
    # The helpers look upward only, so the lower end is found among the negated values.
    core_high = _top_of_core(ordered, distinct, is_target)
    core_low = -_top_of_core(-ordered[::-1], -distinct[::-1], is_target)
    above = distinct[distinct.searchsorted(core_high) :]
    below = distinct[: distinct.searchsorted(core_low) + 1]
    low = -_last_before_jump(-below[::-1], -core_high)
    high = _last_before_jump(above, core_low)
    return low, high


def max_accidental_strays(n_rows: int) -> int:
    """Returns the most rows of an input that can stray to one side by accident."""
    in_small_table = min(5, n_rows // 20)
    return max(1, in_small_table, int(_MAX_INPUT_SHARE * n_rows))


def input_limits(ordered: np.ndarray, is_drifting: bool) -> tuple[Range, Range]:
    """Returns the bounds to which an input is clipped, and the fences beyond which it counts as a gap.

    The bounds leave a margin for new rows, which is wider where rows may follow a trend.
    """
    low, high = usual_range(ordered)
    margin = (high - low) * (1 if is_drifting else 0.5)
    bounds = (low - margin, high + margin)
    return bounds, _fences(low, high)


def target_bounds(values: np.ndarray) -> Range:
    """Returns the bounds to which the targets that networks are fitted to are clipped."""
    ordered = np.sort(values)
    fences = _fences(*usual_range(ordered, is_target=True))
    usual = ordered[~is_outside(ordered, fences)]
    return float(usual[0]), float(usual[-1])


def stray_rows(values: np.ndarray) -> np.ndarray:
    """Finds the rows of a column's strays. NaN is not one."""
    fences = _fences(*usual_range(sorted_numbers(values)))
    return np.flatnonzero(is_outside(values, fences))


def sorted_numbers(values: np.ndarray) -> np.ndarray:
    """Sorts values, and leaves out NaN."""
    ordered = np.sort(values)
    return ordered[: ordered.searchsorted(np.nan)]


def is_outside(values: np.ndarray, limits: Sequence[float]) -> np.ndarray:
    """Marks the values below the first limit or above the second. Without limits there are none."""
    if not limits:
        return np.zeros(len(values), bool)
    return (values < limits[0]) | (values > limits[1])


def _top_of_core(ordered: np.ndarray, distinct: np.ndarray, is_target: bool) -> float:
    """Finds the greatest value that is too common, or has too many above it, to be a stray."""
    n_rows = len(ordered)
    if is_target:
        top = ordered[-1 - max(1, int(_MAX_TARGET_SHARE * n_rows))]
    else:
        below_codes = max(ordered[-1 - int(_MAX_CODED_SHARE * n_rows)], distinct[-1 - _MAX_CODES])
        below_accidents = ordered[-1 - max_accidental_strays(n_rows)]
        top = min(below_accidents, below_codes)
    median_of_distinct = distinct[(len(distinct) - 1) // 2]  # is greater in a column of mostly zeros
    return float(max(top, median_of_distinct))


def _fences(low: float, high: float) -> Range:
    distance = _FENCE_DISTANCE * (high - low)
    return low - distance, high + distance


def _last_before_jump(rising: np.ndarray, other_end: float) -> float:
    """Finds the value before the first step that is far wider than the range so far, or else the last."""
    extents = rising[:-1] - other_end
    is_jump = (np.diff(rising) > _FENCE_DISTANCE * extents) & (extents > 0)
    return float(rising[is_jump.argmax() if is_jump.any() else -1])
