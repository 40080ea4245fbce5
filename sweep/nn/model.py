"""What the engine needs of a model. It knows nothing else of a model's shape."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING, Any, Protocol

from sweep.nn.mlp import Mlp
from sweep.nn.own_model import PluggedModel
from sweep.nn.plugged import find
from sweep.settings.model import OwnModel

if TYPE_CHECKING:
    from sweep.nn.dropout import RowKey
    from sweep.nn.network import Network
    from sweep.nn.plugged import Options
    from sweep.plugins.packing import Bound
    from sweep.spec.model import ProgramModel, RunModels, RunSettings
    from sweep.spec.results import Ragged

Params = Any  # a pytree of arrays


class TrainableModel(Protocol):
    """A model is hashable, since it is part of a compiled function.

    `network`, `decay_mask` and `to_users_tree` are traced, for one run. The others make or take host arrays
    with runs first.
    """

    def __hash__(self) -> int: ...

    def init(self, runs: RunSettings) -> Params:
        """Draws the initial weights."""

    def zeros(self, n_runs: int) -> Params:
        """Returns weights of the right shapes, for a checkpoint to be read into."""

    def constants(self, runs: RunSettings) -> Any:
        """Returns the arrays in which runs differ, and that are not trained."""

    def example_constants(self) -> Any:
        """Returns arrays shaped like one run's constants, for trying a plug-in out."""

    def network(self, params: Params, constants: Any, options: Options, key: RowKey | None = None) -> Network:
        """Returns one run's function from one row to its outputs. Only training has a key."""

    def for_training(self, features: Collection[str]) -> TrainableModel:
        """Returns the model as a step with these features uses it."""

    def decay_mask(self, params: Params) -> Any:
        """Says of each array whether weight decay acts on it."""

    def to_users_tree(self, params: Params) -> Any:
        """Returns the same arrays, in the same order, in the pytree that users' functions see."""

    def flatten(self, models: RunModels, params: Params) -> Ragged:
        """Returns each run's weights as the vector that its description's `unflatten` reads."""


def build_model(model: ProgramModel, plugins: tuple[Bound, ...]) -> TrainableModel:
    if isinstance(model, OwnModel):
        return PluggedModel(model, find(model.fingerprint, plugins))
    return Mlp(model, plugins)
