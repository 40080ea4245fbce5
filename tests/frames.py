"""Tables of runs with chosen results, for testing statistics without training."""

import itertools

import numpy as np
import pandas as pd

from sweep.data.scoring.block_scores import unpacked
from sweep.settings.columns import held_out_column, is_metric


def assert_same_runs(found, expected, **tolerance):
    """Compares two tables up to rounding, which needs the numbers behind the text of `block_scores`."""
    pd.testing.assert_frame_equal(
        *(each.drop(columns="block_scores", errors="ignore") for each in (found, expected)), **tolerance
    )
    for name in filter(is_metric, expected.columns if "block_scores" in expected else []):
        ours, theirs = (
            unpacked(
                runs["block_scores"],
                name,
                runs.get(held_out_column(name), runs[name]).fillna(runs[name]).to_numpy(float),
            )
            for runs in (found, expected)
        )
        np.testing.assert_array_equal(ours.n_rows, theirs.n_rows)
        size = np.nan_to_num(expected[name].abs().max())
        np.testing.assert_allclose(ours.deviations, theirs.deviations, atol=tolerance["rtol"] * max(size, 1))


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
