"""A cell's model, as all code outside `nn/` sees it. No other module derives its shape from the settings."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sweep.settings.architecture import hidden_widths, unit_activations
from sweep.settings.registry import ACTIVATIONS, Learned
from sweep.settings.values import Settings

if TYPE_CHECKING:
    from jaxtyping import Float

# One setting gives the MLP's shape. Tables of runs also show the shape's parts, each in a column.
SHAPE_SETTING = "hidden"
WIDTH, DEPTH = "width", "depth"

Shape = tuple[int, ...]
HostParams = list[dict[str, np.ndarray]]  # for each layer, a "w", a "b" and what its activations learn


class Dense(NamedTuple):
    """A matrix product that each row goes through, as cost models see it."""

    fan_in: int
    fan_out: int
    activations: tuple[str, ...] = ()  # those that its units choose among
    unit_cost: float = 0  # CPU nanoseconds per unit and row of any other elementwise work that follows it
    repeats: int = 1  # how often a row goes through it: for each token, place in an image or turn of a loop

    @property
    def units(self) -> int:
        """The numbers that it makes for one row."""
        return self.repeats * self.fan_out

    @property
    def products(self) -> int:
        """The multiplications for one row."""
        return self.units * self.fan_in


class ModelSpec(NamedTuple):
    """A multilayer perceptron as its cell describes it, without any padding."""

    widths: tuple[int, ...]  # inputs, hidden layers, outputs
    activation: str = "identity"
    output_activation: str = "identity"
    init: str = "glorot"
    has_bias: bool = True
    learned: tuple[tuple[str, tuple[Learned, ...]], ...] = ()  # by each plugged activation that learns

    @classmethod
    def of(
        cls,
        settings: Settings,
        n_inputs: int,
        n_outputs: int,
        learned: Mapping[str, Sequence[Learned]] | None = None,
    ) -> ModelSpec:
        """Describes the model that a cell's built-in settings give on data of this size.

        `learned` has the plugged activations under the names that the settings give them.
        """
        return cls(
            (n_inputs, *hidden_widths(settings[SHAPE_SETTING]), n_outputs),
            settings.get("activation", ""),
            settings["output_activation"],
            settings["init"],
            has_bias=settings.get("bias") is not False,
            learned=tuple(
                (name, tuple(arguments)) for name, arguments in (learned or {}).items() if arguments
            ),
        )

    @property
    def n_inputs(self) -> int:
        return self.widths[0]

    @property
    def n_outputs(self) -> int:
        return self.widths[-1]

    @property
    def n_params(self) -> int:
        """Counts the numbers that are trained."""
        return _count_trained(self)

    @property
    def width(self) -> int:
        """The widest hidden layer, or 0 for a linear model."""
        return max(self.widths[1:-1], default=0)

    def unit_activations(self) -> list[tuple[str, ...]]:
        """Names the activation of every unit, layer by layer, output units included."""
        hidden = unit_activations(self.activation, self.widths[1:-1])
        return [*hidden, (self.output_activation,) * self.widths[-1]]

    def learned_by(self, activation: str) -> tuple[Learned, ...]:
        """Returns the arguments that one of its activations learns."""
        if activation in ACTIVATIONS:
            return ACTIVATIONS[activation].learned
        return dict(self.learned).get(activation, ())

    def learned_by_layer(self) -> tuple[tuple[Learned, ...], ...]:
        """Returns the arguments that each layer's activations learn, without their initial values."""
        return _learned_by_layer(self)

    def shapes(self) -> list[dict[str, Shape]]:
        """Names each layer's arrays, in the order in which they are stored."""
        return layer_shapes(self.widths, self.has_bias, self.learned_by_layer())

    def unflatten(self, flat: Float[np.ndarray, "*run param"]) -> HostParams:
        """Splits stored weights into layers."""
        return unflatten(flat, self.shapes())


class OwnModel(NamedTuple):
    """A user's model on data of one size, as validating it has found. It is never padded."""

    fingerprint: str  # of its plug-in
    n_inputs: int
    n_outputs: int
    shapes: tuple[Shape, ...]  # of the arrays that are trained, in the order in which they are stored
    layers: tuple[Dense, ...]  # at least one

    def __str__(self) -> str:
        return f"{self.n_params:,} weights"

    @property
    def n_params(self) -> int:
        return count_numbers(self.shapes)

    @property
    def depth(self) -> int:
        """The number of products before the last."""
        return len(self.layers) - 1

    @property
    def widths(self) -> tuple[int, ...]:
        """The sizes of its inputs and of each product's result."""
        return self.n_inputs, *(layer.fan_out for layer in self.layers)

    def unflatten(self, flat: Float[np.ndarray, "*run param"]) -> list[np.ndarray]:
        """Splits stored weights into the leaves of the user's pytree."""
        return split(flat, self.shapes)


type CellModel = ModelSpec | OwnModel


def layer_shapes(
    widths: Sequence[int], has_bias: bool = True, learned: Sequence[Sequence[Learned]] = ()
) -> list[dict[str, Shape]]:
    """Names the arrays of an MLP's layers: the weights, then any biases, then what the activations learn."""
    layers = []
    for (fan_in, fan_out), arguments in itertools.zip_longest(itertools.pairwise(widths), learned):
        shapes: dict[str, Shape] = {"w": (fan_in, fan_out)}
        if has_bias:
            shapes["b"] = (fan_out,)
        for argument in arguments or ():
            shapes[argument.key] = (fan_out,) if argument.is_per_unit else ()
        layers.append(shapes)
    return layers


def count_params(widths: Sequence[int]) -> int:
    """Counts the weights and biases of an MLP with these widths, inputs and outputs included."""
    return count_stored(layer_shapes(widths))


def count_numbers(shapes: Iterable[Shape]) -> int:
    return sum(map(math.prod, shapes))


def count_stored(layers: Sequence[Mapping[str, Shape]]) -> int:
    """Counts the numbers in all arrays of an MLP's layers."""
    return sum(count_numbers(layer.values()) for layer in layers)


def split(flat: Float[np.ndarray, "*run param"], shapes: Iterable[Shape]) -> list[np.ndarray]:
    """Returns views of a vector that holds arrays of these shapes, each row by row."""
    arrays = []
    start = 0
    for shape in shapes:
        end = start + math.prod(shape)
        arrays.append(flat[..., start:end].reshape((*flat.shape[:-1], *shape)))
        start = end
    return arrays


def unflatten(flat: Float[np.ndarray, "*run param"], layers: Sequence[Mapping[str, Shape]]) -> HostParams:
    """Returns views of a vector that holds each layer's arrays in turn."""
    arrays = iter(split(flat, (shape for layer in layers for shape in layer.values())))
    return [{name: next(arrays) for name in layer} for layer in layers]


@functools.lru_cache(4096)
def _learned_by_layer(spec: ModelSpec) -> tuple[tuple[Learned, ...], ...]:
    layers = []
    for units in spec.unit_activations():
        arguments = [argument for name in set(units) for argument in spec.learned_by(name)]
        for argument in arguments:
            is_ambiguous = sum(other.name == argument.name for other in arguments) > 1
            if is_ambiguous and not argument.is_per_unit:
                raise ValueError(
                    f'activation: two functions in one layer learn "{argument.name}". Rename one.'
                )
        layers.append(tuple(sorted({argument._replace(initial=None) for argument in arguments})))
    return tuple(layers)


@functools.lru_cache(4096)
def _count_trained(spec: ModelSpec) -> int:
    """Leaves out the learned numbers that a mixed layer stores for the units of other activations."""
    count = count_stored(layer_shapes(spec.widths, spec.has_bias))
    for units in spec.unit_activations():
        for name in set(units):
            count += sum(
                units.count(name) if argument.is_per_unit else 1 for argument in spec.learned_by(name)
            )
    return count
