"""The activations, optimizers, losses and tasks by name, with what must be known of them without JAX."""

import enum
import re
from collections.abc import Collection
from typing import Any, NamedTuple

from sweep.settings.values import Parser, Settings, choice, format_value

CLASSIFICATION = "classification"
REGRESSION = "regression"
MAX_GUESSED_CLASSES = 100  # a target with more whole numbers than this means regression
MLP = "mlp"  # the built-in model
TABLE = "table"  # the task of a grid that gives `data`
OPTION_PREFIX = "option_"  # of the column of a plug-in's option whose own name is taken in summaries
PLUGIN_NAME = re.compile(r"(?<![\w.])[\w.]+:[\w.]+")  # "module:function"


class NoDefault(enum.Enum):
    """Stands for the default of a setting that applies but has none."""

    OPTIONAL = enum.auto()
    REQUIRED = enum.auto()


class Learned(NamedTuple):
    """An argument of an activation that is trained with the weights."""

    name: str
    is_per_unit: bool  # or else a layer has one number
    initial: float | None = None  # None for a plug-in's, which starts at the setting of its name

    @property
    def key(self) -> str:
        """Its name among a layer's arrays."""
        return f"learned_{self.name}" if self.name in ("w", "b") else self.name


class ActivationEntry(NamedTuple):
    """What planning and initialisation need to know of an activation."""

    cost: float  # CPU nanoseconds per unit and row, forward and backward
    midpoint: float = 0.0  # the middle of its range, or 0 where that is unbounded
    learned: tuple[Learned, ...] = ()


class OptimizerEntry(NamedTuple):
    """An optimizer's cost, and the settings that apply to it."""

    cost: float  # CPU nanoseconds per parameter and step
    defaults: Settings
    is_elementwise: bool = True  # or else it must not see any padding


ACTIVATIONS = {
    "relu": ActivationEntry(0.02),
    "sigmoid": ActivationEntry(0.25, midpoint=0.5),
    "tanh": ActivationEntry(0.14),
    "sinpi": ActivationEntry(0.2),
    "gaussian": ActivationEntry(0.2, midpoint=0.5),
    "sin": ActivationEntry(0.2),
    "identity": ActivationEntry(0.0),
    "leaky_relu": ActivationEntry(0.05),
    "elu": ActivationEntry(0.27),
    "selu": ActivationEntry(0.27),
    "gelu": ActivationEntry(0.4),
    "silu": ActivationEntry(0.2),
    "softplus": ActivationEntry(0.3),
    "mish": ActivationEntry(0.35),
    "prelu": ActivationEntry(0.1, learned=(Learned("slope", is_per_unit=True, initial=0.25),)),
}

_ADAM = {"learning_rate": 0.001, "b1": 0.9, "b2": 0.999, "eps": 1e-8}
_MOMENTUM = {"momentum": 0.0, "nesterov": False}
OPTIMIZERS = {
    "adam": OptimizerEntry(0.25, {**_ADAM, "nesterov": False}),
    "sgd": OptimizerEntry(0.02, {"learning_rate": 0.01, **_MOMENTUM}),
    "rmsprop": OptimizerEntry(0.17, {"learning_rate": 0.001, "decay": 0.9, "eps": 1e-8, **_MOMENTUM}),
    "adamw": OptimizerEntry(0.25, {**_ADAM, "nesterov": False, "weight_decay": 1e-4}),
    "adagrad": OptimizerEntry(0.18, {"learning_rate": 0.01, "eps": 1e-7}),
    "adadelta": OptimizerEntry(0.25, {"learning_rate": 1.0, "rho": 0.9, "eps": 1e-6}),
    "nadam": OptimizerEntry(0.33, _ADAM),
    "lion": OptimizerEntry(0.09, {"learning_rate": 0.001, "b1": 0.9, "b2": 0.99, "weight_decay": 1e-3}),
    "muon": OptimizerEntry(5.0, {"learning_rate": 0.01, "momentum": 0.95, "weight_decay": 0.0}, False),
}

# The settings that replace a guess about a table.
GUESSED_SETTINGS = (
    "encoding",
    "separator",
    "sheet",
    "skip_rows",
    "check_totals",
    "decimal",
    "missing",
    "numeric",
    "ignore_case",
    "group_repeats",
)
# The settings that give way where a grid uses their names for its own labels, or a plug-in for its options.
YIELDING_SETTINGS = (*GUESSED_SETTINGS, "model", "objective", "metrics", "bias")
# The settings that say how a table is read. Ids hash the data that results, and not these values.
READING_SETTINGS = ("header", "target", "drop", "categorical", "group", *GUESSED_SETTINGS)

# Each task's settings, with their defaults.
TASKS: dict[str, Settings] = {
    "multifrequency": {
        "frequencies": "[[1.0, 2.0, 3.0], [1.5, 2.5, 3.5]]",
        "samples": 10,
        "sample_period": 0.1,
        "n_train": 400,
        "n_test": 3600,
        "noise": 0.0,
        "test_noise": 0.0,
        "scale": "none",
    },
    "polynomial": {
        "degree": 3,
        "x_std": 1.0,
        "n_train": 8000,
        "n_test": 2000,
        "noise": 0.0,
        "scale": "standard",
    },
    TABLE: {
        "data": NoDefault.REQUIRED,
        "header": True,
        **dict.fromkeys(["target", "drop", "categorical", "problem", "group"], NoDefault.OPTIONAL),
        **dict.fromkeys(["test_data", "folds", "n_train", *GUESSED_SETTINGS], NoDefault.OPTIONAL),
        "test_fraction": 0.2,
        "val_fraction": 0.2,
        "split": "random",
        "split_seed": 0,
        "label_noise": 0.0,
        "scale": "robust",
    },
}

# What is assumed of a plug-in.
_PLUGIN_ACTIVATION = ActivationEntry(0.5)
_PLUGIN_OPTIMIZER = OptimizerEntry(0.3, {}, is_elementwise=False)
PLUGIN_TASK_DEFAULTS: Settings = {"problem": NoDefault.OPTIONAL, "scale": "standard"}

LOSSES = ("cross_entropy", "mse", "mae", "huber")
INITS = ("glorot", "he", "lecun", "uniform", "normal", "midpoint")
SCHEDULES = ("constant", "cosine", "linear")
# The built-in metrics that a grid can ask for, each with whether it is computed on a split's rows.
EXTRA_METRICS = {"weight_norm": False, "grad_norm": True, "sharpness": True}
SCALES = ("robust", "standard", "minmax", "none")


def activation_entry(name: str) -> ActivationEntry:
    """Looks up an activation. Any name that is not built in is a plug-in's."""
    return ACTIVATIONS.get(name, _PLUGIN_ACTIVATION)


def optimizer_entry(name: str) -> OptimizerEntry:
    """Looks up an optimizer. Any name that is not built in is a plug-in's."""
    return OPTIMIZERS.get(name, _PLUGIN_OPTIMIZER)


def builtin_or_plugin(names: Collection[str]) -> Parser:
    """Returns a parser that accepts one of these names, or a plug-in's "module:function"."""

    def parse(value: Any) -> str:
        if not (isinstance(value, str) and ":" in value):
            try:
                return choice(names)(value)
            except ValueError as error:
                raise ValueError(f'{error} Name a function of your own as "module:function".') from None
        if not PLUGIN_NAME.fullmatch(value.strip()):
            raise ValueError(
                f'write a function as "module:function", such as "mine:snake", not {format_value(value)}.'
            )
        return value.strip()

    return parse
