"""The arrangements that suit a CPU core, and what they cost."""

import functools
import itertools
from collections.abc import Collection, Iterator

from sweep.planning.step_time import step_nanoseconds
from sweep.planning.work import work_of
from sweep.spec.products import VECTOR, aligned
from sweep.spec.program import LayoutConfig, Program, StepSpec

# With fewer lanes LLVM unrolls the loop over runs, and then often fails to vectorise it.
_LANES, _SERIAL_RUNS = (64, 96, 128), (1, 2, 4, 8, 16, 32)
_LANES_CHUNK, _SERIAL_CHUNK = 8, 128  # rows, at most


class Cpu:
    platform = "cpu"
    tile_bytes = 192 << 20
    eval_bytes, eval_rows = 1 << 20, 1000

    def configs(self, spec: StepSpec, counts: Collection[int]) -> Iterator[LayoutConfig]:
        chunk = _even_chunk(spec.batch_size, _LANES_CHUNK)
        for runs, rows_per_run in itertools.product(_LANES, (False, True)):
            yield LayoutConfig("lanes", runs, chunk, rows_per_run)
        if any(plugin.traits.has_products for plugin in spec.plugins):  # XLA's library must see to those
            yield from (LayoutConfig("matrix", runs) for runs in _SERIAL_RUNS)
        else:
            yield from (_fastest_serial(spec)._replace(runs=runs) for runs in _SERIAL_RUNS)

    def eval_runs(self, runs: int, bytes_per_run: int) -> int:
        return 1

    def compile_seconds(self, program: Program) -> float:
        return 0.4 + 0.18 * program.spec.compile_key.depth

    def step_seconds(self, program: Program) -> float:
        if program.layout == "matrix":
            return 2e-9 * program.runs * step_nanoseconds(program.spec, _fastest_serial(program.spec))
        return 1e-9 * program.runs * step_nanoseconds(program.spec, program.config)

    def row_seconds(self, spec: StepSpec) -> float:
        work = work_of(spec)
        return 1e-9 * (0.011 * work.products + 0.1 * work.units + work.classes + work.activation / 2 + 1)


def serial_configs(spec: StepSpec) -> Iterator[LayoutConfig]:
    """Hidden layers are turned all or none, or from the first narrow one on."""
    depth, rest = spec.compile_key.depth, spec.n_train % spec.batch_size
    narrow = next((layer for layer, width in enumerate(spec.widths[1:]) if width < VECTOR), depth)
    limits = (_SERIAL_CHUNK, 2 * VECTOR) if rest else (_SERIAL_CHUNK,)  # a short batch skips its empty chunks
    for chunk, turned in itertools.product(
        {_even_chunk(spec.batch_size, most) for most in limits}, sorted({0, narrow, depth, depth + 1})
    ):
        if turned <= depth or chunk > 8:
            chunk = aligned(chunk, VECTOR if turned <= depth else 8)
        yield LayoutConfig("serial", 1, chunk, turned=turned)


@functools.lru_cache(4096)
def _fastest_serial(spec: StepSpec) -> LayoutConfig:
    return min(serial_configs(spec), key=lambda each: step_nanoseconds(spec.arranged(each), each))


def _even_chunk(batch_size: int, most: int) -> int:
    return -(-batch_size // -(-batch_size // most))
