"""What an output folder holds after a sweep, and how it grows with later ones."""

import json
import shutil

import pandas as pd
import pyarrow.parquet as pq
import pytest

import sweep
from sweep.settings.columns import is_metric

GRID = {"task": "polynomial", "n_train": 20, "n_test": 10, "hidden": 3, "epochs": 2, "seeds": 2}
RATES = {**GRID, "axes": {"learning_rate": [0.1, 0.01]}}


def run(grid, out, **overrides):
    return sweep.run(grid, overrides, out=out, progress=False)


def parts(out):
    return sorted((out / "parts").glob("runs-*"))


def stored(out):
    return [run_id for part in parts(out) for run_id in pq.read_table(part)["run_id"].to_pylist()]


def test_the_result_is_runs_parquet_in_grid_order(tmp_path):
    runs = run(RATES, tmp_path)
    pd.testing.assert_frame_equal(runs, pd.read_parquet(tmp_path / "runs.parquet"))
    pd.testing.assert_frame_equal(runs, sweep.load(tmp_path))
    assert runs[["learning_rate", "seed"]].values.tolist() == [[0.1, 0], [0.1, 1], [0.01, 0], [0.01, 1]]
    assert runs.loc[0, ["hidden", "width", "depth", "n_params", "status"]].tolist() == ["3", 3, 1, 10, "ok"]
    assert "momentum" not in runs and "b1" in runs
    curves = pd.read_parquet(tmp_path / "curves.parquet")
    assert list(curves) == ["run_id", "epoch", "train_loss", "train_rmse", "test_loss", "test_rmse"]
    pd.testing.assert_frame_equal(curves, sweep.load(tmp_path, "curves")[list(curves)])
    assert curves.query("epoch == 2")["test_rmse"].tolist() == runs["test_rmse"].tolist()
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    assert manifest["format_version"] == 2 and manifest["versions"]["jax"] and manifest["devices"]
    assert [cell["learning_rate"] for cell in manifest["grid"]["cells"]] == [0.1, 0.01]


def test_a_grown_grid_trains_only_what_is_new(tmp_path):
    first = run(RATES, tmp_path)
    assert sweep.plan(RATES, out=tmp_path).jobs == []
    assert sweep.plan(RATES, {"seeds": 3}, out=tmp_path).n_done == 4
    grown = run(RATES, tmp_path, seeds=3, learning_rate=[0.5, 0.1, 0.01])
    assert len(grown) == len(stored(tmp_path)) == 9
    pd.testing.assert_frame_equal(grown[grown["run_id"].isin(first["run_id"])].reset_index(drop=True), first)


def test_earlier_grids_are_kept_and_labels_can_change(tmp_path):
    trial = run(RATES, tmp_path, epochs=1)
    runs = run(RATES, tmp_path)
    assert sweep.load(tmp_path, all=True)["run_id"].tolist() == [*runs["run_id"], *trial["run_id"]]
    assert len(sweep.load(tmp_path, "curves", all=True)) == 12
    assert sweep.model(tmp_path, trial["run_id"][0]).settings["epochs"] == 1
    renamed = run({**GRID, "axes": {"pace": {"[b]=1+1/../é": {"learning_rate": 0.1}}}}, tmp_path)
    assert renamed["pace"].tolist() == ["[b]=1+1/../é"] * 2
    assert len(stored(tmp_path)) == len(sweep.load(tmp_path, all=True)) == 8
    pd.testing.assert_frame_equal(run(RATES, tmp_path, epochs=1), trial)
    pd.testing.assert_frame_equal(sweep.load(tmp_path), trial)


def test_column_types_do_not_depend_on_the_runs(tmp_path):
    calm = run(GRID, tmp_path, optimizer="sgd")
    wild = run(GRID, tmp_path, optimizer="sgd", learning_rate=1e25, activation="identity", batch_size=2)
    assert (wild["status"] == "diverged").all()
    mixed = run(GRID, tmp_path, task=["polynomial", "multifrequency"], optimizer=["sgd", "adam"])
    for part in parts(tmp_path):
        part.unlink()
    for other in (wild, mixed, sweep.load(tmp_path)):
        pd.testing.assert_series_equal(other[list(calm)].dtypes, calm.dtypes)
    assert mixed["degree"].isna().tolist() == mixed["test_rmse"].isna().tolist() == [False] * 4 + [True] * 4


def test_a_split_without_rows_has_no_columns(tmp_path):
    runs = run(GRID, tmp_path, n_test=0)
    assert list(filter(is_metric, runs)) == ["train_loss", "train_rmse", "train_mae", "train_r2"]


def test_everything_is_rebuilt_from_parts(tmp_path):
    runs = run(RATES, tmp_path / "old")
    shutil.copytree(tmp_path / "old/parts", tmp_path / "new/parts")
    first = parts(tmp_path / "new")[0]
    shutil.copy(first, first.with_stem(first.stem + "-twice"))
    (tmp_path / "new/parts/notes.txt").write_text("stray")
    assert sweep.plan(RATES, out=tmp_path / "new").n_missing == 0
    pd.testing.assert_frame_equal(run(RATES, tmp_path / "new"), runs)
    assert (tmp_path / "new/curves.parquet").read_bytes() == (tmp_path / "old/curves.parquet").read_bytes()


def test_a_damaged_part_is_retrained(tmp_path, caplog):
    runs = run(RATES, tmp_path)
    part = parts(tmp_path)[0]
    part.write_bytes(part.read_bytes()[:-20])
    pd.testing.assert_frame_equal(run(RATES, tmp_path), runs, check_exact=True)
    assert f"{part.name} is damaged" in caplog.text


def test_a_newer_format_is_refused(tmp_path):
    run(GRID, tmp_path)
    [path] = (tmp_path / "parts").glob("grid-*")
    table = pq.read_table(path)
    pq.write_table(table.replace_schema_metadata({**table.schema.metadata, b"format_version": b"3"}), path)
    for action in (sweep.load, lambda out: run(GRID, out)):
        with pytest.raises(sweep.InputError, match="format version 3"):
            action(tmp_path)


def test_other_peoples_files_are_not_overwritten(tmp_path):
    theirs = tmp_path / "manifest.json"
    theirs.write_text("{}")
    for out, message in [
        (tmp_path, "would be overwritten"),
        (theirs, "is a file"),
        ("https://a/b", "Write s3://"),
    ]:
        with pytest.raises(sweep.InputError, match=message):
            run(GRID, out)
    assert list(tmp_path.iterdir()) == [theirs] and theirs.read_text() == "{}"


def test_a_bad_grid_writes_nothing(tmp_path):
    with pytest.raises(sweep.InputError):
        run(GRID, tmp_path / "out", activation="relu,nothing")
    assert not list(tmp_path.iterdir())


def test_model_messages(tmp_path):
    with_weights, without = run(GRID, tmp_path, seeds=1, save_weights=[True, False])["run_id"]
    model = sweep.model(tmp_path, with_weights)
    assert [(layer["w"].shape, layer["b"].shape) for layer in model.params] == [
        ((1, 3), (3,)),
        ((3, 1), (1,)),
    ]
    assert model.predict([0.5, 1]).tolist() == model.predict(pd.DataFrame({"x": [0.5, 1]})).tolist()
    for action, message in [
        (lambda: sweep.model(tmp_path, without), "save_weights"),
        (lambda: sweep.model(tmp_path, "nothing"), "has no readable run"),
        (lambda: sweep.model(tmp_path / "nowhere", with_weights), "holds no sweep"),
        (lambda: model.predict([[1, 2]]), r"shape \(rows, 1\)"),
        (lambda: model.predict([1, None]), "row 1"),
    ]:
        with pytest.raises(sweep.InputError, match=message):
            action()
