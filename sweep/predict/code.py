"""What a stored network computes, apart from its numbers. Runs with equal code share a compile."""

from typing import Any, NamedTuple

import numpy as np

from sweep.plugins.collection import DataContext
from sweep.plugins.packing import Bound
from sweep.settings.model import HostParams, ModelSpec, Shape, split

type Options = dict[str, Any]  # one run's values of the options that plug-ins take as JAX numbers, in float32


class MlpCode(NamedTuple):
    spec: ModelSpec  # which names plugged activations by their fingerprints
    plugins: tuple[Bound, ...]

    def unflatten(self, flat: np.ndarray) -> HostParams:
        return self.spec.unflatten(flat)


class OwnCode(NamedTuple):
    """A user's model, on data of one size."""

    plugin: Bound
    data: DataContext
    shapes: tuple[Shape, ...]  # of the leaves of its pytree

    @property
    def plugins(self) -> tuple[Bound, ...]:
        return self.plugin, *(activation for _, activation in self.data.activations)

    def unflatten(self, flat: np.ndarray) -> list[np.ndarray]:
        return split(flat, self.shapes)


type Code = MlpCode | OwnCode
