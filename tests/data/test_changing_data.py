"""A table that is edited between runs, during one, or while it is being read."""

import os

import numpy as np
import pandas as pd
import pyarrow.csv
import pytest
from tables import cell_of, customers

import sweep
from sweep.runtime import scheduler

GRID = {"target": "churn", "hidden": 4, "epochs": 3, "learning_rate": 0.03, "batch_size": 16}
FRAME, EDITED = customers(), customers(seed=1).replace({"basic": "small"})


def run(data, out):
    return sweep.run(GRID, data=data, out=out, progress=False)


def test_an_edited_file_retrains_and_a_respelt_one_does_not(tmp_path):
    file, out = tmp_path / "t.csv", tmp_path / "out"
    FRAME.to_csv(file, index=False)
    first = run(file, out)
    chances = sweep.model(out).predict_proba(FRAME)

    FRAME.assign(churn=FRAME["churn"].str.upper()).to_csv(file, index=False, sep=";")
    assert sweep.plan(GRID, data=file, out=out).n_missing == 0
    assert run(file, out)["val_accuracy_YES"].tolist() == first["val_accuracy_yes"].tolist()
    assert sweep.model(out).classes.tolist() == ["NO", "YES"]

    EDITED.drop(columns="member").to_csv(file, index=False)
    assert run(file, out)["run_id"][0] != first["run_id"][0]
    assert sweep.summarize(sweep.load(out, all=True))["rank"].tolist() == [1, 1]
    old = sweep.model(out, first["run_id"][0])
    np.testing.assert_array_equal(old.predict_proba(FRAME), chances)
    with pytest.raises(sweep.InputError, match="has changed since"):
        old.rows("test", file)


@pytest.mark.parametrize("is_file", [True, False])
def test_workers_train_on_what_was_hashed(is_file, tmp_path, monkeypatch):
    expected, train = run(FRAME, tmp_path / "untouched"), scheduler.train
    file = tmp_path / "t.csv"
    FRAME.to_csv(file, index=False)
    income = FRAME["income"].to_numpy(copy=True)
    frame = pd.DataFrame({**FRAME, "income": income}, copy=False)

    def edit_and_train(*arguments):
        EDITED.to_csv(file, index=False)
        income[:] = EDITED["income"]
        train(*arguments)

    monkeypatch.setattr(scheduler, "train", edit_and_train)
    found = sweep.run(GRID, data=file if is_file else frame, out=tmp_path / "out", progress=False)
    pd.testing.assert_frame_equal(found.drop(columns="data"), expected.drop(columns="data"))


def test_an_array_is_not_shared_with_its_table():
    X = np.asfortranarray(FRAME[["income"]])
    assert not np.shares_memory(cell_of((X, FRAME["churn"])).data.table.inputs["0"].values, X)


@pytest.mark.parametrize("how", ["replaced", "rewritten", "cut short"])
def test_a_file_that_changes_while_it_is_read_is_refused(how, tmp_path, monkeypatch):
    """Its old names would otherwise stand over its new columns."""
    file, other, read_csv = tmp_path / "t.csv", tmp_path / "other.csv", pyarrow.csv.read_csv
    FRAME.to_csv(file, index=False)
    os.utime(file, (0, 0))  # whatever the clock's resolution, a later write shows
    FRAME[["income", "age", "plan", "member", "churn"]].to_csv(other, index=False)

    def change_and_read(*arguments):
        if how == "replaced":
            other.replace(file)
        else:
            file.write_bytes(other.read_bytes()[: 1000 if how == "cut short" else None])
        return read_csv(*arguments)

    monkeypatch.setattr(pyarrow.csv, "read_csv", change_and_read)
    with pytest.raises(sweep.InputError, match="changed while it was being read"):
        cell_of(file, target="churn")
