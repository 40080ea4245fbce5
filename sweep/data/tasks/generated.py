"""Tasks whose rows are generated anew for each seed, in the worker that needs them."""

import functools
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from sweep.data.dataset import Dataset, DataShape
from sweep.data.tasks import multifrequency, plugged, polynomial
from sweep.data.tasks.source import Source, data_facts
from sweep.plugins.packing import Bound
from sweep.settings.identity import cell_id
from sweep.settings.values import Settings

_TASKS = {"multifrequency": multifrequency, "polynomial": polynomial}


@dataclass(frozen=True)
class Generated:
    """A built-in or a user's task, as `Data`. It holds no rows, so it is cheap to send to a worker."""

    key: str  # a hash of all that decides the data
    settings: Settings = field(compare=False)
    shape: DataShape = field(compare=False)
    classes: tuple[Any, ...] = field(compare=False)
    plugin: Bound | None = field(compare=False, default=None)

    @classmethod
    def built_in(cls, settings: Settings) -> Generated:
        shape = _TASKS[settings["task"]].shape(settings)
        return cls(cell_id(settings), settings, shape, shape.classes)

    @classmethod
    def from_plugin(
        cls, settings: Settings, plugin: Bound, shape: DataShape, classes: tuple[Any, ...]
    ) -> Generated:
        settings = {**settings, "problem": shape.problem}
        key = cell_id(settings | {"task": plugin.fingerprint})
        return cls(key, settings, shape, classes, plugin)

    @functools.cached_property
    def content(self) -> Settings:
        return {**self.settings, "task": self.plugin.fingerprint} if self.plugin else self.settings

    @functools.cached_property
    def facts(self) -> Settings:
        return data_facts(self.shape, self.shape.n_train)

    @functools.cached_property
    def id(self) -> str | None:
        """A hash of a plug-in and all its options, since any of them may change its test rows."""
        return cell_id({**self.content, "scale": None}) if self.plugin else None

    @property
    def shapes(self) -> tuple[DataShape]:
        return (self.shape,)

    def reference(self, fold: int, seed: int) -> DatasetRef:
        return DatasetRef(self, seed)

    def dataset(self, seed: int) -> Dataset:
        """Generates the unscaled rows for a seed."""
        scale = self.settings["scale"]
        if self.plugin:
            return plugged.generate(self.plugin, self.shape, self.classes, scale, seed)
        task = _TASKS[self.settings["task"]]
        parts = [task.draw(self.settings, seed, split, count) for split, count in self.shape.splits]
        inputs, targets = map(np.concatenate, zip(*parts, strict=True))
        return Dataset.of(inputs, targets, self.shape, scale)


class DatasetRef(NamedTuple):
    """Stands for the data set that a task generates for one seed."""

    data: Generated
    seed: int

    def __str__(self) -> str:
        return f"{self.data.key}-{self.seed}"

    def source(self) -> Source:
        """Generates and scales the data set, with its rows on the last axis."""
        dataset = self.data.dataset(self.seed)
        inputs = np.ascontiguousarray(dataset.input_scaler.apply(dataset.inputs).T)
        targets = np.ascontiguousarray(dataset.targets.T)
        return Source.of(inputs, dataset.input_scaler, targets, dataset.target_scaler, self.data.shape)


def generate(settings: Settings, seed: int) -> Dataset:
    """Generates the rows of a built-in task."""
    return Generated.built_in(settings).dataset(seed)
