"""The peer of the table benchmark, as a scikit-learn user would write it: a whole script.

Its argument is a JSON file with the table, the grid and the rows of each split. It prints its scores as JSON.
"""

import json
import sys
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.metrics import accuracy_score, root_mean_squared_error
from sklearn.model_selection import GridSearchCV
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler


def make_model(grid: dict[str, Any], has_classes: bool) -> tuple[Any, str]:
    """Returns an MLP that scales its data, and the prefix of the MLP's parameters within it."""
    no_early_stopping = {"max_iter": grid["epochs"], "n_iter_no_change": grid["epochs"], "tol": 0}
    network_class = MLPClassifier if has_classes else MLPRegressor
    network = network_class(batch_size=grid["batch_size"], **no_early_stopping)
    pipeline = Pipeline([("scale", StandardScaler()), ("mlp", network)])
    if has_classes:
        return pipeline, "mlp__"
    return TransformedTargetRegressor(pipeline, transformer=StandardScaler()), "regressor__mlp__"


def make_choices(grid: dict[str, Any], has_classes: bool) -> dict[str, Any]:
    """Translates the grid's axes and seeds into the MLP's parameters."""
    axes = grid["axes"]
    # scikit-learn divides its L2 term by the batch size, and halves the squared error.
    alpha_per_decay = grid["batch_size"] * (1 if has_classes else 0.5)
    return {
        "hidden_layer_sizes": [tuple(map(int, str(hidden).split("x"))) for hidden in axes["hidden"]],
        "activation": axes["activation"],
        "learning_rate_init": axes["learning_rate"],
        "alpha": [alpha_per_decay * decay for decay in axes["weight_decay"]],
        "random_state": range(grid["seeds"]),
    }


def score_ensemble(members: list[Any], X: np.ndarray, y: np.ndarray, has_classes: bool) -> float:
    if has_classes:
        probabilities = np.sum([member.predict_proba(X) for member in members], axis=0)
        return accuracy_score(y, members[0].classes_[probabilities.argmax(axis=1)])
    return root_mean_squared_error(y, np.mean([member.predict(X) for member in members], axis=0))


def main(job: dict[str, Any]) -> None:
    grid = job["grid"]
    has_classes = grid["problem"] == "classification"
    table = pd.read_csv(grid["data"])
    X = table.drop(columns=grid["target"]).to_numpy(np.float32)
    y = table[grid["target"]].to_numpy()
    if not has_classes:
        y = y.astype(np.float32)

    model, prefix = make_model(grid, has_classes)
    choices = make_choices(grid, has_classes)
    search = GridSearchCV(
        model,
        {prefix + name: values for name, values in choices.items()},
        scoring="accuracy" if has_classes else "neg_root_mean_squared_error",
        cv=job["folds"],
        n_jobs=job["cores"],
        refit=False,
    ).fit(X, y)

    # Choose the cell with the best mean over seeds, and refit each of its seeds on all but the test rows.
    results = pd.DataFrame(search.cv_results_["params"]).assign(score=search.cv_results_["mean_test_score"])
    scores = results.groupby([prefix + name for name in choices if name != "random_state"])["score"].mean()
    best = dict(zip(scores.index.names, scores.idxmax(), strict=True))
    train_rows, val_rows = job["folds"][0]
    rows = train_rows + val_rows
    members = [
        clone(model).set_params(**best, **{f"{prefix}random_state": seed}).fit(X[rows], y[rows])
        for seed in choices["random_state"]
    ]
    test_score = score_ensemble(members, X[job["test"]], y[job["test"]], has_classes)
    print(json.dumps([abs(scores.max()), test_score]))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(json.loads(Path(sys.argv[1]).read_text()))
