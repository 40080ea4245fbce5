"""A user's model, for training and evaluation."""

import functools
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sweep._util.randomness import stream
from sweep.nn import plugged
from sweep.nn.dropout import RowKey
from sweep.nn.hashing import lowered_text, require_same_code
from sweep.nn.network import Network
from sweep.nn.tracing import TracedModel, example_arguments, trace_model
from sweep.plugins.packing import Bound
from sweep.settings.model import OwnModel, count_numbers, split
from sweep.spec.model import RunModels, RunSettings
from sweep.spec.results import Ragged

_MODELS_KEPT = 64
_NUMBERS_AT_ONCE = 1 << 14  # of the runs that are initialised together
_MOST_RUNS_AT_ONCE = 256
_PROBE_ROWS = 32
_MOST_PROBED_OUTPUTS = 8

Weights = list[Any]  # the leaves of the user's pytree


class PluggedModel(NamedTuple):
    """Implements `TrainableModel`. Its weights are a list, so that no class of the user's is ever stored."""

    spec: OwnModel
    plugin: Bound

    def network(
        self, params: Weights, constants: list[Array], options: plugged.Options, key: RowKey | None = None
    ) -> Network:
        traced = _confirmed(self.plugin)

        def forward(x: Array) -> Array:
            if key is None or traced.train is None:
                return traced.evaluate(params, constants, x)
            return traced.train(params, constants, x, key.for_jax())

        return Network(self.to_users_tree(params), self.spec.n_inputs, forward)

    def for_training(self, features: Collection[str]) -> PluggedModel:
        return self

    def decay_mask(self, params: Weights) -> list[bool]:
        return [len(shape) > 1 for shape in self.spec.shapes]

    def to_users_tree(self, params: Weights) -> Any:
        return jax.tree.unflatten(_confirmed(self.plugin).structure, params)

    def init(self, runs: RunSettings) -> Weights:
        return self._set_up(runs, part=0)

    def constants(self, runs: RunSettings) -> list[np.ndarray]:
        return self._set_up(runs, part=1)

    def example_constants(self) -> list[np.ndarray]:
        _, constants, _ = example_arguments(_confirmed(self.plugin), self.spec.n_inputs)
        return [np.zeros(constant.shape, constant.dtype) for constant in constants]

    def zeros(self, n_runs: int) -> Weights:
        return self.spec.unflatten(np.zeros((n_runs, self.spec.n_params), np.float32))

    def flatten(self, models: RunModels, params: Weights) -> Ragged:
        n_runs = len(models.spec_of_run)
        flat = np.hstack([array[:n_runs].reshape(n_runs, -1) for array in params])
        return Ragged.of(flat, np.full(n_runs, self.spec.n_params))

    def _set_up(self, runs: RunSettings, part: int) -> list[np.ndarray]:
        """Computes the runs' weights (part 0) or their constants (part 1).

        That is done in batches of one size, so that it rounds alike in any tile.
        """
        names = _confirmed(self.plugin).options
        columns = np.column_stack([runs.seeds, *(runs.options[name] for name in names)])
        distinct, row_of_run = np.unique(columns, axis=0, return_inverse=True)
        size = min(max(1, _NUMBERS_AT_ONCE // self.spec.n_params), _MOST_RUNS_AT_ONCE)
        batches = []
        for start in range(0, len(distinct), size):
            seeds, *values = distinct.take(np.arange(start, start + size), axis=0, mode="clip").T
            options = dict(zip(names, np.array(values, np.float32), strict=True))
            batches.append(_compiled_setup(self.plugin, part)(seeds.astype(np.uint32), options))
        return jax.tree.map(lambda *arrays: np.concatenate(arrays)[row_of_run], *batches)


@functools.lru_cache(_MODELS_KEPT)
def _confirmed(plugin: Bound) -> TracedModel:
    """Traces a model, and makes sure that this very trace is what was hashed."""
    _, _, data = plugin.trial
    traced = trace_model(plugin, data)
    require_same_code(plugin, lambda: trial_text(traced, data.n_inputs))
    return traced


@functools.lru_cache(2 * _MODELS_KEPT)
def _compiled_setup(plugin: Bound, part: int) -> Callable[..., list[Array]]:
    traced = _confirmed(plugin)

    def setup(seed: Array, options: plugged.Options) -> list[Array]:
        return traced.setup(seed, options)[part]

    # Always on the CPU, so that the draws are the same on any device.
    cpu = jax.sharding.SingleDeviceSharding(jax.local_devices(backend="cpu")[0])
    return jax.jit(jax.vmap(setup), in_shardings=cpu, out_shardings=cpu)


def trial_text(traced: TracedModel, n_inputs: int) -> str:
    """Returns the code that a model's id hashes: its initial weights, its outputs and their gradients."""

    def trial(seed: Array, options: plugged.Options, weights: Weights, x: Array) -> Any:
        initial, constants = traced.setup(seed, options)
        arguments = (jax.random.key(seed),) if traced.train else ()
        forward = traced.train or traced.evaluate
        outputs, pull_back = jax.vjp(lambda weights: forward(weights, constants, x, *arguments), weights)
        return initial, outputs, pull_back(outputs), traced.train and traced.evaluate(weights, constants, x)

    options = dict.fromkeys(traced.options, np.float32(0))
    weights = [jax.ShapeDtypeStruct(shape, np.float32) for shape in traced.shapes]
    code = lowered_text(trial, np.uint32(0), options, weights, np.zeros(n_inputs, np.float32))
    return code + repr(traced.options)


def probe(traced: TracedModel, n_inputs: int, options: Mapping[str, float]) -> list[float | None]:
    """Returns some of a model's outputs for fixed weights and rows, for JSON.

    Any version of JAX agrees on these. Every other row has positive weights, for models that need those.
    The first rows have these options, and the rest have options all around them.
    """
    uniform = stream("probe", 0).uniform
    rows = uniform(-2, 2, (_PROBE_ROWS, 2, n_inputs)).astype(np.float32)
    signed = split(uniform(-1, 1, count_numbers(traced.shapes)).astype(np.float32), traced.shapes)
    signed = [array / np.float32(max((1, *array.shape)) ** 0.5) for array in signed]
    weights = [np.stack([array, np.abs(array)]) for array in signed]
    by_row = plugged.probed_options(
        {name: options[name] for name in traced.options}, _PROBE_ROWS // 2, uniform
    )

    def outputs(weights: Weights, pair: Array, options: plugged.Options) -> Array:
        _, constants = traced.setup(jnp.uint32(0), options)
        return jax.vmap(traced.evaluate, (0, None, 0))(weights, constants, pair)[:, :_MOST_PROBED_OUTPUTS]

    return plugged.for_json(jax.jit(jax.vmap(outputs, (None, 0, 0)))(weights, rows, by_row))
