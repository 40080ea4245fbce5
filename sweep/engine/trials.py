"""For each role, the computation in which a plug-in is tried and hashed.

A trial's code is hashed into run ids. So a change to one retrains every run that has such a plug-in.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import optax
from jax import Array

from sweep.engine.plugged_optimizer import PluggedOptimizer
from sweep.nn import plugged
from sweep.nn.hashing import lowered_text
from sweep.nn.model import Params, TrainableModel, build_model
from sweep.nn.network import Network
from sweep.nn.own_model import trial_text
from sweep.nn.tracing import trace_model
from sweep.plugins.collection import ModelContext
from sweep.plugins.packing import Bound
from sweep.settings.model import ModelSpec
from sweep.spec.program import least_model

ROWS = 7

# Takes a plug-in, its traced options and some inputs.
type Trial = Callable[[Bound, plugged.Options, Any], Any]


def lower(role: str, plugin: Bound, context: Any) -> str:
    """Returns the code of a plug-in's trial."""
    with plugin.packed.opened():
        if role == "model":
            return trial_text(trace_model(plugin, context), context.n_inputs)
        trial, inputs = _TRIALS[role](context)
        options = dict.fromkeys(plugin.traced, np.float32(0))
        code = lowered_text(functools.partial(trial, plugin), options, inputs)
    # The code shows neither which arguments are learned, nor whether a metric has columns by split.
    facts = [f"learns {argument.name} {argument.is_per_unit}" for argument in plugin.traits.learned]
    if not plugin.traits.needs_rows:
        facts.append("needs no rows")
    return "\n".join([code, *facts])


def example_model(context: ModelContext) -> tuple[TrainableModel, Params]:
    """Returns a model without padding, and one run's weights of 0."""
    model = build_model(least_model(context.model), context.plugins)
    return model, jax.tree.map(lambda leaf: leaf[0], model.zeros(1))


def _try_activation(plugin: Bound, options: plugged.Options, x: Array) -> Any:
    if plugin.traits.learned:
        return jax.value_and_grad(functools.partial(plugged.activate, plugin), (0, 1))(options, x)
    return jax.value_and_grad(functools.partial(plugged.activate, plugin, options))(x)


def _try_loss(plugin: Bound, options: plugged.Options, inputs: tuple[Array, Array]) -> Any:
    outputs, targets = inputs
    losses, pull_back = jax.vjp(lambda outputs: plugged.loss(plugin, options, outputs, targets), outputs)
    return losses, pull_back(losses)


def _optimizer_trial(context: ModelContext) -> tuple[Trial, Any]:
    model, zeros = example_model(context)

    def loss(params: Params) -> Array:
        """Stands for a network's loss, with its matrix products, if an optimizer looks at it."""
        if isinstance(context.model, ModelSpec):
            params = [array for layer in params for array in (layer["w"], layer.get("b"))]
        squared = jax.tree.map(lambda array: array.T @ array if array.ndim == 2 else array, params)
        return optax.tree.norm(squared, squared=True)

    def trial(plugin: Bound, options: plugged.Options, inputs: tuple[Params, Params]) -> Any:
        params, gradient = inputs
        optimizer = PluggedOptimizer(plugin, options, model.to_users_tree)
        state = optimizer.init(params)
        updates, new_state = optimizer.update(gradient, state, params, value=loss(params), value_fn=loss)
        return state, updates, new_state, optimizer.evaluated(new_state, params)

    return trial, (zeros, zeros)


def _objective_trial(context: ModelContext) -> tuple[Trial, Any]:
    network_of, arrays = _example_network(context)

    def trial(plugin: Bound, options: plugged.Options, inputs: Any) -> Any:
        (params, *others), x, y = inputs
        return jax.value_and_grad(
            lambda params: plugged.objective(plugin, options, network_of(params, *others), x, y)
        )(params)

    x, y = (np.zeros(size, np.float32) for size in (context.model.n_inputs, context.model.n_outputs))
    return trial, (arrays, x, y)


def _metric_trial(context: ModelContext) -> tuple[Trial, Any]:
    network_of, arrays = _example_network(context)

    def trial(plugin: Bound, options: plugged.Options, inputs: Any) -> Any:
        arrays, X, y = inputs
        return plugged.metric(plugin, network_of(*arrays), X, y)

    sizes = context.model.n_inputs, context.model.n_outputs
    return trial, (arrays, *(np.zeros((context.n_rows, size), np.float32) for size in sizes))


def _example_network(context: ModelContext) -> tuple[Callable[..., Network], tuple[Any, ...]]:
    """Returns the function that makes a `Network`, and arrays of the shapes that it takes."""
    model, zeros = example_model(context)
    options = {name: np.float32(0) for plugin in context.plugins for name in plugin.traced}
    return model.network, (zeros, model.example_constants(), options)


# For each role: from a request's context to the trial and its inputs.
_TRIALS: dict[str, Callable[[Any], tuple[Trial, Any]]] = {
    "activation": lambda _: (_try_activation, np.float32(0)),
    "loss": lambda n_outputs: (_try_loss, (np.zeros((ROWS, n_outputs), np.float32),) * 2),
    "objective": _objective_trial,
    "metric": _metric_trial,
    "optimizer": _optimizer_trial,
    "schedule": lambda _: (plugged.schedule, np.float32(0)),
}
