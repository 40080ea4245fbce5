"""Arrays in the device's memory, of which a kernel reads only the parts that it needs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from sweep.engine.layouts.kernel.code import Register, Unsupported
from sweep.engine.layouts.kernel.threads import Threads

if TYPE_CHECKING:
    from sweep.engine.layouts.kernel.threads import RegisterArray

_MAX_ENTRIES_PER_THREAD = 2048  # of one array. Far fewer fit into registers


@dataclass(frozen=True)
class InMemory:
    """A strided view of one of the kernel's arguments or results."""

    pointer: Register
    ctype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in entries

    @classmethod
    def contiguous(cls, pointer: Register, ctype: str, shape: tuple[int, ...]) -> InMemory:
        """Returns a view of a whole array in row-major order."""
        strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        return cls(pointer, ctype, shape, strides)

    def reshape(self, shape: tuple[int, ...]) -> InMemory | None:
        """Returns a view with another shape, or None if that would need a copy."""
        squeezed = self._squeeze()
        if squeezed.shape == tuple(length for length in shape if length != 1):
            remaining = iter(squeezed.strides)
            strides = tuple(0 if length == 1 else next(remaining) for length in shape)
            return replace(self, shape=shape, strides=strides)
        if squeezed.strides == InMemory.contiguous(self.pointer, self.ctype, squeezed.shape).strides:
            return InMemory.contiguous(self.pointer, self.ctype, shape)
        return None

    def dynamic_slice(
        self, threads: Threads, starts: Sequence[RegisterArray], sizes: tuple[int, ...]
    ) -> InMemory:
        """Returns a view of what `lax.dynamic_slice` would select."""
        registers = [threads.to_slots(start)[0] for start in starts]
        template = "{} + " + self._start_template(range(len(sizes)), sizes)
        pointer = threads.code.define(self.pointer.ctype, template, self.pointer, *registers)
        return replace(self, pointer=pointer, shape=sizes)

    def load(self, threads: Threads) -> RegisterArray:
        """Reads the whole view into registers."""
        return self._read(threads, "0", [], self._entry_offsets(threads, self.shape))

    def gather(
        self, threads: Threads, indices: RegisterArray, dimension_numbers: Any, sizes: tuple[int, ...]
    ) -> RegisterArray:
        """Reads what `lax.gather` would select into registers. Indices out of bounds are clipped."""
        if dimension_numbers.operand_batching_dims:
            raise Unsupported("it has a batched gather")
        slice_axes = dimension_numbers.offset_dims
        offsets = self._entry_offsets(threads, sizes).squeeze(dimension_numbers.collapsed_slice_dims)
        result_ndim = indices.ndim - 1 + offsets.ndim
        batch_axes = [axis for axis in range(result_ndim) if axis not in slice_axes]
        offsets = np.expand_dims(offsets, batch_axes)
        starts = [np.expand_dims(start, slice_axes) for start in np.moveaxis(indices, -1, 0)]
        return self._read(
            threads, self._start_template(dimension_numbers.start_index_map, sizes), starts, offsets
        )

    def store(self, threads: Threads, array: RegisterArray, condition: Register) -> None:
        """Writes an array to the view, in the threads for which `condition` holds."""
        offsets = threads.to_slots(threads.constant(self._entry_offsets(threads, self.shape)))
        slots = zip(threads.has_entry(self.shape), offsets, threads.to_slots(array), strict=True)
        for has_entry, offset, value in slots:
            threads.code.emit("if ({} && {}) {}[{}] = {};", condition, has_entry, self.pointer, offset, value)

    def _squeeze(self) -> InMemory:
        axes = [axis for axis, length in enumerate(self.shape) if length != 1]
        shape = tuple(self.shape[axis] for axis in axes)
        strides = tuple(self.strides[axis] for axis in axes)
        return replace(self, shape=shape, strides=strides)

    def _start_template(self, axes: Sequence[int], sizes: tuple[int, ...]) -> str:
        """Returns an expression for the offset of a slice, with a blank for its start on each of `axes`.

        Starts are clipped, which also keeps idle threads within the array.
        """
        terms = (f"clip({{}}, {self.shape[axis] - sizes[axis]}) * {self.strides[axis]}ll" for axis in axes)
        return " + ".join(terms) or "0"

    def _entry_offsets(self, threads: Threads, sizes: tuple[int, ...]) -> np.ndarray:
        """Returns the offset of each entry of a slice from the slice's start."""
        if math.prod(sizes) > _MAX_ENTRIES_PER_THREAD * threads.count:
            raise Unsupported(f"an array of the shape {sizes} is too large for its registers")
        offsets = np.tensordot(np.array(self.strides, np.int64), np.indices(sizes), 1)
        if offsets.max() >= 2**31:
            raise Unsupported("it reads entries that are too far apart")
        return offsets.astype(np.int32)

    def _read(
        self, threads: Threads, start_template: str, starts: list[RegisterArray], offsets: np.ndarray
    ) -> RegisterArray:
        pointer = threads.from_slots([self.pointer], ())
        template = f"({{}} + {start_template})[{{}}]"
        return threads.map(self.ctype, template, pointer, *starts, threads.constant(offsets))
