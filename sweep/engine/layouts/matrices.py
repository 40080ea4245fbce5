"""A product of two matrices, in the one form that XLA inlines on a CPU: (m, k) by (k, n)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from sweep.engine.layouts.reordering import Product
from sweep.engine.layouts.views import View
from sweep.spec.products import Form

_SUMMED = 2  # the factors' axis after the result's two


class Matrices(NamedTuple):
    """The factors of a result that has the axis `rows` first in memory, and `columns` last."""

    left_factor: View
    right_factor: View
    rows: int
    columns: int

    @classmethod
    def of(cls, product: Product) -> Matrices | None:
        """Returns None unless both factors are matrices. An axis of length 1 goes first."""
        if not product.is_of_matrices:
            return None
        matrices = cls(product.left, product.right, rows=0, columns=1)
        result_order = [axis for axis in product.order if axis != _SUMMED]
        return matrices.flipped() if result_order[-1:] == [0] else matrices

    def flipped(self) -> Matrices:
        """Returns the product of the transposes, which gives the transposed result."""
        return Matrices(self.right_factor, self.left_factor, self.columns, self.rows)

    @property
    def lengths(self) -> tuple[int, int, int]:
        """m, k and n."""
        shape = self.left_factor.shape
        return shape[self.rows], shape[_SUMMED], shape[self.columns]

    @property
    def forms(self) -> tuple[Form, Form]:
        """How each factor lies in memory, compared with how this product needs it."""
        return _form(self.left_factor, self.rows, _SUMMED), _form(self.right_factor, _SUMMED, self.columns)

    def left(self) -> Array:
        return self.left_factor.materialize([self.rows, _SUMMED])

    def right(self) -> Array:
        return self.right_factor.materialize([_SUMMED, self.columns])

    def result(self, array: Array) -> View:
        return View(array, (self.rows, self.columns), self.left_factor.shape[:_SUMMED])


def _form(factor: View, rows: int, columns: int) -> Form:
    if len(factor.axes) < 2:
        return "either"
    return "plain" if factor.axes == (rows, columns) else "transposed"


def inlined_dot(left: Array, right: Array) -> Array:
    """Multiplies between barriers, or XLA would fold a transposition into the product and take its slow path.

    A CPU's default precision is full float32. Asking for the highest takes a slow path too.
    """
    if len(right) == 1:
        return left * right
    barrier = jax.lax.optimization_barrier
    return barrier(jnp.dot(*barrier((left, right)), precision=jax.lax.Precision.DEFAULT))
