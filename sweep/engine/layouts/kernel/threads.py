"""Arrays whose entries are spread over the registers of one run's threads.

A `RegisterArray` is a NumPy array of *handles*. A handle is `register number * thread count + thread`, and
names one thread's copy of one register. So NumPy does all reshaping, transposing and broadcasting, and those
cost nothing in the kernel.

An operation distributes its results over the threads, one *slot* at a time: a slot is a register in which
each thread has at most one entry of the array. An operand comes straight from a register if each thread holds
the very entry that it needs. Otherwise it passes through shared memory.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from sweep.engine.layouts.kernel.code import CodeBuilder, Register, SharedRead, Unsupported
from sweep.spec.threads import QUAD, block_threads, row_threads

if TYPE_CHECKING:
    from jaxtyping import Bool, Int

    RegisterArray = Int[np.ndarray, "..."]

_IDLE = -1  # the entry of a thread that has none in a slot
_WORD_BYTES = 4
_TABLE_WORDS_PER_OPERATION = 32  # so many take as long to compile
_MAX_ENTRIES_PER_THREAD = 4096  # of one array. Far fewer fit into registers
_MAX_SHARED_BYTES = 227 << 10  # of a block, on the cards that have most
_CTYPES = {"float32": "float", "int32": "int", "uint32": "unsigned", "bool": "bool"}
_DTYPES = {ctype: dtype for dtype, ctype in _CTYPES.items()}
# Shared memory and the table of constants hold 32-bit words. These turn a word back into each type.
_FROM_WORD = {"float": "as_float({})", "int": "int({})", "unsigned": "{}", "bool": "bool({})"}


def ctype_of(dtype: Any) -> str:
    """Returns the C++ type for a dtype, or raises `Unsupported`."""
    if dtype.name not in _CTYPES:
        raise Unsupported(f"it has numbers of the type {dtype.name}")
    return _CTYPES[dtype.name]


@functools.lru_cache(1024)
def distribute(shape: tuple[int, ...], n_threads: int) -> Int[np.ndarray, "slot thread"]:
    """Returns which entry of a flattened array each thread holds in each slot.

    A thread keeps to one column, so a layer's weights, biases and units line up. Short rows lie side by side.
    """
    size = math.prod(shape)
    if size == 1:  # every thread has a copy of a scalar
        return np.zeros((1, n_threads), np.int64)
    n_columns = next(length for length in reversed(shape) if length != 1)
    threads_per_row = row_threads(n_columns, n_threads)
    rows_per_slot = n_threads // threads_per_row

    rows = np.arange(size).reshape(-1, n_columns)
    padding = [(0, -len(rows) % rows_per_slot), (0, -n_columns % threads_per_row)]
    rows = np.pad(rows, padding, constant_values=_IDLE)
    pieces = rows.reshape(rows_per_slot, -1, threads_per_row)
    slots = pieces.swapaxes(0, 1).reshape(-1, rows_per_slot * threads_per_row)
    return np.pad(slots, [(0, 0), (0, n_threads - slots.shape[1])], constant_values=_IDLE)


def _require_entries(array: RegisterArray) -> None:
    if not array.size:
        raise Unsupported("it has an empty array")


class Threads:
    """The threads of one run, and the code that all of them execute."""

    def __init__(self, count: int) -> None:
        self.count = count
        self.code = CodeBuilder()
        self._thread_index = self.code.symbol("unsigned", "thread", per_thread=True)
        self._shared_memory = self.code.symbol("unsigned*", "shared")
        self._literal_words: dict[int, int] = {}  # the bits of each literal, by its register's number
        self._table_rows: dict[tuple[int, ...], Register] = {}  # by their words, one for each thread
        # A row of shared memory holds every thread's copy of one register.
        self._shared_rows: dict[int, int] = {}  # by the register's number
        self._words_per_row = block_threads(count) + QUAD  # the extra quad spreads a column over the banks

    @property
    def table(self) -> list[int]:
        """The words of the kernel's table, which holds the constants that differ by thread."""
        return [word for row in self._table_rows for word in row]

    @property
    def shared_bytes(self) -> int:
        """The shared memory that a block needs."""
        return _WORD_BYTES * self._words_per_row * len(self._shared_rows)

    def require_registers(self, shape: tuple[int, ...]) -> None:
        """Raises `Unsupported` if the threads cannot hold such an array."""
        if math.prod(shape) > _MAX_ENTRIES_PER_THREAD * self.count:
            raise Unsupported(f"an array of the shape {shape} is too large for its registers")

    def require_code(self, n_arrays: int, shape: tuple[int, ...]) -> None:
        """Raises `Unsupported` if the code has no room for an operation on each slot of so many arrays."""
        self.code.require_room(n_arrays * len(distribute(shape, self.count)))

    def ctype(self, array: RegisterArray) -> str:
        """Returns the C++ type of an array's entries."""
        _require_entries(array)
        return self.code.registers[array.flat[0] // self.count].ctype

    def known_values(self, array: RegisterArray) -> np.ndarray | None:
        """Returns the values of an array of literals, and None for any other array."""
        distinct, index = np.unique(array // self.count, return_inverse=True)
        words = [self._literal_words.get(number) for number in distinct.tolist()]
        if None in words:
            return None
        ctype = self.ctype(array)
        values = np.array(words, np.uint32)[index.ravel()]
        return (values != 0 if ctype == "bool" else values.view(_DTYPES[ctype])).reshape(array.shape)

    def constant(self, values: np.ndarray) -> RegisterArray:
        """Turns a NumPy array into an array of literals."""
        ctype = ctype_of(values.dtype)
        words = values.astype(np.uint32) if ctype == "bool" else values.view(np.uint32)
        distinct, index = np.unique(words, return_inverse=True)
        numbers = np.array([self._literal(ctype, word).number for word in distinct.tolist()], np.int64)
        return np.reshape(numbers[index] * self.count, values.shape)

    def map(self, ctype: str, template: str, *arrays: RegisterArray) -> RegisterArray:
        """Applies a C++ expression to each entry of the arrays, which are broadcast together."""
        shape = np.broadcast_shapes(*(array.shape for array in arrays))
        operands = [self.to_slots(np.broadcast_to(array, shape)) for array in arrays]
        results = [self.code.define(ctype, template, *slot) for slot in zip(*operands, strict=True)]
        return self.from_slots(results, shape)

    def fold(self, ctype: str, initial: str, accumulate: str, *arrays: RegisterArray) -> RegisterArray:
        """Reduces arrays of one shape over their first axis.

        The expression `initial` takes the first entry of each array. `accumulate` takes a later entry of
        each, and then the result so far.
        """
        *_, results = self.partial_folds(ctype, initial, accumulate, *arrays)
        return self.from_slots(results, arrays[0].shape[1:])

    def partial_folds(
        self, ctype: str, initial: str, accumulate: str, *arrays: RegisterArray
    ) -> Iterator[list[Register]]:
        """Does what `fold` does, and yields the slots of the result so far after each term."""
        terms = zip(*map(self.to_slots_batched, arrays), strict=True)
        results = [self.code.define(ctype, initial, *slot) for slot in zip(*next(terms), strict=True)]
        yield results
        for term in terms:
            slots = zip(*term, results, strict=True)
            results = [self.code.define(ctype, accumulate, *slot) for slot in slots]
            for result in results:  # all sums advance together, and share what they read
                self.code.emit_definition(result)
            yield results

    def to_slots(self, array: RegisterArray) -> list[Register]:
        """Returns, for each slot, a register in which every thread has its entry of the array."""
        return self.to_slots_batched(np.asarray(array)[None])[0]

    def from_slots(self, slots: Sequence[Register], shape: tuple[int, ...]) -> RegisterArray:
        """Returns the array that has these registers as its slots."""
        entries = distribute(shape, self.count)
        is_active = entries != _IDLE
        numbers = np.array([register.number for register in slots], np.int64)[:, None]
        per_thread = np.array([register.per_thread for register in slots])[:, None]
        owners = np.where(per_thread, np.arange(self.count), 0)  # thread 0 stands for copies that are equal
        handles = numbers * self.count + owners
        array = np.empty(math.prod(shape), np.int64)
        array[entries[is_active]] = handles[is_active]
        return array.reshape(shape)

    def has_entry(self, shape: tuple[int, ...]) -> list[Register]:
        """Returns, for each slot, a flag that tells a thread whether it has an entry of such an array."""
        all_threads = np.ones(self.count, bool)
        slots = distribute(shape, self.count)
        return [self._per_thread_constant("bool", entries != _IDLE, all_threads) for entries in slots]

    def synchronize(self, depth: int | None = None) -> None:
        """Emits a barrier, unless nothing has been written to shared memory."""
        if self._shared_rows:
            self.code.emit("SYNCHRONIZE();", depth=depth)

    def to_slots_batched(self, arrays: RegisterArray) -> list[list[Register]]:
        """Does `to_slots` for each array along the first axis, with one barrier for them all."""
        _require_entries(arrays)
        self.require_code(len(arrays), arrays.shape[1:])
        registers = self.code.registers
        entries = distribute(arrays.shape[1:], self.count)
        is_active = entries != _IDLE
        entries = np.where(is_active, entries, entries[:, :1])  # an idle thread imitates the first

        # Where each thread's entry is now. These have the axes array, slot and thread.
        handles = arrays.reshape(len(arrays), -1)[:, entries]
        numbers, owners = np.divmod(handles, self.count)
        is_one_register = (numbers == numbers[..., :1]).all(-1)
        is_in_own_thread = ((owners == np.arange(self.count)) | ~is_active).all(-1)

        n_arrays, n_slots = numbers.shape[:2]
        slots: dict[tuple[int, int], Register] = {}
        to_exchange = []
        for array, slot in itertools.product(range(n_arrays), range(n_slots)):
            register = registers[numbers[array, slot, 0]]
            if is_one_register[array, slot] and (is_in_own_thread[array, slot] or not register.per_thread):
                slots[array, slot] = register
            elif all(number in self._literal_words for number in numbers[array, slot].tolist()):
                words = np.array([self._literal_words[number] for number in numbers[array, slot].tolist()])
                slots[array, slot] = self._per_thread_constant(register.ctype, words, is_active[slot])
            else:
                to_exchange.append((array, slot))

        if to_exchange:
            index = tuple(np.transpose(to_exchange))
            addresses = self._write_shared(numbers[index]) + owners[index]
            read = SharedRead(per_run=any(registers[number].per_run for number in np.unique(numbers[index])))
            ctype = registers[numbers.flat[0]].ctype
            for (array, slot), address in zip(to_exchange, addresses, strict=True):
                slots[array, slot] = self._read_shared(ctype, address, is_active[slot], read)
        return [[slots[array, slot] for slot in range(n_slots)] for array in range(n_arrays)]

    def _write_shared(self, numbers: Int[np.ndarray, "..."]) -> Int[np.ndarray, "..."]:
        """Writes registers to shared memory unless they are there, and returns their rows' addresses."""
        distinct, index = np.unique(numbers, return_inverse=True)
        new = [self.code.registers[number] for number in distinct.tolist() if number not in self._shared_rows]
        for register in new:
            row = len(self._shared_rows)
            self._shared_rows[register.number] = row
            statement = f"shared[{row * self._words_per_row} + thread] = as_word({{}});"
            self.code.emit(statement, register, depth=register.depth)
        self.code.grow(len(new))
        if self.shared_bytes > _MAX_SHARED_BYTES:
            raise Unsupported("it needs more shared memory than a GPU has")
        for depth in {register.depth for register in new}:
            self.synchronize(depth)
        rows = np.array([self._shared_rows[number] for number in distinct.tolist()])
        return rows[index].reshape(numbers.shape) * self._words_per_row

    def _read_shared(
        self,
        ctype: str,
        address: Int[np.ndarray, "thread"],
        is_active: Bool[np.ndarray, "thread"],
        read: SharedRead,
    ) -> Register:
        """Reads one word of shared memory in each thread.

        If all threads want the same word of a quad, they read the whole quad: its other words are often next.
        """
        quad, component = np.divmod(address, QUAD)
        if (component == component[0]).all():
            index = self._per_thread_constant("int", quad, is_active)
            words = self.code.define("uint4", "((uint4*){})[{}]", self._shared_memory, index, read=read)
            return self.code.define(ctype, _FROM_WORD[ctype].format("{}." + "xyzw"[component[0]]), words)
        index = self._per_thread_constant("int", address, is_active)
        template = _FROM_WORD[ctype].format("{}[{}]")
        return self.code.define(ctype, template, self._shared_memory, index, read=read)

    def _per_thread_constant(
        self, ctype: str, words: Int[np.ndarray, "thread"], is_active: Bool[np.ndarray, "thread"]
    ) -> Register:
        """Returns a register in which each active thread has its own one of these words.

        Constants that differ only by an offset share a row of the table.
        """
        words = words.astype(np.int64)
        offset = int(words[is_active].min())
        row = tuple(np.where(is_active, words - offset, 0).tolist())
        if not any(row):
            return self._literal(ctype, offset)
        if row not in self._table_rows:
            self.code.grow(self.count // _TABLE_WORDS_PER_OPERATION)
            lookup = f"table[{len(self._table_rows) * self.count} + {{}}]"
            self._table_rows[row] = self.code.define("unsigned", lookup, self._thread_index)
        from_table = self._table_rows[row]
        if ctype == "int" and words.max() < 2**31:  # a signed sum cannot wrap, so it folds into an address
            expression = f"int({from_table.name}) + {offset}"
        else:
            expression = _FROM_WORD[ctype].format(f"{from_table.name} + {offset}u")
        self.code.emit_definition(from_table)
        return self.code.symbol(ctype, f"({expression})", per_thread=True)

    def _literal(self, ctype: str, word: int) -> Register:
        register = self.code.symbol(ctype, _FROM_WORD[ctype].format(f"{word}u"))
        self._literal_words[register.number] = word
        return register
