"""The model of a program: one padded network that several cells' models fit into."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from sweep.settings.model import CellModel, Dense, ModelSpec, OwnModel, Shape, count_stored, layer_shapes
from sweep.settings.registry import Learned
from sweep.spec.products import VECTOR, aligned

if TYPE_CHECKING:
    from jaxtyping import Int

PADDING = "padding"  # the activation of a unit that a narrower run does not have: always 0


class PaddedModel(NamedTuple):
    """A multilayer perceptron that several `ModelSpec`s fit into. The planner sees a list of `layers`."""

    widths: tuple[int, ...]  # inputs, hidden layers, outputs
    activations: tuple[tuple[str, ...], ...]  # for each layer, those that its units choose among
    has_bias: bool = True
    learned: tuple[tuple[Learned, ...], ...] = ()  # by each layer's activations

    @classmethod
    def of(cls, spec: ModelSpec) -> PaddedModel:
        """Returns the least model that this one fits into."""
        activations = tuple(tuple(sorted(set(layer))) for layer in spec.unit_activations())
        return cls(spec.widths, activations, spec.has_bias, spec.learned_by_layer())

    def __str__(self) -> str:
        return f"widths {'-'.join(map(str, self.widths))}"

    @property
    def n_inputs(self) -> int:
        return self.widths[0]

    @property
    def n_outputs(self) -> int:
        return self.widths[-1]

    @property
    def n_params(self) -> int:
        return count_stored(self.shapes())

    def shapes(self) -> list[dict[str, Shape]]:
        return layer_shapes(self.widths, self.has_bias, self.learned)

    @property
    def depth(self) -> int:
        """The number of hidden layers. Models must agree on it to share a program."""
        return len(self.widths) - 2

    @property
    def layers(self) -> list[Dense]:
        shapes = itertools.pairwise(self.widths)
        return [Dense(*shape, names) for shape, names in zip(shapes, self.activations, strict=True)]

    def union(self, other: PaddedModel) -> PaddedModel:
        """Returns the least model that both fit into. They must have the same kinds of arrays."""
        activations = []
        for ours, theirs in zip(self.layers, other.layers, strict=True):
            names = {*ours.activations, *theirs.activations}
            if ours.fan_out != theirs.fan_out:
                names.add(PADDING)
            activations.append(tuple(sorted(names)))
        widths = tuple(map(max, self.widths, other.widths, strict=True))
        return self._replace(widths=widths, activations=tuple(activations))

    def padded_to_vectors(self, transposed_from: int, *, pads_inputs: bool) -> PaddedModel:
        """Pads the inputs, and the hidden layers that have their units last, to whole vectors of a CPU."""
        n_inputs, *hidden, n_outputs = self.widths
        if pads_inputs:
            n_inputs = aligned(n_inputs, VECTOR if self.widths[1] == 1 else VECTOR // 2)
        hidden[:transposed_from] = map(aligned, hidden[:transposed_from])
        if transposed_from and hidden and hidden[0].bit_count() > 1:
            n_inputs = max(n_inputs, 2)  # an outer product vectorises only at a power of two
        return self.union(self._replace(widths=(n_inputs, *hidden, n_outputs)))

    def choices(self, unit_activations: Sequence[Sequence[str]]) -> list[Int[np.ndarray, "unit"]]:
        """Returns each unit's index into its layer's activations, for a network that fits into this one."""
        choices = []
        for layer, units in zip(self.layers, unit_activations, strict=True):
            padded_units = [*units, *[PADDING] * (layer.fan_out - len(units))]
            choices.append(np.array([layer.activations.index(name) for name in padded_units], np.int32))
        return choices


type ProgramModel = PaddedModel | OwnModel


class RunModels(NamedTuple):
    """The unpadded model of each run of a tile."""

    specs: list[CellModel]
    spec_of_run: Int[np.ndarray, "run"]

    def groups(self) -> Iterator[tuple[Any, Int[np.ndarray, "run"]]]:
        """Yields each distinct model with the runs that have it."""
        for index, spec in enumerate(self.specs):
            yield spec, np.flatnonzero(self.spec_of_run == index)


class RunSettings(NamedTuple):
    """What the initial weights and the constants of a tile's runs depend on."""

    models: RunModels
    seeds: Int[np.ndarray, "run"]
    hyperparams: Mapping[str, np.ndarray]
    options: Mapping[str, np.ndarray]  # those of plug-ins
