import numpy as np
import pandas as pd
import pytest
from frames import crossed
from matplotlib.figure import Figure
from scipy import stats

import sweep

EPOCHS = [1, 2, 4, 8, 16]
GROKS = "test_accuracy > 0.95"


def curves_of(tested_at, trained_at=lambda **_: 1, diverged_at=lambda **_: None, **axes):
    """Builds curves whose accuracies jump from 0 to 1 at the given epochs. None is never."""
    runs = crossed(lambda **_: 0, **axes)
    rows = []
    for run in runs.to_dict("records"):
        key = {name: run[name] for name in (*axes, "seed")}
        end = diverged_at(**key)
        for epoch in EPOCHS:
            scores = {
                name: np.nan if end and epoch >= end else float(epoch >= (at(**key) or np.inf))
                for name, at in [("train_accuracy", trained_at), ("test_accuracy", tested_at)]
            }
            rows.append(run | scores | {"epoch": epoch, "status": "diverged" if end else "ok"})
    return pd.DataFrame(rows)


@pytest.mark.parametrize("condition", [GROKS, "not test_accuracy < 0.5"])
def test_each_run_gets_its_first_recorded_epoch(condition):
    curves = curves_of(
        lambda seed, **_: [3, None, 8, 2][seed], diverged_at=lambda seed, **_: [None, None, 4, 4][seed], a=[1]
    )
    curves["gap"] = curves["epoch"] * 0.5
    first = sweep.first_epoch(curves.sample(frac=1, random_state=0), condition).sort_values("seed")
    assert first["epoch"].tolist() == [4, pd.NA, pd.NA, 2]
    assert list(first) == ["a", "cell_id", "seed", "status", "problem", "epoch", "train_epoch"]


def test_runs_that_never_got_there_flatter_nothing():
    at = {"slow": [4, 8, 8, 16], "lucky": [1, 1, 2, None], "fast": [2, 2, 4, 4], "stuck": [None] * 4}
    first = sweep.first_epoch(curves_of(lambda a, seed, **_: at[a][seed], a=at, b=[0, 1]), GROKS)
    table = sweep.summarize(first, "a")
    assert table[["a", "n_never", "mean", "median"]].to_numpy().tolist() == [
        ["fast", 0, 3, 3],
        ["slow", 0, 9, 8],
        ["lucky", 2, np.inf, 1.5],
        ["stuck", 8, np.inf, np.inf],
    ]
    assert "10 of 32 runs never got there" in table.attrs["notes"][0]
    assert len(sweep.summarize(first)) == 8 and sweep.variance_shares(first)["source"][0] == "a"

    lucky, fast, _ = sweep.compare(first, "a", baseline="slow").itertuples()
    assert (lucky.difference, lucky.wins, lucky.losses, lucky.n_never) == (np.inf, 3, 1, 2)
    assert fast.p_value == pytest.approx(stats.ttest_rel(at["fast"], at["slow"]).pvalue)

    effect, heatmap = Figure().subplots(2)
    sweep.plot.effect(first, "a", ax=effect)
    sweep.plot.heatmap(first, "b", "a", ax=heatmap)
    assert effect.get_xlabel() == f"first epoch with {GROKS}"
    np.testing.assert_array_equal(effect.lines[0].get_xdata(), [9, np.nan, 3, np.nan])
    assert [text.get_text() for text in heatmap.texts][::2] == ["9.00", "1 never", "3.00", "4 never"]

    first.attrs = {}  # as after a merge
    assert sweep.summarize(first, "a", "epoch")["mean"].tolist() == table["mean"].tolist()
    renamed = sweep.summarize(first.rename(columns={"epoch": "delay"}), "a", "delay", best="min")
    assert "Left out: 10 runs with no delay." in renamed.attrs["notes"]


def test_test_rows_tune_nothing():
    curves = curves_of(
        lambda rate, **_: {1: 4, 2: 16}[rate], lambda rate, **_: {1: 2, 2: 1}[rate], rate=[1, 2], a=["x", "y"]
    )
    first = sweep.first_epoch(curves, GROKS)
    assert sweep.summarize(first, "a", tune="rate")["mean"].tolist() == [16, 16]
    assert sweep.compare(first, "a", tune="rate")["tuned"].tolist() == ["rate = 2"]
    trained = sweep.first_epoch(curves, "train_accuracy == 1")
    assert sweep.summarize(trained, "a", tune="rate")["mean"].tolist() == [1, 1]
    curves["gap"] = curves["train_accuracy"] - curves["test_accuracy"]
    with pytest.raises(sweep.InputError, match="may depend on test rows"):
        sweep.summarize(sweep.first_epoch(curves, "gap > 0"), "a", tune="rate")


def test_bad_input():
    curves = curves_of(lambda **_: 2, a=[1])
    for table, condition, message in [
        (curves.drop(columns="epoch"), GROKS, "expected a table of curves"),
        (curves, "test_acuracy > 1", 'Did you mean "test_accuracy"'),
        (curves, "test_accuracy", "not a condition"),
        (curves, 0.95, "expected text"),
    ]:
        with pytest.raises(sweep.InputError, match=message):
            sweep.first_epoch(table, condition)
    with pytest.raises(sweep.InputError, match="these are runs"):
        sweep.plot.curves(sweep.first_epoch(curves, GROKS))
