"""A tile's arrays: padded, stacked and put on the device, and its trained weights taken back out."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import cachetools
import jax
import numpy as np

from sweep.engine.evaluation import EvaluationRows
from sweep.engine.metrics import TargetFacts
from sweep.engine.step import Runs, TrainingRows, run_axis
from sweep.nn.initial import HostParams, initial_params, layer_units, unflatten
from sweep.planning.program import PADDING, Program
from sweep.planning.tile import Blueprint, Tile
from sweep.results import Ragged
from sweep.settings.architecture import count_params
from sweep.tasks import DataKey, generate

if TYPE_CHECKING:
    from jaxtyping import Float, Int


class Source(NamedTuple):
    """One data set, scaled, with the rows of its splits end to end on the last axis."""

    inputs: Float[np.ndarray, "unit row"]
    targets: Float[np.ndarray, "unit row"]
    facts: TargetFacts
    scalers: dict[str, np.ndarray]


class Staged(NamedTuple):
    runs: Runs
    training: TrainingRows
    evaluation: EvaluationRows
    facts: TargetFacts  # of each run
    scalers: dict[str, Float[np.ndarray, "run unit"]]


def stage(tile: Tile) -> Staged:
    program, family = tile.program, tile.program.recipe.family
    sources = [_source(key, seed) for key, seed in tile.sources]
    source_of_run = _fill(tile.source_of_run.astype(np.uint32), program.runs)
    numbers = {**tile.numbers, "total_steps": np.array(tile.timeline.epochs * family.steps_per_epoch)}
    runs = (
        {name: _fill(values.astype(np.float32), program.runs) for name, values in numbers.items()},
        _fill(tile.seeds.astype(np.uint32), program.runs),
        [_to_layout(program, choice) for choice in _choices(tile)],
        source_of_run,
    )
    inputs = _fill(np.stack([source.inputs for source in sources]), program.sources)
    targets = _fill(np.stack([source.targets for source in sources]), program.sources)
    training = [_training_rows(program, each, source_of_run) for each in (inputs, targets)]
    split_of_row = np.repeat(np.arange(len(family.data.splits)), [count for _, count in family.data.splits])
    evaluation = (
        _chunks(inputs, program.eval_rows, 0),
        _chunks(targets, program.eval_rows, 0),
        _chunks(split_of_row.astype(np.int32)[None], program.eval_rows, -1)[:, 0],
    )
    facts, scalers = jax.tree.map(
        lambda *values: np.stack(values)[tile.source_of_run],
        *((each.facts, each.scalers) for each in sources),
    )
    return Staged(
        Runs(*jax.device_put(runs)),
        TrainingRows(*jax.device_put(training)),
        EvaluationRows(*jax.device_put(evaluation)),
        facts,
        scalers,
    )


def starting_params(tile: Tile) -> HostParams:
    """Padding starts at 0. Its gradient is 0 too, so it stays there."""
    widths = tile.program.recipe.widths
    params = unflatten(np.zeros((len(tile.seeds), count_params(widths)), np.float32), widths)
    for blueprint, runs in _by_blueprint(tile):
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
    return Ragged(flat[np.arange(flat.shape[1]) < lengths[:, None]], lengths)


def _by_blueprint(tile: Tile) -> Iterator[tuple[Blueprint, Int[np.ndarray, "run"]]]:
    for index, blueprint in enumerate(tile.blueprints):
        yield blueprint, np.flatnonzero(tile.blueprint_of_run == index)


def _choices(tile: Tile) -> list[Int[np.ndarray, "run unit"]]:
    recipe, units = tile.program.recipe, [layer_units(blueprint) for blueprint in tile.blueprints]
    return [
        np.array(
            [[names.index(name) for name in (*each[layer], *[PADDING] * width)[:width]] for each in units],
            np.int32,
        )[tile.blueprint_of_run]
        for layer, (names, width) in enumerate(zip(recipe.activations, recipe.widths[1:], strict=True))
    ]


def _training_rows(
    program: Program, values: Float[np.ndarray, "source unit row"], source_of_run: np.ndarray
) -> np.ndarray:
    values = values[..., : program.recipe.family.data.n_train]
    if program.layout == "matrix":
        return values.swapaxes(1, 2)
    return values.T.take(source_of_run, axis=-1) if program.rows_per_run else values.T


def _chunks(values: Float[np.ndarray, "*source unit row"], size: int, filling: int) -> np.ndarray:
    chunks = np.full((*values.shape[:-1], -(-values.shape[-1] // size) * size), filling, values.dtype)
    chunks[..., : values.shape[-1]] = values
    return chunks.reshape(*values.shape[:-1], -1, size).swapaxes(-2, -3)


def _fill(values: np.ndarray, count: int) -> np.ndarray:
    """Repeats the last entry up to `count`; a scalar stays one."""
    return (
        values.take(np.arange(count), axis=0, mode="clip") if values.ndim and len(values) < count else values
    )


def _to_layout(program: Program, values: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(np.moveaxis(_fill(values, program.runs), 0, run_axis(program)))


@cachetools.cached(
    cachetools.LRUCache(
        128 << 20, getsizeof=lambda source: source.inputs.nbytes + source.targets.nbytes + 2000
    )
)
def _source(key: DataKey, seed: int) -> Source:
    dataset = generate(dict(key), seed)
    rows = np.concatenate(list(dataset.splits.values()))
    scalers = {"input": dataset.input_scaler, "target": dataset.target_scaler}
    return Source(
        np.ascontiguousarray(dataset.input_scaler.apply(dataset.inputs).T[:, rows]),
        np.ascontiguousarray(dataset.target_scaler.apply(dataset.targets).T[:, rows]),
        TargetFacts.of(dataset),
        {
            f"{side}_{part}": values
            for side, each in scalers.items()
            for part, values in each._asdict().items()
        },
    )
