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

from sweep.data.tasks.plugged import examine_task
from sweep.engine.cpu_device import on_cpu
from sweep.engine.plugged_optimizer import PluggedOptimizer
from sweep.nn import plugged
from sweep.nn.network import Params
from sweep.plugins.collection import PluginInfo, Request, fingerprint_of
from sweep.plugins.faults import Changed, ContractError, PluginError, blaming
from sweep.plugins.packing import Bound, Packed, Traits
from sweep.settings.model import HostParams, count_params, unflatten

_ROWS = 7
_MATRIX_PRODUCT = re.compile(r"dot_general.*-> tensor<\d+x\d+x")


def examine(request: Request) -> PluginInfo:
    """Tries a plug-in out on the CPU, so that what is found does not depend on the device."""
    with on_cpu():
        return examine_task(request) if request.role == "task" else _examine_traced(request)


def _examine_traced(request: Request) -> PluginInfo:
    """Examines an activation, a loss or an optimizer."""
    packed = request.packed
    with packed.opened(recording=True) as function:
        try:
            plugin, code = _with_most_traced(request)
        except PluginError:
            if request.role == "activation":
                _require_elementwise(functools.partial(function, **request.arguments), None)
            raise
        details, traits = None, Traits(has_products=bool(_MATRIX_PRODUCT.search(code)))
        if request.role == "activation":
            _require_elementwise(functools.partial(function, **request.arguments), _bound(request, ()))
            traced = {name: request.arguments[name] for name in plugin.traced}
            details = {"fixed": plugin.fixed, "traced": traced, "values": plugged.probe(plugin, traced)}
        if request.role == "loss":
            _require_rowwise(_bound(request, ()), request.context)
        if request.role == "optimizer":
            rule = PluggedOptimizer(_bound(request, ()), {})
            traits = traits._replace(has_own_weights=rule.has_own_weights(_blank(request)))
    return PluginInfo(_computation(packed, code), plugin.traced, packed.sources, details, traits)


def confirm(plugin: Bound) -> None:
    """Hashes an activation, a loss or an optimizer again. That vouches for the traces of it just before."""
    role, arguments, context = plugin.trial
    packed = plugin.packed
    code = _lowered(Request(role, packed, arguments, context), plugin.traced)[1]
    with blaming(packed.name, packed.definition):
        if (
            fingerprint_of(role, PluginInfo(_computation(packed, code), plugin.traced, {}))
            != plugin.fingerprint
        ):
            raise Changed("a file, a library or a random number that it uses")


def _computation(packed: Packed, code: str) -> str:
    if "callback" in code or "jax.const" in code:  # the program leaves out some Python, or some array
        code += packed.code_digest
    return hashlib.sha256(code.encode()).hexdigest()


def _with_most_traced(request: Request) -> tuple[Bound, str]:
    """A number that the function needs in Python, say for an `if`, is fixed: each value gets a compile."""
    numbers = sorted(name for name, value in request.arguments.items() if isinstance(value, float))
    if numbers:
        with contextlib.suppress(PluginError):
            return _lowered(request, tuple(numbers))
    found = _lowered(request, ())
    for name in numbers if len(numbers) > 1 else ():
        with contextlib.suppress(PluginError):
            found = _lowered(request, (*found[0].traced, name))
    return found


def _bound(request: Request, traced: tuple[str, ...]) -> Bound:
    fixed = {name: value for name, value in request.arguments.items() if name not in traced}
    return Bound("", request.packed, fixed, traced)


def _blank(request: Request) -> HostParams:
    return unflatten(np.zeros(count_params(request.context), np.float32), request.context)


def _lowered(request: Request, traced: tuple[str, ...]) -> tuple[Bound, str]:
    """Without the code that no result needs. The arguments are results too, so that each keeps its place."""
    plugin, role = _bound(request, traced), request.role
    inputs: Any = np.float32(0)
    if role == "loss":
        inputs = (np.zeros((_ROWS, request.context), np.float32),) * 2
    if role == "optimizer":
        inputs = (_blank(request),) * 2

    def use(options: plugged.Options, inputs: Any) -> Any:
        if role == "activation":
            return jax.value_and_grad(functools.partial(plugged.activate, plugin, options))(inputs)
        if role == "loss":
            rows, slopes = jax.vjp(
                lambda outputs: plugged.loss(plugin, options, outputs, inputs[1]), inputs[0]
            )
            return rows, slopes(rows)
        (params, gradients), rule = inputs, PluggedOptimizer(plugin, options)
        state = rule.init(params)
        changes, after = rule.update(
            gradients, state, params, value=_loss(params), grad=gradients, value_fn=_loss
        )
        return state, changes, after, rule.evaluated(after, params)

    with request.packed.opened():
        jitted = jax.jit(lambda *arguments: (arguments, use(*arguments)))
        traced_use = jitted.trace(dict.fromkeys(traced, np.float32(0)), inputs)
        return plugin, traced_use.lower(lowering_platforms=("cpu",)).as_text()


def _loss(params: Params) -> Array:
    """Stands for a network's, with its matrix products, if an optimizer looks at it."""
    return optax.tree.norm([(layer["w"].T @ layer["w"], layer["b"]) for layer in params], squared=True)


def _require_elementwise(function: Callable[[Array], Array], plugin: Bound | None) -> None:
    """`plugin` is None if the function has failed on a single number."""
    x = np.linspace(-2, 3, 24, dtype=np.float32).reshape(4, 6)
    try:
        together = jax.jit(function)(x)
        jax.eval_shape(jax.grad(lambda x: function(x).sum()), x)
    except Exception:  # written for one number, or faulty in a way that the caller reports
        return
    if jnp.shape(together) == x.shape and not (
        plugin and _agree(together, jax.jit(functools.partial(plugged.activate, plugin, {}))(x))
    ):
        raise ContractError(
            "an activation must act on each number by itself, without looking at other units or rows."
        )


def _require_rowwise(plugin: Bound, n_outputs: int) -> None:
    outputs = np.linspace(0.1, 0.9, _ROWS * n_outputs, dtype=np.float32).reshape(_ROWS, n_outputs)
    targets = np.eye(_ROWS, n_outputs, dtype=np.float32)
    loss = functools.partial(plugged.loss, plugin, {})
    together, alone = jax.jit(lambda a, b: (loss(a, b), loss(a.T[None], b.T[None])[0]))(outputs, targets)
    if not _agree(together, alone):
        raise ContractError("a row's loss must depend on that row alone. sweep takes the mean over rows.")


def _agree(these: Array, those: Array) -> bool:
    return np.allclose(these, those, rtol=1e-4, atol=1e-5, equal_nan=True)
