"""One run's Optax optimizer. It is built inside the traced step, so that its hyperparameters are data."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from sweep.engine.corrections import with_quick_corrections
from sweep.engine.plugged_optimizer import PluggedOptimizer
from sweep.engine.state import Hyperparams, Run, State
from sweep.nn import plugged
from sweep.nn.activations import cospi
from sweep.nn.model import Params, build_model
from sweep.settings.registry import OPTIMIZERS, SCHEDULES
from sweep.spec.program import StepSpec


def build_optimizer(
    spec: StepSpec, run: Run, step: Array, batch_loss: Callable[[Params], Array] | None = None
) -> optax.GradientTransformation:
    """Chains clipping, the L2 term and the optimizer's own rule. Only `update` needs `batch_loss`."""
    hyperparams = run.hyperparams
    decay_mask = build_model(spec.model, spec.plugins).decay_mask
    has_l2 = "weight_decay" in spec.features and "weight_decay" not in _own_arguments(spec)
    rate_factor = _schedule_factor(spec, run, step) if "schedule" in spec.features else 1.0

    def regularised_loss(params: Params) -> Array:
        assert batch_loss is not None
        if not has_l2:
            return batch_loss(params)
        pairs = zip(jax.tree.leaves(params), jax.tree.leaves(decay_mask(params)), strict=True)
        squares = sum(jnp.square(array).sum() for array, is_decayed in pairs if is_decayed)
        return batch_loss(params) + hyperparams["weight_decay"] / 2 * squares

    chain = []
    if spec.compile_key.is_clipped:
        chain.append(optax.clip_by_global_norm(hyperparams["clip_norm"]))
    if has_l2:
        chain.append(optax.add_decayed_weights(hyperparams["weight_decay"], mask=decay_mask))
    if spec.has_plugged_optimizer:
        chain.append(_with_loss(_plugged(spec, run, rate_factor), regularised_loss))
    else:
        chain.append(_built_in(spec, hyperparams, rate_factor, decay_mask))
    return optax.chain(*chain)


def evaluated_params(spec: StepSpec, run: Run, state: State) -> Params:
    """Returns the weights that a plugged optimizer keeps for evaluation, apart from those that it trains."""
    return _plugged(spec, run).evaluated(state.optimizer[-1], state.params)


def _own_arguments(spec: StepSpec) -> set[str]:
    """Names the settings that the optimizer's own rule takes."""
    name = spec.compile_key.optimizer
    if not spec.has_plugged_optimizer:
        return set(OPTIMIZERS[name].defaults)
    plugin = plugged.find(name, spec.plugins)
    return {*plugin.fixed, *plugin.traced}


def _built_in(
    spec: StepSpec, hyperparams: Hyperparams, rate_factor: Array | float, decay_mask: Callable[[Params], Any]
) -> optax.GradientTransformation:
    own = _own_arguments(spec)
    arguments: dict[str, Any] = {name: value for name, value in hyperparams.items() if name in own}
    arguments["learning_rate"] *= rate_factor
    if spec.compile_key.optimizer == "muon":
        return _muon(**arguments)
    if "momentum" in own and "momentum" not in spec.features:
        arguments["momentum"] = None  # keeps no trace
    if "nesterov" in own:
        arguments["nesterov"] = spec.compile_key.nesterov
    if "weight_decay" in own:
        arguments["mask"] = decay_mask
    optimizer = getattr(optax, spec.compile_key.optimizer)(**arguments)
    has_bias_correction = {"b1", "eps"} <= own
    return with_quick_corrections(optimizer) if has_bias_correction else optimizer


def _muon(learning_rate: Array, momentum: Array, weight_decay: Array) -> optax.GradientTransformation:
    """Adds to Optax's Muon the decay of arrays with more than two axes, which it leaves to its Adam."""

    def has_many_axes(params: Params) -> Any:
        return jax.tree.map(lambda array: array.ndim > 2, params)

    return optax.chain(
        optax.contrib.muon(learning_rate, beta=momentum, weight_decay=weight_decay),
        optax.add_decayed_weights(-learning_rate * weight_decay, mask=has_many_axes),
    )


def _plugged(spec: StepSpec, run: Run, rate_factor: Array | float = 1.0) -> PluggedOptimizer:
    plugin = plugged.find(spec.compile_key.optimizer, spec.plugins)
    model = build_model(spec.model, spec.plugins)
    return PluggedOptimizer(plugin, run.constants.options, model.to_users_tree, rate_factor)


def _with_loss(optimizer: PluggedOptimizer, loss: Callable[[Params], Array]) -> optax.GradientTransformation:
    """Passes what a line search needs. The compiler drops it where the optimizer does not look at it."""

    def update(gradient: Params, state: Any, params: Params) -> tuple[Params, Any]:
        return optimizer.update(gradient, state, params, value=loss(params), value_fn=loss)

    return optax.GradientTransformation(optimizer.init, update)


def _schedule_factor(spec: StepSpec, run: Run, step: Array) -> Array:
    """Computes the factor on the rate: a linear warm-up, and then a curve over the steps that are left."""
    hyperparams = run.hyperparams
    progress = step.astype(jnp.float32) / hyperparams["total_steps"]
    warmup = hyperparams["warmup"]
    decay_progress = (progress - warmup) / (1 - warmup)
    if spec.compile_key.own_schedule:
        plugin = plugged.find(spec.compile_key.own_schedule, spec.plugins)
        if "warmup" in (*plugin.fixed, *plugin.traced):
            return plugged.schedule(plugin, run.constants.options, progress)
        factor = plugged.schedule(plugin, run.constants.options, decay_progress)
    else:
        # Optax's curves, with the kind of curve as data.
        curves = {"cosine": (1 + cospi(decay_progress)) / 2, "linear": 1 - decay_progress}
        factor = jnp.ones_like(decay_progress)
        for name, curve in curves.items():
            factor = jnp.where(hyperparams["schedule"] == SCHEDULES.index(name), curve, factor)
    return jnp.where(progress < warmup, progress / warmup, factor)
