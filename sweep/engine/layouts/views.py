"""An array whose axes lie in memory in any order, so that transposing or broadcasting it costs nothing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax.numpy as jnp
from jax import Array, lax


@dataclass(frozen=True)
class View:
    """Stands for an array of `shape`. It is broadcast along the axes that `array` lacks."""

    array: Array
    axes: tuple[int, ...]  # which axis of `shape` each axis of `array` is
    shape: tuple[int, ...]
    is_copy: bool = False  # whether `array` is a slice or a gather that kept its operand's last axis last

    @classmethod
    def of(cls, value: Any) -> View:
        """Wraps a plain array. A view stays as it is."""
        if isinstance(value, View):
            return value
        return cls(value, tuple(range(jnp.ndim(value))), jnp.shape(value))

    @property
    def memory_order(self) -> list[int]:
        """All axes, in an order that `materialize` gives without a transposition."""
        missing = [axis for axis in range(len(self.shape)) if axis not in self.axes]
        return [*missing, *self.axes]

    def renamed(self, new_axes: Sequence[int | None], shape: tuple[int, ...]) -> View:
        """Returns a view of `shape` in which each axis has a new number. Those of length 1 are dropped."""
        view = self._only([axis for axis in self.axes if self.shape[axis] != 1])
        axes = tuple(new_axes[axis] for axis in view.axes)
        return replace(view, axes=tuple(axis for axis in axes if axis is not None), shape=shape)

    def sliced(self, ranges: Mapping[int, range]) -> View:
        """Returns some entries of some axes."""
        by_axis = [ranges.get(axis, range(length)) for axis, length in enumerate(self.shape)]
        stored = [by_axis[axis] for axis in self.axes]
        starts, stops = [entries.start for entries in stored], [entries.stop for entries in stored]
        array = lax.slice(self.array, starts, stops, [entries.step for entries in stored])
        return View(array, self.axes, tuple(map(len, by_axis)))

    def materialize(self, order: Sequence[int] | None = None) -> Array:
        """Returns the plain array with just these axes, in this order. By default, all in their own order.

        Only axes of length 1, and those along which the view is broadcast, may be left out.
        """
        order = list(range(len(self.shape)) if order is None else order)
        view = self._only(order)
        present = [axis for axis in order if axis in view.axes]
        array = view.array
        if tuple(present) != view.axes:
            array = lax.transpose(array, [view.axes.index(axis) for axis in present])
        if present != order:
            shape = [self.shape[axis] for axis in order]
            array = lax.broadcast_in_dim(array, shape, [order.index(axis) for axis in present])
        return array

    def _only(self, axes: Sequence[int]) -> View:
        """Squeezes the other axes out of the array."""
        others = [place for place, axis in enumerate(self.axes) if axis not in axes]
        if not others:
            return self
        kept = tuple(axis for axis in self.axes if axis in axes)
        return replace(self, array=lax.squeeze(self.array, others), axes=kept)
