"""The MLP's initial weights, drawn on the host, since a jitted initialiser compiles for each shape."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

import cachetools
import numpy as np

from sweep._util.randomness import stream
from sweep.settings.model import HostParams, ModelSpec, count_params, layer_shapes, unflatten
from sweep.settings.registry import activation_entry

if TYPE_CHECKING:
    from jaxtyping import Float, Int

# These multiply draws that are uniform within ±1, or standard normal for "normal".
_SCALES: dict[str, Callable[[int, int], float]] = {
    "glorot": lambda fan_in, fan_out: math.sqrt(6 / (fan_in + fan_out)),
    "he": lambda fan_in, _: math.sqrt(6 / fan_in),
    "lecun": lambda fan_in, _: math.sqrt(3 / fan_in),
    "uniform": lambda *_: 1.0,
    "normal": lambda *_: 1.0,
}


def initial_params(
    spec: ModelSpec,
    seeds: Int[np.ndarray, "run"],
    init_scale: Float[np.ndarray, "run"],
    bias_scale: Float[np.ndarray, "run"],
    options: Mapping[str, Float[np.ndarray, "run"]] = {},
) -> HostParams:
    """Returns the unpadded initial weights of some runs of one model, with runs first.

    The same numbers are drawn with or without biases, and whatever the activations learn.
    """
    distinct_seeds, seed_of_run = np.unique(seeds, return_inverse=True)
    is_normal = spec.init == "normal"
    draws_by_seed = np.stack([_draws(seed, spec.widths, is_normal) for seed in distinct_seeds.tolist()])
    layers = unflatten(draws_by_seed[seed_of_run], layer_shapes(spec.widths))
    params = []
    for index, draws in enumerate(layers):
        if spec.init == "midpoint":
            weights, biases = _midpoints(spec, index)
        else:
            _, fan_in, fan_out = draws["w"].shape
            weights = draws["w"] * _SCALES[spec.init](fan_in, fan_out)
            biases = np.zeros(1)
        layer = {"w": np.broadcast_to(weights * init_scale[:, None, None], draws["w"].shape)}
        if spec.has_bias:
            is_hidden = index < len(layers) - 1
            has_random_bias = is_hidden & (bias_scale[:, None] > 0)
            layer["b"] = np.where(has_random_bias, bias_scale[:, None] * draws["b"], biases)
        if spec.learned_by_layer()[index]:
            layer |= _learned(spec, index, len(seeds), options)
        params.append(layer)
    return params


def _learned(
    spec: ModelSpec, index: int, n_runs: int, options: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """Returns the initial values of what one layer's activations learn. Other units have 0 there."""
    units = np.array(spec.unit_activations()[index])
    arrays: dict[str, np.ndarray] = {}
    for activation in set(units.tolist()):
        for argument in spec.learned_by(activation):
            values = options[argument.name] if argument.initial is None else np.full(n_runs, argument.initial)
            if argument.is_per_unit:
                values = np.where(units == activation, values[:, None], arrays.get(argument.key, 0))
            arrays[argument.key] = values
    return arrays


def _midpoints(spec: ModelSpec, index: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns a layer's weights and biases under `init = "midpoint"`.

    A hidden unit starts at its activation's midpoint. The output layer takes those of the layer before.
    """
    midpoints = [
        np.array([activation_entry(name).midpoint for name in units]) for units in spec.unit_activations()
    ]
    if 0 < index == len(midpoints) - 1:
        return midpoints[-2][:, None], midpoints[-2].mean(keepdims=True)
    return midpoints[index], midpoints[index]


@cachetools.cached(
    cachetools.LRUCache(32 << 20, getsizeof=lambda draws: draws.nbytes + 400), lock=threading.Lock()
)
def _draws(seed: int, widths: tuple[int, ...], is_normal: bool) -> Float[np.ndarray, "param"]:
    """Draws a number between -1 and 1 for each bias, and for each weight unless those are normal."""
    generator = stream("weights", seed)
    draws = generator.uniform(-1, 1, count_params(widths)).astype(np.float32)
    if is_normal:
        for layer in unflatten(draws, layer_shapes(widths)):
            layer["w"][...] = generator.standard_normal(layer["w"].shape)
    return draws
