"""Optax optimizers, built inside the traced step so that their numbers are data."""

from collections.abc import Mapping

import jax.numpy as jnp
import optax
from jax import Array

from sweep.nn.activations import cospi
from sweep.nn.network import Params
from sweep.planning.program import SHAREABLE, Recipe
from sweep.settings.registry import OPTIMIZERS, SCHEDULES

Numbers = Mapping[str, Array]


def build_optimizer(recipe: Recipe, numbers: Numbers, step: Array) -> optax.GradientTransformation:
    """One run's optimizer: clipping, then the L2 term, then the rule itself."""
    name = recipe.family.optimizer
    own = OPTIMIZERS[name].defaults
    options: dict[str, object] = {key: numbers[key] for key in SHAREABLE if key in own}
    if "momentum" in own and "momentum" not in recipe.features:
        options["momentum"] = None  # keeps no trace
    if "nesterov" in own:
        options["nesterov"] = recipe.family.nesterov
    before = [optax.clip_by_global_norm(numbers["clip_norm"])] if recipe.family.clipped else []
    if "weight_decay" in own:
        options |= {"weight_decay": numbers["weight_decay"], "mask": _weights_only}
    elif "weight_decay" in recipe.features:
        before.append(optax.add_decayed_weights(numbers["weight_decay"], mask=_weights_only))
    rate = numbers["learning_rate"]
    if "schedule" in recipe.features:
        rate = rate * _schedule_factor(numbers, step)
    return optax.chain(*before, getattr(optax, name)(rate, **options))


def _weights_only(params: Params) -> list[dict[str, bool]]:
    return [{"w": True, "b": False} for _ in params]


def _schedule_factor(numbers: Numbers, step: Array) -> Array:
    """Optax's warm-up and decay curves, with the kind and the lengths as data."""
    done, warmup = step.astype(jnp.float32) / numbers["total_steps"], numbers["warmup"]
    decayed = (done - warmup) / (1 - warmup)
    factor = jnp.ones_like(decayed)
    for name, curve in {"cosine": (1 + cospi(decayed)) / 2, "linear": 1 - decayed}.items():
        factor = jnp.where(numbers["schedule"] == SCHEDULES.index(name), curve, factor)
    return jnp.where(done < warmup, done / warmup, factor)
