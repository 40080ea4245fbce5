"""Convolutions and pooling, written as slices, a product and reductions. They are rules for `expanded`."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import JaxprEqn

from sweep.engine.interpreter import shape_of

_MOST_SLICES = 16  # along one axis
_MOST_PATCH_ENTRIES = 4 << 20  # past this, XLA's own code spares much memory


class _Window(NamedTuple):
    """How a window slides along one axis of an array."""

    n_places: int
    stride: int = 1
    size: int = 1
    dilation: int = 1  # of the window
    padding: int = 0  # before the array's first entry
    base_dilation: int = 1  # of the array

    @property
    def reach(self) -> int:
        """The length that all places cover together."""
        return (self.n_places - 1) * self.stride + (self.size - 1) * self.dilation + 1


def convolution(equation: JaxprEqn, operands: list[Array]) -> Array | None:
    """Multiplies the image's patches by the kernel. It covers a convolution's gradients too."""
    image, kernel = operands
    params = equation.params
    image_axes, kernel_axes, result_axes = params["dimension_numbers"]
    shape = shape_of(equation.outvars[0])
    windows = [_Window(length) for length in image.shape]
    for index, axis in enumerate(image_axes[2:]):
        windows[axis] = _Window(
            n_places=shape[result_axes[2 + index]],
            stride=params["window_strides"][index],
            size=kernel.shape[kernel_axes[2 + index]],
            dilation=params["rhs_dilation"][index],
            padding=params["padding"][index][0],
            base_dilation=params["lhs_dilation"][index],
        )
    if not _are_small(windows):
        return None

    # The patches' axes become (group, batch, feature, *places, *window).
    n_spatial = image.ndim - 2
    places = [2 * axis for axis in image_axes]
    offsets = [2 * axis + 1 for axis in image_axes]
    patches = _patches(image, windows, fill=0).transpose(places + offsets)
    patches = patches.squeeze((image.ndim, image.ndim + 1))
    n_groups = params["feature_group_count"] * params["batch_group_count"]
    patches = _in_groups(patches, n_groups, axis=1 if params["feature_group_count"] > 1 else 0)
    kernel = _in_groups(kernel.transpose(kernel_axes), n_groups, axis=0)  # (group, output, feature, *window)

    in_patches = (2, *range(3 + n_spatial, patches.ndim))
    in_kernel = tuple(range(2, kernel.ndim))
    result = lax.dot_general(
        patches,
        kernel,
        ((in_patches, in_kernel), ((0,), (0,))),
        precision=params["precision"],
        preferred_element_type=params["preferred_element_type"],
    )
    result = jnp.moveaxis(result, (0, -1), (1, 2)).reshape([shape[axis] for axis in result_axes])
    return jnp.moveaxis(result, range(result.ndim), result_axes)


def _in_groups(array: Array, n_groups: int, axis: int) -> Array:
    """Splits an axis into equal groups, which become the first axis."""
    grouped = array.reshape(*array.shape[:axis], n_groups, -1, *array.shape[axis + 1 :])
    return jnp.moveaxis(grouped, axis, 0)


def _pooling(reduce: Callable[..., Array], fill: float, equation: JaxprEqn, operands: list[Array]) -> Any:
    [image] = operands
    windows = _pooling_windows(equation, shape_of(equation.outvars[0]))
    if image.dtype != jnp.float32 or not _are_small(windows):
        return None
    return reduce(_patches(image, windows, fill), axis=_offset_axes(windows))


max_pooling = functools.partial(_pooling, jnp.max, -math.inf)
min_pooling = functools.partial(_pooling, jnp.min, math.inf)
sum_pooling = functools.partial(_pooling, jnp.sum, 0.0)


def pooling_gradient(equation: JaxprEqn, operands: list[Array]) -> Array | None:
    """Sends each cotangent of max or min pooling back to the first extreme entry of its window."""
    cotangent, image = operands
    windows = _pooling_windows(equation, cotangent.shape)
    if image.dtype != jnp.float32 or not _are_small(windows):
        return None
    is_max = equation.params["select_prim"].name == "ge"
    patches = _patches(image, windows, -math.inf if is_max else math.inf)
    axes = _offset_axes(windows)
    extreme = (jnp.max if is_max else jnp.min)(patches, axes, keepdims=True)
    sizes = [length for window in windows for length in (1, window.size)]
    offsets = jnp.arange(math.prod(sizes), dtype=jnp.float32).reshape(sizes)
    is_candidate = (patches == extreme) | jnp.isnan(patches)
    first = jnp.where(is_candidate, offsets, offsets.size).min(axes, keepdims=True)
    by_patch = jnp.where(offsets == first, jnp.expand_dims(cotangent, axes), 0)
    [gradient] = jax.linear_transpose(lambda image: _patches(image, windows, 0), image)(by_patch)
    return gradient


def _pooling_windows(equation: JaxprEqn, pooled_shape: Sequence[int]) -> list[_Window]:
    params = equation.params
    ones = [1] * len(pooled_shape)
    return [
        _Window(*fields)
        for fields in zip(
            pooled_shape,
            params["window_strides"],
            params["window_dimensions"],
            params.get("window_dilation", ones),
            [before for before, _ in params["padding"]],
            params.get("base_dilation", ones),
            strict=True,
        )
    ]


def _offset_axes(windows: Sequence[_Window]) -> tuple[int, ...]:
    return tuple(range(1, 2 * len(windows), 2))


def _are_small(windows: Sequence[_Window]) -> bool:
    n_entries = math.prod(window.n_places * window.size for window in windows)
    are_few = all(min(window.n_places, window.size) <= _MOST_SLICES for window in windows)
    return are_few and 0 < n_entries <= _MOST_PATCH_ENTRIES


def _patches(array: Array, windows: Sequence[_Window], fill: float) -> Array:
    """Replaces each axis by two: the window's place, and the offset within the window."""
    padding = []
    for length, window in zip(array.shape, windows, strict=True):
        dilated_length = (length - 1) * window.base_dilation + 1
        padding.append(
            (window.padding, window.reach - window.padding - dilated_length, window.base_dilation - 1)
        )
    if any(map(any, padding)):
        array = lax.pad(array, jnp.array(fill, array.dtype), padding)
    for axis in reversed(range(len(windows))):
        array = _slide(array, axis, windows[axis])
    return array


def _slide(array: Array, axis: int, window: _Window) -> Array:
    """Replaces one padded axis by places and offsets, with a slice for each of whichever are fewer."""
    if window.size > window.n_places:
        swapped = _Window(window.size, window.dilation, window.n_places, window.stride)
        return _slide(array, axis, swapped).swapaxes(axis, axis + 1)
    if window.stride == window.size and (window.dilation == 1 or window.size == 1):  # windows tile the axis
        return array.reshape(*array.shape[:axis], window.n_places, window.size, *array.shape[axis + 1 :])
    span = (window.n_places - 1) * window.stride + 1
    starts = [offset * window.dilation for offset in range(window.size)]
    slices = [lax.slice_in_dim(array, start, start + span, window.stride, axis) for start in starts]
    return jnp.stack(slices, axis + 1)
