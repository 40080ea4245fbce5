"""A peer: scikit-learn's MLP, one run at a time."""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss, mean_squared_error
from sklearn.neural_network import MLPClassifier, MLPRegressor

from benchmarks.peers import Problem, Training

_ACTIVATIONS = {"relu": "relu", "tanh": "tanh", "sigmoid": "logistic", "identity": "identity"}
_STEPS_PER_FIT = 200


def variants(problem: Problem, device: str) -> list[str]:
    """None unless it can train this very network. For two classes it would have one output."""
    settings, losses = problem.settings, ("mse", *["cross_entropy"] * (problem.targets.shape[-1] > 2))
    is_alike = settings.get("activation", "relu") in _ACTIVATIONS and settings["loss"] in losses
    is_able = settings["optimizer"] in ("adam", "sgd") and device == "cpu" and problem.seeds == 1
    return ["float32"] * (is_alike and is_able)


def prepare(problem: Problem, variant: str, device: str) -> Training:
    settings, has_classes = problem.settings, problem.settings["loss"] == "cross_entropy"
    x, y = (each[0][problem.orders[0]] for each in (problem.inputs, problem.targets))
    # Its squared error is halved, and summed over outputs.
    scale = 2 / y.shape[1] if settings["optimizer"] == "sgd" and not has_classes else 1
    y = y.argmax(1) if has_classes else y.squeeze()
    model = (MLPClassifier if has_classes else MLPRegressor)(
        hidden_layer_sizes=[layer["b"].shape[1] for layer in problem.params[:-1]],
        activation=_ACTIVATIONS[settings.get("activation", "relu")],
        solver=settings["optimizer"],
        alpha=0,
        batch_size=problem.batch_size,
        learning_rate_init=float(problem.rates[0]) * scale,
        momentum=settings.get("momentum", 0),
        nesterovs_momentum=False,
        shuffle=False,
        max_iter=1,
        n_iter_no_change=2**30,
        warm_start=True,
    )
    warnings.simplefilter("ignore", ConvergenceWarning)
    model.fit(x, y)
    model.coefs_, model.intercepts_ = ([layer[name][0].copy() for layer in problem.params] for name in "wb")
    model.fit(x, y)
    loss = log_loss(y, model.predict_proba(x)) if has_classes else mean_squared_error(y, model.predict(x))
    model.set_params(max_iter=-(-_STEPS_PER_FIT // problem.steps_per_epoch))

    def steps() -> int:
        return model.fit(x, y).n_iter_ * problem.steps_per_epoch

    return Training(np.array([[loss]]), steps, "1 run")
