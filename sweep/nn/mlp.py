"""The multilayer perceptron, for training, evaluation and prediction alike.

Runs of different widths share a program through padding. A padded unit has the activation "always 0", so its
weights start at 0, get no gradient, and stay 0.
"""

from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sweep.nn import plugged
from sweep.nn.activations import activate, without_needless_padding
from sweep.nn.dropout import RowKey, dropout
from sweep.nn.initial import initial_params
from sweep.plugins.packing import Bound
from sweep.settings.model import HostParams, unflatten
from sweep.spec.model import PaddedModel, RunModels
from sweep.spec.results import Ragged

MlpParams = list[dict[str, Array]]  # for each layer, a "w" of (inputs, units) and a "b"


class MlpConstants(NamedTuple):
    choices: list[Any]  # for each layer, each unit's index into that layer's activations
    dropout_rate: Any = None


class LayerValues(NamedTuple):
    """A layer's units, before and after their activation."""

    inputs: Array
    outputs: Array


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
        functions = plugged.activations(self.plugins, options)
        values = []
        for index, layer in enumerate(params):
            if self.has_dropout and key is not None and index > 0:
                x = dropout(constants.dropout_rate, key, index, x)
            names = self.padded.activations[index]
            if self.is_training:
                names = without_needless_padding(names)
            inputs = jnp.dot(x, layer["w"], precision=jax.lax.Precision.HIGHEST) + layer["b"]
            x = activate(names, constants.choices[index], inputs, functions)
            values.append(LayerValues(inputs, x))
        return values

    def bind(self, constants: MlpConstants, options: plugged.Options) -> Callable[..., Array]:
        def apply(params: MlpParams, x: Array, key: RowKey | None) -> Array:
            return self.layers(params, constants, options, x, key)[-1].outputs

        return apply

    def for_training(self, features: Collection[str]) -> Mlp:
        return self._replace(is_training=True, has_dropout="dropout" in features)

    def decay_mask(self, params: MlpParams) -> list[dict[str, bool]]:
        return [{"w": True, "b": False} for _ in params]

    def init(self, models: RunModels, seeds: np.ndarray, hyperparams: Mapping[str, np.ndarray]) -> HostParams:
        params = self.zeros(len(seeds))
        for spec, runs in models.groups():
            init_scale = hyperparams["init_scale"][runs]
            bias_scale = hyperparams["bias_scale"][runs]
            for padded, real in zip(
                params, initial_params(spec, seeds[runs], init_scale, bias_scale), strict=True
            ):
                _, fan_in, fan_out = real["w"].shape
                padded["w"][runs, :fan_in, :fan_out] = real["w"]
                padded["b"][runs, :fan_out] = real["b"]
        return params

    def zeros(self, n_runs: int) -> HostParams:
        return unflatten(np.zeros((n_runs, self.padded.n_params), np.float32), self.padded.widths)

    def constants(self, models: RunModels, hyperparams: Mapping[str, np.ndarray]) -> MlpConstants:
        by_spec = [self.padded.choices(spec.unit_activations()) for spec in models.specs]
        by_layer = zip(*by_spec, strict=True)
        return MlpConstants(
            [np.stack(layer)[models.spec_of_run] for layer in by_layer], hyperparams["dropout"]
        )

    def flatten(self, models: RunModels, params: HostParams) -> Ragged:
        lengths = np.array([spec.n_params for spec in models.specs])[models.spec_of_run]
        flat = np.empty((len(lengths), lengths.max()), np.float32)
        for spec, runs in models.groups():
            for real, padded in zip(spec.unflatten(flat), params, strict=True):
                _, fan_in, fan_out = real["w"].shape
                real["w"][runs] = padded["w"][runs, :fan_in, :fan_out]
                real["b"][runs] = padded["b"][runs, :fan_out]
        return Ragged.of(flat, lengths)
