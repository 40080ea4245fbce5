"""One network at a time, as a CPU trains and evaluates it fastest. The arithmetic is `nn.network.dense`'s.

Vectors run along the last axis. So it pays to *turn* narrow layers, to "unit row". All from some
index on are turned.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from sweep.engine.objective import Wiring
from sweep.nn.network import Layer, Params
from sweep.spec.products import gradients


def transposed(tree: Any, turned: int) -> Any:
    """Every set of weights in a run's state, with those of the turned layers transposed."""

    def of_layers(layers: Any) -> Any:
        if not isinstance(layers, list):
            return layers
        return layers[:turned] + [each | {"w": each["w"].T} for each in layers[turned:]]

    return jax.tree.map(of_layers, tree, is_leaf=lambda node: isinstance(node, list))


def as_columns(params: Params, wiring: Wiring, turned: int) -> tuple[Params, Wiring]:
    """With all that turned layers have per unit as a column."""
    choices, weights = wiring.choices, wiring.class_weights
    return (
        params[:turned] + [layer | {"b": layer["b"][:, None]} for layer in params[turned:]],
        Wiring(
            choices[:turned] + [choice[:, None] for choice in choices[turned:]],
            wiring.options,
            weights if weights is None or turned == len(params) else weights[:, None],
        ),
    )


def dense(turned: int, index: int, layer: Layer, x: Array) -> Array:
    """For training, whose rows come unturned."""
    if index < turned:
        return _product(False, x, layer["w"]) + layer["b"]
    return _product(index == turned, layer["w"], x.T if index == turned else x) + layer["b"]


def turned_dense(index: int, layer: Layer, x: Array) -> Array:
    """For evaluation, whose rows come turned, and so many that XLA does not vectorise an outer product."""
    weights = layer["w"]
    if len(x) == 1:
        weights, x = jnp.pad(weights, [(0, 0), (0, 1)]), jnp.pad(x, [(0, 1), (0, 0)])
    return _dot(weights, x) + layer["b"]


def _dot(left: Array, right: Array) -> Array:
    """Between barriers, or XLA would fold a transposition into it and take its slow path.

    A CPU's default precision is full float32. Asking for the highest takes a slow path too.
    """
    if len(right) == 1:
        return left * right
    barrier = jax.lax.optimization_barrier
    return barrier(jnp.dot(*barrier((left, right)), precision=jax.lax.Precision.DEFAULT))


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _product(has_transpose: bool, left: Array, right: Array) -> Array:
    return _dot(left, right)


def _gradients(has_transpose: bool, factors: tuple[Array, Array], slope: Array) -> tuple[Array, Array]:
    """The signs keep XLA from undoing a flip."""
    left, right = factors
    of_left = {
        "plain": lambda: _dot(slope, right.T),
        "flipped": lambda: (-_dot(right, -slope.T)).T,
        "summed": lambda: (slope[:, None] * right).sum(-1),
    }
    of_right = {"plain": lambda: _dot(left.T, slope), "flipped": lambda: (-_dot(-slope.T, left)).T}
    (first, _), (second, _) = gradients(*left.shape, right.shape[1], has_transpose)
    return of_left[first](), of_right[second]()


_product.defvjp(lambda _, left, right: (_dot(left, right), (left, right)), _gradients)
