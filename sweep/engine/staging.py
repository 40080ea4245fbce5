"""A tile's runs as the arrays that its compiled functions take, and their trained weights taken back out."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from sweep.data.scoring.measures import TargetFacts
from sweep.engine.batches import seed_order
from sweep.engine.layouts import run_axis
from sweep.engine.objective import Constants
from sweep.engine.state import Runs
from sweep.nn.model import Params, TrainableModel, build_model
from sweep.settings.declared import CLASS_WEIGHTS
from sweep.spec.program import Program
from sweep.spec.results import Ragged
from sweep.spec.tile import Tile

if TYPE_CHECKING:
    from jaxtyping import Float, UInt32


def stage(tile: Tile, facts: TargetFacts) -> Runs:
    """Puts the runs' settings on the device. `facts` has an entry for each run."""
    spec = tile.program.spec
    total_steps = tile.timeline.epochs * spec.steps_per_epoch(tile.timeline.data.n_train)
    hyperparams = _as_float32(tile.hyperparams | {"total_steps": np.array(total_steps)})
    constants = Constants(
        model=_model_of(tile).constants(tile.run_settings),
        options=_as_float32(tile.options),
        class_weights=_class_weights(tile, facts) if "class_weight" in spec.features else None,
    )
    runs: Any = Runs(
        constants,
        hyperparams,
        seed=tile.seeds.astype(np.uint32),  # type: ignore[arg-type]
        source=tile.source_of_run.astype(np.uint32),  # type: ignore[arg-type]
        order=_orders(tile) if spec.compile_key.is_shuffled else None,  # type: ignore[arg-type]
    )
    return jax.device_put(_to_layout(tile.program, runs))


def starting_params(tile: Tile, *, blank: bool = False) -> Params:
    """Returns the runs' initial weights, on the host. `blank` skips the draws, and leaves them at 0."""
    model = _model_of(tile)
    params = model.zeros(len(tile.seeds)) if blank else model.init(tile.run_settings)
    return _to_layout(tile.program, params)


def stored_weights(tile: Tile, params: Params) -> Ragged:
    """Returns each run's weights as the one vector that is stored."""
    runs_first = jax.tree.map(lambda leaf: np.moveaxis(np.asarray(leaf), run_axis(tile.program), 0), params)
    return _model_of(tile).flatten(tile.models, runs_first)


def filled(values: np.ndarray, count: int) -> np.ndarray:
    """Repeats the last entry until there are `count`."""
    return values.take(np.arange(count), axis=0, mode="clip") if len(values) < count else values


def _model_of(tile: Tile) -> TrainableModel:
    return build_model(tile.program.spec.model, tile.program.spec.plugins)


def _as_float32(arrays: dict[str, np.ndarray]) -> dict[str, Any]:
    return {name: values.astype(np.float32) for name, values in arrays.items()}


def _class_weights(tile: Tile, facts: TargetFacts) -> Any:
    """Returns a weight for each run and class. Balanced ones average 1 over the training rows."""
    counts: Float[np.ndarray, "run class"] = facts.total[:, 0]
    even_count = tile.timeline.data.n_train / np.count_nonzero(counts, axis=1, keepdims=True)
    is_balanced = tile.hyperparams["class_weight"] == CLASS_WEIGHTS.index("balanced")
    is_weighted = is_balanced[:, None] & (counts > 0)
    return np.where(is_weighted, even_count / np.maximum(counts, 1), 1).astype(np.float32)


def _orders(tile: Tile) -> UInt32[np.ndarray, "run row"]:
    """Returns each run's permutation of a table's training rows."""
    n_train = tile.timeline.data.n_train
    seeds, seed_of_run = np.unique(tile.seeds, return_inverse=True)
    orders = np.zeros((len(seeds), tile.program.spec.n_train), np.uint32)
    for index, seed in enumerate(seeds.tolist()):
        orders[index, :n_train] = seed_order(n_train, seed)
    return orders[filled(seed_of_run, tile.program.runs)]


def _to_layout(program: Program, tree: Any) -> Any:
    """Fills a short tile up with copies of its last run, and moves the runs to the layout's axis."""

    def of_leaf(values: np.ndarray) -> np.ndarray:
        if not values.ndim:
            return values
        return np.ascontiguousarray(np.moveaxis(filled(values, program.runs), 0, run_axis(program)))

    return jax.tree.map(of_leaf, tree)
