"""The sizes that a run's costs depend on, on any hardware."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from sweep._util.integers import ceil_div
from sweep.settings.model import Dense, OwnModel, Shape
from sweep.settings.registry import activation_entry, optimizer_entry
from sweep.spec.model import PADDING
from sweep.spec.program import StepSpec

# CPU nanoseconds for one unit and row, or for one weight and step.
_CHOICE_COST = 0.06  # of selecting one of a layer's several activations
_DROPOUT_COST = 0.3
_EXTRA_UPDATE_COST = 0.02  # of momentum or weight decay. Clipping costs three times that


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
    """Counts what one run's step has to do."""
    model, compile_key = spec.model, spec.compile_key
    layers = model.layers
    per_unit = [
        _unit_cost(layer, has_dropout="dropout" in spec.features and index < model.depth)
        for index, layer in enumerate(layers)
    ]
    n_extras = len({"momentum", "weight_decay"}.intersection(spec.features))
    if compile_key.is_clipped:
        n_extras += 3
    return Work(
        params=model.n_params,
        products=sum(layer.products for layer in layers),
        matrices=sum(min(layer.fan_in, layer.fan_out, spec.batch_size) > 1 for layer in layers),
        units=sum(layer.units for layer in layers),
        columns=model.n_inputs + model.n_outputs,
        classes=model.n_outputs if compile_key.loss == "cross_entropy" else 0,
        per_unit=per_unit,
        activation=sum(cost * layer.units for cost, layer in zip(per_unit, layers, strict=True)),
        update=(optimizer_entry(compile_key.optimizer).cost + _EXTRA_UPDATE_COST * n_extras) * model.n_params,
    )


def weight_shapes(spec: StepSpec) -> Sequence[Shape]:
    """Lists the shapes of the arrays that are trained."""
    model = spec.model
    if isinstance(model, OwnModel):
        return model.shapes
    return [shape for layer in model.shapes() for shape in layer.values()]


def step_bytes(spec: StepSpec, chunk: int) -> int:
    """Estimates the memory that one run's step touches."""
    work = work_of(spec)
    return 4 * (4 * work.params + chunk * (spec.model.n_inputs + 2 * work.units))


def even_chunk(batch_size: int, most: int) -> int:
    """Returns the rows in a chunk, for as few equal chunks of up to `most` rows as cover a batch."""
    n_chunks = ceil_div(batch_size, most)
    return ceil_div(batch_size, n_chunks)


def _unit_cost(layer: Dense, has_dropout: bool) -> float:
    choice_cost = _CHOICE_COST if len(layer.activations) > 1 else 0
    cost = sum(activation_entry(name).cost + choice_cost for name in layer.activations if name != PADDING)
    return cost + layer.unit_cost + (_DROPOUT_COST if has_dropout else 0)
