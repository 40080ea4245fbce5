"""Arrays that are spread over the threads of one run.

An array is a NumPy array of *elements*: numbers that each name one thread's copy of one register. So NumPy
does all reshaping, transposing and broadcasting, and those cost nothing in the kernel.

An operation deals its results out to the threads, a *slot* of one result per thread at a time. An operand
comes straight from a register if each thread holds the very element that it needs. Otherwise it passes
through shared memory.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from sweep.engine.kernel.code import Code, Read, Register, Unsupported
from sweep.planning.kernels import QUAD, block_threads, row_threads

if TYPE_CHECKING:
    from jaxtyping import Bool, Int

    Elements = Int[np.ndarray, "..."]

_IDLE = -1  # the index of a thread that has no result in a slot
_CTYPES = {"float32": "float", "int32": "int", "uint32": "unsigned", "bool": "bool"}
_FROM_WORD = {"float": "as_float({})", "int": "int({})", "unsigned": "{}", "bool": "bool({})"}


def ctype_of(dtype: Any) -> str:
    if dtype.name not in _CTYPES:
        raise Unsupported(f"it has numbers of the type {dtype.name}")
    return _CTYPES[dtype.name]


@functools.lru_cache(1024)
def deal(shape: tuple[int, ...], threads: int) -> Int[np.ndarray, "slot thread"]:
    """Which entry of a flattened array each thread holds in each slot.

    A thread keeps to one column, so a layer's weights, biases and units line up. Short rows lie side by side.
    """
    size = math.prod(shape)
    if size == 1:  # every thread has a scalar
        return np.zeros((1, threads), np.int64)
    columns = next(length for length in reversed(shape) if length != 1)
    width = row_threads(columns, threads)
    side_by_side = threads // width
    rows = np.arange(size).reshape(-1, columns)
    padding = [(0, -len(rows) % side_by_side), (0, -columns % width)]
    rows = np.pad(rows, padding, constant_values=_IDLE)
    slots = rows.reshape(side_by_side, -1, width).swapaxes(0, 1).reshape(-1, side_by_side * width)
    return np.pad(slots, [(0, 0), (0, threads - slots.shape[1])], constant_values=_IDLE)


class Threads:
    """The threads of one run, and the code that each of them executes."""

    def __init__(self, count: int) -> None:
        self.count, self.code = count, Code()
        self._thread = self.code.named("unsigned", "thread", per_thread=True)
        self._shared = self.code.named("unsigned*", "shared")
        self._words: dict[int, int] = {}  # the bits of each literal, by its register's number
        self._tables: dict[tuple[int, ...], Register] = {}  # constants that differ by thread
        self._shared_rows: dict[int, int] = {}  # a row of shared memory has all copies of one register
        self._row_words = block_threads(count) + QUAD  # so that a column is spread over the memory's banks

    @property
    def table(self) -> list[int]:
        return [word for words in self._tables for word in words]

    @property
    def shared_bytes(self) -> int:
        return 4 * self._row_words * len(self._shared_rows)

    def constant(self, values: np.ndarray) -> Elements:
        ctype = ctype_of(values.dtype)
        words = values.astype(np.uint32) if ctype == "bool" else values.view(np.uint32)
        distinct, index = np.unique(words, return_inverse=True)
        numbers = np.array([self._literal(ctype, word).number for word in distinct.tolist()], np.int64)
        return np.reshape(numbers[index] * self.count, values.shape)

    def map(self, ctype: str, template: str, *arrays: Elements) -> Elements:
        """Applies a C++ expression to each entry of the arrays, which are broadcast together."""
        shape = np.broadcast_shapes(*(array.shape for array in arrays))
        operands = [self.registers(np.broadcast_to(array, shape)) for array in arrays]
        results = [self.code.define(ctype, template, *slot) for slot in zip(*operands, strict=True)]
        return self.elements(results, shape)

    def fold(self, ctype: str, first: str, later: str, *arrays: Elements) -> Elements:
        """Reduces arrays of one shape over their first axis. `later` takes the result so far last."""
        terms = zip(*map(self._stacked_registers, arrays), strict=True)
        results = [self.code.define(ctype, first, *slot) for slot in zip(*next(terms), strict=True)]
        for term in terms:
            results = [self.code.define(ctype, later, *slot) for slot in zip(*term, results, strict=True)]
            for result in results:  # all sums advance together, and share what they read
                self.code.write(result)
        return self.elements(results, arrays[0].shape[1:])

    def registers(self, array: Elements) -> list[Register]:
        """For each slot, a register in which every thread has its entry of the array."""
        return self._stacked_registers(np.asarray(array)[None])[0]

    def elements(self, registers: Sequence[Register], shape: tuple[int, ...]) -> Elements:
        """The array that has these registers as its slots."""
        dealt = deal(shape, self.count)
        numbers = np.array([register.number for register in registers], np.int64)[:, None]
        per_thread = np.array([register.per_thread for register in registers])[:, None]
        held = numbers * self.count + per_thread * np.arange(self.count)
        array = np.empty(math.prod(shape), np.int64)
        array[dealt[dealt != _IDLE]] = held[dealt != _IDLE]
        return array.reshape(shape)

    def has_entry(self, shape: tuple[int, ...]) -> list[Register]:
        """For each slot, whether the thread has an entry of an array of this shape."""
        every = np.ones(self.count, bool)
        return [self._by_thread("bool", slot != _IDLE, every) for slot in deal(shape, self.count)]

    def synchronize(self, depth: int | None = None) -> None:
        if self._shared_rows:
            self.code.statement("SYNCHRONIZE();", depth=depth)

    def _stacked_registers(self, arrays: Elements) -> list[list[Register]]:
        """`registers` of each array along the first axis, after one barrier for them all."""
        if not arrays.size:
            raise Unsupported("it has an empty array")
        dealt, registers = deal(arrays.shape[1:], self.count), self.code.registers
        is_busy = dealt != _IDLE
        dealt = np.where(is_busy, dealt, dealt[:, :1])
        numbers, holders = np.divmod(arrays.reshape(len(arrays), -1)[:, dealt], self.count)
        is_one_register = (numbers == numbers[..., :1]).all(-1)
        is_own = ((holders == np.arange(self.count)) | ~is_busy).all(-1)

        found: dict[tuple[int, ...], Register] = {}
        elsewhere = []
        for place in itertools.product(*map(range, numbers.shape[:2])):
            register = registers[numbers[place][0]]
            if is_one_register[place] and (is_own[place] or not register.per_thread):
                found[place] = register
            elif all(number in self._words for number in numbers[place].tolist()):
                words = np.array([self._words[number] for number in numbers[place].tolist()])
                found[place] = self._by_thread(register.ctype, words, is_busy[place[1]])
            else:
                elsewhere.append(place)

        if elsewhere:
            index = tuple(np.transpose(elsewhere))
            addresses = self._share(numbers[index]) + holders[index]
            read = Read(any(registers[number].per_run for number in np.unique(numbers[index])))
            ctype = registers[numbers.flat[0]].ctype
            for place, address in zip(elsewhere, addresses, strict=True):
                found[place] = self._read_shared(ctype, address, is_busy[place[1]], read)
        return [[found[array, slot] for slot in range(len(dealt))] for array in range(len(arrays))]

    def _share(self, numbers: Int[np.ndarray, "..."]) -> Int[np.ndarray, "..."]:
        """Writes these registers to shared memory unless they are there, and gives their rows' addresses."""
        distinct, index = np.unique(numbers, return_inverse=True)
        new = [self.code.registers[number] for number in distinct.tolist() if number not in self._shared_rows]
        for register in new:
            row = self._shared_rows[register.number] = len(self._shared_rows)
            statement = f"shared[{row * self._row_words} + thread] = as_word({{}});"
            self.code.statement(statement, register, depth=register.depth)
        for depth in {register.depth for register in new}:
            self.synchronize(depth)
        rows = np.array([self._shared_rows[number] for number in distinct.tolist()])
        return rows[index].reshape(numbers.shape) * self._row_words

    def _read_shared(
        self, ctype: str, address: Int[np.ndarray, "thread"], is_busy: Bool[np.ndarray, "thread"], read: Read
    ) -> Register:
        """Four words at once where all threads want the same one of the four: the others are often next."""
        quad, within = np.divmod(address, QUAD)
        if (within == within[0]).all():
            index = self._by_thread("int", quad, is_busy)
            words = self.code.define("uint4", "((uint4*){})[{}]", self._shared, index, read=read)
            return self.code.define(ctype, _FROM_WORD[ctype].format("{}." + "xyzw"[within[0]]), words)
        index = self._by_thread("int", address, is_busy)
        return self.code.define(ctype, _FROM_WORD[ctype].format("{}[{}]"), self._shared, index, read=read)

    def _by_thread(
        self, ctype: str, words: Int[np.ndarray, "thread"], is_busy: Bool[np.ndarray, "thread"]
    ) -> Register:
        """A constant that differs by thread. Those that differ only by an offset share a row of the table."""
        words = words.astype(np.int64)
        least = int(words[is_busy].min())
        pattern = tuple(np.where(is_busy, words - least, 0).tolist())
        if not any(pattern):
            return self._literal(ctype, least)
        if pattern not in self._tables:
            entry = f"table[{len(self._tables) * self.count} + {{}}]"
            self._tables[pattern] = self.code.define("unsigned", entry, self._thread)
        if ctype == "int" and words.max() < 2**31:  # a signed sum cannot wrap, so it folds into an address
            name = f"(int({self._tables[pattern].name}) + {least})"
        else:
            name = "(" + _FROM_WORD[ctype].format(f"{self._tables[pattern].name} + {least}u") + ")"
        self.code.write(self._tables[pattern])
        return self.code.named(ctype, name, per_thread=True)

    def _literal(self, ctype: str, word: int) -> Register:
        register = self.code.named(ctype, _FROM_WORD[ctype].format(f"{word}u"))
        self._words[register.number] = word
        return register
