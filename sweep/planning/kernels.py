"""What each thread of a GPU kernel has to hold and do, and so which kernels fit on a card."""

import functools
import math
from typing import NamedTuple

from sweep._util.integers import ceil_div
from sweep.planning.work import even_chunk, weight_shapes, work_of
from sweep.spec.program import StepSpec
from sweep.spec.threads import QUAD, block_threads, row_threads

_THREADS = (1, 4, 8, 16, 32, 64, 128, 256, 512)  # for a run
_MOST_REGISTERS = 255  # of a thread
_BLOCK_REGISTERS = 1 << 16
_SPILLED_REGISTERS = 20  # so few cost little
_MOST_INSTRUCTIONS = 6000  # in the code of a step. Compiling takes seconds from there on
_SHARED_MARGIN = 1.4  # for what the estimate of shared memory leaves out
_PER_ACTIVATION = 120  # instructions for each nanosecond that a CPU needs
_PER_UPDATE = 65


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
    """Estimates one thread's share, when `threads` train a run on chunks of so many rows."""

    def slots(rows: int, columns: int) -> int:
        """Counts the entries that a thread holds of such an array."""
        if columns == 1 and rows > 1:
            return slots(1, rows)
        width = row_threads(columns, threads)
        return ceil_div(rows, threads // width) * ceil_div(columns, width)

    work = work_of(spec)
    layers = spec.model.layers
    inputs = slots(chunk, spec.model.n_inputs)
    units = [slots(chunk * layer.repeats, layer.fan_out) for layer in layers]
    weights = sum(slots(math.prod(shape[:-1]), math.prod(shape[-1:])) for shape in weight_shapes(spec))
    values = inputs + sum(units)

    forward = sum(slots(chunk * layer.repeats, layer.fan_out) * layer.fan_in for layer in layers)
    backward = sum(slots(chunk * layer.repeats, layer.fan_in) * layer.fan_out for layer in layers[1:])
    gradients = sum(
        (slots(layer.fan_in, layer.fan_out) + slots(1, layer.fan_out)) * layer.repeats for layer in layers
    )
    products = forward + backward + gradients * chunk
    activations = sum(
        count * (2 + _PER_ACTIVATION * cost) for count, cost in zip(units, work.per_unit, strict=True)
    )
    loss = units[-1] * (25 if work.classes else 5) + 3 * work.classes * slots(chunk, 1)
    own_reads = sum(2 * layer.fan_in + layer.fan_out + chunk for layer in layers)

    is_shared = threads > 1
    accumulators = weights if chunk < spec.batch_size else 0
    per_weight = _PER_UPDATE * work.update / work.params
    n_moments = 2 if per_weight > 8 else int("momentum" in spec.features)
    return Footprint(
        products=products,
        elementwise=int(activations + loss + 3 * inputs + accumulators + 30),
        shared_reads=products // QUAD + own_reads // QUAD if is_shared else 0,
        update=int(per_weight * weights) + 40,
        registers=(2 + n_moments) * weights + accumulators + 2 * values + 30,
        shared_words=2 * values + weights if is_shared else 0,
    )


@functools.lru_cache(4096)
def kernel_shapes(spec: StepSpec, shared_bytes: int) -> list[tuple[int, int]]:
    """Pairs each count of threads that can hold a run with the largest chunk of rows that fits."""
    chunks = sorted({even_chunk(spec.batch_size, 1 << power) for power in range(9)}, reverse=True)
    shapes = []
    for threads in _THREADS:
        for chunk in chunks:
            if _fits(footprint(spec, threads, chunk), threads, shared_bytes):
                shapes.append((threads, chunk))
                break
    return shapes


def _fits(needs: Footprint, threads: int, shared_bytes: int) -> bool:
    return (
        needs.registers <= min(_MOST_REGISTERS, _BLOCK_REGISTERS // threads) + _SPILLED_REGISTERS
        and needs.instructions <= _MOST_INSTRUCTIONS
        and _SHARED_MARGIN * 4 * needs.shared_words * block_threads(threads) <= shared_bytes
    )
