"""The matrix layout as a CPU trains it fastest. The arithmetic is that of `nn.network.dense`.

XLA's fast products need the summed axis of the left factor last, and its loops vectorise only over a long
last axis. So the output layer, which is often narrow, has the batch last, and weights are updated flat.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax import Array

from sweep.engine.objective import Wiring
from sweep.nn.network import Layer, Params


def packed(tree: Any) -> Any:
    """Every set of weights in a tile's state as "run weight", the output layer's as (out, in)."""
    return _map_weights(lambda _, is_last, w: (w.mT if is_last else w).reshape(len(w), -1), tree)


def unpacked(tree: Any, widths: Sequence[int]) -> Any:
    shapes = [*itertools.pairwise(widths)]

    def unpack(index: int, is_last: bool, w: Array) -> Array:
        shape = (*w.shape[:-1], *shapes[index][:: -1 if is_last else 1])
        return w.reshape(shape).mT if is_last else w.reshape(shape)

    return _map_weights(unpack, tree)


def batch_last(params: Params, wiring: Wiring, targets: Array) -> tuple[Params, Wiring, Array]:
    """All that meets the output layer, shaped for its "1 unit batch"."""
    (*hidden, last), (*choices, choice), weights = params, wiring.choices, wiring.class_weights
    return (
        [*hidden, {"w": last["w"].T, "b": last["b"][:, None]}],
        Wiring([*choices, choice[:, None]], wiring.options, None if weights is None else weights[:, None]),
        targets.T[None],
    )


def dense(layer: Layer, x: Array) -> Array:
    if layer["b"].ndim == 1:
        return _hidden(x, layer["w"]) + layer["b"]
    return (_output(x, layer["w"]) + layer["b"])[None]


def _product(left: Array, right: Array, right_axis: int) -> Array:
    return jax.lax.dot_general(left, right, (((1,), (right_axis,)), ((), ())), jax.lax.Precision.HIGHEST)


def _transposed(x: Array) -> Array:
    """Really, or XLA would fold it into the product and take its slow path."""
    return jax.lax.optimization_barrier(x.T)


@jax.custom_vjp
def _hidden(x: Array, w: Array) -> Array:
    return _product(x, w, 0)


@jax.custom_vjp
def _output(x: Array, w: Array) -> Array:
    return _product(w, x, 1)


_hidden.defvjp(
    lambda x, w: (_hidden(x, w), (x, w)),
    lambda kept, slope: (_product(slope, kept[1], 1), _product(_transposed(kept[0]), slope, 0)),
)
_output.defvjp(
    lambda x, w: (_output(x, w), (x, w)),
    lambda kept, slope: (_product(_transposed(slope), kept[1], 0), _product(slope, kept[0], 0)),
)


def _map_weights(change: Callable[[int, bool, Array], Array], tree: Any) -> Any:
    def of_layers(layers: Any) -> Any:
        if not isinstance(layers, list):
            return layers
        return [
            each | {"w": change(index, each is layers[-1], each["w"])} for index, each in enumerate(layers)
        ]

    return jax.tree.map(of_layers, tree, is_leaf=lambda node: isinstance(node, list))
