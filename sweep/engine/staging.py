"""A tile's runs as padded and stacked arrays, and their trained weights taken back out."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from sweep.data.scoring.measures import TargetFacts
from sweep.engine.batches import seed_order
from sweep.engine.objective import Wiring
from sweep.engine.state import Runs, run_axis
from sweep.nn.initial import initial_params
from sweep.settings.model import HostParams, ModelSpec, count_params, unflatten
from sweep.spec.program import PADDING, Program
from sweep.spec.results import Ragged
from sweep.spec.tile import Tile

if TYPE_CHECKING:
    from jaxtyping import Float, Int


def stage(tile: Tile, facts: TargetFacts) -> Runs:
    """`facts` are those of each run."""
    program, spec, n_train = tile.program, tile.program.spec, tile.timeline.data.n_train
    steps = np.array(tile.timeline.epochs * spec.steps_per_epoch(n_train))
    numbers, options = (
        {name: filled(values.astype(np.float32), program.runs) for name, values in each.items()}
        for each in (tile.numbers | {"total_steps": steps}, tile.options)
    )
    weights = _to_layout(program, _class_weights(tile, facts)) if "class_weight" in spec.features else None
    *arrays, choices, options, weights = jax.device_put(
        [
            numbers,
            filled(tile.seeds.astype(np.uint32), program.runs),
            filled(tile.source_of_run.astype(np.uint32), program.runs),
            _orders(tile) if spec.compile_key.is_shuffled else None,
            [_to_layout(program, choice) for choice in _choices(tile)],
            options,
            weights,
        ]
    )
    return Runs(Wiring(choices, options, weights), *arrays)


def starting_params(tile: Tile, *, blank: bool = False) -> HostParams:
    """Padding starts at 0. Its gradient is 0 too, so it stays there. `blank` leaves every weight at 0."""
    widths = tile.program.spec.widths
    params = unflatten(np.zeros((len(tile.seeds), count_params(widths)), np.float32), widths)
    for blueprint, runs in () if blank else _by_blueprint(tile):
        scales = (tile.numbers[name][runs] for name in ("init_scale", "bias_scale"))
        for padded, real in zip(params, initial_params(blueprint, tile.seeds[runs], *scales), strict=True):
            _, fan_in, fan_out = real["w"].shape
            padded["w"][runs, :fan_in, :fan_out], padded["b"][runs, :fan_out] = real["w"], real["b"]
    return jax.tree.map(lambda leaf: _to_layout(tile.program, leaf), params)


def unpadded_weights(tile: Tile, params: Any) -> Ragged:
    """Each run's weights as one vector, in the order that `unflatten` reads."""
    layers = jax.tree.map(lambda leaf: np.moveaxis(np.asarray(leaf), run_axis(tile.program), 0), params)
    lengths = np.array([count_params(each.widths) for each in tile.blueprints])[tile.blueprint_of_run]
    flat = np.empty((len(lengths), lengths.max()), np.float32)
    for blueprint, runs in _by_blueprint(tile):
        for real, padded in zip(unflatten(flat, blueprint.widths), layers, strict=True):
            _, fan_in, fan_out = real["w"].shape
            real["w"][runs], real["b"][runs] = (
                padded["w"][runs, :fan_in, :fan_out],
                padded["b"][runs, :fan_out],
            )
    return Ragged.of(flat, lengths)


def _by_blueprint(tile: Tile) -> Iterator[tuple[ModelSpec, Int[np.ndarray, "run"]]]:
    for index, blueprint in enumerate(tile.blueprints):
        yield blueprint, np.flatnonzero(tile.blueprint_of_run == index)


def _choices(tile: Tile) -> list[Int[np.ndarray, "run unit"]]:
    spec, units = tile.program.spec, [blueprint.unit_activations() for blueprint in tile.blueprints]
    return [
        np.array(
            [[names.index(name) for name in (*each[layer], *[PADDING] * width)[:width]] for each in units],
            np.int32,
        )[tile.blueprint_of_run]
        for layer, (names, width) in enumerate(zip(spec.activations, spec.widths[1:], strict=True))
    ]


def _class_weights(tile: Tile, facts: TargetFacts) -> Float[np.ndarray, "run unit"]:
    """Balanced ones average 1 over the training rows."""
    counts = facts.total[:, 0]
    even = tile.timeline.data.n_train / np.count_nonzero(counts, axis=1, keepdims=True)
    is_weighted = tile.numbers["is_balanced"][:, None] & (counts > 0)
    return np.where(is_weighted, even / np.maximum(counts, 1), 1).astype(np.float32)


def _orders(tile: Tile) -> np.ndarray:
    program, n_train = tile.program, tile.timeline.data.n_train
    seeds, seed_of_run = np.unique(filled(tile.seeds, program.runs), return_inverse=True)
    orders = np.zeros((len(seeds), program.spec.n_train), np.uint32)
    for index, seed in enumerate(seeds.tolist()):
        orders[index, :n_train] = seed_order(n_train, seed)
    return np.moveaxis(orders[seed_of_run], 0, run_axis(program))


def filled(values: np.ndarray, count: int) -> np.ndarray:
    """Repeats the last entry up to `count`; a scalar stays one."""
    return (
        values.take(np.arange(count), axis=0, mode="clip") if values.ndim and len(values) < count else values
    )


def _to_layout(program: Program, values: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(np.moveaxis(filled(values, program.runs), 0, run_axis(program)))
