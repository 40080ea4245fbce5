"""Trained networks, ready to predict. They hold all that they need, and can be pickled."""

import abc
import functools
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np
from scipy.special import softmax

from sweep._util.processes.helper import in_helper
from sweep.data.dataset import Scaler
from sweep.data.tables.sheet import Sheet
from sweep.data.tasks.generated import generate
from sweep.errors import InputError, warn_of_data
from sweep.predict.code import Code, MlpCode, Options
from sweep.predict.novelty import describe_novelty
from sweep.predict.preprocessing import Preprocessing
from sweep.predict.probabilities import nearest_probabilities
from sweep.predict.stored_splits import read_split
from sweep.settings.registry import LOSSES, TABLE, TASKS

_MAX_BLOCK_VALUES = 1 << 26  # rows times features that are encoded at once


class Predictor(abc.ABC):
    """What a single network and an ensemble share.

    `X` is a DataFrame or a file, matched by column names, or an array of rows.
    """

    classes: np.ndarray  # empty in regression
    preprocessing: Preprocessing

    @property
    def is_classifier(self) -> bool:
        return len(self.classes) > 0

    @property
    def preprocessings(self) -> list[Preprocessing]:
        """The different preprocessings of its networks."""
        return [self.preprocessing]

    def predict(self, X: Any) -> np.ndarray:
        """Predicts class labels, or numbers in the target's own units, for raw rows."""
        return self.to_predictions(self.estimate(self._read_and_warn(X)))

    def predict_proba(self, X: Any) -> np.ndarray:
        """Predicts a column of probabilities for each of `classes`."""
        if not self.is_classifier:
            raise InputError("This is a regression, which has no probabilities. Use predict.")
        return self.estimate(self._read_and_warn(X))

    def estimate(self, sheet: Sheet) -> np.ndarray:
        """Returns a column for each class's probability, or for each target in its own units.

        Rows are taken in blocks, since the inputs for many categories are far larger than their file.
        """
        n_features = len(self.preprocessing.scaler.center)
        rows_per_block = max(1, _MAX_BLOCK_VALUES // n_features)
        block_of_row = np.arange(len(sheet)) // rows_per_block
        n_blocks = block_of_row.max(initial=0) + 1
        blocks = (sheet.without(block_of_row != index) for index in range(n_blocks))
        return np.vstack([self._estimate_block(block) for block in blocks])

    def to_predictions(self, estimates: np.ndarray) -> np.ndarray:
        """Turns estimates into the likeliest classes, or into numbers. A single target gives a vector."""
        if self.is_classifier:
            return self.classes[estimates.argmax(axis=1)]
        return estimates[:, 0] if estimates.shape[1] == 1 else estimates

    @abc.abstractmethod
    def _estimate_block(self, sheet: Sheet) -> np.ndarray: ...

    def _read_and_warn(self, X: Any) -> Sheet:
        """Reads the rows, and warns of values unlike any that training saw."""
        sheet = self.preprocessing.read_rows(X)
        for warning in describe_novelty(self.preprocessings, sheet).warnings:
            warn_of_data(warning)
        return sheet


@dataclass(frozen=True, eq=False)
class Model(Predictor):
    """One run's network. `apply(params, x)` gives its outputs for one scaled row."""

    run_id: str
    seed: int
    fold: int | None
    settings: dict[str, Any] = field(repr=False)
    code: Code = field(repr=False)
    weights: Any = field(repr=False)  # the MLP's layers, or the leaves of a user's pytree
    classes: np.ndarray = field(repr=False)
    preprocessing: Preprocessing = field(repr=False)
    target_scaler: Scaler = field(repr=False)
    table_digest: str | None = field(repr=False)  # a hash of the table that it was trained on, if any

    def __getstate__(self) -> dict[str, Any]:
        """Leaves out `params` and `apply`, which may hold the user's classes, and are made again."""
        return {attribute.name: getattr(self, attribute.name) for attribute in fields(self)}

    @functools.cached_property
    def params(self) -> Any:
        """The trained arrays: a dict for each of the MLP's layers, or the pytree of the user's model."""
        if isinstance(self.code, MlpCode):
            return self.weights
        from sweep.predict.in_caller import users_tree

        return users_tree(self.code, self.weights)

    @functools.cached_property
    def apply(self) -> Callable[[Any, Any], Any]:
        """The JAX function from `params` and one scaled row to its outputs. It runs in the caller's JAX."""
        from sweep.predict.in_caller import apply_of

        return apply_of(self)

    def module(self) -> Any:
        """Returns a new copy of the user's Equinox or Flax NNX module, with the trained weights."""
        from sweep.predict.in_caller import module_of

        return module_of(self)

    @property
    def options(self) -> Options:
        return {
            name: np.float32(self.settings[name]) for plugin in self.code.plugins for name in plugin.traced
        }

    @property
    def input_scaler(self) -> Scaler:
        return self.preprocessing.scaler

    @property
    def gives_logits(self) -> bool:
        """Whether a classifier's outputs are logits, as under cross-entropy or a user's loss or objective.

        Under `mse`, `mae` or `huber`, outputs are fitted to the probabilities themselves.
        """
        loss = self.settings.get("loss")
        return loss == "cross_entropy" or loss not in LOSSES

    def inputs(self, X: Any) -> np.ndarray:
        """Returns raw rows as the network sees them: filled in, encoded and scaled."""
        return self.preprocessing.transform(self.preprocessing.read_rows(X))

    def outputs(self, X: Any) -> np.ndarray:
        """Returns the network's outputs for raw rows, as the loss saw them, by class or target."""
        return in_helper(_outputs, self, self.inputs(X))

    def layers(self, X: Any) -> list[dict[str, np.ndarray]]:
        """Returns each layer's `inputs` (weighted sums) and `outputs` for raw rows, a column per unit."""
        if not isinstance(self.code, MlpCode):
            raise InputError(
                f'layers is only for model = "mlp", and this run has {self.settings["model"]}. '
                "Compute its parts from params and inputs(X)."
            )
        return in_helper(_layers, self, self.inputs(X))

    def rows(self, split: str, data: Any = None) -> tuple[Any, np.ndarray]:
        """Returns the raw `X` and `y` of this run's "train", "val" or "test" rows.

        A table is not stored, so it must be given again as `data`.
        """
        if self.settings["task"] == TABLE:
            return read_split(self.settings, self.preprocessing, self.fold, self.table_digest, split, data)
        if self.settings["task"] not in TASKS:
            raise InputError(f"The rows of {self.settings['task']} are not stored.")
        dataset = generate(self.settings, self.seed)
        if split not in dataset.splits:
            raise InputError(f'This run has no "{split}" rows, only {" and ".join(dataset.splits)}.')
        rows = dataset.splits[split]
        return dataset.inputs[rows], self.to_predictions(dataset.targets[rows])

    def estimate_scaled(self, inputs: np.ndarray) -> np.ndarray:
        """Does what `estimate` does, for rows that are already encoded and scaled."""
        outputs = in_helper(_outputs, self, inputs).astype(np.float64)
        if not self.is_classifier:
            return self.target_scaler.undo(outputs)
        if self.gives_logits:
            return softmax(outputs, axis=1) if len(outputs) else outputs
        return nearest_probabilities(outputs)

    def _estimate_block(self, sheet: Sheet) -> np.ndarray:
        return self.estimate_scaled(self.inputs(sheet))


class Ensemble(Predictor):
    """The runs of one cell. Their probabilities, or their numbers, are averaged."""

    def __init__(self, models: list[Model]) -> None:
        self.models = models
        self.settings = models[0].settings
        self.classes = models[0].classes
        self.preprocessing = models[0].preprocessing

    def __repr__(self) -> str:
        return f"Ensemble({len(self.models)} runs, such as {self.models[0].run_id})"

    @property
    def preprocessings(self) -> list[Preprocessing]:
        return list(dict.fromkeys(model.preprocessing for model in self.models))

    def _estimate_block(self, sheet: Sheet) -> np.ndarray:
        n_outputs = len(self.models[0].target_scaler.center)
        total = np.zeros((len(sheet), n_outputs))
        for preprocessing in self.preprocessings:  # rows are encoded once for all the models that share one
            models = [model for model in self.models if model.preprocessing is preprocessing]
            total += in_helper(_sum_estimates, models, preprocessing.transform(sheet))
        return total / len(self.models)


# The rest runs in the helper process.


def _outputs(model: Model, inputs: np.ndarray) -> np.ndarray:
    from sweep.predict import forward

    return forward.outputs(model, inputs)


def _layers(model: Model, inputs: np.ndarray) -> list[dict[str, np.ndarray]]:
    from sweep.predict import forward

    return forward.layers(model, inputs)


def _sum_estimates(models: list[Model], inputs: np.ndarray) -> Any:
    return sum(model.estimate_scaled(inputs) for model in models)
