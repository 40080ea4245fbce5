"""The static side of training: all that costs a compile when it changes."""

from typing import Literal, NamedTuple

from sweep.settings.architecture import hidden_widths, unit_activations
from sweep.settings.values import Settings
from sweep.tasks import DataShape, data_shape

PADDING = "padding"  # the activation of a unit that a narrower run does not have: always 0

Layout = Literal["lanes", "matrix"]

# Optimizer numbers that are one scalar for a whole program unless its cells differ in them.
SHAREABLE = ("momentum", "b1", "b2", "eps", "decay", "rho")


class Family(NamedTuple):
    """What cells must agree on to share a program."""

    data: DataShape
    depth: int
    loss: str
    optimizer: str
    nesterov: bool
    clipped: bool
    batch_size: int

    @property
    def steps_per_epoch(self) -> int:
        return -(-self.data.n_train // self.batch_size)


class Recipe(NamedTuple):
    """The arithmetic of a training step. A wider or richer one gives a cell the same result, more slowly."""

    family: Family
    widths: tuple[int, ...]  # inputs, hidden layers, outputs
    activations: tuple[tuple[str, ...], ...]  # for each layer, those that its units choose among
    features: tuple[str, ...]  # which of dropout, momentum, schedule and weight_decay are on

    @classmethod
    def of(cls, settings: Settings) -> "Recipe":
        """The least that one cell needs."""
        data, hidden = data_shape(settings), hidden_widths(settings["hidden"])
        family = Family(
            data,
            len(hidden),
            settings["loss"],
            settings["optimizer"],
            settings.get("nesterov", False),
            settings["clip_norm"] > 0,
            min(settings["batch_size"], data.n_train),
        )
        layers = [*unit_activations(settings.get("activation", ""), hidden), [settings["output_activation"]]]
        features = [name for name in ("dropout", "momentum", "weight_decay") if settings.get(name)]
        if settings["schedule"] != "constant":
            features.append("schedule")
        widths = data.widths(hidden)
        return cls(family, widths, tuple(_sorted(set(layer)) for layer in layers), _sorted(set(features)))

    def union(self, other: "Recipe") -> "Recipe":
        """The least that serves both, which must be of one family."""
        layers = zip(self.activations, other.activations, self.widths[1:], other.widths[1:], strict=True)
        return Recipe(
            self.family,
            tuple(map(max, self.widths, other.widths)),
            tuple(_sorted({*ours, *theirs, *[PADDING] * (a != b)}) for ours, theirs, a, b in layers),
            _sorted({*self.features, *other.features}),
        )


class Program(NamedTuple):
    """One compiled training function, and the evaluation that goes with it."""

    recipe: Recipe
    layout: Layout
    runs: int  # per tile; a short tile is filled up with copies of its last run
    sources: int  # distinct data sets per tile, filled up likewise
    rows_per_run: bool  # each lane holds its own copy of the training rows, so a step gathers nothing
    unroll: int  # steps per turn of the loop
    eval_runs: int  # runs evaluated at once
    eval_rows: int  # rows evaluated at once


def _sorted(names: set[str]) -> tuple[str, ...]:
    return tuple(sorted(names))
