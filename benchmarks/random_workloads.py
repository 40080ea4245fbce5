"""Draws random workloads. Every size is log-uniform, and activations, optimizers and losses take turns."""

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from benchmarks.workloads import Workload
from sweep.settings.model import count_params
from sweep.settings.registry import ACTIVATIONS, LOSSES, OPTIMIZERS

_MAX_EPOCH_WORK = 5e10  # products in an epoch of all runs, about a second's worth. Past it, rows are fewer
_PASS_WORK = 3  # per parameter and row, forward and backward
_UPDATE_WORK = 20  # per parameter and step
_OPTIMIZER_SETTINGS: dict[str, dict[str, Any]] = {
    "sgd": {"momentum": 0.8},
    # PyTorch adds RMSprop's `eps` outside the root, and Optax inside. So small a one is the same in both.
    "rmsprop": {"eps": 1e-16},
    "adagrad": {"learning_rate": 0.01},
    "adadelta": {"learning_rate": 0.1},
    "lion": {"learning_rate": 1e-4},
}


def draw_workloads(seed: int, count: int) -> dict[str, Workload]:
    """Returns random workloads by their descriptions."""
    rng = np.random.default_rng(seed)

    def shuffled_cycle(names: Collection[str]) -> Iterator[str]:
        while True:
            yield from rng.permutation(sorted(names)).tolist()

    activations = shuffled_cycle([name for name in ACTIVATIONS if name != "prelu"])  # the peers lack it
    optimizers = shuffled_cycle([name for name in OPTIMIZERS if name != "muon"])  # and this
    losses = shuffled_cycle(LOSSES)
    return dict(_draw_workload(rng, activations, next(optimizers), next(losses)) for _ in range(count))


def _draw_workload(
    rng: np.random.Generator, activations: Iterator[str], optimizer: str, loss: str
) -> tuple[str, Workload]:
    """Returns a description and a workload. It takes an activation only if it has hidden layers."""

    def log_uniform(low: int, high: int) -> int:
        return int(np.exp(rng.uniform(np.log(low), np.log(high + 1))))

    depth = rng.integers(5)
    is_table = rng.random() < 0.5
    has_equal_widths = rng.random() < 0.5
    is_full_batch = rng.random() < 0.15
    hidden = (
        [log_uniform(2, 256)] * depth if has_equal_widths else [log_uniform(2, 256) for _ in range(depth)]
    )
    n_inputs = log_uniform(1, 200)
    n_train = log_uniform(200, 4000)
    n_runs = log_uniform(1, 1000)
    has_classes = loss == "cross_entropy" or (not is_table and n_inputs > 1)
    n_outputs = log_uniform(2, 10) if has_classes else 1
    batch_size = n_train if is_full_batch else log_uniform(1, n_train)

    widths = [n_inputs, *hidden, n_outputs]
    work_per_row = n_runs * count_params(widths) * (_PASS_WORK + _UPDATE_WORK / batch_size)
    n_train = max(32, min(n_train, int(_MAX_EPOCH_WORK / work_per_row)))
    batch_size = min(batch_size, n_train)

    settings: dict[str, Any] = {"hidden": hidden or 0, "optimizer": optimizer, "loss": loss}
    settings |= {"batch_size": batch_size, **_OPTIMIZER_SETTINGS.get(optimizer, {})}
    description = ["-".join(map(str, widths))]
    if hidden:
        settings["activation"] = next(activations)
        description.append(settings["activation"])
    description += [optimizer, loss, f"{batch_size} of {n_train} {'table' if is_table else 'generated'} rows"]

    if is_table:
        settings |= _draw_table(rng, n_train, n_inputs, n_outputs)
    elif has_classes:
        frequencies = [[1 + label / 3] for label in range(n_outputs)]
        settings |= {"task": "multifrequency", "samples": n_inputs, "frequencies": frequencies}
    else:
        settings["task"] = "polynomial"
    if not is_table:
        settings |= {"n_train": n_train, "noise": 1}
    n_rates = 4 if n_runs >= 32 else 1
    return ", ".join(description), Workload(settings, n_runs // n_rates, n_rates)


def _draw_table(rng: np.random.Generator, n_rows: int, n_inputs: int, n_outputs: int) -> dict[str, Any]:
    """Returns the settings for a table whose target is a noisy function of its inputs.

    With several outputs, the target's quantiles become classes of equal size.
    """
    inputs = rng.normal(size=(n_rows, n_inputs))
    amounts = np.tanh(inputs @ rng.normal(size=n_inputs) / n_inputs**0.5) + rng.normal(0, 0.3, n_rows)
    if n_outputs == 1:
        return {"data": (inputs, amounts)}
    class_of_rank = np.sort(np.arange(n_rows) % n_outputs)
    ranks = amounts.argsort().argsort()
    return {"data": (inputs, class_of_rank[ranks]), "problem": "classification"}
