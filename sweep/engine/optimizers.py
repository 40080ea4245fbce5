"""Optax optimizers, built inside the traced step so that their numbers are data."""

from collections.abc import Callable, Mapping
from typing import Any

import jax.numpy as jnp
import optax
from jax import Array

from sweep.engine.corrections import with_quick_corrections
from sweep.engine.plugged_optimizer import PluggedOptimizer
from sweep.nn import plugged
from sweep.nn.activations import cospi
from sweep.nn.network import Params
from sweep.settings.registry import OPTIMIZERS, SCHEDULES
from sweep.spec.program import SHAREABLE, StepSpec

Numbers = Mapping[str, Array]


def build_optimizer(
    spec: StepSpec,
    numbers: Numbers,
    options: plugged.Options,
    step: Array,
    loss: Callable[[Params], Array] | None = None,
) -> optax.GradientTransformation:
    """One run's optimizer: clipping, then the L2 term, then the rule itself. `loss` is that of its batch."""
    name = spec.compile_key.optimizer
    plugin = None if name in OPTIMIZERS else plugged.find(name, spec.plugins)
    own = {*plugin.fixed, *plugin.traced} if plugin else {*OPTIMIZERS[name].defaults}
    has_l2 = "weight_decay" in spec.features and "weight_decay" not in own
    before = [optax.clip_by_global_norm(numbers["clip_norm"])] if spec.compile_key.clipped else []
    if has_l2:
        before.append(optax.add_decayed_weights(numbers["weight_decay"], mask=_weights_only))
    factor = _schedule_factor(numbers, step) if "schedule" in spec.features else 1.0
    if not plugin:
        return optax.chain(*before, _built_in(spec, numbers, numbers["learning_rate"] * factor))

    def objective(params: Params) -> Array:
        assert loss is not None
        squares = sum(jnp.square(layer["w"]).sum() for layer in params)
        return loss(params) + (numbers["weight_decay"] / 2 * squares if has_l2 else 0)

    rule = PluggedOptimizer(plugin, options, factor)

    def update(gradients: Params, state: Any, params: Params) -> tuple[Params, Any]:
        # What a line search needs. The compiler drops it where the rule does not look at it.
        return rule.update(
            gradients, state, params, value=objective(params), grad=gradients, value_fn=objective
        )

    return optax.chain(*before, optax.GradientTransformation(rule.init, update))


def evaluated_params(spec: StepSpec, options: plugged.Options, state: Any, params: Params) -> Params:
    """Of one run, under a plugged optimizer that has weights of its own for evaluation."""
    plugin = plugged.find(spec.compile_key.optimizer, spec.plugins)
    return PluggedOptimizer(plugin, options).evaluated(state[-1], params)


def _built_in(spec: StepSpec, numbers: Numbers, rate: Array) -> optax.GradientTransformation:
    name = spec.compile_key.optimizer
    own = OPTIMIZERS[name].defaults
    options: dict[str, object] = {key: numbers[key] for key in SHAREABLE if key in own}
    if "momentum" in own and "momentum" not in spec.features:
        options["momentum"] = None  # keeps no trace
    if "nesterov" in own:
        options["nesterov"] = spec.compile_key.nesterov
    if "weight_decay" in own:
        options |= {"weight_decay": numbers["weight_decay"], "mask": _weights_only}
    rule = getattr(optax, name)(rate, **options)
    return with_quick_corrections(rule) if {"b1", "eps"} <= own.keys() else rule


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
