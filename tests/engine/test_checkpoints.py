"""Long tiles go on from where they were saved, with the results of tiles that never stopped."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import psutil
import pytest
from services import ended, has_ended, started, until
from tables import customers

import sweep
from sweep._util import buckets
from sweep.planning import jobs
from sweep.runtime import scheduler
from sweep.spec.results import Paused
from sweep.store import Checkpoints, Folder, Writer

SHORT = {"epochs": 6, "seeds": 3, "batch_size": 16, "dropout": 0.1, "schedule": "cosine", "hidden": "3x4"}
SIGNALS = {**SHORT, "task": "multifrequency", "n_train": 50, "n_test": 20}
TABLE = {**SHORT, "data": customers(), "target": "churn", "keep": "best", "learning_rate": 0.1}
LONG = 'task = "multifrequency"\nhidden = 3\nbatch_size = 1\nepochs = 2000\nseeds = 48\ndropout = 0.1\n'
EAGER = """
import sweep.runtime.scheduler as s, sweep.store.writer as w
s._SLICE_SECONDS = w._CHECKPOINT_INTERVAL = 0.1
"""
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")


def run(grid, out):
    """With one worker, so that the runs share a tile."""
    return sweep.run(grid, out=out, workers=1, progress=False)


@pytest.fixture
def interrupt(monkeypatch):
    """Runs a grid until some tile is half done, and presses Ctrl-C."""
    pause = Writer.pause

    def pause_and_stop(self, names, paused):
        pause(self, names, paused)
        if paused.progress > 0.5:
            raise KeyboardInterrupt

    def interrupted(grid, out):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(scheduler, "_SLICE_SECONDS", 0)
            patch.setattr(jobs, "_SPAN_SECONDS", 0)
            patch.setattr(Writer, "pause", pause_and_stop)
            patch.setattr(
                sweep.runtime.workers.backend.Backend, "halt", lambda _: None
            )  # which saves starting workers
            run(grid, out)

    return interrupted


@pytest.fixture
def first_steps(monkeypatch):
    """Gathers the step from which each tile is sent out."""
    steps, send = [], scheduler._Scheduler._send

    def noting(self, *bundle):
        steps.extend(sent.request.paused.step if sent.request.paused else 0 for sent in bundle)
        send(self, *bundle)

    monkeypatch.setattr(scheduler._Scheduler, "_send", noting)
    return steps


def check_same(out, whole, **tolerance):
    for table in ("runs", "curves"):
        expected = sweep.load(whole, table)
        found = sweep.load(out, table).query("run_id in @expected.run_id").reset_index(drop=True)
        pd.testing.assert_frame_equal(found[[*expected]], expected, **tolerance)


def halved_adam(learning_rate):
    return optax.chain(optax.add_noise(1e-4, 0.5, 0), optax.adam(learning_rate, mu_dtype=jnp.bfloat16))


@pytest.mark.parametrize("grid", [SIGNALS, TABLE, {**SIGNALS, "optimizer": halved_adam}])
def test_a_resumed_tile_gives_exactly_the_same(grid, interrupt, first_steps, tmp_path):
    whole = tmp_path / "whole"
    run(grid, whole)
    out = tmp_path / "out"
    interrupt(grid, out)
    assert sweep.plan(grid, out=out).n_resumed == 3
    first_steps.clear()
    run_id = run(grid, out)["run_id"][2]
    assert min(first_steps) > 0 and not [*out.glob("checkpoints/*")]
    check_same(out, whole, check_exact=True)
    np.testing.assert_equal(sweep.model(out, run_id).params, sweep.model(whole, run_id).params)


@pytest.mark.parametrize(("layout", "options"), [("lanes", {}), ("serial", {"transposed_from": 0})])
def test_a_checkpoint_of_the_first_release_resumes(layout, options, force_plan, tmp_path):
    """Its records are marked, since a run that started again would end with the same weights."""
    stored = shutil.copytree(Path(__file__).parents[1] / "format-1-paused", tmp_path / "stored")
    grid, out = stored / "grid.toml", stored / "folder"
    checkpoints, ids = Checkpoints(Folder(out)), Folder(out).current_grid().runs()[1]
    paused = checkpoints.saved(ids).checkpoints[0].load(np.arange(2))
    checkpoints.add(ids, Paused(paused.step, 0.99, paused.arrays | {"sums": 0 * paused.arrays["sums"]}))

    force_plan(layout, **options)
    resumed, whole = run(grid, out), run(grid, tmp_path / "whole")
    assert sweep.load(out, "curves").query("epoch == 1")["train_loss"].tolist() == [0, 0]
    np.testing.assert_allclose(resumed["test_loss"], whole["test_loss"], rtol=1e-4)


def test_the_state_is_really_used(interrupt, tmp_path):
    whole = run(SIGNALS, tmp_path / "whole")
    interrupt(SIGNALS, tmp_path)
    checkpoints, ids = Checkpoints(Folder(tmp_path)), Folder(tmp_path).current_grid().runs()[1]
    paused = checkpoints.saved(ids).checkpoints[0].load(np.arange(3))
    swapped = paused._replace(
        progress=0.99, arrays={name: array[::-1] for name, array in paused.arrays.items()}
    )
    checkpoints.add(ids, swapped)
    run(SIGNALS, tmp_path)
    first = sweep.load(tmp_path, "curves").query("epoch == 1")["train_loss"].tolist()
    assert first == sweep.load(tmp_path / "whole", "curves").query("epoch == 1")["train_loss"].tolist()[::-1]
    assert sweep.load(tmp_path)["train_loss"][1] == whole["train_loss"][1]


@pytest.mark.parametrize("optimizer", ["sgd", "adagrad"])
@pytest.mark.parametrize("is_growing", [True, False])
def test_another_plan_takes_the_runs_up(optimizer, is_growing, force_plan, interrupt, first_steps, tmp_path):
    """The layout, the tile's size, the padding and the optimizer's chain all change."""
    few = {**TABLE, "optimizer": optimizer}
    extras = {"hidden": "5x6", "weight_decay": 0.01} | ({"momentum": 0.9} if optimizer == "sgd" else {})
    many = {**few, "axes": {"kind": {"plain": {}, "rich": extras}}}
    force_plan("lanes", 8, merged=True)
    whole = tmp_path / "whole"
    run(few, whole)
    out = tmp_path / "out"
    interrupt(few if is_growing else many, out)
    force_plan("serial", 2, merged=True)
    first_steps.clear()
    run(many if is_growing else few, out)
    assert sum(step > 0 for step in first_steps) >= 2
    check_same(out, whole, rtol=1e-4, check_dtype=False)
    assert len([*out.glob("checkpoints/*")]) == (0 if is_growing else 1)  # the other cell's are still needed


@pytest.mark.parametrize("fault", ["cut", "renamed"])
def test_a_useless_checkpoint_starts_its_runs_anew(fault, interrupt, tmp_path):
    whole = tmp_path / "whole"
    run(SIGNALS, whole)
    out = tmp_path / "out"
    interrupt(SIGNALS, out)
    [file], checkpoints, ids = (
        out.glob("checkpoints/*"),
        Checkpoints(Folder(out)),
        Folder(out).current_grid().runs()[1],
    )
    if fault == "cut":
        file.write_bytes(file.read_bytes()[:-20])
    else:
        paused = checkpoints.saved(ids).checkpoints[0].load(np.arange(3))
        arrays = {name.replace(".mu", ".first"): each for name, each in paused.arrays.items()}
        checkpoints.add(ids, paused._replace(progress=0.99, arrays=arrays))
    run(SIGNALS, out)
    check_same(out, whole, check_exact=True)


def test_a_restarted_tile_keeps_its_new_checkpoint(interrupt, tmp_path):
    interrupt(SIGNALS, tmp_path)
    checkpoints, ids = Checkpoints(Folder(tmp_path)), Folder(tmp_path).current_grid().runs()[1]
    checkpoints.add(ids, Paused(1, 0.99, {"state.unknown": np.zeros(3)}))
    interrupt(SIGNALS, tmp_path)
    [only] = checkpoints.saved(ids).checkpoints
    assert 0.5 < only.progress < 0.99


@pytest.mark.parametrize("may_delete", [True, False])
def test_checkpoints_in_a_bucket_that_fails_for_a_while(
    may_delete, s3, interrupt, first_steps, monkeypatch, caplog, tmp_path
):
    def train_in_an_outage(*arguments, train=scheduler.train):
        s3.refuses = lambda method, _: (
            "keeps trying" not in caplog.text or (method == "DELETE" and not may_delete)
        )
        train(*arguments)

    run(SIGNALS, tmp_path / "whole")
    interrupt(SIGNALS, s3.url)
    first_steps.clear()
    monkeypatch.setattr(buckets, "_RETRY_PAUSES", ())
    monkeypatch.setattr(scheduler, "train", train_in_an_outage)
    run(SIGNALS, s3.url)
    assert min(first_steps) > 0 and len((Folder(s3.url).path / "checkpoints").glob("*")) == (not may_delete)
    check_same(s3.url, tmp_path / "whole", check_exact=True)


def test_a_tile_killed_twice_loses_little(command, tmp_path):
    (tmp_path / "grid.toml").write_text(LONG)
    options, seen = ["--device", "cpu", "--workers", "1"], set()
    for _ in range(2):
        with started("run", "grid.toml", "--out", "out", *options, cwd=tmp_path, before=EAGER) as process:
            seen |= until(lambda: {*tmp_path.glob("out/checkpoints/state-*")} - seen)  # noqa: B023
            workers = psutil.Process(process.pid).children()
        until(lambda: all(map(has_ended, workers)))  # noqa: B023
        seen |= {*tmp_path.glob("out/checkpoints/state-*")}
    assert "Resuming 48 from checkpoints" in command("run", "grid.toml", "--out", "out", *options).stderr
    command("run", "grid.toml", "--out", "whole", *options)
    check_same(tmp_path / "out", tmp_path / "whole", check_exact=True)
    assert not [*tmp_path.glob("out/checkpoints/state-*")]


SCRIPT = f"""
{EAGER}
import sys, sweep
w._CHECKPOINT_INTERVAL, pause = 1e9, w.Writer.pause
w.Writer.pause = lambda *given: (pause(*given), given[2].step > 400 and print("paused", flush=True))
for epochs in (1, [1, 10**6]):
    sweep.run("grid.toml", {{"epochs": epochs, "seeds": 1}}, out="out", device=sys.argv[1])
"""


@posix_only
@pytest.mark.parametrize("device", ["cpu", "virtual"])
def test_sigterm_to_a_whole_job_saves_and_ends_a_script(device, tmp_path):
    (tmp_path / "grid.toml").write_text(LONG)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [sys.executable, "-c", SCRIPT, device], cwd=tmp_path, start_new_session=True, **pipes
    ) as process:
        try:
            assert process.stdout.readline() == "paused\n"
            workers = psutil.Process(process.pid).children()
            os.killpg(process.pid, signal.SIGTERM)
            assert "lost" not in ended(process, -signal.SIGTERM)
        finally:
            process.kill()
    until(lambda: all(map(has_ended, workers)))
    assert len(pd.read_parquet(tmp_path / "out/runs.parquet")) == 1
    assert sweep.plan(tmp_path / "grid.toml", {"epochs": 10**6}, out=tmp_path / "out").n_resumed == 1
