"""A product of two matrices, in the one form that XLA inlines on a CPU: (m, k) by (k, n)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from sweep.engine.layouts.ordering import Product
from sweep.engine.layouts.subscripts import size_of
from sweep.engine.layouts.views import View
from sweep.spec.products import Form


class Matrices(NamedTuple):
    """The factors of a product as matrices, or stacks of them. Each list of axes is merged into one axis."""

    left_factor: View
    right_factor: View
    batch: list[int]
    rows: list[int]
    summed: list[int]
    columns: list[int]  # these have the axis that the result has last in memory

    @classmethod
    def of(cls, product: Product) -> Matrices | None:
        """Returns None if both factors have the result's last axis. An axis of length 1 goes first."""
        n_axes = len(product.shape)
        all_axes = range(len(product.left.shape))
        order = [axis for axis in all_axes if axis not in product.order] + product.order
        rows = [axis for axis in order if axis in product.left_axes]
        columns = [axis for axis in order if axis in product.right_axes]
        summed = [axis for axis in order if axis >= n_axes]
        batch = [axis for axis in order if axis not in rows + summed + columns]
        matrices = cls(product.left, product.right, batch, rows, summed, columns)
        last = next((axis for axis in reversed(product.order) if axis < n_axes), None)
        if last in batch:
            return None
        return matrices.flipped() if last in rows else matrices

    def flipped(self) -> Matrices:
        """Returns the product of the transposes, which gives the transposed result."""
        return Matrices(self.right_factor, self.left_factor, self.batch, self.columns, self.summed, self.rows)

    @property
    def lengths(self) -> tuple[int, int, int]:
        """m, k and n."""
        shape = self.left_factor.shape
        return size_of(shape, self.rows), size_of(shape, self.summed), size_of(shape, self.columns)

    @property
    def forms(self) -> tuple[Form, Form]:
        """How each factor lies in memory, compared with how this product needs it."""
        return _form(self.left_factor, self.rows, self.summed), _form(
            self.right_factor, self.summed, self.columns
        )

    def left(self) -> Array:
        return self._matrix(self.left_factor, self.rows, self.summed)

    def right(self) -> Array:
        return self._matrix(self.right_factor, self.summed, self.columns)

    def result(self, array: Array) -> View:
        axes = (*self.batch, *self.rows, *self.columns)
        shape = self.left_factor.shape[: len(axes)]
        return View(array.reshape([shape[axis] for axis in axes]), axes, shape)

    def _matrix(self, factor: View, rows: list[int], columns: list[int]) -> Array:
        n_matrices = size_of(factor.shape, self.batch)
        shape = [size_of(factor.shape, rows), size_of(factor.shape, columns)]
        array = factor.materialize(self.batch + rows + columns)
        return array.reshape([n_matrices, *shape] if n_matrices > 1 else shape)


def _form(factor: View, rows: list[int], columns: list[int]) -> Form:
    if set(factor.axes).isdisjoint(rows) or set(factor.axes).isdisjoint(columns):
        return "either"
    return "plain" if factor.axes[-1] in columns else "transposed"


def inlined_dot(left: Array, right: Array) -> Array:
    """Multiplies between barriers, or XLA would fold a transposition into the product and take its slow path.

    A CPU's default precision is full float32. Asking for the highest takes a slow path too.
    """
    if right.shape[-2] == 1:
        return left * right
    barrier = jax.lax.optimization_barrier
    return barrier(jnp.matmul(*barrier((left, right)), precision=jax.lax.Precision.DEFAULT))
