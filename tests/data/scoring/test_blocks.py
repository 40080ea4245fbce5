"""Scores of blocks of rows, and held-out scores, against references that work on the rows themselves."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from tables import amounts, customers

import sweep
from sweep.data.dataset import DataShape
from sweep.data.scoring.block_scores import decode_block_scores
from sweep.data.scoring.blocks import N_BLOCKS, SplitScorer
from sweep.data.tables.splits import Splitter, assign_blocks

N_ROWS = 90


def scorer_for(targets, classes=()):
    blocks = np.random.default_rng(0).integers(1, N_BLOCKS, N_ROWS)  # block 0 is empty
    data = DataShape(1, len(targets), (("train", 1), ("val", N_ROWS)), classes, is_table=True)
    return SplitScorer(data, blocks, targets, np.ones(len(targets))), blocks


def check_jackknife(scored, blocks, metric):
    """`metric` scores the rows of a mask."""
    whole = metric(blocks >= 0)
    expected = [
        (whole - metric(blocks != block)) * np.sqrt(np.mean(blocks != block)) if block in blocks else np.nan
        for block in range(N_BLOCKS)
    ]
    assert scored.values[0] == pytest.approx(whole)
    np.testing.assert_allclose(scored.deviations[0], expected, atol=1e-6)


def test_deviations_of_errors_are_a_jackknife():
    y, errors = np.random.default_rng(1).normal(size=(2, 2, N_ROWS)) * [[1], [50]]
    scorer, blocks = scorer_for(y)
    found = scorer.score(np.vstack([abs(errors[:1]), errors])[None])
    truth, guess = y.T, (y + errors).T
    for name, metric in {
        "loss": lambda rows: abs(errors[0, rows]).mean(),
        "rmse": lambda rows: np.sqrt(metrics.mean_squared_error(truth[rows], guess[rows])),
        "r2": lambda rows: metrics.r2_score(truth[rows], guess[rows]),
        "mae_1": lambda rows: metrics.mean_absolute_error(truth[rows, 1], guess[rows, 1]),
        "r2_0": lambda rows: metrics.r2_score(truth[rows, 0], guess[rows, 0]),
    }.items():
        check_jackknife(found[name], blocks, metric)


def test_deviations_of_accuracies_are_a_jackknife_and_of_the_auc_delongs():
    random = np.random.default_rng(2)
    y = random.random(N_ROWS) < 0.3
    scores = np.round(y + random.normal(size=N_ROWS)).astype(np.float32)  # with many ties
    scorer, blocks = scorer_for(np.array([~y, y], float), ("a", "b"))
    guess = scores > 0
    found = scorer.score(np.array([[0 * scores, guess == y, scores]], np.float32))
    check_jackknife(found["accuracy"], blocks, lambda rows: np.mean(guess[rows] == y[rows]))
    check_jackknife(
        found["balanced_accuracy"], blocks, lambda rows: metrics.balanced_accuracy_score(y[rows], guess[rows])
    )
    assert found["accuracy_b"].n_rows == y.sum()

    pairs = (np.sign(scores[y, None] - scores[~y], dtype=float) + 1) / 2
    influence = np.empty(N_ROWS)
    influence[y], influence[~y] = (
        (pairs.mean(axis) - pairs.mean()) / pairs.shape[1 - axis] for axis in (1, 0)
    )
    expected = np.bincount(blocks, influence) / np.sqrt(1 - np.bincount(blocks) / N_ROWS)
    np.testing.assert_allclose(np.nan_to_num(found["auc"].deviations[0]), expected, atol=1e-9)


def table_of(grid, tmp_path):
    data = sweep.plan(grid, out=tmp_path).grid.cells[0].data
    return data.table, Splitter(data.table, data.settings).rows(0)


def test_a_group_stays_in_one_block_and_ordered_blocks_are_stretches(tmp_path):
    frame = amounts(300).assign(shop=np.arange(300) % 60)
    table, rows = table_of({"data": frame, "target": "spend", "group": "shop"}, tmp_path)
    [blocks] = assign_blocks(table, [np.arange(300)], is_ordered=False)
    assert (pd.Series(blocks).groupby(frame["shop"]).nunique() == 1).all() and len(set(blocks)) == N_BLOCKS
    table, rows = table_of({"data": frame, "target": "spend", "split": "ordered"}, tmp_path)
    [blocks] = assign_blocks(table, [rows["test"]], is_ordered=True)
    assert blocks.tolist() == np.repeat(range(6), 10).tolist()


@pytest.mark.parametrize("layout", ["lanes", "serial"])
def test_each_half_is_scored_at_the_epoch_that_the_other_picked(layout, force_plan, tmp_path):
    force_plan(layout)
    frame, epochs = amounts(120), range(1, 7)
    grid = {"data": frame, "target": "spend", "hidden": 0, "learning_rate": 0.7, "batch_size": 8, "seeds": 3}
    kept = sweep.run(grid | {"epochs": epochs[-1], "keep": "best"}, out=tmp_path, progress=False)
    stopped = sweep.run(grid | {"axes": {"epochs": list(epochs)}}, out=tmp_path, progress=False)
    table, rows = table_of(grid, tmp_path)
    [blocks] = assign_blocks(table, [rows["val"]], is_ordered=False)
    is_second, validation = blocks >= np.unique(blocks)[len(np.unique(blocks)) // 2], frame.iloc[rows["val"]]
    for run in kept.itertuples():
        models = [sweep.model(tmp_path, name) for name in stopped["run_id"][stopped["seed"] == run.seed]]
        squares = np.array([(model.predict(validation) - validation["spend"]) ** 2 for model in models])
        first, second = (squares[squares[:, half].sum(1).argmin()] for half in (~is_second, is_second))
        assert run.val_heldout_rmse == pytest.approx(
            np.sqrt(np.where(is_second, first, second).mean()), rel=1e-3
        )
        assert run.val_rmse == pytest.approx(np.sqrt(squares.mean(1).min()), rel=1e-3)
    assert (kept["val_heldout_rmse"] > 1.001 * kept["val_rmse"]).any()


def test_block_scores_survive_a_file_and_not_an_edit(tmp_path):
    frame = customers(200).replace({"churn": {"yes": "Yes"}})
    runs = sweep.run(
        {"data": frame, "target": "churn", "epochs": 3, "seeds": 3}, out=tmp_path, progress=False
    )
    runs.to_csv(tmp_path / "runs.csv", index=False)
    columns = ["mean", "ci_low", "ci_high", "ci_over"]
    for metric in ("test_accuracy_Yes", "val_auc"):
        expected = sweep.summarize(runs, metric=metric)[columns]
        assert expected["ci_over"][0].endswith("rows and 3 seeds") and expected.notna().all(axis=None)
        again = sweep.summarize(pd.read_csv(tmp_path / "runs.csv"), metric=metric)
        pd.testing.assert_frame_equal(again[columns], expected)
    assert (
        sweep.summarize(runs.assign(block_scores=runs["block_scores"].str[:100]), metric="val_auc")[
            "ci_over"
        ][0]
        == "nothing"
    )
    with pytest.raises(sweep.InputError, match="best="):
        sweep.summarize(
            pd.read_csv(tmp_path / "runs.csv").eval("test_accuracy_gap = 1 - test_accuracy"),
            metric="test_accuracy_gap",
        )
    assert np.isnan(
        decode_block_scores(runs["block_scores"], "test_loss", 2 * runs["test_loss"].to_numpy()).n_rows
    ).all()
