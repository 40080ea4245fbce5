"""A peer for a whole command: a script that compiles each cell and maps it over seeds, a process per core.

python -m benchmarks.cell_by_cell GRID.toml CORES
"""

import itertools
import multiprocessing
import os
import sys
import tomllib
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.plain_jax import make_optimizer, mean_loss, train_epoch


def train(settings: dict[str, Any]) -> np.ndarray:
    """Trains a cell on a noisy cubic, and returns each seed's training and test loss after every epoch."""
    rng = np.random.default_rng(0)
    n_seeds = settings["seeds"]
    n_train = settings["n_train"]
    rate = settings["learning_rate"]
    x = rng.normal(size=(n_seeds, n_train + settings["n_test"], 1)).astype(np.float32)
    y = (x**3 + rng.normal(size=x.shape)).astype(np.float32) / 4
    widths = [1, *[settings["hidden"]] * settings["depth"], 1]
    params = []
    for fan_in, fan_out in itertools.pairwise(widths):
        glorot_limit = (6 / (fan_in + fan_out)) ** 0.5
        weights = rng.uniform(-1, 1, (n_seeds, fan_in, fan_out)) * glorot_limit
        params.append({"w": weights, "b": np.zeros((n_seeds, fan_out))})
    orders = np.stack([rng.permutation(n_train) for _ in range(settings["epochs"])])

    def train_seed(params: Any, x: jax.Array, y: jax.Array) -> jax.Array:
        def train_and_evaluate(state: Any, order: Any) -> Any:
            state = train_epoch(settings, state, rate, x, y, order)
            splits = slice(n_train), slice(n_train, None)
            return state, jnp.stack([mean_loss(settings, state[0], x[rows], y[rows]) for rows in splits])

        state = params, make_optimizer(settings, rate).init(params)
        _, losses = jax.lax.scan(train_and_evaluate, state, orders)
        return losses

    return np.asarray(jax.jit(jax.vmap(train_seed))(params, x, y))


def main(grid_file: str, n_cores: int) -> None:
    grid = tomllib.loads(Path(grid_file).read_text())
    axes = grid["axes"]
    cells = [grid | dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
    os.environ["PJRT_NPROC"] = "1"  # a thread each, as sweep's workers have
    with ProcessPoolExecutor(n_cores, multiprocessing.get_context("spawn")) as pool:
        losses = list(pool.map(train, cells))
    assert np.isfinite(losses).all()


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
