"""A peer: scikit-learn's MLP, one run at a time."""

import math
import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss, mean_squared_error
from sklearn.neural_network import MLPClassifier, MLPRegressor

from benchmarks.peers import Problem, Training

_ACTIVATIONS = {"relu": "relu", "tanh": "tanh", "sigmoid": "logistic", "identity": "identity"}
_STEPS_PER_FIT = 200


def variants(problem: Problem, device: str) -> list[str]:
    """Returns no variant unless scikit-learn can train this very network."""
    settings = problem.settings
    n_outputs = problem.targets.shape[-1]
    # For two classes it would have one output.
    has_loss = settings["loss"] == "mse" or (settings["loss"] == "cross_entropy" and n_outputs > 2)
    has_activation = settings.get("activation", "relu") in _ACTIVATIONS
    has_optimizer = settings["optimizer"] in ("adam", "sgd")
    if has_loss and has_activation and has_optimizer and device == "cpu" and problem.seeds == 1:
        return ["float32"]
    return []


def prepare(problem: Problem, variant: str, device: str) -> Training:
    settings = problem.settings
    has_classes = settings["loss"] == "cross_entropy"
    x = problem.inputs[0][problem.orders[0]]
    y = problem.targets[0][problem.orders[0]]
    # Its squared error is halved, and summed over outputs.
    rate_scale = 2 / y.shape[1] if settings["optimizer"] == "sgd" and not has_classes else 1
    y = y.argmax(1) if has_classes else y.squeeze()
    model = (MLPClassifier if has_classes else MLPRegressor)(
        hidden_layer_sizes=[layer["b"].shape[1] for layer in problem.params[:-1]],
        activation=_ACTIVATIONS[settings.get("activation", "relu")],
        solver=settings["optimizer"],
        alpha=0,
        batch_size=problem.batch_size,
        learning_rate_init=float(problem.rates[0]) * rate_scale,
        momentum=settings.get("momentum", 0),
        nesterovs_momentum=False,
        shuffle=False,
        max_iter=1,
        n_iter_no_change=2**30,
        warm_start=True,
    )
    warnings.simplefilter("ignore", ConvergenceWarning)
    model.fit(x, y)  # only a fitted model can be given weights
    model.coefs_ = [layer["w"][0].copy() for layer in problem.params]
    model.intercepts_ = [layer["b"][0].copy() for layer in problem.params]
    model.fit(x, y)
    loss = log_loss(y, model.predict_proba(x)) if has_classes else mean_squared_error(y, model.predict(x))
    model.set_params(max_iter=math.ceil(_STEPS_PER_FIT / problem.steps_per_epoch))

    def take_steps() -> int:
        return model.fit(x, y).n_iter_ * problem.steps_per_epoch

    return Training(np.array([[loss]]), take_steps, "1 run")
