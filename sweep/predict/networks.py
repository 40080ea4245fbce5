"""Trained networks, ready to predict. They hold all that they need, and can be pickled."""

import abc
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.special import softmax

from sweep._util.processes.helper import in_helper
from sweep.data.dataset import Scaler
from sweep.data.tables.sheet import Sheet
from sweep.data.tasks.generated import generate
from sweep.errors import InputError, warn_of_data
from sweep.plugins.packing import Bound
from sweep.predict.novelty import novelty
from sweep.predict.origin import table_rows
from sweep.predict.preprocessing import Preprocessing
from sweep.settings.model import HostParams, ModelSpec
from sweep.settings.registry import LOSSES, TABLE, TASKS

_INPUTS_AT_ONCE = 1 << 26


class Predictor(abc.ABC):
    """`X` is a DataFrame or a file, matched by column names, or an array of rows."""

    classes: np.ndarray  # empty in regression
    preprocessing: Preprocessing

    @abc.abstractmethod
    def _estimates(self, sheet: Sheet) -> np.ndarray: ...

    def estimates(self, sheet: Sheet) -> np.ndarray:
        """A column for each class's probability, or for each target in its own units.

        Some rows at a time, since inputs for many categories are far larger than their file.
        """
        blocks = np.arange(len(sheet)) // max(1, _INPUTS_AT_ONCE // len(self.preprocessing.scaler.center))
        some = (sheet.without(blocks != each) for each in range(blocks.max(initial=0) + 1))
        return np.vstack([*map(self._estimates, some)])

    def predict(self, X: Any) -> np.ndarray:
        """Class labels, or numbers in the target's own units, for raw rows."""
        return self.decided(self.estimates(self._checked(X)))

    def predict_proba(self, X: Any) -> np.ndarray:
        """A column of probabilities for each of `classes`."""
        if not len(self.classes):
            raise InputError("This is a regression, which has no probabilities. Use predict.")
        return self.estimates(self._checked(X))

    @property
    def preprocessings(self) -> list[Preprocessing]:
        """The different preprocessings of its networks."""
        return [self.preprocessing]

    def _checked(self, X: Any) -> Sheet:
        """Reads the rows, and warns of values that training never saw the like of."""
        sheet = self.preprocessing.sheet(X)
        for line in novelty(self.preprocessings, sheet).warnings:
            warn_of_data(line)
        return sheet

    def decided(self, estimates: np.ndarray) -> np.ndarray:
        if len(self.classes):
            return self.classes[estimates.argmax(axis=1)]
        return estimates[:, 0] if estimates.shape[1] == 1 else estimates


@dataclass(frozen=True, eq=False)
class Model(Predictor):
    """One run's network. `params` is `[{"w": (in, out), "b": (out,)}, ...]` and acts on scaled rows."""

    run_id: str
    seed: int
    fold: int | None
    settings: dict[str, Any] = field(repr=False)
    params: HostParams = field(repr=False)
    classes: np.ndarray = field(repr=False)
    preprocessing: Preprocessing = field(repr=False)
    target_scaler: Scaler = field(repr=False)
    plugins: dict[str, Bound] = field(repr=False)  # its activations, by name
    options: dict[str, Any] = field(repr=False)  # those that they take as JAX numbers
    table_digest: str | None = field(repr=False)

    @property
    def input_scaler(self) -> Scaler:
        return self.preprocessing.scaler

    @property
    def gives_logits(self) -> bool:
        """Under `mse`, `mae` or `huber`, outputs are fitted to the probabilities themselves."""
        return self.settings["loss"] == "cross_entropy" or self.settings["loss"] not in LOSSES

    @property
    def spec(self) -> ModelSpec:
        return ModelSpec.of(self.settings, len(self.input_scaler.center), len(self.target_scaler.center))

    @property
    def units(self) -> list[tuple[str, ...]]:
        """Each layer's activations, unit by unit. Plug-ins go by their tokens."""
        layers = self.spec.unit_activations()
        fingerprints = {name: plugin.fingerprint for name, plugin in self.plugins.items()}
        return [tuple(fingerprints.get(name, name) for name in layer) for layer in layers]

    def inputs(self, X: Any) -> np.ndarray:
        """Raw rows as the first layer sees them: filled in, encoded and scaled."""
        return self.preprocessing.scaled(self.preprocessing.sheet(X))

    def outputs(self, X: Any) -> np.ndarray:
        """The output layer's values for raw rows, as the loss saw them: a column per class or target."""
        return in_helper(_layers, self, self.inputs(X), -1)[0]["outputs"]

    def layers(self, X: Any) -> list[dict[str, np.ndarray]]:
        """Each layer's `inputs` (weighted sums) and `outputs` for raw rows, with a column per unit."""
        return in_helper(_layers, self, self.inputs(X), 0)

    def rows(self, split: str, data: Any = None) -> tuple[Any, np.ndarray]:
        """The raw `X` and `y` of this run's "train", "val" or "test" rows. A table must be given again."""
        if self.settings["task"] == TABLE:
            return table_rows(self.settings, self.preprocessing, self.fold, self.table_digest, split, data)
        if self.settings["task"] not in TASKS:
            raise InputError(f"The rows of {self.settings['task']} are not stored.")
        dataset = generate(self.settings, self.seed)
        if split not in dataset.splits:
            raise InputError(f'This run has no "{split}" rows, only {" and ".join(dataset.splits)}.')
        return dataset.inputs[dataset.splits[split]], self.decided(dataset.targets[dataset.splits[split]])

    def _estimates(self, sheet: Sheet) -> np.ndarray:
        return self.from_inputs(self.inputs(sheet))

    def from_inputs(self, inputs: np.ndarray) -> np.ndarray:
        outputs = in_helper(_layers, self, inputs, -1)[0]["outputs"].astype(np.float64)
        if not len(self.classes):
            return self.target_scaler.undo(outputs)
        if self.gives_logits:
            return softmax(outputs, axis=1) if len(outputs) else outputs
        # The nearest probabilities: all outputs are lowered by as much as leaves a positive sum of 1.
        excess = (np.sort(outputs)[:, ::-1].cumsum(1) - 1) / np.arange(1, len(self.classes) + 1)
        return np.maximum(outputs - excess.max(1, keepdims=True), 0)


class Ensemble(Predictor):
    """The runs of one cell. Their probabilities, or their numbers, are averaged."""

    def __init__(self, models: list[Model]) -> None:
        self.models = models
        self.settings, self.classes, self.preprocessing = (
            models[0].settings,
            models[0].classes,
            models[0].preprocessing,
        )

    def __repr__(self) -> str:
        return f"Ensemble({len(self.models)} runs, such as {self.models[0].run_id})"

    @property
    def preprocessings(self) -> list[Preprocessing]:
        return [*dict.fromkeys(model.preprocessing for model in self.models)]

    def _estimates(self, sheet: Sheet) -> np.ndarray:
        total = np.zeros((len(sheet), self.models[0].spec.widths[-1]))
        for preprocessing in self.preprocessings:
            models = [model for model in self.models if model.preprocessing is preprocessing]
            total += in_helper(_summed_estimates, models, preprocessing.scaled(sheet))
        return total / len(self.models)


# The rest runs in the helper process.


def _layers(model: Model, inputs: np.ndarray, first: int) -> list[dict[str, np.ndarray]]:
    from sweep.predict.forward import layer_values

    return layer_values(model, inputs, first)


def _summed_estimates(models: list[Model], inputs: np.ndarray) -> Any:
    return sum(model.from_inputs(inputs) for model in models)
