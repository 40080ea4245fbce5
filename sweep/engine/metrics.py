"""The extra metrics of one run: the built-in ones, and users' own."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.flatten_util import ravel_pytree

from sweep._util.integers import ceil_div
from sweep.engine.lanczos import largest_eigenvalue
from sweep.engine.objective import Constants, Objective
from sweep.grid.cells import ExtraMetric
from sweep.nn import plugged
from sweep.nn.model import Params


class Split(NamedTuple):
    """One run's rows of one split."""

    n_rows: int
    most_at_once: int
    read: Callable[[Array | int, int], tuple[Array, Array]]  # inputs and targets, by first row and count


class Subject(NamedTuple):
    """What a metric measures: one run's network, without padding, on one split."""

    objective: Objective
    params: Params
    constants: Constants
    split: Split


def compute(metric: ExtraMetric, subject: Subject) -> Array:
    if metric.plugin is None:
        return BUILT_IN[metric.name](subject)
    objective, params, constants, split = subject
    network = objective.model.network(params, constants.model, constants.options)
    rows: Any = split.read(0, split.n_rows) if metric.needs_rows else (None, None)
    return plugged.metric(metric.plugin, network, *rows)


def weight_norm(subject: Subject) -> Array:
    return optax.tree.norm(subject.params)


def grad_norm(subject: Subject) -> Array:
    """Computes the norm of the gradient of the split's mean loss."""
    return optax.tree.norm(_sum_over_chunks(subject, lambda loss: jax.grad(loss)(subject.params)))


def sharpness(subject: Subject) -> Array:
    """Computes the largest eigenvalue of the Hessian of the split's mean loss."""
    weights, unravel = ravel_pytree(subject.params)

    def hessian_times(vector: Array) -> Array:
        def of_chunk(loss: Callable[[Params], Array]) -> Params:
            _, pull_back = jax.vjp(jax.grad(loss), subject.params)  # a `custom_vjp` has no forward mode
            return pull_back(unravel(vector))[0]

        return ravel_pytree(_sum_over_chunks(subject, of_chunk))[0]

    return largest_eigenvalue(hessian_times, _scattered(len(weights)))


BUILT_IN: dict[str, Callable[[Subject], Array]] = {
    "weight_norm": weight_norm,
    "grad_norm": grad_norm,
    "sharpness": sharpness,
}


def _sum_over_chunks(subject: Subject, derivative: Callable[[Callable[[Params], Array]], Params]) -> Params:
    """Takes a derivative of the split's mean loss as the sum of those of its chunks, to bound the memory."""
    objective, params, constants, split = subject
    n_chunks = ceil_div(split.n_rows, split.most_at_once)
    size = ceil_div(split.n_rows, n_chunks)

    def add_chunk(index: Array | int, total: Params) -> Params:
        first = jnp.minimum(index * size, split.n_rows - size)  # the last chunk overlaps the one before
        inputs, targets = split.read(first, size)
        is_new = first + jnp.arange(size) >= index * size

        def loss(params: Params) -> Array:
            _, losses = objective.outputs_and_losses(params, constants, inputs, targets)
            return jnp.where(is_new, losses, 0).sum() / split.n_rows

        return optax.tree.add(total, derivative(loss))

    zeros = optax.tree.zeros_like(params)
    return add_chunk(0, zeros) if n_chunks == 1 else jax.lax.fori_loop(0, n_chunks, add_chunk, zeros)


def _scattered(count: int) -> Array:
    """Returns fixed numbers that look random, of either sign and none near 0. JAX's own compile slowly."""
    bits = jnp.arange(1, count + 1, dtype=jnp.uint32)
    for _ in range(3):
        bits *= jnp.uint32(0x9E3779B1)
        bits ^= bits >> 15
    uniform = bits.astype(jnp.float32) / 2.0**31 - 1
    return uniform + jnp.where(uniform < 0, -0.5, 0.5)
