"""A trained network's forward pass in JAX. Predictions run it in the helper process."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sweep.nn.mlp import Mlp, MlpConstants
from sweep.nn.network import Network
from sweep.nn.tracing import TracedModel, trace_model
from sweep.plugins.packing import Packed
from sweep.predict.code import Code, MlpCode, Options, OwnCode
from sweep.spec.model import PaddedModel

if TYPE_CHECKING:
    from sweep.predict.networks import Model

_CHUNK = 512  # rows at a time, always: one compile, and a row's result does not depend on its company
_CODES_KEPT = 64
_RUNS_KEPT = 256  # whose constants need not be drawn again


def network(code: Code, weights: Any, constants: Any, options: Options) -> Network:
    """Returns one run's function from a scaled row to its outputs."""
    if isinstance(code, MlpCode):
        padded = PaddedModel.of(code.spec)
        choices = MlpConstants(padded.choices(code.spec.unit_activations()))
        return Mlp(padded, code.plugins).network(weights, choices, jax.tree.map(jnp.asarray, options))
    evaluate = functools.partial(_traced(code).evaluate, weights, constants)
    return Network(weights, code.data.n_inputs, evaluate)


def constants_of(model: Model) -> list[np.ndarray]:
    """Returns the arrays that a user's `apply` closes over. They come from the run's seed, as in training."""
    if isinstance(model.code, MlpCode):
        return []
    return _draw_constants(model.code, model.seed, tuple(model.options.items()))


def row_function(model: Model) -> Callable[[Array], Array]:
    """Returns the function from one scaled row to the network's outputs."""
    return network(model.code, model.weights, constants_of(model), model.options).forward


def outputs(model: Model, inputs: np.ndarray) -> np.ndarray:
    """Returns the network's outputs for scaled rows."""
    return _in_chunks(Network.__call__, model, inputs)


def layers(model: Model, inputs: np.ndarray) -> list[dict[str, np.ndarray]]:
    """Returns the `inputs` and `outputs` of each of the MLP's layers, for scaled rows."""
    return [layer._asdict() for layer in _in_chunks(Network.layers, model, inputs)]


def packed_tree(code: OwnCode) -> Packed:
    """Packs a function that returns the user's pytree, with each leaf's index in its place."""
    tree = jax.tree.unflatten(_traced(code).structure, range(len(code.shapes)))
    packed = code.plugin.packed
    return Packed.of(packed.name, lambda: tree, packed.path)


def _in_chunks(method: Callable[[Network, Array], Any], model: Model, inputs: np.ndarray) -> Any:
    arrays = jax.device_put((model.weights, constants_of(model), model.options))
    chunks = []
    for start in range(0, len(inputs) or 1, _CHUNK):
        rows = inputs[start : start + _CHUNK]
        chunk = np.zeros((_CHUNK, inputs.shape[1]), np.float32)
        chunk[: len(rows)] = rows
        chunks.append(_on_chunk(method, model.code, arrays, chunk))
    return jax.tree.map(lambda *parts: np.concatenate(parts)[: len(inputs)], *chunks)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _on_chunk(
    method: Callable[[Network, Array], Any], code: Code, arrays: tuple[Any, ...], rows: Array
) -> Any:
    return method(network(code, *arrays), rows)


@functools.lru_cache(_CODES_KEPT)
def _traced(code: OwnCode) -> TracedModel:
    """Traces a user's model in float32, and apart from any trace that the caller is in."""
    with jax.core.eval_context(), jax.enable_x64(False):
        return trace_model(code.plugin, code.data)


@functools.lru_cache(_RUNS_KEPT)
def _draw_constants(code: OwnCode, seed: int, options: tuple[tuple[str, Any], ...]) -> list[np.ndarray]:
    return jax.device_get(_constants_from_seed(code, np.uint32(seed), dict(options)))


@functools.partial(jax.jit, static_argnums=0)
def _constants_from_seed(code: OwnCode, seed: Any, options: Any) -> list[Array]:
    _, constants = _traced(code).setup(seed, options)
    return constants
