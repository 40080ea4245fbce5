"""What one run's step takes on a CPU core: a sum of terms, each a count times a constant.

`python -m benchmarks.costs` fits the constants to the steps of random networks. These are from a Zen 5 core,
where nine estimates in ten are between 0.55 and 1.3 times the truth.
"""

import functools
import itertools
import math
from collections import defaultdict

from sweep.planning.work import step_bytes, work_of
from sweep.spec import products
from sweep.spec.products import VECTOR, passes
from sweep.spec.program import Layout, LayoutConfig, StepSpec

NANOSECONDS: dict[Layout, dict[str, float]] = {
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
        "turned classes": 0.46,
        "turned moves": 0.019,
        "turned operations": 0.19,
        "turned targets": 0.74,
        "update": 1.1,
        "whole activation": 18.0,
        "whole rows": 2.1,
    },
}

_LONGEST_UNROLLED = 28  # of the sums that the compiler unrolls
_CACHE_BYTES = 1 << 20


@functools.lru_cache(4096)
def step_nanoseconds(spec: StepSpec, config: LayoutConfig) -> float:
    constants = NANOSECONDS[config.layout]
    return sum(constants[name] * count for name, count in terms(spec, config).items())


def terms(spec: StepSpec, config: LayoutConfig) -> dict[str, float]:
    """Of one run's step. `recipe` is as `Recipe.arranged` leaves it."""
    work, chunk = work_of(spec), config.chunk
    is_lanes = config.layout == "lanes"
    whole, rest = divmod(spec.n_train, spec.batch_size)
    per_batch = -(-spec.batch_size // chunk)
    chunks = (whole * per_batch + -(-rest // chunk)) / (whole + bool(rest))
    spill = _spill((config.runs if is_lanes else 1) * step_bytes(spec, chunk))
    per_chunk = (_lanes_terms if is_lanes else _serial_terms)(spec, config)
    per_chunk["accumulating"] = work.params * (per_batch > 1)
    per_chunk["spilled products"] = spill * chunk * work.products
    leftover = sum(count % VECTOR for a, b in itertools.pairwise(spec.widths) for count in (a * b, b))
    per_step = {
        "leftover update": leftover * work.update / work.params,
        "update": work.update,
        "params": work.params,
        "spilled params": spill * work.params,
    }
    return {name: chunks * count for name, count in per_chunk.items()} | per_step


def _lanes_terms(spec: StepSpec, config: LayoutConfig) -> dict[str, float]:
    work, compile_key, layers = work_of(spec), spec.compile_key, [*itertools.pairwise(spec.widths)]
    per_row = {
        "products": work.products,
        "later products": work.products - math.prod(layers[0]),
        "long sums": sum(math.prod(layer) for layer in layers if layer[0] > _LONGEST_UNROLLED),
        "long backward sums": sum(math.prod(layer) for layer in layers[1:] if layer[1] > _LONGEST_UNROLLED),
        "units": work.units,
        "classes": work.classes,
        "activation": work.activation,
        "own rows": work.columns
        * config.rows_per_run
        * _spill(config.runs * 4 * spec.n_train * work.columns),
        "bare units": sum(
            width for width, cost in zip(spec.widths[1:-1], work.per_unit, strict=False) if not cost
        ),
        "gathered": work.columns * (not config.rows_per_run and not compile_key.is_table),
        "shuffled": work.columns * compile_key.is_shuffled,
    }
    counts = {name: config.chunk * count for name, count in per_row.items()}
    return counts | {"chunk": 1 / config.runs}


def _serial_terms(spec: StepSpec, config: LayoutConfig) -> dict[str, float]:
    work, rows, widths = work_of(spec), config.chunk, spec.widths
    counts = defaultdict[str, float](float, layers=len(widths) - 1, gathered=rows * passes(widths[0]))
    for layer, (fan_in, fan_out) in enumerate(itertools.pairwise(widths)):
        is_turned, is_turning = layer >= config.turned, layer == config.turned
        (m, n), kind = ((fan_out, rows), "turned ") if is_turned else ((rows, fan_out), "")
        left, right = (effort for _, effort in products.gradients(m, fan_in, n, is_turning))
        turning = is_turning * (2 if layer else 1) * products.moves((rows, fan_in))  # and back
        gradients = [left, right] if layer else [left if is_turned else right]
        for operations, moves, _ in [products.product(m, fan_in, n, turning), *gradients]:
            counts[f"{kind}operations"] += operations
            counts[f"{kind}moves"] += moves
        if (fan_in if is_turned else fan_out) % 8 and min(fan_in, fan_out) > 1:
            counts["ragged params"] += fan_in * fan_out
        m, n = (1, m) if n == 1 else (m, n)
        length = "tiny" if n < VECTOR else "short" if n == VECTOR else "ragged" if n % VECTOR else "whole"
        count = m * (n if length == "tiny" else passes(n))  # LLVM unrolls the first two kinds
        counts[f"{length} rows"] += count
        counts[f"{length} activation"] += count * work.per_unit[layer]
    return counts | {f"{kind}classes": rows * work.classes, f"{kind}targets": rows * widths[-1]}


def _spill(size: int) -> float:
    """How far so many bytes are past a core's cache."""
    return math.log2(1 + size / _CACHE_BYTES)
