"""Traces a user's model once, into functions of plain arrays.

The user's function draws the weights and returns `apply`. That may close over other arrays, such as random
features or an option's value. Those become the run's *constants*, which are computed once, with its weights.
"""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import jaxpr_as_fun

from sweep.errors import suggest
from sweep.nn import plugged
from sweep.nn.activations import ACTIVATIONS, Activation
from sweep.nn.adapters import Adapted, adapt
from sweep.plugins.collection import DataContext
from sweep.plugins.faults import ContractError
from sweep.plugins.packing import Bound
from sweep.plugins.plugin import Function, signature_of
from sweep.settings.architecture import hidden_widths
from sweep.settings.model import SHAPE_SETTING, Shape
from sweep.settings.registry import activation_entry

_ANY_FLOAT = 0.37  # what a traced option's value is cannot change a model's structure

type Forward = Callable[..., Any]


class TracedModel(NamedTuple):
    """A user's model for one run. Its weights are the list of its pytree's leaves."""

    options: tuple[str, ...]  # those that `setup` takes: its own traced ones, and its activations'
    shapes: tuple[Shape, ...]  # of its weights
    structure: Any  # of the user's pytree
    setup: Callable[[Array, plugged.Options], tuple[list[Array], list[Array]]]  # seed to weights, constants
    evaluate: Forward  # of the weights, the constants and one row
    train: Forward | None  # of those and a key. None if training needs no other function


def trace_model(plugin: Bound, data: DataContext) -> TracedModel:
    """Calls a user's model function, and traces what it returns.

    JAX traces a custom derivative only when it is needed. If one closes over a constant, that is too late,
    so the model is traced again together with its gradient.
    """
    model = _trace(plugin, data, with_gradient=False)
    with plugin.packed.opened():
        is_whole = _can_be_differentiated_later(model, data.n_inputs)
    return model if is_whole else _trace(plugin, data, with_gradient=True)


def _trace(plugin: Bound, data: DataContext, *, with_gradient: bool) -> TracedModel:
    names = sorted(
        {*plugin.traced, *(name for _, activation in data.activations for name in activation.traced)}
    )
    found: dict[str, Any] = {}  # what tracing shows besides arrays

    def setup(function: Function, seed: Array, options: plugged.Options) -> tuple[list[Array], list[Array]]:
        key = jax.random.key(seed)

        def build(own_options: Mapping[str, Any]) -> Any:
            arguments = python_arguments(function, plugin.arguments(own_options), data, options)
            return function(key, data.n_inputs, data.n_outputs, **arguments)

        built = build(options)
        model = adapt(built, lambda: build(dict.fromkeys(names, _ANY_FLOAT)) if plugin.traced else built)
        weights, found["structure"] = jax.tree.flatten(model.params)
        weights = _checked_weights(weights)
        apply = functools.partial(_apply, model, found["structure"], data.n_outputs)
        x = np.zeros(data.n_inputs, np.float32)
        constants = _Constants()
        trace = constants.trace_with_gradient if with_gradient else constants.trace
        found["evaluate"] = trace(apply, weights, x)
        found["train"] = trace(apply, weights, x, key) if model.differs_in_training else None
        return weights, constants.arrays

    with plugin.packed.opened() as function, jax.default_matmul_precision("highest"):
        examples = np.uint32(0), dict.fromkeys(names, np.float32(0))
        traced, results = jax.make_jaxpr(functools.partial(setup, function), return_shape=True)(*examples)

    def run_setup(seed: Array, options: plugged.Options) -> tuple[list[Array], list[Array]]:
        arrays = jaxpr_as_fun(traced)(seed, *(options[name] for name in names))
        return jax.tree.unflatten(jax.tree.structure(results), arrays)

    shapes = tuple(weight.shape for weight in results[0])
    return TracedModel(tuple(names), shapes, setup=run_setup, **found)


class _Constants:
    """Collects the traced arrays that functions close over, so that they can be passed in later."""

    def __init__(self) -> None:
        self.arrays: list[Array] = []  # a random key as its integers
        self._places: dict[int, int] = {}  # by the id of the array that was closed over
        self._held: list[Any] = []  # so that those ids are not reused

    def trace(self, function: Callable[..., Any], weights: list[Array], *arguments: Any) -> Forward:
        """Returns `function(weights, constants, *arguments)`, which holds no array of the present trace."""
        traced, results = jax.make_jaxpr(function, return_shape=True)(weights, *arguments)
        readers = [self._reader(value) for value in traced.consts]
        jaxpr = traced.jaxpr

        def forward(weights: list[Array], constants: list[Array], *arguments: Any) -> Any:
            closed_over = [read(constants) for read in readers]
            arrays = jax.core.eval_jaxpr(jaxpr, closed_over, *weights, *arguments)
            return jax.tree.unflatten(jax.tree.structure(results), arrays)

        return forward

    def trace_with_gradient(
        self, apply: Callable[..., Array], weights: list[Array], x: Any, *key: Array
    ) -> Forward:
        """Does what `trace` does, and fixes the gradients by the weights and by the row now."""

        def pull_back(weights: list[Array], cotangent: Array, x: Array, *key: Array) -> Any:
            _, of_cotangent = jax.vjp(lambda weights, x: apply(weights, x, *key), weights, x)
            return of_cotangent(cotangent)

        forward = self.trace(apply, weights, x, *key)
        backward = self.trace(pull_back, weights, apply(weights, x, *key), x, *key)

        def gradients(arguments: tuple[Any, ...], cotangent: Array) -> tuple[Any, ...]:
            weights, constants, *others = arguments
            of_weights, of_row = backward(weights, constants, cotangent, *others)
            return of_weights, None, of_row, *(None for _ in others[1:])

        model = jax.custom_vjp(forward)
        model.defvjp(lambda *arguments: (forward(*arguments), arguments), gradients)
        return model

    def _reader(self, value: Any) -> Callable[[list[Array]], Any]:
        """Returns a function that finds a closed-over value again, given a run's constants."""
        if not isinstance(value, jax.core.Tracer):
            return lambda _: value
        is_key = jnp.issubdtype(value.dtype, jax.dtypes.prng_key)
        if id(value) not in self._places:
            self._places[id(value)] = len(self.arrays)
            self._held.append(value)
            self.arrays.append(jax.random.key_data(value) if is_key else value)
        place = self._places[id(value)]
        if is_key:
            kind = jax.random.key_impl(value)
            return lambda constants: jax.random.wrap_key_data(constants[place], impl=kind)
        return lambda constants: constants[place]


def example_arguments(model: TracedModel, n_inputs: int) -> tuple[Any, ...]:
    """Returns the shapes of one run's weights and constants, and of one row."""
    weights, constants = jax.eval_shape(
        model.setup, np.uint32(0), dict.fromkeys(model.options, np.float32(0))
    )
    return weights, constants, jax.ShapeDtypeStruct((n_inputs,), np.float32)


def _can_be_differentiated_later(model: TracedModel, n_inputs: int) -> bool:
    """Tells whether a model's gradient needs no array of the trace that made it, which has ended."""
    weights, constants, x = example_arguments(model, n_inputs)

    def total(weights: list[Array], constants: list[Array], x: Array) -> Array:
        in_training = model.train(weights, constants, x, jax.random.key(0)).sum() if model.train else 0
        return model.evaluate(weights, constants, x).sum() + in_training

    try:
        traced = jax.make_jaxpr(jax.grad(total, (0, 2)))(weights, constants, x)
    except jax.errors.UnexpectedTracerError:
        return False
    return not any(isinstance(value, jax.core.Tracer) for value in traced.consts)


def _apply(
    model: Adapted, structure: Any, n_outputs: int, weights: list[Array], x: Array, key: Array | None = None
) -> Array:
    outputs = model.apply(jax.tree.unflatten(structure, weights), x, key)
    if isinstance(outputs, tuple | dict):
        raise ContractError(
            "it must give one array of outputs for a row. State, such as batch statistics, is not supported."
        )
    shapes = [(n_outputs,), ()] if n_outputs == 1 else [(n_outputs,)]
    return plugged.checked(outputs, shapes, "it must give n_outputs numbers for one row").reshape(n_outputs)


def _checked_weights(weights: list[Any]) -> list[Array]:
    arrays = [jnp.asarray(weight) for weight in weights]
    if not sum(array.size for array in arrays):
        raise ContractError("it has no array of floats to train.")
    for array in arrays:
        if array.dtype != jnp.float32:
            raise ContractError(f"its weights must be float32, and one array is {array.dtype}.")
    return [array.astype(jnp.float32) for array in arrays]  # no longer weakly typed


def python_arguments(
    function: Function, arguments: dict[str, Any], data: DataContext, options: plugged.Options
) -> dict[str, Any]:
    """Converts the options that have the MLP's notation to the types of their defaults."""
    parameters = signature_of(function).parameters
    converted = dict(arguments)
    if SHAPE_SETTING in arguments:
        converted[SHAPE_SETTING] = _as_widths(arguments[SHAPE_SETTING], parameters[SHAPE_SETTING].default)
    for name in {"activation", "output_activation"} & arguments.keys():
        wants_text = isinstance(parameters[name].default, str) and ":" not in arguments[name]
        if not wants_text:
            converted[name] = _as_activation(arguments[name], dict(data.activations), options)
    return converted


def _as_widths(hidden: str, default: Any) -> Any:
    """Gives `hidden` as text, as one width or as a tuple of widths, whichever the function's default is."""
    widths = hidden_widths(hidden)
    if isinstance(default, str):
        return hidden
    if isinstance(default, list | tuple):
        return type(default)(widths)
    if len(widths) < 2:
        return int(hidden)
    if default in (None, inspect.Parameter.empty):
        return widths
    raise ContractError(f'its hidden is one width, not "{hidden}". For several, make its default a tuple.')


def _as_activation(name: str, plugins: dict[str, Bound], options: plugged.Options) -> Activation:
    if name not in plugins and name not in ACTIVATIONS:
        raise ContractError(f'"{name}" is no single activation. {suggest(name, ACTIVATIONS)}')
    learned = plugins[name].traits.learned if name in plugins else activation_entry(name).learned
    if learned:
        raise ContractError(
            f'{name} learns, which it can only do in model = "mlp". Put its numbers in params.'
        )
    return (
        functools.partial(plugged.activate, plugins[name], options) if name in plugins else ACTIVATIONS[name]
    )
