"""Arrays in the device's memory, of which a kernel reads only the parts that it needs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from sweep.engine.layouts.kernel.code import Register, Unsupported
from sweep.engine.layouts.kernel.indexing import Windows, row_major_strides
from sweep.engine.layouts.kernel.threads import Threads

if TYPE_CHECKING:
    from sweep.engine.layouts.kernel.threads import RegisterArray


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
        return cls(pointer, ctype, shape, row_major_strides(shape))

    def reshape(self, shape: tuple[int, ...]) -> InMemory | None:
        """Returns a view with another shape, or None if that would need a copy."""
        squeezed = self._squeeze()
        if squeezed.shape == tuple(length for length in shape if length != 1):
            remaining = iter(squeezed.strides)
            strides = tuple(0 if length == 1 else next(remaining) for length in shape)
            return replace(self, shape=shape, strides=strides)
        if squeezed.strides == row_major_strides(squeezed.shape):
            return InMemory.contiguous(self.pointer, self.ctype, shape)
        return None

    def dynamic_slice(
        self, threads: Threads, starts: Sequence[RegisterArray], sizes: tuple[int, ...]
    ) -> InMemory:
        """Returns a view of what `lax.dynamic_slice` would select."""
        registers = [threads.to_slots(start)[0] for start in starts]
        template = "{} + " + Windows.of_slice(self.shape, starts, sizes).position_template(self.strides, "ll")
        pointer = threads.code.define(self.pointer.ctype, template, self.pointer, *registers)
        return replace(self, pointer=pointer, shape=sizes)

    def load(self, threads: Threads) -> RegisterArray:
        """Reads the whole view into registers."""
        return self.gather(threads, self._whole(threads))

    def gather(self, threads: Threads, windows: Windows) -> RegisterArray:
        """Reads windows of the view into registers. Their starts are clipped."""
        pointer = threads.from_slots([self.pointer], ())
        template = f"({{}} + {windows.position_template(self.strides, 'll')})[{{}}]"
        return threads.map(
            self.ctype, template, pointer, *windows.starts.values(), self._offsets(threads, windows)
        )

    def store(self, threads: Threads, array: RegisterArray, condition: Register) -> None:
        """Writes an array to the view, in the threads for which `condition` holds."""
        offsets = threads.to_slots(self._offsets(threads, self._whole(threads)))
        slots = zip(threads.has_entry(self.shape), offsets, threads.to_slots(array), strict=True)
        for has_entry, offset, value in slots:
            threads.code.emit("if ({} && {}) {}[{}] = {};", condition, has_entry, self.pointer, offset, value)

    def _squeeze(self) -> InMemory:
        axes = [axis for axis, length in enumerate(self.shape) if length != 1]
        shape = tuple(self.shape[axis] for axis in axes)
        strides = tuple(self.strides[axis] for axis in axes)
        return replace(self, shape=shape, strides=strides)

    def _whole(self, threads: Threads) -> Windows:
        threads.require_registers(self.shape)
        return Windows(self.shape, {}, {}, dict(enumerate(np.indices(self.shape, sparse=True))))

    def _offsets(self, threads: Threads, windows: Windows) -> RegisterArray:
        """Returns the offset of each entry from its window's start."""
        offsets = windows.offsets(self.strides)
        if offsets.max(initial=0) >= 2**31:
            raise Unsupported("it reads entries that are too far apart")
        return threads.constant(offsets.astype(np.int32))
