"""A trained network's forward pass in JAX. Only the helper process imports this."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from sweep.nn.mlp import LayerValues, Mlp, MlpConstants
from sweep.spec.model import PaddedModel

if TYPE_CHECKING:
    from sweep.predict.networks import Model

_CHUNK = 512  # rows at a time, always: one compile, and a row's result does not depend on its company


def row_function(model: Model) -> Callable[[jax.Array], jax.Array]:
    """Returns the function from one scaled row to the network's outputs."""
    units = model.units
    mlp = Mlp(PaddedModel.of(len(model.input_scaler.center), units), tuple(model.plugins.values()))
    apply = mlp.bind(MlpConstants(mlp.padded.choices(units)), model.options)
    return lambda x: apply(model.params, x, None)


def layer_values(model: Model, inputs: np.ndarray, first: int) -> list[dict[str, np.ndarray]]:
    """Returns the `inputs` and `outputs` of each layer from `first` on, for scaled rows."""
    units = model.units
    mlp = Mlp(PaddedModel.of(inputs.shape[1], units), tuple(model.plugins.values()))
    arrays = jax.device_put((model.params, MlpConstants(mlp.padded.choices(units)), model.options))
    chunks = []
    for start in range(0, len(inputs) or 1, _CHUNK):
        rows = inputs[start : start + _CHUNK]
        chunk = np.zeros((_CHUNK, inputs.shape[1]), np.float32)
        chunk[: len(rows)] = rows
        chunks.append(_forward(mlp, first, arrays, chunk))
    layers = jax.tree.map(lambda *parts: np.concatenate(parts)[: len(inputs)], *chunks)
    return [layer._asdict() for layer in layers]


@functools.partial(jax.jit, static_argnums=(0, 1))
def _forward(mlp: Mlp, first: int, arrays: tuple[Any, Any, Any], rows: jax.Array) -> list[LayerValues]:
    return jax.vmap(lambda x: mlp.layers(*arrays, x, key=None)[first:])(rows)
