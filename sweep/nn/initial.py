"""Initial weights and activation choices, made on the host: a jitted initialiser compiles for each shape."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

import cachetools
import numpy as np

from sweep._util.randomness import stream
from sweep.settings.model import HostParams, ModelSpec, count_params, unflatten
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
    blueprint: ModelSpec,
    seeds: Int[np.ndarray, "run"],
    init_scale: Float[np.ndarray, "run"],
    bias_scale: Float[np.ndarray, "run"],
) -> HostParams:
    """Unpadded weights, runs first."""
    distinct, seed_of_run = np.unique(seeds, return_inverse=True)
    of_seeds = np.stack([_draws(seed, blueprint.widths) for seed in distinct.tolist()])
    draws = unflatten(of_seeds[seed_of_run], blueprint.widths)
    params = []
    for index, drawn in enumerate(draws):
        if blueprint.init == "midpoint":
            weights, biases = _midpoints(blueprint, index)
        else:
            weights, biases = drawn["w"] * _BOUNDS[blueprint.init](*drawn["w"].shape[1:]), np.zeros(1)
        spread = bias_scale[:, None] * (index < len(draws) - 1)
        params.append(
            {
                "w": np.broadcast_to(weights * init_scale[:, None, None], drawn["w"].shape),
                "b": np.where(spread > 0, spread * drawn["b"], biases),
            }
        )
    return params


def _midpoints(blueprint: ModelSpec, index: int) -> tuple[np.ndarray, np.ndarray]:
    """A hidden unit starts at its own midpoint; the output layer takes those of the last hidden one."""
    middles = [
        np.array([activation_entry(name).midpoint for name in units])
        for units in blueprint.unit_activations()
    ]
    if 0 < index == len(middles) - 1:
        return middles[-2][:, None], middles[-2].mean(keepdims=True)
    return middles[index], middles[index]


@cachetools.cached(
    cachetools.LRUCache(32 << 20, getsizeof=lambda draws: draws.nbytes + 400), lock=threading.Lock()
)
def _draws(seed: int, widths: tuple[int, ...]) -> Float[np.ndarray, "param"]:
    return stream("weights", seed).uniform(-1, 1, count_params(widths)).astype(np.float32)
