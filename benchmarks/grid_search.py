"""The peer of the table benchmark, as a scikit-learn user would write it: a whole script.

Its argument is a JSON file with the table, the grid and the rows of each split. It prints its scores as JSON.
"""

import json
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.metrics import accuracy_score, root_mean_squared_error
from sklearn.model_selection import GridSearchCV
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    job = json.loads(Path(sys.argv[1]).read_text())
    grid, axes, has_classes = job["grid"], job["grid"]["axes"], job["grid"]["problem"] == "classification"
    table = pd.read_csv(grid["data"])
    X, y = table.drop(columns=grid["target"]).to_numpy(np.float32), table[grid["target"]].to_numpy()

    every_epoch = {"max_iter": grid["epochs"], "n_iter_no_change": grid["epochs"], "tol": 0}
    network = (MLPClassifier if has_classes else MLPRegressor)(batch_size=grid["batch_size"], **every_epoch)
    model, prefix = Pipeline([("scale", StandardScaler()), ("mlp", network)]), "mlp__"
    if not has_classes:
        model, prefix = TransformedTargetRegressor(model, transformer=StandardScaler()), "regressor__mlp__"
        y = y.astype(np.float32)
    # scikit-learn divides its L2 term by the batch size, and halves the squared error.
    per_decay = grid["batch_size"] * (1 if has_classes else 0.5)
    choices = {
        "hidden_layer_sizes": [tuple(map(int, str(each).split("x"))) for each in axes["hidden"]],
        "activation": axes["activation"],
        "learning_rate_init": axes["learning_rate"],
        "alpha": [per_decay * each for each in axes["weight_decay"]],
        "random_state": range(grid["seeds"]),
    }
    search = GridSearchCV(
        model,
        {prefix + name: values for name, values in choices.items()},
        scoring="accuracy" if has_classes else "neg_root_mean_squared_error",
        cv=job["folds"],
        n_jobs=job["cores"],
        refit=False,
    ).fit(X, y)

    results = pd.DataFrame(search.cv_results_["params"]).assign(score=search.cv_results_["mean_test_score"])
    scores = results.groupby([prefix + name for name in choices if name != "random_state"])["score"].mean()
    best = dict(zip(scores.index.names, scores.idxmax(), strict=True))
    rest, test = sum(job["folds"][0], []), job["test"]  # noqa: RUF017
    models = [
        clone(model).set_params(**best, **{f"{prefix}random_state": seed}).fit(X[rest], y[rest])
        for seed in choices["random_state"]
    ]
    if has_classes:
        predicted = models[0].classes_[sum(each.predict_proba(X[test]) for each in models).argmax(axis=1)]
        tested = accuracy_score(y[test], predicted)
    else:
        tested = root_mean_squared_error(y[test], np.mean([each.predict(X[test]) for each in models], axis=0))
    print(json.dumps([abs(scores.max()), tested]))
