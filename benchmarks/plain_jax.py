"""A peer: jit(vmap(scan)) with Optax."""

import functools
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from benchmarks.peers import Problem, Training

_SECONDS_PER_CALL = 0.02
_MOST_COPIED_BYTES = 2 << 30  # of rows, which a flat map copies for each run
_CHECKED_RATES = 8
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
    """Mixed activations have one unit each."""
    each = [(_ACTIVATIONS.get(part) or getattr(jax.nn, part))(z) for part in name.split("+")]
    for unit in range(1, len(each)):
        each[0] = jnp.where(jnp.arange(len(each)) == unit, each[unit], each[0])
    return each[0]


def mean_loss(settings: dict[str, Any], params: Any, x: jax.Array, y: jax.Array) -> jax.Array:
    for layer in params[:-1]:
        x = _activate(settings["activation"], x @ layer["w"] + layer["b"])
    return _LOSSES[settings["loss"]](x @ params[-1]["w"] + params[-1]["b"], y).mean()


def optimizer(settings: dict[str, Any], rate: Any) -> optax.GradientTransformation:
    options = {name: settings[name] for name in ("momentum", "eps") if name in settings}
    return getattr(optax, settings["optimizer"])(rate, **options)


def epoch(settings: dict[str, Any], state: Any, rate: Any, x: Any, y: Any, order: jax.Array) -> Any:
    def step(state: Any, rows: Any) -> Any:
        gradients = jax.grad(mean_loss, 1)(settings, state[0], x[rows], y[rows])
        changes, moments = optimizer(settings, rate).update(gradients, state[1], state[0])
        return (optax.apply_updates(state[0], changes), moments), None

    if (size := settings["batch_size"]) >= len(order):
        return step(state, slice(None))[0]
    whole = len(order) // size * size
    state = jax.lax.scan(step, state, order[:whole].reshape(-1, size))[0]
    return step(state, order[whole:])[0] if whole < len(order) else state


def variants(problem: Problem, device: str) -> list[str]:
    """One map over all runs; one over rates within one over seeds, which share their rows; or a run alone."""
    if len(problem.rates) == 1:
        return ["flat"]
    copied_bytes = len(problem.rates) * (problem.inputs.nbytes + problem.targets.nbytes)
    if len(problem.inputs) > 1 and copied_bytes > _MOST_COPIED_BYTES:
        return ["nested"]
    return ["nested", "flat", *["alone"] * (problem.seeds == 1)]


def _first_losses(problem: Problem, params: Any, is_nested: bool) -> np.ndarray:
    """By seed, for the first few rates. Those of a million runs would not fit into memory."""

    def first_rates(leaf: np.ndarray) -> np.ndarray:
        by_seed = leaf if is_nested else leaf.reshape(problem.seeds, -1, *leaf.shape[1:])
        return by_seed[:, :_CHECKED_RATES]

    of_seed = jax.vmap(functools.partial(mean_loss, problem.settings), (0, None, None))
    rows = [
        np.broadcast_to(each, (problem.seeds, *each.shape[1:])) for each in (problem.inputs, problem.targets)
    ]
    return np.asarray(jax.jit(jax.vmap(of_seed))(jax.tree.map(first_rates, params), *rows))


def prepare(problem: Problem, variant: str, device: str) -> Training:
    jax.config.update("jax_platforms", {"gpu": "cuda", "virtual": "cpu"}.get(device, device))
    jax.config.update("jax_default_matmul_precision", None if device == "cpu" else "highest")
    problem = problem._replace(rates=problem.rates[:1]) if variant == "alone" else problem
    settings, copies, is_nested = problem.settings, len(problem.rates), variant == "nested"
    rates = np.tile(problem.rates.astype(np.float32), (problem.seeds, 1))

    def per_run(values: np.ndarray) -> jax.Array:
        repeated = np.repeat(values, copies, axis=0)
        return jnp.asarray(repeated.reshape(*rates.shape, *values.shape[1:]) if is_nested else repeated)

    given = problem.inputs, problem.targets, problem.orders
    data = [each[0] if len(each) == 1 else each if is_nested else per_run(each) for each in given]
    fixed = jax.device_put((rates if is_nested else rates.ravel(), *data))

    def over_runs(function: Callable[..., Any]) -> Callable[..., Any]:
        inner = jax.vmap(function, (0, 0, None, None, None, None)) if is_nested else function
        return jax.jit(jax.vmap(inner, (0, 0, *(None if len(each) == 1 else 0 for each in given), None)))

    def epochs(state: Any, *fixed_and_count: Any) -> Any:
        *fixed, count = fixed_and_count
        return jax.lax.fori_loop(0, count, lambda _, state: epoch(settings, state, *fixed), state)

    start = over_runs(lambda params, rate, *_: (params, optimizer(settings, rate).init(params)))
    train = over_runs(epochs)
    state = train(start(jax.tree.map(per_run, problem.params), *fixed, 0), *fixed, 1)
    losses = _first_losses(problem, jax.device_get(state[0]), is_nested)
    count = 1

    def steps() -> int:
        nonlocal state, count
        began, done = time.perf_counter(), count
        state = jax.block_until_ready(train(state, *fixed, count))
        count *= 1 + (time.perf_counter() - began < _SECONDS_PER_CALL / 2)
        return done * problem.steps_per_epoch * rates.size

    return Training(losses, steps, f"{rates.size:,} runs, {variant}")
