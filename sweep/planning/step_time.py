"""What one run's step takes on a CPU core: a sum of terms, each a count times a constant.

`python -m benchmarks.costs` fits the constants to the steps of random networks. These are from a Zen 5 core,
where nine estimates in ten are between 0.55 and 1.3 times the truth.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Iterable

from sweep._util.integers import ceil_div
from sweep.planning.work import step_bytes, weight_shapes, work_of
from sweep.settings.model import Dense
from sweep.spec.products import VECTOR, Effort, cheapest_way, moves, passes, product
from sweep.spec.program import LayoutConfig, LayoutName, StepSpec

NANOSECONDS: dict[LayoutName, dict[str, float]] = {
    "lanes": {
        "accumulating": 0.0049,
        "activation": 1.2,
        "bare units": 0.57,
        "chunk": 8.9,
        "classes": 0.25,
        "gathered": 0.33,
        "later products": 0.019,
        "leftover update": 0.0,
        "long backward sums": 0.019,
        "long sums": 0.061,
        "own rows": 0.041,
        "params": 0.0,
        "products": 0.027,
        "shuffled": 0.39,
        "spilled params": 0.039,
        "spilled products": 0.027,
        "units": 0.026,
        "update": 0.99,
    },
    "serial": {
        "accumulating": 0.16,
        "classes": 0.99,
        "gathered": 0.73,
        "layers": 6.6,
        "leftover update": 26.0,
        "moves": 0.15,
        "operations": 0.14,
        "params": 0.021,
        "ragged activation": 48.0,
        "ragged params": 0.1,
        "ragged rows": 0.0,
        "short activation": 40.0,
        "short rows": 8.5,
        "spilled params": 0.034,
        "spilled products": 0.0038,
        "targets": 0.27,
        "tiny activation": 2.3,
        "tiny rows": 0.13,
        "transposed classes": 0.46,
        "transposed moves": 0.019,
        "transposed operations": 0.19,
        "transposed targets": 0.74,
        "update": 1.1,
        "whole activation": 18.0,
        "whole rows": 2.1,
    },
}

_LONGEST_UNROLLED = 28  # of the sums that the compiler unrolls
# A layer with more repeats is taken for a convolution. Its patches are made one number at a time, unless
# their last axis fills a vector.
_MOST_TOKENS = 8
_PASSES_OVER_PATCHES = 8
_CACHE_BYTES = 1 << 20


@functools.lru_cache(4096)
def step_nanoseconds(spec: StepSpec, config: LayoutConfig) -> float:
    """Estimates one run's step. `spec` must be padded for `config`."""
    constants = NANOSECONDS[config.layout]
    return sum(constants[name] * count for name, count in terms(spec, config).items())


def terms(spec: StepSpec, config: LayoutConfig) -> dict[str, float]:
    """Counts each kind of work in one run's step."""
    work = work_of(spec)
    chunk = config.chunk
    is_lanes = config.layout == "lanes"
    runs_in_cache = config.runs if is_lanes else 1
    spill = _spill(runs_in_cache * step_bytes(spec, chunk))

    per_chunk = _lanes_terms(spec, config) if is_lanes else _serial_terms(spec, config)
    per_chunk["accumulating"] = work.params if chunk < spec.batch_size else 0
    per_chunk["spilled products"] = spill * chunk * work.products
    past_last_vector = sum(math.prod(shape) % VECTOR for shape in weight_shapes(spec))
    per_step = {
        "leftover update": past_last_vector * work.update / work.params,
        "update": work.update,
        "params": work.params,
        "spilled params": spill * work.params,
    }
    n_chunks = _mean_chunks(spec, chunk)
    return {name: n_chunks * count for name, count in per_chunk.items()} | per_step


def _mean_chunks(spec: StepSpec, chunk: int) -> float:
    """Returns the mean number of chunks in a batch. A short batch skips its empty ones."""
    n_whole_batches, rest = divmod(spec.n_train, spec.batch_size)
    per_epoch = n_whole_batches * ceil_div(spec.batch_size, chunk) + ceil_div(rest, chunk)
    return per_epoch / spec.steps_per_epoch(spec.n_train)


def _lanes_terms(spec: StepSpec, config: LayoutConfig) -> dict[str, float]:
    """Counts the work on one chunk of rows."""
    work = work_of(spec)
    layers = spec.model.layers
    is_gathered = not config.rows_per_run and not spec.compile_key.is_table
    own_rows_spill = _spill(config.runs * 4 * spec.n_train * work.columns) if config.rows_per_run else 0

    def n_products(some_layers: Iterable[Dense]) -> int:
        return sum(layer.products for layer in some_layers)

    hidden_costs = zip(layers[:-1], work.per_unit, strict=False)
    per_row = {
        "products": work.products,
        "later products": n_products(layers[1:]),
        "long sums": n_products(layer for layer in layers if layer.fan_in > _LONGEST_UNROLLED),
        "long backward sums": n_products(layer for layer in layers[1:] if layer.fan_out > _LONGEST_UNROLLED),
        "units": work.units,
        "classes": work.classes,
        "activation": work.activation,
        "own rows": work.columns * own_rows_spill,
        "bare units": sum(layer.units for layer, cost in hidden_costs if cost == 0),
        "gathered": work.columns if is_gathered else 0,
        "shuffled": work.columns if spec.compile_key.is_shuffled else 0,
    }
    counts = {name: config.chunk * count for name, count in per_row.items()}
    return counts | {"chunk": 1 / config.runs}


def _serial_terms(spec: StepSpec, config: LayoutConfig) -> dict[str, float]:
    """Counts the work on one chunk of rows."""
    work = work_of(spec)
    model = spec.model
    rows = config.chunk
    counts = defaultdict[str, float](float, layers=len(model.layers), gathered=rows * passes(model.n_inputs))
    for index, layer in enumerate(model.layers):
        fan_in, fan_out = layer.fan_in, layer.fan_out
        layer_rows = rows * layer.repeats
        is_transposed = index >= config.transposed_from
        prefix = "transposed " if is_transposed else ""
        for effort in _layer_efforts(index, layer, config):
            counts[f"{prefix}operations"] += effort.operations
            counts[f"{prefix}moves"] += effort.moves
        weights_last_axis = fan_in if is_transposed else fan_out
        if weights_last_axis % (VECTOR // 2) and min(fan_in, fan_out) > 1:
            counts["ragged params"] += fan_in * fan_out

        outer, inner = (fan_out, layer_rows) if is_transposed else (layer_rows, fan_out)
        if inner == 1:
            outer, inner = 1, outer
        if layer.repeats > _MOST_TOKENS and (rows if is_transposed else fan_out) < VECTOR:
            counts["tiny rows"] += _PASSES_OVER_PATCHES * layer_rows * (fan_in + fan_out)
        length = _length_class(inner)
        n_operations = outer * (inner if length == "tiny" else passes(inner))
        counts[f"{length} rows"] += n_operations
        counts[f"{length} activation"] += n_operations * work.per_unit[index]
    # `prefix` is now that of the output layer.
    return counts | {f"{prefix}classes": rows * work.classes, f"{prefix}targets": rows * model.n_outputs}


def _layer_efforts(index: int, layer: Dense, config: LayoutConfig) -> list[Effort]:
    """Estimates a layer's product, and those for the gradients of its weights and its inputs."""
    fan_in, fan_out = layer.fan_in, layer.fan_out
    rows = config.chunk * layer.repeats
    is_transposed = index >= config.transposed_from
    is_first_transposed = index == config.transposed_from
    m, n = (fan_out, rows) if is_transposed else (rows, fan_out)

    moved = 0
    if is_first_transposed:  # its inputs are transposed, and their gradient is transposed back
        moved = (2 if index else 1) * moves(rows, fan_in)
    _, of_left = cheapest_way(m, n, fan_in, "plain", "either" if is_first_transposed else "transposed")
    _, of_right = cheapest_way(fan_in, m, n, "transposed", "plain")
    forward = product(m, fan_in, n, moved)
    if index == 0:  # the rows need no gradient
        return [forward, of_left if is_transposed else of_right]
    return [forward, of_left, of_right]


def _length_class(length: int) -> str:
    """Names a last axis by how it fills vectors. LLVM unrolls the loops over a tiny or a short one."""
    if length < VECTOR:
        return "tiny"
    if length == VECTOR:
        return "short"
    return "ragged" if length % VECTOR else "whole"


def _spill(size: int) -> float:
    """Measures how far so many bytes are past a core's cache, in doublings."""
    return math.log2(1 + size / _CACHE_BYTES)
