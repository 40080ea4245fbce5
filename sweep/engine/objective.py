"""A network's outputs and each row's loss, for training and evaluation alike."""

from typing import Any, NamedTuple

from jax import Array

from sweep.nn import plugged
from sweep.nn.network import Params, forward
from sweep.plugins.packing import Bound
from sweep.spec.program import StepSpec


class Wiring(NamedTuple):
    """What a run's loss depends on besides its weights. The per-unit arrays are shaped like biases."""

    choices: list[Array]
    options: plugged.Options
    class_weights: Array | None


class Objective(NamedTuple):
    activations: tuple[tuple[str, ...], ...]
    loss: str
    plugins: tuple[Bound, ...]

    @classmethod
    def of(cls, spec: StepSpec) -> Objective:
        plugins = tuple(each for each in spec.plugins if each.fingerprint != spec.compile_key.optimizer)
        return cls(spec.activations, spec.compile_key.loss, plugins)

    def outputs_and_losses(
        self, params: Params, wiring: Wiring, inputs: Array, targets: Array, unit_axis: int, **how: Any
    ) -> tuple[Array, Array]:
        """`unit_axis` is that of the targets. `how` goes to `forward`."""
        functions = plugged.activations(self.plugins, wiring.options)
        outputs = forward(self.activations, functions, params, wiring.choices, inputs, **how)[-1].outputs
        losses = plugged.loss_function(self.loss, self.plugins, wiring.options)(outputs, targets, unit_axis)
        if wiring.class_weights is not None:
            losses *= (targets * wiring.class_weights).sum(unit_axis)
        return outputs, losses
