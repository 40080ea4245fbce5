"""What the engine needs of a model. It knows nothing else of a model's shape."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING, Any, Protocol

from sweep.nn.mlp import Mlp

if TYPE_CHECKING:
    import numpy as np
    from jax import Array

    from sweep.nn.dropout import RowKey
    from sweep.nn.plugged import Options
    from sweep.plugins.packing import Bound
    from sweep.spec.model import PaddedModel, RunModels
    from sweep.spec.results import Ragged

Params = Any  # a pytree of arrays


class TrainableModel(Protocol):
    """A model is hashable, since it is part of a compiled function.

    `bind` and `decay_mask` are traced, for one run. The others make or take host arrays with runs first.
    """

    def __hash__(self) -> int: ...

    def init(self, models: RunModels, seeds: np.ndarray, hyperparams: Mapping[str, np.ndarray]) -> Params:
        """Draws the initial weights."""

    def zeros(self, n_runs: int) -> Params:
        """Returns weights of the right shapes, for a checkpoint to be read into."""

    def constants(self, models: RunModels, hyperparams: Mapping[str, np.ndarray]) -> Any:
        """Returns the arrays in which runs differ, and that are not trained."""

    def bind(self, constants: Any, options: Options) -> Callable[[Params, Array, RowKey | None], Array]:
        """Returns one run's `apply(params, x, key)`, from one row to its outputs. Only training has a key."""

    def for_training(self, features: Collection[str]) -> TrainableModel:
        """Returns the model as a step with these features uses it."""

    def decay_mask(self, params: Params) -> Any:
        """Says of each array whether weight decay acts on it."""

    def flatten(self, models: RunModels, params: Params) -> Ragged:
        """Returns each run's weights as the vector that `ModelSpec.unflatten` reads."""


def build_model(padded: PaddedModel, plugins: tuple[Bound, ...]) -> TrainableModel:
    return Mlp(padded, plugins)
