"""Tables of runs with chosen results, for testing statistics without training."""

import itertools

import numpy as np
import pandas as pd

from sweep.data.scoring.block_scores import decode_block_scores
from sweep.settings.columns import held_out_column, is_metric


def assert_same_runs(found, expected, **tolerance):
    """Compares two tables up to rounding, which needs the numbers behind the text of `block_scores`."""
    pd.testing.assert_frame_equal(
        *(runs.drop(columns="block_scores", errors="ignore") for runs in (found, expected)), **tolerance
    )
    if "block_scores" not in expected:
        return
    for name in filter(is_metric, expected.columns):
        ours = _row_scores(found, name)
        theirs = _row_scores(expected, name)
        np.testing.assert_array_equal(ours.n_rows, theirs.n_rows)
        size = np.nan_to_num(expected[name].abs().max())
        np.testing.assert_allclose(ours.deviations, theirs.deviations, atol=tolerance["rtol"] * max(size, 1))


def _row_scores(runs, metric):
    values = runs.get(held_out_column(metric), runs[metric]).fillna(runs[metric])
    return decode_block_scores(runs["block_scores"], metric, values.to_numpy(float))


def frame(cells, metric="test_accuracy", **columns):
    """Builds runs from each cell's values by seed; None is a run that diverged."""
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
    """Builds a run for each combination of the axes and each seed. `score` gives None if it diverges."""
    cells = [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
    return of_cells(score, cells, metric=metric, seeds=seeds)


def of_cells(score, cells, *, metric="test_accuracy", seeds=4):
    """Builds a run for each of these cells, given as dicts of settings, and each seed."""
    scores = {
        str(index): [score(**cell, seed=seed) for seed in range(seeds)] for index, cell in enumerate(cells)
    }
    settings = pd.DataFrame(cells).loc[[index for index in range(len(cells)) for _ in range(seeds)]]
    return pd.concat([settings.reset_index(drop=True), frame(scores, metric).drop(columns="name")], axis=1)
