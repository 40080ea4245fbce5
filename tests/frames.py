"""Tables of runs with chosen results, for testing statistics without training."""

import itertools

import pandas as pd


def frame(cells, metric="test_accuracy", **columns):
    """Runs from each cell's values by seed; None is a run that diverged."""
    problem = "classification" if "accuracy" in metric else "regression"
    rows = [
        {
            "name": name,
            "cell_id": name,
            "seed": seed,
            "status": "diverged" if value is None else "ok",
            metric: value,
        }
        for name, values in cells.items()
        for seed, value in enumerate(values)
    ]
    return pd.DataFrame(rows).astype({metric: float}).assign(problem=problem, **columns)


def crossed(score, *, metric="test_accuracy", seeds=4, **axes):
    """A run for each combination of the axes and each seed. `score` gives None for one that diverges."""
    cells = [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
    return of_cells(score, cells, metric=metric, seeds=seeds)


def of_cells(score, cells, *, metric="test_accuracy", seeds=4):
    scores = {
        str(index): [score(**cell, seed=seed) for seed in range(seeds)] for index, cell in enumerate(cells)
    }
    settings = pd.DataFrame(cells).loc[[index for index in range(len(cells)) for _ in range(seeds)]]
    return pd.concat([settings.reset_index(drop=True), frame(scores, metric).drop(columns="name")], axis=1)
