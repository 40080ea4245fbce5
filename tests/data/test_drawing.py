"""Data sets that are drawn in further processes, for an accelerator."""

import os
from concurrent.futures import BrokenExecutor

import jax
import numpy as np
import pytest

import sweep
from sweep.data.tasks import drawing
from sweep.errors import InputError

SEEDS = range(11)


def line(rng):
    x = rng.normal(size=(30, 2))
    return x[:20], x[:20].sum(1), x[20:], x[20:].sum(1)


def references_for(task, tmp_path):
    data = sweep.plan({"task": task}, out=tmp_path).grid.cells[0].data
    return [data.reference(0, seed) for seed in SEEDS]


@pytest.fixture
def started(monkeypatch):
    """Makes any drawing worth two processes, and lists those that start."""
    children = []

    class Listed(drawing.Child):
        def __init__(self, *arguments, **options):
            super().__init__(*arguments, **options)
            children.append(self)

    monkeypatch.setattr(drawing, "Child", Listed)
    monkeypatch.setattr(drawing, "_TRIAL_SECONDS", 0)
    monkeypatch.setattr(drawing, "_SECONDS_PER_PROCESS", 1e-12)
    monkeypatch.setattr(drawing.loky, "cpu_count", lambda: 2)
    return children


@pytest.mark.parametrize("task", ["multifrequency", line])
def test_further_processes_draw_the_same_data_in_the_same_order(task, started, tmp_path):
    references = references_for(task, tmp_path)
    drawn = drawing.draw_on_all_cores(references)
    assert len(started) == 2 and all(child.has_ended for child in started)
    expected = [reference.source() for reference in references]
    jax.tree.map(np.testing.assert_array_equal, drawn, expected)


def test_a_few_quick_draws_start_no_process(two_cores, monkeypatch, tmp_path):
    monkeypatch.setattr(drawing, "Child", None)
    references = references_for("polynomial", tmp_path)
    assert [len(drawing.draw_on_all_cores(references[:count])) for count in (0, 1, 2)] == [0, 1, 2]


def test_a_fault_in_a_further_process_names_the_task(started, tmp_path, monkeypatch):
    monkeypatch.setenv("TEST_PROCESS", str(os.getpid()))

    def fragile(rng):
        if os.getppid() == int(os.environ["TEST_PROCESS"]) and "TEST_FAIL" in os.environ:
            raise ValueError("no such sensor")
        return line(rng)

    references = references_for(fragile, tmp_path)
    monkeypatch.setenv("TEST_FAIL", "1")
    with pytest.raises(InputError, match=r"(?s)fragile.*no such sensor"):
        drawing.draw_on_all_cores(references)
    assert started and all(child.has_ended for child in started)


def test_a_process_that_dies_counts_as_a_lost_worker(started, tmp_path, monkeypatch):
    references = references_for("polynomial", tmp_path)
    monkeypatch.setattr(drawing, "_prepare_nothing", lambda: os._exit(1))
    with pytest.raises(BrokenExecutor):
        drawing.draw_on_all_cores(references)
    assert started and all(child.has_ended for child in started)
