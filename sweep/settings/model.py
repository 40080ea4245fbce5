"""A cell's model, as all code outside `nn/` sees it. No other module derives its shape from the settings."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sweep.settings.architecture import hidden_widths, unit_activations
from sweep.settings.values import Settings

if TYPE_CHECKING:
    from jaxtyping import Float

# One setting gives a model's shape. Tables of runs also show the shape's parts, each in a column.
SHAPE_SETTING = "hidden"
WIDTH, DEPTH = "width", "depth"

HostParams = list[dict[str, np.ndarray]]  # a "w" and a "b" for each layer


class ModelSpec(NamedTuple):
    """A multilayer perceptron as its cell describes it, without any padding."""

    widths: tuple[int, ...]  # inputs, hidden layers, outputs
    activation: str
    output_activation: str
    init: str

    @classmethod
    def of(cls, settings: Settings, n_inputs: int, n_outputs: int) -> ModelSpec:
        """Describes the model that a cell's settings give on data of this size."""
        widths = (n_inputs, *hidden_widths(settings[SHAPE_SETTING]), n_outputs)
        return cls(widths, settings.get("activation", ""), settings["output_activation"], settings["init"])

    @property
    def n_params(self) -> int:
        return count_params(self.widths)

    @property
    def width(self) -> int:
        """The widest hidden layer, or 0 for a linear model."""
        return max(self.widths[1:-1], default=0)

    def unit_activations(self) -> list[tuple[str, ...]]:
        """Names the activation of every unit, layer by layer, output units included."""
        hidden = unit_activations(self.activation, self.widths[1:-1])
        return [*hidden, (self.output_activation,) * self.widths[-1]]

    def unflatten(self, flat: Float[np.ndarray, "*run param"]) -> HostParams:
        """Splits stored weights into layers."""
        return unflatten(flat, self.widths)


def count_params(widths: Sequence[int]) -> int:
    """Counts the weights and biases of a network with these widths, inputs and outputs included."""
    return sum((fan_in + 1) * fan_out for fan_in, fan_out in itertools.pairwise(widths))


def unflatten(flat: Float[np.ndarray, "*run param"], widths: Sequence[int]) -> HostParams:
    """Returns views of a vector that holds each layer's weights, row by row, and then its biases."""
    layers = []
    start = 0
    for fan_in, fan_out in itertools.pairwise(widths):
        end = start + (fan_in + 1) * fan_out
        block = flat[..., start:end].reshape(*flat.shape[:-1], fan_in + 1, fan_out)
        layers.append({"w": block[..., :-1, :], "b": block[..., -1, :]})
        start = end
    return layers
