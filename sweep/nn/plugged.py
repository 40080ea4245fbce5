"""Users' functions, called with their options and checked."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sweep._util.randomness import stream
from sweep.nn.activations import ACTIVATIONS, Activation
from sweep.nn.losses import LOSSES, Loss
from sweep.nn.network import Network
from sweep.plugins.faults import ContractError
from sweep.plugins.packing import Bound
from sweep.settings.registry import ACTIVATIONS as ENTRIES
from sweep.settings.registry import Learned

Options = Mapping[str, Array]  # one run's values of the options that are traced

_PROBES = 128  # points of each of the two kinds


def activations(
    plugins: Iterable[Bound], options: Options, layer: Mapping[str, Array]
) -> dict[str, Activation]:
    """Returns the built-in activations by name, and these plug-ins by fingerprint.

    Those that learn get their numbers from `layer`.
    """

    def values_of(learned: Iterable[Learned]) -> dict[str, Array]:
        return {argument.name: layer[argument.key] for argument in learned if argument.key in layer}

    functions: dict[str, Activation] = {
        name: functools.partial(function, **values_of(ENTRIES[name].learned))
        for name, function in ACTIVATIONS.items()
    }
    for plugin in plugins:
        own_options = {**options, **values_of(plugin.traits.learned)}
        functions[plugin.fingerprint] = functools.partial(activate, plugin, own_options)
    return functions


def loss_function(name: str, plugins: Iterable[Bound], options: Options) -> Loss:
    """Returns a built-in loss by name, or a plug-in by fingerprint.

    A plug-in sees one row at a time. So no row's loss, or its rounding, depends on the rows beside it.
    """
    if name in LOSSES:
        return LOSSES[name]
    return functools.partial(loss_row_by_row, find(name, plugins), options)


def find(fingerprint: str, plugins: Iterable[Bound]) -> Bound:
    return next(plugin for plugin in plugins if plugin.fingerprint == fingerprint)


def activate(plugin: Bound, options: Options, x: Array) -> Array:
    """Applies a user's activation to one number at a time, so that it cannot mix units or rows."""
    with plugin.packed.opened() as function:

        def of_one_number(x: Array, *values: Array) -> Array:
            y = function(x, **plugin.fixed, **dict(zip(plugin.traced, values, strict=True)))
            return checked(y, [()], "it must return one number for each number in x")

        return jnp.vectorize(of_one_number)(x, *(options[name] for name in plugin.traced))


def probe(plugin: Bound, traced: Mapping[str, float]) -> list[float | None]:
    """Returns an activation's values at fixed points, for JSON. Any version of JAX agrees on these.

    Half of the points are far apart, with these options. The rest are near 0, with options all around them.
    """
    uniform = stream("probe", 0).uniform
    magnitudes = np.geomspace(1e-3, 1e3, _PROBES // 2)
    x = np.concatenate([-magnitudes, magnitudes, uniform(-4, 4, _PROBES)]).astype(np.float32)
    options = probed_options(traced, _PROBES, uniform)
    values = jax.jit(functools.partial(activate, plugin))(options, x)
    return for_json(values)


def probed_options(
    traced: Mapping[str, float], count: int, uniform: Callable[..., Any]
) -> dict[str, np.ndarray]:
    """Returns each option's value `count` times, and then as many values all around it."""
    options = {}
    for name, value in sorted(traced.items()):
        around = (value or 1) * 10 ** uniform(-1.5, 1.5, count) * np.sign(uniform(-1, 3, count))
        options[name] = np.concatenate([np.full(count, value), around]).astype(np.float32)
    return options


def for_json(values: Any) -> list[float | None]:
    """Lists an array's numbers, with None for those that are not finite."""
    return [value if np.isfinite(value) else None for value in np.ravel(values).tolist()]


def loss(plugin: Bound, options: Options, outputs: Array, targets: Array) -> Array:
    """Applies a user's loss to (rows, units) of outputs and targets."""
    n_rows = len(outputs)
    with plugin.packed.opened() as function:
        losses = function(outputs, targets, **plugin.arguments(options))
        rule = "it must return one value for each row, as with .mean(axis=1)"
        return checked(losses, [(n_rows,), (n_rows, 1)], rule).reshape(n_rows)


def loss_row_by_row(plugin: Bound, options: Options, outputs: Array, targets: Array) -> Array:
    """Applies a user's loss to each row as a batch of its own."""

    def of_row(outputs: Array, targets: Array) -> Array:
        return loss(plugin, options, outputs[None], targets[None]).reshape(())

    return jax.vmap(of_row)(outputs, targets)


def objective(plugin: Bound, options: Options, network: Network, x: Array, y: Array) -> Array:
    """Applies a user's objective to one row."""
    with plugin.packed.opened() as function:
        value = function(network, x, y, **plugin.arguments(options))
        return checked(value, [(), (1,)], "it must return one number for one row, as with .sum()").reshape(())


def metric(plugin: Bound, network: Network, inputs: Array, targets: Array) -> Array:
    """Applies a user's metric to a whole split, or to the model alone if it needs no rows."""
    with plugin.packed.opened() as function:
        value = function(network, inputs, targets) if plugin.traits.needs_rows else function(network)
        return checked(value, [(), (1,)], "it must return one number, as with .mean()").reshape(())


def schedule(plugin: Bound, options: Options, progress: Array) -> Array:
    """Returns a user's factor on the learning rate."""
    with plugin.packed.opened() as function:
        return checked(function(progress, **plugin.arguments(options)), [()], "it must return one number")


def checked(value: Any, shapes: Sequence[tuple[int, ...]], rule: str) -> Array:
    """Returns a plug-in's result as float32, if it is real numbers in one of these shapes."""
    is_numeric = isinstance(value, int | float) or hasattr(value, "dtype")
    if is_numeric and jnp.shape(value) in shapes and not jnp.iscomplexobj(value):
        return jnp.asarray(value, jnp.float32)
    found = (
        f"{jnp.result_type(value)} of the shape {jnp.shape(value)}" if is_numeric else type(value).__name__
    )
    raise ContractError(f"{rule}, but gave {found} where {shapes[0]} was due.")
