"""Gathers and scatters, with dynamic slices as their special cases.

Registers have no addresses. An index that is known while translating only rearranges handles. Any other is
compared with each value that it could have, which costs as much as a product with a one-hot vector.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from sweep.engine.layouts.kernel.threads import Threads

if TYPE_CHECKING:
    from sweep.engine.layouts.kernel.threads import RegisterArray

_OUTSIDE = -1  # the position of a window that is dropped
_NOWHERE = -2  # a position that no window has


def row_major_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


@dataclass(frozen=True)
class Windows:
    """Says where each entry of a gather's result, or of a scatter's updates, lies in the indexed array.

    Its coordinate on an axis is its window's start plus its place in the window.
    """

    shape: tuple[int, ...]  # of the result or the updates. All arrays below broadcast to it
    starts: dict[int, RegisterArray]  # by the indexed array's axis. On the other axes, windows start at 0
    last_starts: dict[int, int]  # the largest that keep a window inside the array
    places: dict[int, np.ndarray]

    @classmethod
    def of_indices(
        cls, indexed: tuple[int, ...], indices: RegisterArray, dimension_numbers: Any, shape: tuple[int, ...]
    ) -> Windows:
        """Reads the dimension numbers of a gather or of a scatter, which have their fields in one order."""
        window_axes, collapsed, start_axes, batched, batched_in_indices = dimension_numbers
        batch_axes = [axis for axis in range(len(shape)) if axis not in window_axes]
        spanned = [axis for axis in range(len(indexed)) if axis not in (*collapsed, *batched)]
        grid = np.indices(shape, sparse=True)

        places = {axis: grid[along] for axis, along in zip(spanned, window_axes, strict=True)}
        last_starts = {
            axis: indexed[axis] - (places[axis].size if axis in places else 1) for axis in start_axes
        }
        for axis, along in zip(batched, batched_in_indices, strict=True):
            places[axis] = grid[batch_axes[along]]
        starts = np.moveaxis(np.expand_dims(indices, tuple(window_axes)), -1, 0)
        return cls(shape, dict(zip(start_axes, map(np.asarray, starts), strict=True)), last_starts, places)

    @classmethod
    def of_slice(
        cls, indexed: tuple[int, ...], starts: Sequence[RegisterArray], shape: tuple[int, ...]
    ) -> Windows:
        """Describes the one window of a dynamic slice."""
        last_starts = {axis: indexed[axis] - size for axis, size in enumerate(shape)}
        return cls(
            shape, dict(enumerate(starts)), last_starts, dict(enumerate(np.indices(shape, sparse=True)))
        )

    def offsets(self, strides: Sequence[int]) -> np.ndarray:
        """Returns how far each entry lies from its window's start."""
        terms = (strides[axis] * place for axis, place in self.places.items())
        return np.asarray(sum(terms, np.zeros(self.shape, np.int64)))

    def position_template(self, strides: Sequence[int], suffix: str = "") -> str:
        """Returns an expression for the offset of a window, with a blank for each of its starts.

        Starts are clipped, which also keeps idle threads within the array.
        """
        terms = (f"clip({{}}, {last}) * {strides[axis]}{suffix}" for axis, last in self.last_starts.items())
        return " + ".join(terms) or "0"

    def inside_template(self) -> str:
        """Returns an expression for whether a window lies inside the array, with the same blanks."""
        return " && ".join(f"unsigned({{}}) <= {last}" for last in self.last_starts.values()) or "true"


def gather(threads: Threads, x: RegisterArray, windows: Windows) -> RegisterArray:
    """Selects windows of an array. Their starts are clipped."""
    strides = row_major_strides(x.shape)
    offsets = windows.offsets(strides)
    positions = _positions(threads, windows, strides, is_clipped=True)
    known = threads.known_values(positions)
    if known is not None:
        return np.asarray(x.ravel()[known + offsets])

    possible = _possible_positions(windows, strides)
    threads.require_code(len(possible), windows.shape)
    possible = possible.reshape(-1, *[1] * offsets.ndim)
    terms = np.broadcast_arrays(positions, threads.constant(possible), x.ravel()[possible + offsets])
    return threads.fold(threads.ctype(x), "{2}", "{0} == {1} ? {2} : {3}", *terms)


def fill_outside(threads: Threads, gathered: RegisterArray, windows: Windows, fill: Any) -> RegisterArray:
    """Replaces the windows that were not inside the array."""
    template = windows.inside_template() + " ? {} : {}"
    return threads.map(threads.ctype(gathered), template, *windows.starts.values(), gathered, fill)


def scatter(
    threads: Threads,
    x: RegisterArray,
    updates: RegisterArray,
    windows: Windows,
    template: str,
    *,
    is_clipped: bool,
) -> RegisterArray:
    """Updates windows of an array in order. `template` combines an old entry with its update."""
    strides = row_major_strides(x.shape)
    positions = np.broadcast_to(_positions(threads, windows, strides, is_clipped), windows.shape).ravel()

    # List each way in which an update can land: its index, and the position that its window must have.
    known = threads.known_values(positions)
    if known is None:
        possible = _possible_positions(windows, strides)
        threads.require_code(len(possible), windows.shape)
        sources = np.repeat(np.arange(updates.size), len(possible))
        required = np.tile(possible, updates.size)
    else:
        sources = np.flatnonzero(known != _OUTSIDE)
        required = known[sources]
    if not sources.size:
        return x

    ways = _group_by_target(threads, required + windows.offsets(strides).ravel()[sources], x.shape)
    required = np.where(ways >= 0, required[ways], _NOWHERE).astype(np.int32)
    terms = positions[sources[ways]], threads.constant(required), updates.ravel()[sources[ways]]
    first_terms = terms[0][0], terms[1][0], x  # the result starts as x
    arrays = [np.concatenate([[first], later]) for first, later in zip(first_terms, terms, strict=True)]
    combined = template.format("{3}", "{2}")
    return threads.fold(threads.ctype(x), "{2}", f"{{0}} == {{1}} ? {combined} : {{3}}", *arrays)


def _positions(threads: Threads, windows: Windows, strides: Sequence[int], is_clipped: bool) -> RegisterArray:
    """Returns the offset of each window in the flattened array. It is a literal if the starts are."""
    known = {axis: threads.known_values(start) for axis, start in windows.starts.items()}
    positions = np.zeros((), np.int64)
    is_inside = np.ones((), bool)
    for axis, start in known.items():
        if start is None:
            break
        clipped = np.clip(start.astype(np.int64), 0, windows.last_starts[axis])
        positions = positions + clipped * strides[axis]
        is_inside = is_inside & (clipped == start)
    else:
        return threads.constant(np.where(is_inside | is_clipped, positions, _OUTSIDE).astype(np.int32))

    starts = list(windows.starts.values())
    template = windows.position_template(strides)
    if is_clipped:
        return threads.map("int", template, *starts)
    return threads.map("int", f"{windows.inside_template()} ? int({template}) : {_OUTSIDE}", *starts, *starts)


def _possible_positions(windows: Windows, strides: Sequence[int]) -> np.ndarray:
    """Lists every offset that a window can have."""
    steps = (strides[axis] * np.arange(last + 1) for axis, last in windows.last_starts.items())
    return np.ravel(sum(np.ix_(*steps))).astype(np.int32)


def _group_by_target(threads: Threads, targets: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Lists, on a first axis, where each entry of a flattened array occurs in `targets`. The rest is -1."""
    order = np.argsort(targets, kind="stable")
    targets = targets[order]
    ranks = np.arange(len(targets)) - np.searchsorted(targets, targets)
    n_terms = int(ranks.max()) + 1
    threads.require_code(n_terms, shape)
    grouped = np.full((n_terms, math.prod(shape)), -1)
    grouped[ranks, targets] = order
    return grouped.reshape(n_terms, *shape)
