"""Marks an argument of an activation as trained with the weights."""

from typing import Literal

from sweep.errors import InputError
from sweep.settings.values import format_value, number


class LearnedDefault(float):
    """The default of a learned argument. It is a number, so the function can still be called as it is."""

    is_per_unit: bool = True


def learned(initial: float, per: Literal["unit", "layer"] = "unit") -> float:
    """Makes a keyword argument of an activation a number that is trained with the weights.

    Example: `def prelu(x, slope=sweep.learned(0.25))`. A grid that sets the argument sets where it starts.

    Args:
        initial: The value at the start of training.
        per: Whether each unit has its own number, or the units of a layer share one.
    """
    if per not in ("unit", "layer"):
        raise InputError(f'learned: per is "unit" or "layer", not {format_value(per)}.')
    try:
        default = LearnedDefault(number(initial))
    except (TypeError, ValueError) as error:
        raise InputError(f"learned: {error}") from None
    default.is_per_unit = per == "unit"
    return default
