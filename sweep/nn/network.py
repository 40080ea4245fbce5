"""One run's model with its weights, as objectives and metrics see it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from sweep.plugins.faults import ContractError


class LayerValues(NamedTuple):
    """A layer's units, before and after their activation. They can be read by name, as from a dict."""

    inputs: Array
    outputs: Array

    def __getitem__(self, key: Any) -> Any:
        return getattr(self, key) if isinstance(key, str) else tuple.__getitem__(self, key)


@dataclass(frozen=True, eq=False)
class Network:
    """Call it on one row, or on an array of rows. `params` is the pytree of its weights."""

    params: Any
    n_inputs: int
    forward: Callable[[Array], Array]  # this and the next take one row
    forward_by_layer: Callable[[Array], list[LayerValues]] | None = None

    def __call__(self, x: Any) -> Array:
        return self._on_rows(self.forward, x)

    def layers(self, x: Any) -> list[LayerValues]:
        """Returns each of the MLP's layers before and after its activation, the output layer included."""
        if self.forward_by_layer is None:
            raise ContractError('model.layers is only for model = "mlp".')
        return self._on_rows(self.forward_by_layer, x)

    def _on_rows[Result](self, of_row: Callable[[Array], Result], x: Any) -> Result:
        x = jnp.asarray(x, jnp.float32)
        if x.ndim == 0 and self.n_inputs == 1:
            x = x[None]
        if x.shape[-1:] != (self.n_inputs,):
            raise ContractError(f"the model takes a row of {self.n_inputs} inputs, not the shape {x.shape}.")
        for _ in x.shape[:-1]:
            of_row = jax.vmap(of_row)
        return of_row(x)
