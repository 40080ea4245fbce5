"""The shape of a GPU kernel: how threads share a run, and what each of them has to hold and do."""

import functools
import itertools
from collections.abc import Iterator
from typing import NamedTuple

from sweep.planning.work import work_of
from sweep.spec.program import StepSpec

WARP = 32
QUAD = 4  # words that one instruction reads from shared memory

_THREADS = (1, 4, 8, 16, 32, 64, 128, 256, 512)  # for a run
_MOST_REGISTERS, _BLOCK_REGISTERS = 255, 1 << 16
_MOST_INSTRUCTIONS = 6000  # in the code of a step. Compiling takes seconds from there on
_SHARED_MARGIN = 1.4  # for what the estimate of shared memory leaves out
_PER_ACTIVATION, _PER_UPDATE = 120, 65  # instructions for each nanosecond that a CPU needs


def block_threads(run_threads: int) -> int:
    """A run that fills more than a warp has a block to itself."""
    return max(run_threads, WARP)


def row_threads(columns: int, run_threads: int) -> int:
    """How many threads share a row of an array. Whole quads keep the next row aligned."""
    return min(run_threads, columns if columns <= 2 else -(-columns // QUAD) * QUAD)


class Footprint(NamedTuple):
    """Estimates for one thread. The first three are for one chunk of a batch."""

    products: int
    elementwise: int  # instructions
    shared_reads: int
    update: int  # instructions
    registers: int
    shared_words: int

    @property
    def instructions(self) -> int:
        return self.products + self.elementwise + self.shared_reads + self.update


@functools.lru_cache(1 << 14)
def footprint(spec: StepSpec, threads: int, chunk: int) -> Footprint:
    def slots(rows: int, columns: int) -> int:
        """The entries that a thread holds of such an array."""
        if columns == 1 and rows > 1:
            return slots(1, rows)
        width = row_threads(columns, threads)
        return -(-rows // (threads // width)) * -(-columns // width)

    work, layers = work_of(spec), list(itertools.pairwise(spec.widths))
    units = [slots(chunk, width) for width in spec.widths]
    weights = sum(slots(*layer) + slots(1, layer[1]) for layer in layers)
    forward = sum(slots(chunk, outs) * ins for ins, outs in layers)
    backward = sum(slots(chunk, ins) * outs for ins, outs in layers[1:])
    gradients = sum((slots(*layer) + slots(1, layer[1])) * chunk for layer in layers)
    products = forward + backward + gradients
    activations = sum(
        count * (2 + _PER_ACTIVATION * cost) for count, cost in zip(units[1:], work.per_unit, strict=True)
    )
    loss = units[-1] * (25 if work.classes else 5) + 3 * work.classes * slots(chunk, 1)
    own_reads = sum(2 * ins + outs for ins, outs in layers) + chunk * len(layers)
    is_shared, is_chunked = threads > 1, chunk < spec.batch_size
    update = _PER_UPDATE * work.update / work.params
    copies = 2 + is_chunked + (2 if update > 8 else "momentum" in spec.features)
    return Footprint(
        products=products,
        elementwise=int(activations + loss + 3 * units[0] + is_chunked * weights + 30),
        shared_reads=is_shared * (products // QUAD + own_reads // QUAD),
        update=int(update * weights) + 40,
        registers=copies * weights + 2 * sum(units) + 30,
        shared_words=is_shared * (2 * sum(units) + weights),
    )


@functools.lru_cache(4096)
def kernel_shapes(spec: StepSpec, shared_bytes: int) -> list[tuple[int, int]]:
    """The threads for a run and the rows in a chunk, for each count of threads that can hold a run."""
    return [*_shapes(spec, shared_bytes)]


def _shapes(spec: StepSpec, shared_bytes: int) -> Iterator[tuple[int, int]]:
    batch = spec.batch_size
    chunks = sorted({-(-batch // -(-batch // (1 << power))) for power in range(9)}, reverse=True)
    for threads in _THREADS:
        fitting = (chunk for chunk in chunks if _fits(footprint(spec, threads, chunk), threads, shared_bytes))
        yield from ((threads, chunk) for chunk in itertools.islice(fitting, 1))


def _fits(needs: Footprint, threads: int, shared_bytes: int) -> bool:
    return (
        needs.registers <= min(_MOST_REGISTERS, _BLOCK_REGISTERS // threads) + 20
        and needs.instructions <= _MOST_INSTRUCTIONS
        and _SHARED_MARGIN * 4 * needs.shared_words * block_threads(threads) <= shared_bytes
    )
