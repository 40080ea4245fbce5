"""Arrays in the device's memory, which a kernel reads only as far as it needs them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from sweep.engine.kernel.code import Register, Unsupported
from sweep.engine.kernel.threads import Threads

if TYPE_CHECKING:
    from sweep.engine.kernel.threads import Elements

_MOST_PER_THREAD = 2048  # entries of one array. Far fewer fit into registers


@dataclass(frozen=True)
class Stored:
    """A strided view of one of the kernel's arguments."""

    pointer: Register
    ctype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @classmethod
    def whole(cls, pointer: Register, ctype: str, shape: tuple[int, ...]) -> Stored:
        return cls(pointer, ctype, shape, tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape))))

    def reshaped(self, shape: tuple[int, ...]) -> Stored | None:
        """None if no view has that shape."""
        lengths, strides = self._long_axes()
        if lengths == [length for length in shape if length != 1]:
            remaining = iter(strides)
            strides = [0 if length == 1 else next(remaining) for length in shape]
            return replace(self, shape=shape, strides=tuple(strides))
        is_contiguous = strides == Stored.whole(self.pointer, self.ctype, self.shape)._long_axes()[1]
        return Stored.whole(self.pointer, self.ctype, shape) if is_contiguous else None

    def sliced(self, threads: Threads, starts: Sequence[Elements], sizes: tuple[int, ...]) -> Stored:
        """As `lax.dynamic_slice`."""
        registers = [threads.registers(start)[0] for start in starts]
        address = self._address(range(len(sizes)), sizes)
        pointer = threads.code.define(self.pointer.ctype, "{} + " + address, self.pointer, *registers)
        return replace(self, pointer=pointer, shape=sizes)

    def loaded(self, threads: Threads) -> Elements:
        return self._read(threads, "0", [], self._offsets(threads, self.shape))

    def gathered(self, threads: Threads, indices: Elements, numbers: Any, sizes: tuple[int, ...]) -> Elements:
        """As `lax.gather` with the dimension `numbers`, and the indices clipped."""
        if numbers.operand_batching_dims:
            raise Unsupported("it has a batched gather")
        offsets = self._offsets(threads, sizes).squeeze(numbers.collapsed_slice_dims)
        axes = range(indices.ndim - 1 + offsets.ndim)
        offsets = np.expand_dims(offsets, [axis for axis in axes if axis not in numbers.offset_dims])
        starts = [np.expand_dims(start, numbers.offset_dims) for start in np.moveaxis(indices, -1, 0)]
        return self._read(threads, self._address(numbers.start_index_map, sizes), starts, offsets)

    def store(self, threads: Threads, array: Elements, condition: Register) -> None:
        offsets = threads.registers(threads.constant(self._offsets(threads, self.shape)))
        for slot in zip(threads.has_entry(self.shape), offsets, threads.registers(array), strict=True):
            threads.code.statement("if ({0} && {2}) {1}[{3}] = {4};", condition, self.pointer, *slot)

    def _long_axes(self) -> tuple[list[int], list[int]]:
        axes = [axis for axis, length in enumerate(self.shape) if length != 1]
        return [self.shape[axis] for axis in axes], [self.strides[axis] for axis in axes]

    def _address(self, axes: Sequence[int], sizes: tuple[int, ...]) -> str:
        """A template that takes a start on each axis. Clipping keeps idle threads within the array too."""
        terms = (f"clip({{}}, {self.shape[axis] - sizes[axis]}) * {self.strides[axis]}ll" for axis in axes)
        return " + ".join(terms) or "0"

    def _offsets(self, threads: Threads, sizes: tuple[int, ...]) -> np.ndarray:
        if math.prod(sizes) > _MOST_PER_THREAD * threads.count:
            raise Unsupported(f"an array of the shape {sizes} is too large for its registers")
        offsets = np.tensordot(np.array(self.strides, np.int64), np.indices(sizes), 1)
        if offsets.max() >= 2**31:
            raise Unsupported("it reads entries that are too far apart")
        return offsets.astype(np.int32)

    def _read(self, threads: Threads, address: str, starts: list[Elements], offsets: np.ndarray) -> Elements:
        pointer = threads.elements([self.pointer], ())
        return threads.map(
            self.ctype, f"({{}} + {address})[{{}}]", pointer, *starts, threads.constant(offsets)
        )
