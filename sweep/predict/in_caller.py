"""The parts of a model that work in the caller's own JAX. Only touching one of them imports this."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
from jax import Array

from sweep._util.processes.helper import in_helper
from sweep.errors import InputError
from sweep.nn.adapters import adapt
from sweep.nn.tracing import python_arguments
from sweep.plugins.packing import Packed
from sweep.predict import forward
from sweep.predict.code import OwnCode

if TYPE_CHECKING:
    from sweep.predict.networks import Model

_TREES_KEPT = 64


def users_tree(code: OwnCode, weights: list[Any]) -> Any:
    """Puts weights into the user's pytree. The helper traces the model for that, so JAX need not start."""
    with _packed_tree(code).opened() as tree_of_indices:
        return jax.tree.map(weights.__getitem__, tree_of_indices())


@functools.lru_cache(_TREES_KEPT)
def _packed_tree(code: OwnCode) -> Packed:
    return in_helper(forward.packed_tree, code)


def module_of(model: Model) -> Any:
    """Builds a run's Equinox or Flax NNX module again, with the trained weights and ready for inference."""
    code = model.code
    if isinstance(code, OwnCode):
        with code.plugin.packed.opened() as function, jax.enable_x64(False):
            options = {name: float(value) for name, value in model.options.items()}
            arguments = python_arguments(function, code.plugin.arguments(options), code.data, model.options)
            built = function(jax.random.key(model.seed), code.data.n_inputs, code.data.n_outputs, **arguments)
            structure = jax.tree.structure(adapt(built, lambda: built).params)
        params = jax.tree.unflatten(structure, map(jnp.asarray, model.weights))
        nnx = sys.modules.get("flax.nnx")
        equinox = sys.modules.get("equinox")
        if nnx and isinstance(built, nnx.Module):
            nnx.update(built, params)
            built.eval()
            return built
        if equinox and isinstance(built, equinox.Module):
            return equinox.nn.inference_mode(equinox.combine(params, built))
    raise InputError("This run's model is no Equinox or Flax NNX module. Use its params and apply.")


def apply_of(model: Model) -> Callable[[Any, Any], Array]:
    """Returns a run's `apply(params, x)`. The helper draws its constants, under JAX's default settings."""
    code = model.code
    constants = in_helper(forward.constants_of, model) if isinstance(code, OwnCode) else []
    stored_weights, structure = jax.tree.flatten(model.weights)
    shapes = [array.shape for array in stored_weights]
    row_shape = model.input_scaler.center.shape

    def apply(params: Any, x: Any) -> Array:
        leaves = [jnp.asarray(leaf, jnp.float32) for leaf in jax.tree.leaves(params)]
        found = [leaf.shape for leaf in leaves]
        if found != shapes:
            raise InputError(f"apply: params must have arrays of the shapes {shapes}, not {found}.")
        row = jnp.asarray(x, jnp.float32)
        if row.shape != row_shape:
            raise InputError(
                f"apply takes one scaled row, of the shape {row_shape}, not {row.shape}. "
                "For several, use jax.vmap(apply, (None, 0))."
            )
        return forward.network(code, jax.tree.unflatten(structure, leaves), constants, model.options)(row)

    return apply
