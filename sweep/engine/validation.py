"""Tries a plug-in out before anything trains, and hashes what it computes."""

import contextlib
import dataclasses
import functools
import inspect
import re
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sweep.data.tasks.plugged import validate_task
from sweep.engine.counting import count_layers
from sweep.engine.cpu_device import on_cpu
from sweep.engine.plugged_optimizer import PluggedOptimizer
from sweep.engine.trials import ROWS, example_model, lower
from sweep.nn import own_model, plugged
from sweep.nn.hashing import hash_of, require_same_code
from sweep.nn.tracing import trace_model
from sweep.plugins.collection import DataContext, PluginInfo, Request
from sweep.plugins.faults import ContractError, PluginError
from sweep.plugins.packing import Bound, Traits
from sweep.plugins.plugin import Function, learned_arguments, signature_of
from sweep.settings.limits import MAX_PARAMS
from sweep.settings.model import OwnModel

_MATRIX_PRODUCT = re.compile(r"dot_general.*-> tensor<\d+x\d+x")
_ROLES_WITH_PRODUCTS = ("activation", "loss", "optimizer")  # those whose products are not the model's


def validate(request: Request) -> PluginInfo:
    """Tries a plug-in out on the CPU, so that what is found does not depend on the device."""
    with on_cpu():
        return validate_task(request) if request.role == "task" else _validate_traced(request)


def _validate_traced(request: Request) -> PluginInfo:
    """Validates a function that JAX traces."""
    role, packed, arguments, context = request
    with packed.opened(recording=True) as function:
        with_arguments = functools.partial(function, **arguments)
        untraced = Bound("", packed, arguments, (), traits=_traits_of_signature(role, function))
        try:
            plugin, code = _with_most_traced(request, untraced)
        except PluginError:
            if role == "activation":
                _require_elementwise(with_arguments, None)
            raise
        has_products = role in _ROLES_WITH_PRODUCTS and bool(_MATRIX_PRODUCT.search(code))
        traits = plugin.traits._replace(has_products=has_products)
        traced = {name: arguments[name] for name in plugin.traced}
        probe: dict[str, Any] | None = None
        details = None
        if role == "activation":
            _require_elementwise(with_arguments, untraced)
            probe = {"fixed": plugin.fixed, "traced": traced, "values": plugged.probe(plugin, traced)}
            if traits.learned:
                probe["learned"] = {argument.name: argument.is_per_unit for argument in traits.learned}
        if role == "model":
            details, probe = _describe_model(plugin, context, traced, code)
        if role == "loss":
            _require_rowwise(untraced, context)
        if role == "optimizer":
            model, zeros = example_model(context)
            optimizer = PluggedOptimizer(untraced, {}, model.to_users_tree)
            traits = traits._replace(has_own_weights=optimizer.has_own_weights(zeros))
    return PluginInfo(hash_of(packed, code), plugin.traced, packed.sources, details, traits, probe)


def confirm(plugin: Bound) -> None:
    """Hashes a plug-in again. That vouches for the traces of it just before.

    A model is left out: it is traced only once, and that trace is hashed.
    """
    role, _, context = plugin.trial
    if role != "model":
        require_same_code(plugin, lambda: lower(role, plugin, context))


def _traits_of_signature(role: str, function: Function) -> Traits:
    if role == "activation":
        return Traits(learned=learned_arguments(function))
    if role != "metric":
        return Traits()
    parameters = signature_of(function).parameters.values()
    n_required = sum(parameter.default is inspect.Parameter.empty for parameter in parameters)
    return Traits(needs_rows=n_required > 1)


def _with_most_traced(request: Request, untraced: Bound) -> tuple[Bound, str]:
    """Lowers a plug-in with as many of its numbers traced as it allows.

    A number that the function needs in Python, say for an `if`, is fixed: each value gets a compile.
    A learned one must be traced.
    """

    def with_traced(names: tuple[str, ...]) -> tuple[Bound, str]:
        fixed = {name: value for name, value in request.arguments.items() if name not in names}
        plugin = dataclasses.replace(untraced, fixed=fixed, traced=names)
        return plugin, lower(request.role, plugin, request.context)

    learned = tuple(argument.name for argument in untraced.traits.learned)
    numbers = sorted(name for name, value in request.arguments.items() if isinstance(value, float))
    optional = [name for name in numbers if name not in learned]
    if optional:
        with contextlib.suppress(PluginError):
            return with_traced(tuple(numbers))
    plugin, code = with_traced(learned)
    if len(optional) > 1:
        for name in optional:
            with contextlib.suppress(PluginError):
                plugin, code = with_traced((*plugin.traced, name))
    return plugin, code


def _describe_model(
    plugin: Bound, data: DataContext, traced: dict[str, float], code: str
) -> tuple[OwnModel, Any]:
    """Returns a model's description, as yet without a fingerprint, and its probe."""
    model = trace_model(plugin, data)
    if own_model.trial_text(model, data.n_inputs) != code:
        raise ContractError("it gives other numbers at each call. Draw random numbers from its key.")
    layers = count_layers(model, data.n_inputs, data.n_outputs)
    description = OwnModel("", data.n_inputs, data.n_outputs, model.shapes, layers)
    if description.n_params > MAX_PARAMS:
        raise ContractError(f"it has {description.n_params:,} parameters, and the limit is {MAX_PARAMS:,}.")
    for _, activation in data.activations:
        _, arguments, _ = activation.trial
        traced = traced | {name: arguments[name] for name in activation.traced}
    probe = {
        "fixed": plugin.fixed,
        "traced": traced,
        "n_inputs": data.n_inputs,
        "n_outputs": data.n_outputs,
        "shapes": model.shapes,
        "values": own_model.probe(model, data.n_inputs, traced),
    }
    return description, probe


def _require_elementwise(function: Callable[[Array], Array], plugin: Bound | None) -> None:
    """Refuses an activation that gives an array other values than it gives each number alone.

    `plugin` is None if the function has failed on a single number.
    """
    x = np.linspace(-2, 3, 24, dtype=np.float32).reshape(4, 6)
    try:
        together = jax.jit(function)(x)
        jax.eval_shape(jax.grad(lambda x: function(x).sum()), x)
    except Exception:  # written for one number, or faulty in a way that the caller reports
        return
    if jnp.shape(together) != x.shape:
        return
    if plugin is None or not _agree(together, jax.jit(functools.partial(plugged.activate, plugin, {}))(x)):
        raise ContractError(
            "an activation must act on each number by itself, without looking at other units or rows."
        )


def _require_rowwise(plugin: Bound, n_outputs: int) -> None:
    """Refuses a loss that gives a batch other values than it gives each row alone."""
    outputs = np.linspace(0.1, 0.9, ROWS * n_outputs, dtype=np.float32).reshape(ROWS, n_outputs)
    targets = np.eye(ROWS, n_outputs, dtype=np.float32)

    def together_and_alone(*arrays: Array) -> tuple[Array, Array]:
        return plugged.loss(plugin, {}, *arrays), plugged.loss_row_by_row(plugin, {}, *arrays)

    if not _agree(*jax.jit(together_and_alone)(outputs, targets)):
        raise ContractError("a row's loss must depend on that row alone. sweep takes the mean over rows.")


def _agree(these: Array, those: Array) -> bool:
    return np.allclose(these, those, rtol=1e-4, atol=1e-5, equal_nan=True)
