"""The layouts that suit a CPU core, and what they cost."""

import functools
import itertools
from collections.abc import Collection, Iterator

from sweep.planning.step_time import step_nanoseconds
from sweep.planning.work import even_chunk, work_of
from sweep.settings.model import OwnModel
from sweep.spec.products import VECTOR, aligned
from sweep.spec.program import LayoutConfig, Program, StepSpec

_LANES = (64, 96, 128)  # with fewer, LLVM unrolls the loop over runs, and then often fails to vectorise it
# Arrays of these many runs spread over all sets of a cache. Those of a power of two evict each other.
_SPREAD_LANES = (80, 112)
_SERIAL_RUNS = (1, 2, 4, 8, 16, 32)
_LANES_CHUNK = 8  # rows, at most
_SERIAL_CHUNK = 128
_CHUNK_BYTES = 1 << 20  # of the values of a user's model for one chunk, in all the runs that share a core
_LEAST_CHUNK = 4
_MOST_PLAIN_LAYERS = 5
_SERIAL_COPIES = 2  # of those values: products need their transposes too
_REPEATED_LAYER = 0.1  # the share of a layer's compile time that each further use of its shape takes
_VMAP_SLOWDOWN = 2  # against the serial layout


class Cpu:
    """Implements `CostModel`."""

    platform = "cpu"
    tile_bytes = 192 << 20
    eval_bytes = 1 << 20
    eval_rows = 1000

    def configs(self, spec: StepSpec, counts: Collection[int]) -> Iterator[LayoutConfig]:
        chunk = _cached_chunk(spec, _LANES_CHUNK, runs=_LANES[0])
        for runs, rows_per_run in itertools.product(_lane_counts(spec), (False, True)):
            yield LayoutConfig("lanes", runs, chunk, rows_per_run)
        needs_library = any(plugin.traits.has_products for plugin in spec.plugins)
        for runs in _SERIAL_RUNS:
            yield LayoutConfig("vmap", runs) if needs_library else _fastest_serial(spec)._replace(runs=runs)

    def eval_runs(self, runs: int, bytes_per_run: int) -> int:
        return 1

    def compile_seconds(self, program: Program) -> float:
        model = program.spec.model
        depth: float = model.depth
        if isinstance(model, OwnModel):
            n_repeated = len(model.layers) - len({(layer.fan_in, layer.fan_out) for layer in model.layers})
            depth -= (1 - _REPEATED_LAYER) * max(0, n_repeated - 2)
        return 0.4 + 0.18 * depth

    def step_seconds(self, program: Program) -> float:
        if program.layout == "vmap":
            nanoseconds = _VMAP_SLOWDOWN * step_nanoseconds(program.spec, _fastest_serial(program.spec))
        else:
            nanoseconds = step_nanoseconds(program.spec, program.config)
        return 1e-9 * program.runs * nanoseconds

    def row_seconds(self, spec: StepSpec) -> float:
        work = work_of(spec)
        return 1e-9 * (0.011 * work.products + 0.1 * work.units + work.classes + work.activation / 2 + 1)


def _lane_counts(spec: StepSpec) -> tuple[int, ...]:
    """Lists the sizes of a tile in lanes. A step with many arrays at hand needs the whole cache."""
    layers = spec.model.layers
    has_objective = any(plugin.role == "objective" for plugin in spec.plugins)
    is_intricate = len(layers) > _MOST_PLAIN_LAYERS or any(layer.repeats > 1 for layer in layers)
    if has_objective or (isinstance(spec.model, OwnModel) and is_intricate):
        return _SPREAD_LANES
    return _LANES


def _cached_chunk(spec: StepSpec, most: int, runs: int) -> int:
    """Returns the rows in a chunk. It has fewer where a user's model makes many numbers for each row."""
    if isinstance(spec.model, OwnModel) and any(layer.repeats > 1 for layer in spec.model.layers):
        row_bytes = 8 * runs * work_of(spec).units  # values and their cotangents
        while most > _LEAST_CHUNK and most * row_bytes > _CHUNK_BYTES:
            most //= 2
    return even_chunk(spec.batch_size, most)


def serial_configs(spec: StepSpec) -> Iterator[LayoutConfig]:
    """Yields the serial layouts worth estimating.

    Hidden layers are transposed all, none, or from the first narrow one on.
    """
    depth = spec.model.depth
    narrow_layers = (index for index, layer in enumerate(spec.model.layers) if layer.fan_out < VECTOR)
    first_transposed = sorted({0, next(narrow_layers, depth), depth, depth + 1})
    chunks = {_cached_chunk(spec, _SERIAL_CHUNK, runs=_SERIAL_COPIES)}
    if spec.n_train % spec.batch_size:  # a short batch skips its empty chunks
        chunks.add(even_chunk(spec.batch_size, 2 * VECTOR))
    for chunk, transposed_from in itertools.product(chunks, first_transposed):
        if transposed_from <= depth:  # some layer has its rows last
            chunk = aligned(chunk, VECTOR)
        elif chunk > VECTOR // 2:
            chunk = aligned(chunk, VECTOR // 2)
        yield LayoutConfig("serial", 1, chunk, transposed_from=transposed_from)


@functools.lru_cache(4096)
def _fastest_serial(spec: StepSpec) -> LayoutConfig:
    return min(serial_configs(spec), key=lambda config: step_nanoseconds(spec.padded_for(config), config))
