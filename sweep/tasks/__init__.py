"""Tasks: from settings and a seed to rows, their splits and a scaler."""

from sweep.settings.registry import TASKS
from sweep.settings.values import Settings, Value
from sweep.tasks import multifrequency, polynomial
from sweep.tasks.dataset import Dataset, DataShape, Task

__all__ = ["DataKey", "DataShape", "Dataset", "data_key", "data_shape", "generate"]

DataKey = tuple[tuple[str, Value], ...]

_TASKS = {
    "multifrequency": Task(multifrequency.shape, multifrequency.draw),
    "polynomial": Task(polynomial.shape, polynomial.draw),
}


def data_key(settings: Settings) -> DataKey:
    """The part of a cell's settings that decides its data, as hashable items."""
    return tuple((name, settings[name]) for name in ("task", *TASKS[settings["task"]].defaults))


def data_shape(settings: Settings) -> DataShape:
    return _TASKS[settings["task"]].shape(settings)


def generate(settings: Settings, seed: int) -> Dataset:
    return _TASKS[settings["task"]].generate(settings, seed)
