"""Values that lie far from all the others, and the bounds that keep them from doing harm."""

from collections.abc import Sequence

import numpy as np

Range = tuple[float, float]

_GAP = 4  # times the extent of the usual values
_OUTER_VALUES = 0.1  # the most of a column's different values that can stray to one side
_INPUT_ROWS, _TARGET_ROWS = 0.25, 0.005  # likewise of its rows. Large targets are often what is sought


def usual_range(ordered: np.ndarray, most_rows: float = _INPUT_ROWS) -> Range:
    """Finds the least and the greatest of these sorted values that are no strays.

    Going outward from the middle, strays begin at the first gap that is far wider than all that came before.
    So a long tail without such a gap has none, and neither has a column of two values.
    """
    distinct = ordered[np.r_[True, ordered[1:] > ordered[:-1]]]
    n_rows, n_values = max(1, int(most_rows * len(ordered))), max(1, int(_OUTER_VALUES * len(distinct)))
    if len(distinct) < 3:
        return float(ordered[0]), float(ordered[-1])
    low, high = min(ordered[n_rows], distinct[n_values]), max(ordered[-1 - n_rows], distinct[-1 - n_values])
    above, below = distinct[distinct.searchsorted(high) :], distinct[: distinct.searchsorted(low) + 1]
    return -_last_usual(-below[::-1], -high), _last_usual(above, low)


def input_limits(ordered: np.ndarray, is_drifting: bool) -> tuple[Range, Range]:
    """Gives the bounds to which an input is clipped, and the fences beyond which it counts as a gap.

    The bounds leave a margin for new rows, which is wider where rows may follow a trend.
    """
    low, high = usual_range(ordered)
    margin = (high - low) * (1 if is_drifting else 0.5)
    return (low - margin, high + margin), _fences(low, high)


def target_bounds(values: np.ndarray) -> Range:
    """Gives the bounds to which the targets that networks are fitted to are clipped."""
    ordered = np.sort(values)
    usual = ordered[~is_outside(ordered, _fences(*usual_range(ordered, _TARGET_ROWS)))]
    return float(usual[0]), float(usual[-1])


def stray_rows(values: np.ndarray) -> np.ndarray:
    """Finds the rows of a column's strays. NaN is none."""
    ordered = sorted_numbers(values)
    return np.flatnonzero(is_outside(values, _fences(*usual_range(ordered))))


def sorted_numbers(values: np.ndarray) -> np.ndarray:
    """Sorts values, and leaves out NaN."""
    ordered = np.sort(values)
    return ordered[: ordered.searchsorted(np.nan)]


def is_outside(values: np.ndarray, limits: Sequence[float]) -> np.ndarray:
    """Tells the values below the first limit or above the second. Without limits there are none."""
    return (values < limits[0]) | (values > limits[1]) if limits else np.zeros(len(values), bool)


def _fences(low: float, high: float) -> Range:
    return low - _GAP * (high - low), high + _GAP * (high - low)


def _last_usual(rising: np.ndarray, other_end: float) -> float:
    extents = rising[:-1] - other_end
    is_gap = (np.diff(rising) > _GAP * extents) & (extents > 0)
    return float(rising[is_gap.argmax() if is_gap.any() else -1])
