"""Data that each seed makes anew, in the worker that needs it."""

import functools
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from sweep.data.dataset import Dataset, DataShape
from sweep.data.tasks import multifrequency, plugged, polynomial
from sweep.data.tasks.source import Source, facts_of
from sweep.plugins.packing import Bound
from sweep.settings.identity import cell_id
from sweep.settings.values import Settings

_TASKS = {"multifrequency": multifrequency, "polynomial": polynomial}


@dataclass(frozen=True)
class Generated:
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
    def plugged(
        cls, settings: Settings, plugin: Bound, shape: DataShape, classes: tuple[Any, ...]
    ) -> Generated:
        settings = {**settings, "problem": shape.problem}
        return cls(cell_id(settings | {"task": plugin.fingerprint}), settings, shape, classes, plugin)

    @functools.cached_property
    def content(self) -> Settings:
        return {**self.settings, "task": self.plugin.fingerprint} if self.plugin else self.settings

    @functools.cached_property
    def facts(self) -> Settings:
        return facts_of(self.shape, self.shape.n_train)

    @functools.cached_property
    def id(self) -> str | None:
        """Nothing says that a plug-in's test rows stay the same as any of its options changes."""
        return cell_id({**self.content, "scale": None}) if self.plugin else None

    @property
    def shapes(self) -> tuple[DataShape]:
        return (self.shape,)

    def reference(self, fold: int, seed: int) -> Drawn:
        return Drawn(self, seed)

    def dataset(self, seed: int) -> Dataset:
        settings, shape = self.settings, self.shape
        if self.plugin:
            return plugged.generate(self.plugin, shape, self.classes, settings["scale"], seed)
        parts = (_TASKS[settings["task"]].draw(settings, seed, *split) for split in shape.splits)
        inputs, targets = map(np.concatenate, zip(*parts, strict=True))
        return Dataset.of(inputs, targets, shape, settings["scale"])


class Drawn(NamedTuple):
    data: Generated
    seed: int

    def __str__(self) -> str:
        return f"{self.data.key}-{self.seed}"

    def source(self) -> Source:
        inputs, targets, _, input_scaler, target_scaler = self.data.dataset(self.seed)
        inputs, targets = (np.ascontiguousarray(each.T) for each in (input_scaler.apply(inputs), targets))
        return Source.of(inputs, input_scaler, targets, target_scaler, self.data.shape)


def generate(settings: Settings, seed: int) -> Dataset:
    """The rows of a built-in task."""
    return Generated.built_in(settings).dataset(seed)
