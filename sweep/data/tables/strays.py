"""Values that lie far from all the others, and the bounds that keep them from doing harm."""

from collections.abc import Sequence

import numpy as np

Range = tuple[float, float]

_GAP = 4  # times the extent of the usual values
_FEW_INPUTS, _FEW_TARGETS = 0.02, 0.005  # of the rows can stray to one side. Large targets are often sought
_MOST_CODES, _MOST_CODED = 2, 0.25  # an input's strays can be more, if they are codes such as 998 and 999


def usual_range(ordered: np.ndarray, is_target: bool = False) -> Range:
    """Finds the least and the greatest of these sorted values that are no strays.

    Going outward from the middle, strays begin at the first gap that is far wider than all that came before.
    So a long tail without such a gap has none, and neither has a column of two values.
    """
    distinct = ordered[np.r_[True, ordered[1:] > ordered[:-1]]]
    if len(distinct) < 3:
        return float(ordered[0]), float(ordered[-1])
    high, low = (
        _end_of_middle(ordered, distinct, is_target),
        -_end_of_middle(-ordered[::-1], -distinct[::-1], is_target),
    )
    above, below = distinct[distinct.searchsorted(high) :], distinct[: distinct.searchsorted(low) + 1]
    return -_last_usual(-below[::-1], -high), _last_usual(above, low)


def few_rows(n_rows: int) -> int:
    """Gives the most rows of an input that can stray to one side by accident."""
    return max(1, min(5, n_rows // 20), int(_FEW_INPUTS * n_rows))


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
    usual = ordered[~is_outside(ordered, _fences(*usual_range(ordered, is_target=True)))]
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


def _end_of_middle(ordered: np.ndarray, distinct: np.ndarray, is_target: bool) -> float:
    """Finds the greatest value that is too common, or has too many above it, to be a stray."""
    if is_target:
        end = ordered[-1 - max(1, int(_FEW_TARGETS * len(ordered)))]
    else:
        below_codes = max(ordered[-1 - int(_MOST_CODED * len(ordered))], distinct[-1 - _MOST_CODES])
        end = min(ordered[-1 - few_rows(len(ordered))], below_codes)
    return float(max(end, distinct[(len(distinct) - 1) // 2]))  # the second, for a column of mostly zeros


def _fences(low: float, high: float) -> Range:
    return low - _GAP * (high - low), high + _GAP * (high - low)


def _last_usual(rising: np.ndarray, other_end: float) -> float:
    extents = rising[:-1] - other_end
    is_gap = (np.diff(rising) > _GAP * extents) & (extents > 0)
    return float(rising[is_gap.argmax() if is_gap.any() else -1])
