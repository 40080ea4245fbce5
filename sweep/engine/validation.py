"""Tries a plug-in out before anything trains, and hashes what it computes.

The hash is of the compiler's input. That covers every helper and captured value, and no comment or path.
"""

import contextlib
import functools
import hashlib
import re
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from sweep.data.tasks.plugged import validate_task
from sweep.engine.cpu_device import on_cpu
from sweep.engine.plugged_optimizer import PluggedOptimizer
from sweep.nn import plugged
from sweep.nn.model import Params
from sweep.plugins.collection import PluginInfo, Request, fingerprint_of
from sweep.plugins.faults import ContractError, PluginError
from sweep.plugins.packing import Bound, Packed, Traits
from sweep.settings.model import HostParams, count_params, unflatten

_ROWS = 7
_TRIAL_NAME = "<lambda>"  # it is in the text that is hashed
_MATRIX_PRODUCT = re.compile(r"dot_general.*-> tensor<\d+x\d+x")


def validate(request: Request) -> PluginInfo:
    """Tries a plug-in out on the CPU, so that what is found does not depend on the device."""
    with on_cpu():
        return validate_task(request) if request.role == "task" else _validate_traced(request)


def _validate_traced(request: Request) -> PluginInfo:
    """Validates an activation, a loss or an optimizer."""
    packed = request.packed
    with packed.opened(recording=True) as function:
        with_arguments = functools.partial(function, **request.arguments)
        try:
            plugin, code = _with_most_traced(request)
        except PluginError:
            if request.role == "activation":
                _require_elementwise(with_arguments, None)
            raise
        details = None
        traits = Traits(has_products=bool(_MATRIX_PRODUCT.search(code)))
        if request.role == "activation":
            _require_elementwise(with_arguments, _bound(request))
            traced = {name: request.arguments[name] for name in plugin.traced}
            details = {"fixed": plugin.fixed, "traced": traced, "values": plugged.probe(plugin, traced)}
        if request.role == "loss":
            _require_rowwise(_bound(request), request.context)
        if request.role == "optimizer":
            optimizer = PluggedOptimizer(_bound(request), {})
            traits = traits._replace(has_own_weights=optimizer.has_own_weights(_zero_params(request.context)))
    return PluginInfo(_hash_of(packed, code), plugin.traced, packed.sources, details, traits)


def confirm(plugin: Bound) -> None:
    """Hashes an activation, a loss or an optimizer again. That vouches for the traces of it just before."""
    role, arguments, context = plugin.trial

    def rehash() -> str:
        _, code = _lower(Request(role, plugin.packed, arguments, context), plugin.traced)
        return fingerprint_of(role, PluginInfo(_hash_of(plugin.packed, code), plugin.traced, {}))

    plugin.require_same_hash(rehash, plugin.fingerprint, "a file, a library or a random number that it uses")


def _hash_of(packed: Packed, code: str) -> str:
    if "callback" in code or "jax.const" in code:  # the program leaves out some Python, or some array
        code += packed.code_digest
    return hashlib.sha256(code.encode()).hexdigest()


def _with_most_traced(request: Request) -> tuple[Bound, str]:
    """Lowers a plug-in with as many of its numbers traced as it allows.

    A number that the function needs in Python, say for an `if`, is fixed: each value gets a compile.
    """
    numbers = sorted(name for name, value in request.arguments.items() if isinstance(value, float))
    if numbers:
        with contextlib.suppress(PluginError):
            return _lower(request, tuple(numbers))
    plugin, code = _lower(request, ())
    if len(numbers) > 1:
        for name in numbers:
            with contextlib.suppress(PluginError):
                plugin, code = _lower(request, (*plugin.traced, name))
    return plugin, code


def _bound(request: Request, traced: tuple[str, ...] = ()) -> Bound:
    fixed = {name: value for name, value in request.arguments.items() if name not in traced}
    return Bound("", request.packed, fixed, traced)


def _zero_params(widths: tuple[int, ...]) -> HostParams:
    return unflatten(np.zeros(count_params(widths), np.float32), widths)


def _lower(request: Request, traced: tuple[str, ...]) -> tuple[Bound, str]:
    """Returns the StableHLO of a trial of the plug-in, without the code that no result needs.

    That text is hashed into run ids. So a change to a trial retrains every run that has such a plug-in.
    """
    plugin = _bound(request, traced)
    trial, inputs = _TRIALS[request.role](request.context)

    def with_arguments(*arguments: Any) -> Any:
        return arguments, trial(plugin, *arguments)  # as results too, so that each keeps its place

    with_arguments.__name__ = _TRIAL_NAME
    with request.packed.opened():
        options = dict.fromkeys(traced, np.float32(0))
        lowered = jax.jit(with_arguments).trace(options, inputs).lower(lowering_platforms=("cpu",))
        return plugin, lowered.as_text()


def _try_activation(plugin: Bound, options: plugged.Options, x: Array) -> Any:
    return jax.value_and_grad(functools.partial(plugged.activate, plugin, options))(x)


def _try_loss(plugin: Bound, options: plugged.Options, inputs: tuple[Array, Array]) -> Any:
    outputs, targets = inputs
    losses, pull_back = jax.vjp(lambda outputs: plugged.loss(plugin, options, outputs, targets), outputs)
    return losses, pull_back(losses)


def _try_optimizer(plugin: Bound, options: plugged.Options, inputs: tuple[Params, Params]) -> Any:
    params, gradient = inputs
    optimizer = PluggedOptimizer(plugin, options)
    state = optimizer.init(params)
    updates, new_state = optimizer.update(
        gradient, state, params, value=_loss(params), grad=gradient, value_fn=_loss
    )
    return state, updates, new_state, optimizer.evaluated(new_state, params)


def _loss(params: Params) -> Array:
    """Stands for a network's loss, with its matrix products, if an optimizer looks at it."""
    return optax.tree.norm([(layer["w"].T @ layer["w"], layer["b"]) for layer in params], squared=True)


# For each role: from a request's context to the trial and its inputs.
_TRIALS: dict[str, Callable[[Any], tuple[Callable[..., Any], Any]]] = {
    "activation": lambda _: (_try_activation, np.float32(0)),
    "loss": lambda n_outputs: (_try_loss, (np.zeros((_ROWS, n_outputs), np.float32),) * 2),
    "optimizer": lambda widths: (_try_optimizer, (_zero_params(widths),) * 2),
}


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
    outputs = np.linspace(0.1, 0.9, _ROWS * n_outputs, dtype=np.float32).reshape(_ROWS, n_outputs)
    targets = np.eye(_ROWS, n_outputs, dtype=np.float32)

    def together_and_alone(*arrays: Array) -> tuple[Array, Array]:
        return plugged.loss(plugin, {}, *arrays), plugged.loss_row_by_row(plugin, {}, *arrays)

    if not _agree(*jax.jit(together_and_alone)(outputs, targets)):
        raise ContractError("a row's loss must depend on that row alone. sweep takes the mean over rows.")


def _agree(these: Array, those: Array) -> bool:
    return np.allclose(these, those, rtol=1e-4, atol=1e-5, equal_nan=True)
