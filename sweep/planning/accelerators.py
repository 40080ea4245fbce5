"""The layouts that suit a GPU or a TPU, and what their steps cost.

The GPU's constants are fits to the benchmark workloads on an H100. The TPU's are not measured:
they follow from its design.
"""

import math
from collections.abc import Collection, Iterator

from sweep._util.integers import ceil_div
from sweep.planning.kernels import footprint, kernel_shapes
from sweep.planning.work import work_of
from sweep.spec.hardware import Hardware
from sweep.spec.program import LayoutConfig, Program, StepSpec
from sweep.spec.threads import WARP

_NANOSECOND = 1e-9


class Accelerator:
    """Implements `CostModel` for any device that XLA drives.

    A step costs some kernel launches whatever the tile's size, so tiles are as large as they can be.
    """

    eval_rows = 4096
    _MAX_RUNS = 1 << 17
    _GRAIN = WARP  # tiles are multiples of so many runs
    _UNROLLS: tuple[int, ...] = (1, 8)

    def __init__(self, hardware: Hardware) -> None:
        self.platform = hardware.platform
        self.tile_bytes = min(hardware.memory // 4, 8 << 30)
        self.eval_bytes = min(hardware.memory // 16, 256 << 20)
        self._n_devices = hardware.workers

    def configs(self, spec: StepSpec, counts: Collection[int]) -> Iterator[LayoutConfig]:
        # The largest group is cut in two again and again, for one device and for all of them.
        tile_counts = [devices << halvings for devices in (1, self._n_devices) for halvings in range(24)]
        wanted = [min(counts), *(ceil_div(max(counts), n_tiles) for n_tiles in tile_counts)]
        sizes = {ceil_div(runs, self._GRAIN) * self._GRAIN for runs in wanted}
        for runs in sorted(size for size in sizes | {1, 4} if size <= self._MAX_RUNS):
            yield from self.layouts(spec, runs)

    def layouts(self, spec: StepSpec, runs: int) -> Iterator[LayoutConfig]:
        """Yields the layouts that a tile of so many runs can have."""
        yield from (LayoutConfig("lanes", runs, unroll=unroll) for unroll in self._UNROLLS)
        yield LayoutConfig("vmap", runs)

    def eval_runs(self, runs: int, bytes_per_run: int) -> int:
        pieces = -(-runs * bytes_per_run // self.eval_bytes)
        return ceil_div(runs, pieces)

    def compile_seconds(self, program: Program) -> float:
        step = 0.15 + 0.2 * program.spec.model.depth + min(10, work_of(program.spec).products / 250)
        return 1.2 + step * program.config.unroll

    def step_seconds(self, program: Program) -> float:
        work = work_of(program.spec)
        batch_size = program.spec.batch_size
        if program.layout == "vmap":
            per_run = 0.016 * work.params + 0.02 * batch_size * work.units + 2 * work.matrices
        else:
            per_run = 0.007 * work.params + 0.005 * batch_size * work.products
        loop_overhead = 7500 if program.config.unroll == 1 else 1000
        launches = loop_overhead + 6500 * max(1, program.spec.model.depth)
        return _NANOSECOND * math.hypot(launches, program.runs * per_run)

    def row_seconds(self, spec: StepSpec) -> float:
        return _NANOSECOND * (0.09 + 1.2e-4 * work_of(spec).products)


class Gpu(Accelerator):
    """An NVIDIA GPU. It has the kernel layout too, whose step costs no launch."""

    _PER_SHARED_READ = 19  # arithmetic instructions that take as long
    _CHUNK_LATENCY = 85  # nanoseconds
    _INSTRUCTION_LATENCY = 0.54
    _THROUGHPUT = 14  # a warp's instructions in a nanosecond, on each multiprocessor

    def __init__(self, hardware: Hardware) -> None:
        super().__init__(hardware)
        self._multiprocessors = hardware.multiprocessors
        self._shared_bytes = hardware.shared_bytes

    def layouts(self, spec: StepSpec, runs: int) -> Iterator[LayoutConfig]:
        yield from super().layouts(spec, runs)
        for threads, chunk in kernel_shapes(spec, self._shared_bytes):
            yield LayoutConfig("kernel", runs, chunk, threads=threads)

    def compile_seconds(self, program: Program) -> float:
        if program.layout != "kernel":
            return super().compile_seconds(program)
        needs = footprint(program.spec, program.config.threads, program.config.chunk)
        return 0.8 + (needs.instructions / 2500) ** 2

    def step_seconds(self, program: Program) -> float:
        if program.layout != "kernel":
            return super().step_seconds(program)
        threads, chunk = program.config.threads, program.config.chunk
        needs = footprint(program.spec, threads, chunk)
        chunks = ceil_div(program.spec.batch_size, chunk)
        per_chunk = needs.products + needs.elementwise + self._PER_SHARED_READ * needs.shared_reads
        instructions = chunks * per_chunk + needs.update
        one_warp = self._CHUNK_LATENCY * chunks + self._INSTRUCTION_LATENCY * instructions
        warps = program.runs * threads / WARP
        all_warps = warps * instructions / (self._THROUGHPUT * self._multiprocessors)
        return _NANOSECOND * math.hypot(one_warp, all_warps)


class Tpu(Accelerator):
    """A TPU. Its loops run on the chip, so unrolling gains little. It holds arrays in blocks of 8 by 128."""

    _GRAIN = 128
    _UNROLLS = (1,)

    def step_seconds(self, program: Program) -> float:
        spec = program.spec
        work = work_of(spec)
        runs = program.runs
        if program.layout == "vmap":
            blocks = sum(
                ceil_div(layer.fan_in, 8) * ceil_div(layer.fan_out, 128) for layer in spec.model.layers
            )
            per_run = 30 * blocks * (1 + spec.batch_size / 128) + 100 * work.matrices
        else:
            per_run = 0.03 * work.params + 0.004 * spec.batch_size * work.products
            runs = max(runs, self._GRAIN)
        return _NANOSECOND * (2000 * (1 + spec.model.depth) + runs * per_run)
