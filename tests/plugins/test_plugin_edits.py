"""What a user's function reads is edited while a sweep runs: no run is stored under another's id."""

import contextlib
import importlib.util
import sqlite3
import sys
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from test_plugins import run

import sweep
from sweep.engine.sources import draw
from sweep.engine.validation import confirm
from sweep.grid import read_grid
from sweep.runtime import scheduler
from sweep.runtime.workers.protocol import validate_plugin

CHANGED = "has changed since the sweep began"


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def cell_of(**settings):
    [cell] = read_grid({"task": "polynomial", **settings}, validate=validate_plugin).cells
    return cell


def drawn(cell, *seeds):
    return draw([cell.data.reference(0, seed) for seed in seeds])


def rows(rng, factor):
    x = rng.normal(size=9)
    return x, factor * x, x, factor * x


def is_late(rng):
    """False for the seeds 0 to 2, which an id covers, and true for seed 3."""
    return rng.bit_generator.seed_seq.entropy[-1] > 2


def from_file(rng):
    return rows(rng, float(Path("factor.txt").read_text()))


def test_an_edit_midway_stops_the_sweep_and_spoils_no_run(force_plan, monkeypatch, tmp_path):
    force_plan("serial", runs=1)
    grid, train = {"task": from_file, "scale": "none", "epochs": 1, "seeds": 24}, scheduler.train
    file = tmp_path / "factor.txt"
    file.write_text("1")

    def train_with_an_edit(*arguments):
        def report(finished, *others):
            if finished and file.read_text() == "1":
                (tmp_path / "new.txt").write_text("2")
                (tmp_path / "new.txt").replace(file)
            arguments[-1](finished, *others)

        train(*arguments[:-1], report)

    with monkeypatch.context() as patch, pytest.raises(sweep.InputError, match=f"factor.txt {CHANGED}"):
        patch.setattr(scheduler, "train", train_with_an_edit)
        sweep.run(grid, out="edited", workers=1, progress=False)
    kept = len(sweep.load("edited"))
    assert 0 < kept < 24
    assert sweep.plan(grid, out="edited").n_missing == 24
    file.write_text("1")
    assert sweep.plan(grid, out="edited").n_missing == 24 - kept
    pd.testing.assert_frame_equal(run(grid, "edited"), run(grid, "calm"))


def gained(x):
    return float(Path("gain.txt").read_text()) * jnp.tanh(x)


def test_a_trace_of_other_numbers_than_were_hashed_is_not_trained(monkeypatch, tmp_path):
    (tmp_path / "gain.txt").write_text("1")
    train = scheduler.train

    def train_after_an_edit(*arguments):
        (tmp_path / "gain.txt").write_text("2")
        train(*arguments)

    monkeypatch.setattr(scheduler, "train", train_after_an_edit)
    with pytest.raises(sweep.InputError, match=f"gained: .* {CHANGED}"):
        run({"task": "polynomial", "n_train": 20, "epochs": 1, "activation": gained}, "out")
    assert sweep.load("out").empty


def test_a_function_with_a_callback_is_known_again():
    def printing(x):
        jax.debug.print("{}", x.size)
        return x

    confirm(*cell_of(activation=printing).plugins)


def test_an_edit_that_only_a_late_seed_shows_is_noticed():
    def task(rng):
        return rows(rng, np.loadtxt("factors.txt")[int(is_late(rng))])

    Path("factors.txt").write_text("1 1")
    cell = cell_of(task=task)
    drawn(cell, 3)
    Path("factors.txt").write_text("1 22")
    with pytest.raises(sweep.InputError, match=f"factors.txt {CHANGED}"):
        drawn(cell, 3)
    assert cell_of(task=task).id != cell.id


def query(statement):
    with contextlib.closing(sqlite3.connect("data.db", isolation_level=None)) as database:
        return database.execute(statement).fetchone()


def test_an_edit_of_what_python_does_not_open_is_noticed():
    query("create table t as select 1 as factor")
    cell = cell_of(task=lambda rng: rows(rng, *query("select factor from t")))
    drawn(cell, 7)
    query("update t set factor = 2")
    with pytest.raises(sweep.InputError, match=f"the data that it gives {CHANGED}"):
        drawn(cell, 7)


def late_import(rng):
    return rows(rng, importlib.import_module("late").FACTOR if is_late(rng) else 1)


@pytest.mark.parametrize(
    ("task", "file"),
    [(lambda rng: from_file(rng) if is_late(rng) else rows(rng, 1), "factor.txt"), (late_import, "late.py")],
    ids=["file", "module"],
)
def test_what_only_a_late_seed_reads_is_refused(task, file):
    Path("factor.txt").write_text("2")
    Path("late.py").write_text("FACTOR = 2")
    cell = cell_of(task=task)
    drawn(cell, 0, 1, 2)
    with pytest.raises(sweep.InputError, match=f"seed 3 it reads .*{file}, which the ids do not cover"):
        drawn(cell, 3)


def test_a_cache_for_each_seed_is_refused_before_training_whether_or_not_it_is_filled():
    def task(rng):
        file = Path(f"{rng.integers(10**9)}.txt")
        if not file.exists():
            file.write_text("1")
        return rows(rng, float(file.read_text()))

    for _ in range(2):
        with pytest.raises(sweep.InputError, match=r"for seed 1 it reads .* turn that off"):
            cell_of(task=task)


def test_files_that_are_no_inputs_do_not_count(monkeypatch, tmp_path):
    """A task's own scratch file, a compiled program, and what a library reads once as it loads."""
    cache = tmp_path / "cache"
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(cache))
    cache.mkdir()
    Path("settings.ini").touch()

    def task(rng):
        with tempfile.NamedTemporaryFile(dir=".", delete=False) as scratch:
            scratch.write(rng.bytes(4))
        for file in [Path(scratch.name), *Path("cache").iterdir()]:
            file.read_bytes()
        if not Path("loaded").exists():
            Path("settings.ini").read_bytes()
            Path("loaded").touch()
        return rows(rng, 1)

    cell = cell_of(task=task)
    (cache / "program").write_text("new")
    Path("loaded").unlink()
    drawn(cell, 3)
    assert cell_of(task=task).id == cell.id


@pytest.mark.parametrize("is_editable", [False, True], ids=["beside the grid", "editable installation"])
def test_a_module_imported_within_a_task_is_hashed_and_held(is_editable, monkeypatch, tmp_path):
    class Finder:
        def find_spec(self, name, path, target=None):
            return importlib.util.spec_from_file_location(name, file) if name == "late" else None

    def task(rng):
        import late

        return rows(rng, late.FACTOR if is_late(rng) else 1)

    file = tmp_path / ("elsewhere.py" if is_editable else "late.py")
    monkeypatch.setattr(sys, "meta_path", [*sys.meta_path, Finder()])
    file.write_text("FACTOR = 2")
    cell = cell_of(task=task, scale="none")
    file.write_text("# a comment\nFACTOR = 2")
    assert cell_of(task=task, scale="none").id == cell.id
    file.write_text("FACTOR = 4")
    assert cell_of(task=task, scale="none").id != cell.id
    [source] = drawn(cell, 3)
    np.testing.assert_array_equal(source.targets, 2 * source.inputs)
