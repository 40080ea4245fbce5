"""One run's outputs and losses on some rows, for training and evaluation alike."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import jax
from jax import Array

from sweep.nn import plugged
from sweep.nn.dropout import RowKey
from sweep.nn.model import Params, TrainableModel, build_model
from sweep.plugins.packing import Bound
from sweep.spec.program import StepSpec

if TYPE_CHECKING:
    from jaxtyping import Float


class Constants(NamedTuple):
    """What a run's loss depends on besides its weights and its rows."""

    model: Any  # from the model's `constants`
    options: plugged.Options
    class_weights: Float[Array, "unit"] | None


class Objective(NamedTuple):
    model: TrainableModel
    loss: str  # a built-in one's name, or the fingerprint of a user's loss or objective
    plugins: tuple[Bound, ...]  # of the model and the loss

    @classmethod
    def for_evaluation(cls, spec: StepSpec) -> Objective:
        """Leaves out all that only training needs, so that more programs share an evaluation."""
        plugins = tuple(plugin for plugin in spec.plugins if plugin.role not in ("optimizer", "schedule"))
        return cls(build_model(spec.model, plugins), spec.compile_key.loss, plugins)

    @classmethod
    def for_training(cls, spec: StepSpec) -> Objective:
        objective = cls.for_evaluation(spec)
        return objective._replace(model=objective.model.for_training(spec.features))

    def outputs_and_losses(
        self,
        params: Params,
        constants: Constants,
        inputs: Float[Array, "row input"],
        targets: Float[Array, "row unit"],
        keys: RowKey | None = None,
    ) -> tuple[Float[Array, "row unit"], Float[Array, "row"]]:
        """Applies the model to each row. `keys` are for training, and differ only in their `row`."""
        options = constants.options
        plugin = next((plugin for plugin in self.plugins if plugin.fingerprint == self.loss), None)
        objective = plugin if plugin and plugin.role == "objective" else None

        def of_row(x: Array, y: Array, key: RowKey | None) -> tuple[Array, Array | None]:
            network = self.model.network(params, constants.model, options, key)
            return network(x), plugged.objective(objective, options, network, x, y) if objective else None

        key_axes = None if keys is None else RowKey(seed=None, step=None, row=0)  # type: ignore[arg-type]
        outputs, losses = jax.vmap(of_row, (0, 0, key_axes))(inputs, targets, keys)
        if losses is None:
            losses = plugged.loss_function(self.loss, self.plugins, options)(outputs, targets)
        if constants.class_weights is not None:
            losses *= (targets * constants.class_weights).sum(axis=1)
        return outputs, losses
