"""A stored run that lacks a metric trains again, and its new row replaces the old."""

import shutil
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from own_functions import stored_weights

import sweep
from sweep.planning import jobs
from sweep.runtime import scheduler
from sweep.runtime.workers.backend import Backend
from sweep.store import Folder, Writer
from sweep.store.parts import timestamp_of

GRID = {"task": "polynomial", "n_train": 20, "n_test": 20, "epochs": 6, "seeds": 2, "optimizer": "sgd"}
GRID |= {"hidden": 2, "axes": {"learning_rate": [0.01, 1e25]}}


def spread_times(factor):
    def spread(model, X, y):
        return factor * model(X).std()

    return spread


SPREAD, EDITED = spread_times(1.0), spread_times(2.0)


def run(out, *metrics, **options):
    return sweep.run(
        GRID | {"metrics": list(metrics)} if metrics else GRID, out=out, progress=False, **options
    )


def n_missing(out, *metrics):
    return sweep.plan(GRID | {"metrics": list(metrics)} if metrics else GRID, out=out).n_missing


def check_same(out, other):
    for name in ("runs", "curves"):
        pd.testing.assert_frame_equal(sweep.load(out, name), sweep.load(other, name), check_exact=True)
        files = (pd.read_parquet(folder / f"{name}.parquet") for folder in (out, other))
        pd.testing.assert_frame_equal(*files, check_exact=True)


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    out = tmp_path_factory.mktemp("whole")
    assert run(out, "weight_norm", SPREAD)["status"].tolist() == ["ok", "ok", "diverged", "diverged"]
    return out


def test_only_what_is_new_retrains(whole, tmp_path):
    plain = run(tmp_path)
    assert n_missing(tmp_path, "weight_norm") == 4
    half = run(tmp_path, "weight_norm", shard="0/2")
    assert len(half) == 4 and n_missing(tmp_path, "weight_norm") == 2
    run(tmp_path, "weight_norm", shard="1/2")
    assert "weight_norm" not in run(tmp_path, SPREAD)

    assert n_missing(tmp_path) == n_missing(tmp_path, "weight_norm", SPREAD) == 0
    run(tmp_path, "weight_norm", SPREAD)
    check_same(tmp_path, whole)
    pd.testing.assert_frame_equal(run(tmp_path), plain, check_exact=True)

    assert n_missing(tmp_path, EDITED) == 4
    expected = sweep.load(whole)["test_spread"]
    np.testing.assert_equal(run(tmp_path, EDITED)["test_spread"].to_numpy(), 2 * expected.to_numpy())
    assert n_missing(tmp_path, SPREAD) == 0
    everything = sweep.load(tmp_path, all=True)
    np.testing.assert_equal(everything["test_spread (earlier 1)"].to_numpy(), expected.to_numpy())
    assert everything["weight_norm"].count() == 2


def test_an_old_row_that_went_another_way_is_replaced_whole(whole, tmp_path):
    """It comes from other hardware, whose clock is ahead."""
    run(tmp_path, "weight_norm")
    parts = Folder(tmp_path).runs
    for path in parts.paths():
        table = parts.read(path)
        columns = dict(zip(table.column_names, table.columns, strict=True))
        columns["train_loss"] = pc.multiply(table["train_loss"], 1.01)
        columns["model.weights"] = table["model.weights"][::-1]
        columns["curve.test_loss"] = table["curve.train_loss"]
        parts.add(pa.table(columns), {"device": "other", "versions": {}}, timestamp_of(path) + 10**15)
        path.unlink()

    run_id = run(tmp_path, SPREAD)["run_id"][0]
    np.testing.assert_equal(stored_weights(tmp_path, run_id), stored_weights(whole, run_id))
    assert "other" not in Folder(tmp_path).read_manifest()["devices"]
    assert n_missing(tmp_path, "weight_norm") == 2  # those that diverged did so alike
    run(tmp_path, "weight_norm", SPREAD)
    check_same(tmp_path, whole)


@pytest.mark.parametrize(
    ("saved", "goes_on"),
    [(["weight_norm"], False), (["weight_norm", EDITED], False), (["weight_norm", SPREAD], True)],
)
def test_a_checkpoint_serves_only_with_the_metrics_earlier_values(
    saved, goes_on, whole, monkeypatch, tmp_path
):
    plain = run(tmp_path)
    pause = Writer.pause
    stop_at = 0.5
    progress = []

    def pause_and_stop(self, names, paused):
        pause(self, names, paused)
        progress.append(paused.progress)
        if paused.progress > stop_at:
            raise KeyboardInterrupt

    monkeypatch.setattr(scheduler, "_SLICE_SECONDS", 0)
    monkeypatch.setattr(jobs, "_SPAN_SECONDS", 0)
    monkeypatch.setattr(Writer, "pause", pause_and_stop)
    monkeypatch.setattr(Backend, "halt", lambda _: None)  # which saves starting workers
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path, *saved)
    pd.testing.assert_frame_equal(sweep.load(tmp_path)[plain.columns], plain, check_exact=True)

    stop_at = 1
    progress.clear()
    run(tmp_path, "weight_norm", SPREAD)
    assert (min(progress) > 0.5) == goes_on
    check_same(tmp_path, whole)
    assert not list(tmp_path.glob("checkpoints/*"))


def largest(model):
    return jnp.abs(model.params[0]["w"]).max()


def test_a_bucket_keeps_the_new_rows_and_every_functions_source(s3, whole):
    out = f"{s3.url}/out"
    run(out, largest)
    runs = run(out, "weight_norm", SPREAD)
    pd.testing.assert_frame_equal(runs, sweep.load(whole), check_exact=True)
    files = {file.name.split("-")[0]: file for file in (Folder(out).path / "functions").glob("*.py")}
    assert files.keys() == {"test_replacing.largest", "test_replacing.spread"}
    assert b'jnp.abs(model.params[0]["w"]).max()' in files["test_replacing.largest"].read_bytes()


def test_an_edit_can_be_undone_from_the_folder(tmp_path):
    module, grid, out = tmp_path / "edited_metric.py", tmp_path / "grid.toml", tmp_path / "out"
    grid.write_text('task = "polynomial"\nepochs = 0\nseeds = 1\nmetrics = ["edited_metric:size"]\n')
    for body in ("1.0", "2.0 + 0"):
        module.write_text(f'TOKEN = "secret"\n\ndef size(model):\n    return {body}\n')
        sweep.run(grid, out=out, progress=False)
    shutil.rmtree(out / "functions")
    sweep.run(grid, out=out, progress=False)
    texts = [file.read_text() for file in out.glob("functions/edited_metric.size-*.py")]
    assert len(texts) == 2 and not any("secret" in text for text in texts)
    module.write_text(next(text for text in texts if "return 1.0" in text))
    assert sweep.plan(grid, out=out).n_missing == 0


def test_a_metric_cannot_take_a_labels_name(tmp_path):
    grid = GRID | {"metrics": [largest], "axes": {"largest": {"a": {"epochs": 1}, "b": {"epochs": 2}}}}
    with pytest.raises(sweep.InputError, match='already have a "largest"'):
        sweep.plan(grid, out=tmp_path)


def test_cells_from_before_the_setting_model_are_mlps(tmp_path):
    out = shutil.copytree(
        next((Path(__file__).parents[1] / "format-1").glob("**/parts")).parent, tmp_path / "out"
    )
    assert "model" not in sweep.load(out, all=True)
    n_new = len(run(out))
    runs = sweep.load(out, all=True)
    assert len(runs) > n_new and (runs["model"] == "mlp").all() and runs["bias"].all(skipna=False)


def test_a_run_trains_again_in_its_own_layout_although_the_grid_has_changed(tmp_path):
    grid = {
        "task": "multifrequency",
        "n_test": 50,
        "hidden": 8,
        "epochs": 100,
        "learning_rate": 0.1,
        "record": 2,
    }
    layouts = [{job.program.layout for job in sweep.plan(grid | {"seeds": n}).jobs} for n in (2, 128)]
    assert layouts == [{"serial"}, {"lanes"}]

    sweep.run(grid | {"seeds": 2}, out=tmp_path, progress=False)
    before = sweep.run(grid | {"seeds": 128}, out=tmp_path, progress=False)
    after = sweep.run(grid | {"seeds": 4, "metrics": ["weight_norm"]}, out=tmp_path, progress=False)
    assert after["weight_norm"].notna().all()
    assert after["test_loss"].tolist() == before["test_loss"][:4].tolist()
