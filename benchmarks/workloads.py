"""The four named workloads, as grids."""

from typing import Any, NamedTuple

import numpy as np

_MAX_SEEDS = 125  # further runs come from more learning rates


class Workload(NamedTuple):
    """A sweep of `seeds` x `rates` runs. `settings` has the middle learning rate."""

    settings: dict[str, Any]
    seeds: int
    rates: int

    @property
    def runs(self) -> int:
        return self.seeds * self.rates

    @property
    def learning_rates(self) -> np.ndarray:
        return self.settings.get("learning_rate", 1e-3) * np.geomspace(0.5, 2, self.rates)

    def grid(self, epochs: int, **changes: Any) -> dict[str, Any]:
        """Returns a grid. Unless the settings say otherwise, it evaluates once, on the training rows."""
        defaults: dict[str, Any] = {"record": 1, "save_weights": False}
        defaults |= {"test_fraction": 0, "val_fraction": 0} if "data" in self.settings else {"n_test": 0}
        defaults["axes"] = {"learning_rate": self.learning_rates.tolist()}
        return defaults | self.settings | {"seeds": self.seeds, "epochs": epochs} | changes

    def with_settings(self, **settings: Any) -> Workload:
        return self._replace(settings=self.settings | settings)

    def with_runs(self, count: int) -> Workload:
        return self._replace(seeds=min(count, _MAX_SEEDS), rates=max(1, count // _MAX_SEEDS))


_SIGNALS = {"task": "multifrequency", "loss": "mse", "n_train": 400}
_POINTS = {"task": "polynomial", "noise": 1, "loss": "mse", "n_train": 8000, "batch_size": 5}
_TEN_CLASSES = {"samples": 64, "frequencies": [[1 + label / 3] for label in range(10)], "noise": 1}

WORKLOADS = {
    "tiny": Workload(
        {
            **_SIGNALS,
            "hidden": 3,
            "activation": "sigmoid+sinpi+gaussian",
            "optimizer": "sgd",
            "momentum": 0.8,
            "batch_size": 1,
        },
        seeds=256,
        rates=4,
    ),
    "small": Workload(
        {**_POINTS, "hidden": "8x8", "activation": "tanh", "optimizer": "adam"}, seeds=192, rates=4
    ),
    "medium": Workload(
        {**_POINTS, "hidden": "32x32", "activation": "tanh", "optimizer": "adam"}, seeds=48, rates=4
    ),
    "wide": Workload(
        {
            **_SIGNALS,
            **_TEN_CLASSES,
            "n_train": 1600,
            "hidden": "64x64",
            "activation": "relu",
            "loss": "cross_entropy",
            "optimizer": "adam",
            "batch_size": 32,
        },
        seeds=32,
        rates=4,
    ),
}
