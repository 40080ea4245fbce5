"""Brings what a user's model function returns into one form: a pytree of weights, and a function of one row.

Equinox and Flax are never imported here. A module of theirs can only exist once the user has done that.
"""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sweep.plugins.faults import ContractError
from sweep.plugins.plugin import signature_of

_NO_STATE = (
    "state that changes outside the gradient, such as batch statistics, is not supported. "
    "A model sees one row at a time, so use LayerNorm in place of BatchNorm."
)


class Adapted(NamedTuple):
    params: Any  # the user's pytree, with None in place of any leaf that is not trained
    apply: Callable[[Any, Array, Array | None], Any]  # of such a pytree, one row, and a key in training
    differs_in_training: bool  # or else it needs no key


def adapt(built: Any, with_python_options: Callable[[], Any]) -> Adapted:
    """Takes `(params, apply)`, an Equinox module or a Flax NNX module.

    `with_python_options` builds it again with Python's floats as options, which Equinox does not train.
    """
    nnx = sys.modules.get("flax.nnx")
    equinox = sys.modules.get("equinox")
    if equinox and _contains(built, (equinox.nn.StateIndex, equinox.nn.State)):
        raise ContractError(_NO_STATE)
    if nnx and isinstance(built, nnx.Module):
        return _of_nnx(nnx, built)
    if equinox and isinstance(built, equinox.Module):
        return _of_equinox(equinox, built, with_python_options())
    if isinstance(built, tuple | list) and len(built) == 2 and callable(built[1]):
        return _of_pair(*built)
    raise ContractError(
        f"it must return (params, apply), or an Equinox or Flax NNX module, not {type(built).__name__}."
    )


def _of_pair(params: Any, apply: Callable[..., Any]) -> Adapted:
    if isinstance(params, dict) and "batch_stats" in params:
        raise ContractError(_NO_STATE)
    params = jax.tree.map(lambda leaf: jnp.float32(leaf) if isinstance(leaf, float) else leaf, params)
    trained, combine = _partition(params, like=params)
    takes_key = _takes_key(apply)

    def call(trained: Any, x: Array, key: Array | None) -> Any:
        return apply(combine(trained), x, **({"key": key} if takes_key else {}))

    return Adapted(trained, call, takes_key)


def _of_equinox(equinox: Any, module: Any, like: Any) -> Adapted:
    trained, combine = _partition(module, like)
    takes_key = _takes_key(module.__call__)

    def call(trained: Any, x: Array, key: Array | None) -> Any:
        model = combine(trained)
        if key is None:
            model = equinox.nn.inference_mode(model)
        return model(x, **({"key": key} if takes_key else {}))

    return Adapted(trained, call, differs_in_training=True)


def _of_nnx(nnx: Any, module: Any) -> Adapted:
    """Trains the `nnx.Param`s. The module's random streams start afresh from each row's key."""
    graph, params, stream_keys, counts, rest = nnx.split(module, nnx.Param, nnx.RngKey, nnx.RngCount, ...)
    if jax.tree.leaves(nnx.state(module, nnx.BatchStat)):
        raise ContractError(_NO_STATE)
    takes_key = _takes_key(module.__call__)
    streams, structure = jax.tree.flatten(stream_keys)

    def call(params: Any, x: Array, key: Array | None) -> Any:
        keys = streams if key is None else [_keys_like(key, *place) for place in enumerate(streams)]
        model = nnx.merge(graph, params, jax.tree.unflatten(structure, keys), counts, rest, copy=True)
        if key is None:
            model.eval()
        before = jax.tree.leaves(nnx.state(model, nnx.Not(nnx.RngState)))
        outputs = model(x, **({"key": key} if takes_key else {}))
        after = jax.tree.leaves(nnx.state(model, nnx.Not(nnx.RngState)))
        if list(map(id, before)) != list(map(id, after)):
            raise ContractError(_NO_STATE)
        return outputs

    return Adapted(params, call, differs_in_training=True)


def _keys_like(key: Array, index: int, stream: Array) -> Array:
    """Derives the keys of one random stream, which a stack of layers has several of."""
    key = jax.random.fold_in(key, index)
    return jax.random.split(key, stream.shape) if stream.shape else key


def _partition(tree: Any, like: Any) -> tuple[Any, Callable[[Any], Any]]:
    """Returns a pytree with only the leaves that are arrays of floats in `like`, and a way to undo that."""
    leaves, structure = jax.tree.flatten(tree)
    pairs = list(zip(leaves, map(_is_trained, jax.tree.leaves(like)), strict=True))

    def combine(trained: Any) -> Any:
        arrays = iter(jax.tree.leaves(trained))
        return jax.tree.unflatten(
            structure, [next(arrays) if is_trained else leaf for leaf, is_trained in pairs]
        )

    return jax.tree.unflatten(
        structure, [leaf if is_trained else None for leaf, is_trained in pairs]
    ), combine


def _is_trained(leaf: Any) -> bool:
    return isinstance(leaf, Array | np.ndarray | np.generic) and jnp.issubdtype(leaf.dtype, jnp.inexact)


def _takes_key(function: Callable[..., Any]) -> bool:
    return "key" in signature_of(function).parameters


def _contains(tree: Any, types: tuple[type, ...]) -> bool:
    nodes = jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, types))
    return any(isinstance(node, types) for node in nodes)
