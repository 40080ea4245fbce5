"""A trained network's forward pass in JAX. Only the helper process imports this."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from sweep.nn import plugged
from sweep.nn.network import Response, forward
from sweep.plugins.packing import Bound

if TYPE_CHECKING:
    from sweep.predict.networks import Model

_CHUNK = 512  # rows at a time, always: one compile, and a row's result does not depend on its company


def layer_values(model: Model, inputs: np.ndarray, first: int) -> list[dict[str, np.ndarray]]:
    """Returns the `inputs` and `outputs` of each layer from `first` on, for scaled rows."""
    units, plugins = model.units, tuple(model.plugins.values())
    names = tuple(tuple(sorted(set(layer))) for layer in units)
    choices = [np.searchsorted(known, layer) for known, layer in zip(names, units, strict=True)]
    network = jax.device_put((model.options, model.params, choices))
    chunks = []
    for start in range(0, len(inputs) or 1, _CHUNK):
        rows = inputs[start : start + _CHUNK]
        chunk = np.zeros((_CHUNK, inputs.shape[1]), np.float32)
        chunk[: len(rows)] = rows
        chunks.append(_forward(names, plugins, first, *network, chunk))
    responses = jax.tree.map(lambda *parts: np.concatenate(parts)[: len(inputs)], *chunks)
    return [response._asdict() for response in responses]


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _forward(
    names: Any, plugins: tuple[Bound, ...], first: int, options: Any, *arrays: Any
) -> list[Response]:
    return forward(names, plugged.activations(plugins, options), *arrays)[first:]
