"""Users' activations and losses, made to fit every layout without ever seeing two runs."""

import functools
from collections.abc import Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sweep._util.randomness import stream
from sweep.nn.activations import ACTIVATIONS, Activation
from sweep.nn.losses import LOSSES, Loss
from sweep.plugins.faults import ContractError
from sweep.plugins.packing import Bound

Options = Mapping[str, Array]  # each is a scalar, or has a value for every lane


def activations(plugins: Iterable[Bound], options: Options) -> dict[str, Activation]:
    """Every activation by name: sweep's own, and these by their tokens."""
    return ACTIVATIONS | {each.fingerprint: functools.partial(activate, each, options) for each in plugins}


def loss_function(name: str, plugins: Iterable[Bound], options: Options) -> Loss:
    return LOSSES.get(name) or functools.partial(loss, find(name, plugins), options)


def find(fingerprint: str, plugins: Iterable[Bound]) -> Bound:
    return next(each for each in plugins if each.fingerprint == fingerprint)


def activate(plugin: Bound, options: Options, x: Array) -> Array:
    """The function sees one number at a time. Mapped over the array, it compiles to the same code."""
    with plugin.packed.opened() as function:

        def of_one(x: Array, *values: Array) -> Array:
            y = function(x, **plugin.fixed, **dict(zip(plugin.traced, values, strict=True)))
            return _checked(y, [()], "it must return one number for each number in x")

        return jnp.vectorize(of_one)(x, *(options[name] for name in plugin.traced))


def probe(plugin: Bound, traced: Mapping[str, float]) -> list[float | None]:
    """An activation's values at fixed points, as JSON can hold them. Any version of JAX agrees on these.

    Half of the points are far apart, with these options. The rest are near 0, with options all around them.
    """
    sizes, draws = np.geomspace(1e-3, 1e3, 64), stream("probe", 0).uniform
    x = np.concatenate([-sizes, sizes, draws(-4, 4, 128)]).astype(np.float32)
    options = {}
    for name, value in sorted(traced.items()):
        around = (value or 1) * 10 ** draws(-1.5, 1.5, 128) * np.sign(draws(-1, 3, 128))
        options[name] = np.concatenate([np.full(128, value), around]).astype(np.float32)
    values = jax.jit(functools.partial(activate, plugin))(options, x)
    return [value if np.isfinite(value) else None for value in np.asarray(values).tolist()]


def loss(plugin: Bound, options: Options, outputs: Array, targets: Array, axis: int = 1) -> Array:
    """The function sees (rows, units), whichever `axis` the units are on here."""
    if axis == 0:
        return loss(plugin, options, outputs[None], targets[None])[0]
    own = {name: options[name] for name in plugin.traced}
    if outputs.ndim > 2:
        axes = {name: 0 if jnp.ndim(value) else None for name, value in own.items()}
        return jax.vmap(functools.partial(loss, plugin), (axes, -1, -1), -1)(own, outputs, targets)
    with plugin.packed.opened() as function:
        rows, rule = len(outputs), "it must return one value for each row, as with .mean(axis=1)"
        return _checked(
            function(outputs, targets, **plugin.fixed, **own), [(rows,), (rows, 1)], rule
        ).reshape(rows)


def _checked(value: Any, shapes: list[tuple[int, ...]], rule: str) -> Array:
    is_numeric = isinstance(value, int | float) or hasattr(value, "dtype")
    if not is_numeric or jnp.shape(value) not in shapes or jnp.iscomplexobj(value):
        got = (
            f"{jnp.result_type(value)} of the shape {jnp.shape(value)}"
            if is_numeric
            else type(value).__name__
        )
        raise ContractError(f"{rule}, but gave {got} where {shapes[0]} was due.")
    return jnp.asarray(value, jnp.float32)
