"""The sizes that a run's costs depend on, on any hardware."""

import functools
import itertools
import math
from typing import NamedTuple

from sweep.settings.model import count_params
from sweep.settings.registry import activation_entry, optimizer_entry
from sweep.spec.program import PADDING, StepSpec


class Work(NamedTuple):
    params: int
    products: int  # multiplications per row
    matrices: int  # layers that are true matrix products
    units: int
    columns: int  # inputs and outputs
    classes: int  # under a softmax
    per_unit: list[float]  # CPU nanoseconds per row for the activation of a unit, in each layer
    activation: float  # and for all units
    update: float  # CPU nanoseconds per step


@functools.lru_cache(4096)
def work_of(spec: StepSpec) -> Work:
    compile_key, widths = spec.compile_key, spec.widths
    layers, params = list(itertools.pairwise(widths)), count_params(widths)
    per_unit = [
        sum(activation_entry(name).cost + 0.06 * (len(names) > 1) for name in names if name != PADDING)
        + 0.3 * ("dropout" in spec.features and index < compile_key.depth)
        for index, names in enumerate(spec.activations)
    ]
    extras = 0.02 * (len({"momentum", "weight_decay"} & {*spec.features}) + 3 * compile_key.clipped)
    return Work(
        params=params,
        products=sum(map(math.prod, layers)),
        matrices=sum(min(*layer, spec.batch_size) > 1 for layer in layers),
        units=sum(widths[1:]),
        columns=widths[0] + widths[-1],
        classes=compile_key.n_outputs * (compile_key.loss == "cross_entropy"),
        per_unit=per_unit,
        activation=sum(cost * width for cost, width in zip(per_unit, widths[1:], strict=True)),
        update=(optimizer_entry(compile_key.optimizer).cost + extras) * params,
    )


def step_bytes(spec: StepSpec, chunk: int) -> int:
    """What one run's step touches."""
    work = work_of(spec)
    return 4 * (4 * work.params + chunk * (spec.widths[0] + 2 * work.units))
