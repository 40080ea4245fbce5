"""Random workloads. Every size is log-uniform, and activations, optimizers and losses take turns."""

import itertools
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from benchmarks.workloads import Workload
from sweep.settings.model import count_params
from sweep.settings.registry import ACTIVATIONS, LOSSES, OPTIMIZERS

_MOST_WORK = 5e10  # products in an epoch of all runs, about a second's worth. Past it, rows are fewer
_UPDATE_WORK = 20  # per parameter and step
# PyTorch adds RMSprop's `eps` outside the root, and Optax inside. So small a one is the same in both.
_OPTIONS: dict[str, dict[str, Any]] = {
    "sgd": {"momentum": 0.8},
    "rmsprop": {"eps": 1e-16},
    "adagrad": {"learning_rate": 0.01},
    "adadelta": {"learning_rate": 0.1},
    "lion": {"learning_rate": 1e-4},
}


def draw_workloads(seed: int, count: int) -> dict[str, Workload]:
    """By description."""
    rng = np.random.default_rng(seed)

    def in_turn(names: Collection[str]) -> Iterator[str]:
        while True:
            yield from rng.permutation(sorted(names)).tolist()

    activations, optimizers, losses = map(in_turn, (ACTIVATIONS, OPTIMIZERS, LOSSES))
    return dict(_draw(rng, activations, next(optimizers), next(losses)) for _ in range(count))


def _draw(
    rng: np.random.Generator, activations: Iterator[str], optimizer: str, loss: str
) -> tuple[str, Workload]:
    def size(low: int, high: int) -> int:
        return int(np.exp(rng.uniform(np.log(low), np.log(high + 1))))

    depth, is_table, is_even, is_full = rng.integers(5), *(rng.random(3) < (0.5, 0.5, 0.15))
    hidden = [size(2, 256)] * depth if is_even else [size(2, 256) for _ in range(depth)]
    n_inputs, n_train, runs = size(1, 200), size(200, 4000), size(1, 1000)
    has_classes = loss == "cross_entropy" or (not is_table and n_inputs > 1)
    widths, rates = [n_inputs, *hidden, size(2, 10) if has_classes else 1], 4 if runs >= 32 else 1
    batch = n_train if is_full else size(1, n_train)
    row_work = runs * count_params(widths) * (3 + _UPDATE_WORK / batch)
    n_train = max(32, min(n_train, int(_MOST_WORK / row_work)))

    settings = {
        "hidden": hidden or 0,
        "optimizer": optimizer,
        "loss": loss,
        "batch_size": min(batch, n_train),
    }
    settings |= _OPTIONS.get(optimizer, {}) | ({"activation": next(activations)} if hidden else {})
    if is_table:
        settings |= _table(rng, n_train, n_inputs, widths[-1])
    elif has_classes:
        frequencies = [[1 + label / 3] for label in range(widths[-1])]
        settings |= {"task": "multifrequency", "samples": n_inputs, "frequencies": frequencies}
    else:
        settings |= {"task": "polynomial"}
    settings |= {} if is_table else {"n_train": n_train, "noise": 1}
    words = [
        "-".join(map(str, widths)),
        *[settings.get("activation")] * bool(hidden),
        optimizer,
        loss,
        f"{settings['batch_size']} of {n_train} {'table' if is_table else 'generated'} rows",
    ]
    return ", ".join(words), Workload(settings, runs // rates, rates)


def _table(rng: np.random.Generator, n_rows: int, n_inputs: int, n_outputs: int) -> dict[str, Any]:
    inputs = rng.normal(size=(n_rows, n_inputs))
    amounts = np.tanh(inputs @ rng.normal(size=n_inputs) / n_inputs**0.5) + rng.normal(0, 0.3, n_rows)
    if n_outputs == 1:
        return {"data": (inputs, amounts)}
    classes = np.fromiter(itertools.islice(itertools.cycle(range(n_outputs)), n_rows), int)
    return {"data": (inputs, np.sort(classes)[amounts.argsort().argsort()]), "problem": "classification"}
