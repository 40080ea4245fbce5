"""The MLP's initial weights, drawn on the host, since a jitted initialiser compiles for each shape."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

import cachetools
import numpy as np

from sweep._util.randomness import stream
from sweep.settings.model import HostParams, ModelSpec, count_params
from sweep.settings.registry import activation_entry

if TYPE_CHECKING:
    from jaxtyping import Float, Int

# Weights are uniform within ± this bound, so one set of draws serves every initialiser.
_BOUNDS: dict[str, Callable[[int, int], float]] = {
    "glorot": lambda fan_in, fan_out: math.sqrt(6 / (fan_in + fan_out)),
    "he": lambda fan_in, _: math.sqrt(6 / fan_in),
    "lecun": lambda fan_in, _: math.sqrt(3 / fan_in),
    "uniform": lambda *_: 1.0,
}


def initial_params(
    spec: ModelSpec,
    seeds: Int[np.ndarray, "run"],
    init_scale: Float[np.ndarray, "run"],
    bias_scale: Float[np.ndarray, "run"],
) -> HostParams:
    """Returns the unpadded initial weights of some runs of one model, with runs first."""
    distinct_seeds, seed_of_run = np.unique(seeds, return_inverse=True)
    draws_by_seed = np.stack([_draws(seed, spec.widths) for seed in distinct_seeds.tolist()])
    layers = spec.unflatten(draws_by_seed[seed_of_run])
    params = []
    for index, draws in enumerate(layers):
        if spec.init == "midpoint":
            weights, biases = _midpoints(spec, index)
        else:
            _, fan_in, fan_out = draws["w"].shape
            weights = draws["w"] * _BOUNDS[spec.init](fan_in, fan_out)
            biases = np.zeros(1)
        is_hidden = index < len(layers) - 1
        has_random_bias = is_hidden & (bias_scale[:, None] > 0)
        params.append(
            {
                "w": np.broadcast_to(weights * init_scale[:, None, None], draws["w"].shape),
                "b": np.where(has_random_bias, bias_scale[:, None] * draws["b"], biases),
            }
        )
    return params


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
def _draws(seed: int, widths: tuple[int, ...]) -> Float[np.ndarray, "param"]:
    """Draws a number between -1 and 1 for each weight and bias."""
    return stream("weights", seed).uniform(-1, 1, count_params(widths)).astype(np.float32)
