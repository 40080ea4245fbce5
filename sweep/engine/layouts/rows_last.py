"""The layout of evaluation, which has few runs and many rows at a time: rows are the last axis."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from sweep.engine.expansions import MOST_UNROLLED, expanded
from sweep.engine.layouts.dimensions import Dimension, Labelled, ProductDimensions, in_order_of_use
from sweep.engine.layouts.matrices import Matrices, inlined_dot
from sweep.engine.layouts.ordering import Ordering, Product, Reduction
from sweep.engine.layouts.reordering import reordered
from sweep.engine.layouts.unrolling import unrolled
from sweep.engine.layouts.views import View


def transform(function: Callable[..., Any], is_on_cpu: bool) -> Callable[..., Any]:
    """Rewrites one run's forward pass over many rows. Its results should have their rows last."""
    return reordered(expanded(function, most_unrolled=MOST_UNROLLED), _RowsLast(is_on_cpu))


@dataclass(frozen=True)
class _RowsLast(Ordering):
    is_on_cpu: bool

    def order(self, products: list[ProductDimensions], results: list[Labelled]) -> list[Dimension]:
        rows = [result.last for result in results if result.last]
        return in_order_of_use(products, weights=[], transposed_from=0) + rows

    def multiply(self, product: Product) -> View | None:
        matrices = Matrices.of(product)
        if matrices is None:
            return unrolled(Reduction.of(product)) if self.is_on_cpu else None
        left, right = matrices.left(), matrices.right()
        if not self.is_on_cpu:
            return matrices.result(jnp.matmul(left, right, precision=jax.lax.Precision.HIGHEST))
        if right.shape[:-1] == (1,):  # XLA does not vectorise an outer product with so many rows
            left = jnp.pad(left, [(0, 0), (0, 1)])
            right = jnp.pad(right, [(0, 1), (0, 0)])
        return matrices.result(inlined_dot(left, right))
