"""A peer: jit(vmap(scan)) with Optax."""

import functools
import inspect
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from benchmarks.peers import Problem, Training

_SECONDS_PER_CALL = 0.02
_MAX_COPIED_BYTES = 2 << 30  # of rows, which a flat map copies for each run
_CHECKED_RATES = 8  # the losses of a million runs would not fit into memory
_ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "sinpi": lambda z: jnp.sin(jnp.pi * z),
    "gaussian": lambda z: jnp.exp(-z * z),
    "sin": jnp.sin,
    "gelu": lambda z: jax.nn.gelu(z, approximate=False),
}
_LOSSES = {
    "cross_entropy": optax.softmax_cross_entropy,
    "mse": optax.squared_error,
    "mae": lambda outputs, targets: jnp.abs(outputs - targets),
    "huber": optax.huber_loss,
}


def _activate(name: str, z: jax.Array) -> jax.Array:
    """Applies an activation. A mixed one, such as "sin+relu", has one unit for each name."""
    outputs = [(_ACTIVATIONS.get(part) or getattr(jax.nn, part))(z) for part in name.split("+")]
    mixed = outputs[0]
    for unit in range(1, len(outputs)):
        mixed = jnp.where(jnp.arange(len(outputs)) == unit, outputs[unit], mixed)
    return mixed


def own_model(settings: dict[str, Any], seed: Any, n_inputs: int, n_outputs: int) -> Any:
    """Calls the function `settings["model"]` with its options."""
    function = settings["model"]
    options = {name: settings[name] for name in inspect.signature(function).parameters if name in settings}
    return function(jax.random.key(seed), n_inputs, n_outputs, **options)


def mean_loss(settings: dict[str, Any], params: Any, x: jax.Array, y: jax.Array) -> jax.Array:
    if "model" in settings:
        _, apply = own_model(settings, 0, x.shape[-1], y.shape[-1])
        return _LOSSES[settings["loss"]](jax.vmap(apply, (None, 0))(params, x), y).mean()
    for layer in params[:-1]:
        x = _activate(settings["activation"], x @ layer["w"] + layer["b"])
    return _LOSSES[settings["loss"]](x @ params[-1]["w"] + params[-1]["b"], y).mean()


def make_optimizer(settings: dict[str, Any], rate: Any) -> optax.GradientTransformation:
    options = {name: settings[name] for name in ("momentum", "eps") if name in settings}
    return getattr(optax, settings["optimizer"])(rate, **options)


def train_epoch(settings: dict[str, Any], state: Any, rate: Any, x: Any, y: Any, order: jax.Array) -> Any:
    """Trains one run for an epoch. `state` is its parameters and its optimizer's state."""

    def step(state: Any, rows: Any) -> Any:
        params, opt_state = state
        gradients = jax.grad(mean_loss, 1)(settings, params, x[rows], y[rows])
        updates, opt_state = make_optimizer(settings, rate).update(gradients, opt_state, params)
        return optax.apply_updates(params, updates), opt_state

    batch_size = settings["batch_size"]
    if batch_size >= len(order):
        return step(state, slice(None))
    n_batched = len(order) // batch_size * batch_size
    batches = order[:n_batched].reshape(-1, batch_size)
    state, _ = jax.lax.scan(lambda state, rows: (step(state, rows), None), state, batches)
    return step(state, order[n_batched:]) if n_batched < len(order) else state


def variants(problem: Problem, device: str) -> list[str]:
    """Lists the ways of mapping over runs that suit the problem.

    "flat" is one map over all runs. "nested" maps over rates within a map over seeds, so that a seed's runs
    share their rows. "alone" trains a single run.
    """
    if len(problem.rates) == 1:
        return ["flat"]
    copied_bytes = len(problem.rates) * (problem.inputs.nbytes + problem.targets.nbytes)
    if len(problem.inputs) > 1 and copied_bytes > _MAX_COPIED_BYTES:
        return ["nested"]
    return ["nested", "flat", "alone"] if problem.seeds == 1 else ["nested", "flat"]


def _first_losses(problem: Problem, params: Any, is_nested: bool) -> np.ndarray:
    """Computes the training loss of each seed at its first few rates."""

    def first_rates(leaf: np.ndarray) -> np.ndarray:
        by_seed = leaf if is_nested else leaf.reshape(problem.seeds, -1, *leaf.shape[1:])
        return by_seed[:, :_CHECKED_RATES]

    inputs = np.broadcast_to(problem.inputs, (problem.seeds, *problem.inputs.shape[1:]))
    targets = np.broadcast_to(problem.targets, (problem.seeds, *problem.targets.shape[1:]))
    over_rates = jax.vmap(functools.partial(mean_loss, problem.settings), (0, None, None))
    return np.asarray(jax.jit(jax.vmap(over_rates))(jax.tree.map(first_rates, params), inputs, targets))


def prepare(problem: Problem, variant: str, device: str) -> Training:
    jax.config.update("jax_platforms", {"gpu": "cuda", "virtual": "cpu"}.get(device, device))
    jax.config.update("jax_default_matmul_precision", None if device == "cpu" else "highest")
    if variant == "alone":
        problem = problem._replace(rates=problem.rates[:1])
    settings = problem.settings
    is_nested = variant == "nested"
    rates = np.tile(problem.rates.astype(np.float32), (problem.seeds, 1))

    def per_run(by_seed: np.ndarray) -> jax.Array:
        repeated = np.repeat(by_seed, len(problem.rates), axis=0)
        return jnp.asarray(repeated.reshape(*rates.shape, *by_seed.shape[1:]) if is_nested else repeated)

    def as_argument(by_seed: np.ndarray) -> Any:
        if len(by_seed) == 1:
            return by_seed[0]
        return by_seed if is_nested else per_run(by_seed)

    data = problem.inputs, problem.targets, problem.orders
    data_axes = [None if len(array) == 1 else 0 for array in data]
    constants = jax.device_put((rates if is_nested else rates.ravel(), *map(as_argument, data)))

    def over_runs(function: Callable[..., Any]) -> Callable[..., Any]:
        """Maps a function that has the arguments of `train_epochs`."""
        inner = jax.vmap(function, (0, 0, None, None, None, None)) if is_nested else function
        return jax.jit(jax.vmap(inner, (0, 0, *data_axes, None)))

    def train_epochs(state: Any, rate: Any, x: Any, y: Any, order: jax.Array, n_epochs: Any) -> Any:
        def body(_: Any, state: Any) -> Any:
            return train_epoch(settings, state, rate, x, y, order)

        return jax.lax.fori_loop(0, n_epochs, body, state)

    init = over_runs(lambda params, rate, *_: (params, make_optimizer(settings, rate).init(params)))
    train = over_runs(train_epochs)
    state = init(jax.tree.map(per_run, problem.params), *constants, 0)
    state = train(state, *constants, 1)
    losses = _first_losses(problem, jax.device_get(state[0]), is_nested)
    epochs_per_call = 1

    def take_steps() -> int:
        nonlocal state, epochs_per_call
        began = time.perf_counter()
        state = jax.block_until_ready(train(state, *constants, epochs_per_call))
        run_steps = epochs_per_call * problem.steps_per_epoch * rates.size
        if time.perf_counter() - began < _SECONDS_PER_CALL / 2:
            epochs_per_call *= 2
        return run_steps

    return Training(losses, take_steps, f"{rates.size:,} runs, {variant}")
