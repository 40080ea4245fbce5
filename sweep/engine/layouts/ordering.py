"""What a layout decides when a function's axes are reordered."""

import abc
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from sweep.engine.layouts.dimensions import Dimension, Labelled, ProductDimensions
from sweep.engine.layouts.views import View


class Product(NamedTuple):
    """A float32 `dot_general`. Both factors are views with all axes of the result, then the summed ones."""

    left: View
    right: View
    shape: tuple[int, ...]  # the result's
    order: list[int]  # the memory order of the factors' axes, without those of length 1
    left_axes: list[int]  # those of the result that only the left factor has
    right_axes: list[int]


class Reduction(NamedTuple):
    """Reduces the product of some factors: views with all axes of the result, then the reduced ones."""

    factors: Sequence[View]
    shape: tuple[int, ...]  # the result's
    order: list[int]  # as in `Product`
    reduce: Callable[[Array, tuple[int, ...]], Array]  # over some axes
    combine: Callable[[Array, Array], Array]  # two partial results

    @classmethod
    def of(cls, product: Product) -> Reduction:
        return cls((product.left, product.right), product.shape, product.order, jnp.sum, jnp.add)

    @property
    def kept(self) -> list[int]:
        return [axis for axis in self.order if axis < len(self.shape)]

    @property
    def reduced(self) -> list[int]:
        return [axis for axis in self.order if axis >= len(self.shape)]

    def at_once(self) -> View:
        """Does it as one reduction of XLA's."""
        terms, *other_factors = (factor.materialize(self.order) for factor in self.factors)
        for factor in other_factors:
            terms *= factor
        places = tuple(self.order.index(axis) for axis in self.reduced)
        return View(self.reduce(terms, places), tuple(self.kept), self.shape)


class Ordering(abc.ABC):
    """What a layout decides: the order of the dimensions, and how products are computed in it."""

    @abc.abstractmethod
    def order(self, products: list[ProductDimensions], results: list[Labelled]) -> list[Dimension]:
        """Lists dimensions, outermost first.

        Those that are not listed go before all of them. Of two mentions, the later counts.
        """

    @abc.abstractmethod
    def multiply(self, product: Product) -> View | None:
        """Computes a product, or returns None to leave it to XLA."""

    def reduce(self, reduction: Reduction) -> View:
        return reduction.at_once()
