"""The arrangements that suit a GPU or a TPU, and what their steps cost.

The GPU's constants are fits to the benchmark workloads on an H100. The TPU's are not measured:
they follow from its design.
"""

import itertools
import math
from collections.abc import Collection, Iterator

from sweep.planning.kernels import WARP, footprint, kernel_shapes
from sweep.planning.work import work_of
from sweep.spec.hardware import Hardware
from sweep.spec.program import Arrangement, Program, Recipe

_NANOSECOND = 1e-9


class Accelerator:
    """A step costs some kernel launches whatever the tile's size, so tiles are as large as they can be."""

    eval_rows = 4096
    _MAX_RUNS, _GRAIN = 1 << 17, 32  # a warp
    _UNROLLS: tuple[int, ...] = (1, 8)

    def __init__(self, hardware: Hardware) -> None:
        self.platform, self.tile_bytes = hardware.platform, min(hardware.memory // 4, 8 << 30)
        self.eval_bytes, self._devices = min(hardware.memory // 16, 256 << 20), hardware.workers

    def arrangements(self, recipe: Recipe, counts: Collection[int]) -> Iterator[Arrangement]:
        pieces = [each << k for each in (1, self._devices) for k in range(24)]
        wanted = (min(counts), *(-(-max(counts) // each) for each in pieces))
        sizes = {-(-count // self._GRAIN) * self._GRAIN for count in wanted}
        for runs in sorted(size for size in sizes | {1, 4} if size <= self._MAX_RUNS):
            yield from self.layouts(recipe, runs)

    def layouts(self, recipe: Recipe, runs: int) -> Iterator[Arrangement]:
        """The arrangements of a tile of so many runs."""
        yield from (Arrangement("lanes", runs, unroll=unroll) for unroll in self._UNROLLS)
        yield Arrangement("matrix", runs)

    def eval_runs(self, runs: int, bytes_per_run: int) -> int:
        pieces = -(-runs * bytes_per_run // self.eval_bytes)
        return -(-runs // pieces)

    def compile_seconds(self, program: Program) -> float:
        step = 0.15 + 0.2 * program.recipe.family.depth + min(10, work_of(program.recipe).products / 250)
        return 1.2 + step * program.arrangement.unroll

    def step_seconds(self, program: Program) -> float:
        work, family, batch = work_of(program.recipe), program.recipe.family, program.recipe.batch_size
        if program.layout == "matrix":
            run = 0.016 * work.params + 0.02 * batch * work.units + 2 * work.matrices
        else:
            run = 0.007 * work.params + 0.005 * batch * work.products
        launches = (7500 if program.arrangement.unroll == 1 else 1000) + 6500 * max(1, family.depth)
        return _NANOSECOND * math.hypot(launches, program.runs * run)

    def row_seconds(self, recipe: Recipe) -> float:
        return _NANOSECOND * (0.09 + 1.2e-4 * work_of(recipe).products)


class Gpu(Accelerator):
    """It has the kernel layout too, whose step costs no launch."""

    _PER_SHARED_READ = 19  # arithmetic instructions that take as long
    _CHUNK_LATENCY, _INSTRUCTION_LATENCY = 85, 0.54  # nanoseconds
    _THROUGHPUT = 14  # a warp's instructions in a nanosecond, on each multiprocessor

    def __init__(self, hardware: Hardware) -> None:
        super().__init__(hardware)
        self._multiprocessors, self._shared_bytes = hardware.multiprocessors, hardware.shared_bytes

    def layouts(self, recipe: Recipe, runs: int) -> Iterator[Arrangement]:
        yield from super().layouts(recipe, runs)
        for threads, chunk in kernel_shapes(recipe, self._shared_bytes):
            yield Arrangement("kernel", runs, chunk, threads=threads)

    def compile_seconds(self, program: Program) -> float:
        if program.layout != "kernel":
            return super().compile_seconds(program)
        needs = footprint(program.recipe, program.arrangement.threads, program.arrangement.chunk)
        return 0.8 + (needs.instructions / 2500) ** 2

    def step_seconds(self, program: Program) -> float:
        if program.layout != "kernel":
            return super().step_seconds(program)
        threads, chunk = program.arrangement.threads, program.arrangement.chunk
        needs = footprint(program.recipe, threads, chunk)
        chunks = -(-program.recipe.batch_size // chunk)
        per_chunk = needs.products + needs.elementwise + self._PER_SHARED_READ * needs.shared_reads
        instructions = chunks * per_chunk + needs.update
        one_warp = self._CHUNK_LATENCY * chunks + self._INSTRUCTION_LATENCY * instructions
        warps = program.runs * threads / WARP
        all_warps = warps * instructions / (self._THROUGHPUT * self._multiprocessors)
        return _NANOSECOND * math.hypot(one_warp, all_warps)


class Tpu(Accelerator):
    """Loops run on the chip, so unrolling gains little. Arrays are held in blocks of 8 by 128 numbers."""

    _GRAIN, _UNROLLS = 128, (1,)

    def step_seconds(self, program: Program) -> float:
        work, recipe, runs = work_of(program.recipe), program.recipe, program.runs
        if program.layout == "matrix":
            blocks = sum(-(-ins // 8) * -(-outs // 128) for ins, outs in itertools.pairwise(recipe.widths))
            run = 30 * blocks * (1 + recipe.batch_size / 128) + 100 * work.matrices
        else:
            run, runs = 0.03 * work.params + 0.004 * recipe.batch_size * work.products, max(runs, self._GRAIN)
        return _NANOSECOND * (2000 * (1 + recipe.family.depth) + runs * run)
