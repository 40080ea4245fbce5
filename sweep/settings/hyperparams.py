"""The settings that reach the training step as numbers, so that runs can differ in them without a compile."""

from collections.abc import Sequence

import numpy as np

from sweep.settings.declared import SETTINGS
from sweep.settings.values import Settings

_TRACED = {name: setting.traced for name, setting in SETTINGS.items() if setting.traced}
_IDLE_VALUES = sorted((name, traced.idle) for name, traced in _TRACED.items() if traced.idle is not None)


def features_of(settings: Settings) -> tuple[str, ...]:
    """Names the settings that are on in a cell, among those whose code the step can leave out."""
    return tuple(name for name, idle in _IDLE_VALUES if settings.get(name, idle) != idle)


def hyperparams_of(cells: Sequence[Settings]) -> dict[str, np.ndarray]:
    """Returns each traced setting's number in every cell, or as a scalar if the cells share it."""
    hyperparams = {}
    for name, traced in _TRACED.items():
        if traced.choices:
            places = {choice: place for place, choice in enumerate(traced.choices)}
            values = np.array([places.get(cell.get(name, ""), 0) for cell in cells])  # 0 for a plug-in
        else:
            values = numbers_of(cells, name)
        is_shared = traced.is_shareable and np.ptp(values) == 0
        hyperparams[name] = np.array(values[0]) if is_shared else values
    return hyperparams


def numbers_of(cells: Sequence[Settings], name: str) -> np.ndarray:
    """Returns a setting's value in every cell, with 0 where it is no number.

    It may not apply to a cell, or be text to another plug-in.
    """
    values = (cell.get(name) for cell in cells)
    return np.array([value if isinstance(value, float) else 0.0 for value in values])
