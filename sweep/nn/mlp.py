"""The multilayer perceptron, for training, evaluation and prediction alike.

Runs of different widths share a program through padding. A padded unit has the activation "always 0", so its
weights start at 0, get no gradient, and stay 0.
"""

from collections.abc import Collection
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sweep.nn import plugged
from sweep.nn.activations import activate, without_needless_padding
from sweep.nn.dropout import RowKey, dropout
from sweep.nn.initial import initial_params
from sweep.nn.network import LayerValues, Network
from sweep.plugins.packing import Bound
from sweep.settings.model import HostParams, count_stored, unflatten
from sweep.spec.model import PaddedModel, RunModels, RunSettings
from sweep.spec.results import Ragged

MlpParams = list[dict[str, Array]]  # for each layer, a "w" of (inputs, units), a "b", and what is learned


class MlpConstants(NamedTuple):
    choices: list[Any]  # for each layer, each unit's index into that layer's activations
    dropout_rate: Any = None


class Mlp(NamedTuple):
    """Implements `TrainableModel`."""

    padded: PaddedModel
    plugins: tuple[Bound, ...]
    is_training: bool = False
    has_dropout: bool = False

    def layers(
        self,
        params: MlpParams,
        constants: MlpConstants,
        options: plugged.Options,
        x: Array,
        key: RowKey | None,
    ) -> list[LayerValues]:
        """Passes one row through all layers."""
        values = []
        for index, layer in enumerate(params):
            if self.has_dropout and key is not None and index > 0:
                x = dropout(constants.dropout_rate, key, index, x)
            names = self.padded.activations[index]
            if self.is_training:
                names = without_needless_padding(names)
            inputs = jnp.dot(x, layer["w"], precision=jax.lax.Precision.HIGHEST)
            if "b" in layer:
                inputs += layer["b"]
            functions = plugged.activations(self.plugins, options, layer)
            x = activate(names, constants.choices[index], inputs, functions)
            values.append(LayerValues(inputs, x))
        return values

    def network(
        self, params: MlpParams, constants: MlpConstants, options: plugged.Options, key: RowKey | None = None
    ) -> Network:
        def layers(x: Array) -> list[LayerValues]:
            return self.layers(params, constants, options, x, key)

        return Network(params, self.padded.n_inputs, lambda x: layers(x)[-1].outputs, layers)

    def for_training(self, features: Collection[str]) -> Mlp:
        return self._replace(is_training=True, has_dropout="dropout" in features)

    def decay_mask(self, params: MlpParams) -> list[dict[str, bool]]:
        return [{name: name == "w" for name in layer} for layer in params]

    def to_users_tree(self, params: MlpParams) -> MlpParams:
        return params

    def init(self, runs: RunSettings) -> HostParams:
        params = self.zeros(len(runs.seeds))
        for spec, some in runs.models.groups():
            numbers = {name: runs.hyperparams[name][some] for name in ("init_scale", "bias_scale")}
            options = {name: values[some] for name, values in runs.options.items()}
            initial = initial_params(spec, runs.seeds[some], **numbers, options=options)
            for padded, real in zip(params, initial, strict=True):
                for name, values in real.items():
                    padded[name][_real_part(some, values)] = values
        return params

    def zeros(self, n_runs: int) -> HostParams:
        return unflatten(np.zeros((n_runs, self.padded.n_params), np.float32), self.padded.shapes())

    def constants(self, runs: RunSettings) -> MlpConstants:
        models = runs.models
        by_spec = [self.padded.choices(spec.unit_activations()) for spec, _ in models.groups()]
        choices = [np.stack(layer)[models.spec_of_run] for layer in zip(*by_spec, strict=True)]
        return MlpConstants(choices, runs.hyperparams["dropout"].astype(np.float32))

    def example_constants(self) -> MlpConstants:
        return MlpConstants([np.zeros(width, np.int32) for width in self.padded.widths[1:]])

    def flatten(self, models: RunModels, params: HostParams) -> Ragged:
        lengths = np.array([count_stored(spec.shapes()) for spec, _ in models.groups()])[models.spec_of_run]
        flat = np.empty((len(lengths), lengths.max()), np.float32)
        for spec, runs in models.groups():
            for real, padded in zip(spec.unflatten(flat), params, strict=True):
                for name, values in real.items():
                    values[runs] = padded[name][_real_part(runs, values)]
        return Ragged.of(flat, lengths)


def _real_part(runs: np.ndarray, real: np.ndarray) -> Any:
    """Returns the index of some runs' entries in a padded array, given an array without the padding."""
    return runs, *map(slice, real.shape[1:])
