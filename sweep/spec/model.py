"""The model of a program: one padded network that several cells' models fit into."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sweep.settings.model import ModelSpec, count_params
from sweep.spec.products import VECTOR, aligned

if TYPE_CHECKING:
    from jaxtyping import Int

PADDING = "padding"  # the activation of a unit that a narrower run does not have: always 0


class Dense(NamedTuple):
    """A matrix product that each row goes through, as cost models see it."""

    fan_in: int
    fan_out: int
    activations: tuple[str, ...]  # those that its units choose among


class PaddedModel(NamedTuple):
    """A multilayer perceptron that several `ModelSpec`s fit into. The planner sees a list of `layers`."""

    widths: tuple[int, ...]  # inputs, hidden layers, outputs
    activations: tuple[tuple[str, ...], ...]  # for each layer, those that its units choose among

    @classmethod
    def of(cls, n_inputs: int, unit_activations: Sequence[Sequence[str]]) -> PaddedModel:
        """Returns the least model that has these units in its layers."""
        widths = (n_inputs, *(len(layer) for layer in unit_activations))
        return cls(widths, tuple(tuple(sorted(set(layer))) for layer in unit_activations))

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
        return count_params(self.widths)

    @property
    def depth(self) -> int:
        """The number of hidden layers. Models must agree on it to share a program."""
        return len(self.widths) - 2

    @property
    def layers(self) -> list[Dense]:
        shapes = itertools.pairwise(self.widths)
        return [Dense(*shape, names) for shape, names in zip(shapes, self.activations, strict=True)]

    def union(self, other: PaddedModel) -> PaddedModel:
        """Returns the least model that both fit into."""
        activations = []
        for ours, theirs in zip(self.layers, other.layers, strict=True):
            names = {*ours.activations, *theirs.activations}
            if ours.fan_out != theirs.fan_out:
                names.add(PADDING)
            activations.append(tuple(sorted(names)))
        return PaddedModel(tuple(map(max, self.widths, other.widths, strict=True)), tuple(activations))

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


class RunModels(NamedTuple):
    """The unpadded model of each run of a tile."""

    specs: list[ModelSpec]
    spec_of_run: Int[np.ndarray, "run"]

    def groups(self) -> Iterator[tuple[ModelSpec, Int[np.ndarray, "run"]]]:
        """Yields each distinct model with the runs that have it."""
        for index, spec in enumerate(self.specs):
            yield spec, np.flatnonzero(self.spec_of_run == index)
