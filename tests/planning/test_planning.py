import collections

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sweep import InputError
from sweep.grid import read_grid
from sweep.planning.backlog import Backlog
from sweep.planning.planner import make_plan
from sweep.runtime.progress import Forecast
from sweep.spec.hardware import Hardware
from sweep.spec.program import StepSpec
from sweep.spec.tile import Timeline

CPU, GPU = Hardware("cpu", "cpu", 2, 16 << 30), Hardware("gpu", "a GPU", 1, 16 << 30)


def plan_of(source, hardware=CPU):
    grid = read_grid(source)
    return make_plan(grid, np.ones(grid.n_runs, bool), lambda: hardware)


def some(*values):
    return st.lists(st.sampled_from(values), min_size=1, max_size=3)


@given(
    st.fixed_dictionaries(
        {
            "hidden": some(2, 5, 64, "3x9", "9x3", 300),
            "activation": some("relu", "gelu", "tanh+sin"),
            "epochs": some(0, 1, 500),
            "noise": some(0, 1),
            "batch_size": some(1, 32, "full"),
        }
    ),
    st.integers(1, 70),
    st.sampled_from([CPU, GPU, CPU._replace(workers=16), GPU._replace(platform="tpu", workers=4)]),
    st.floats(0.1, 1),
)
def test_each_missing_run_is_in_one_tile_that_can_hold_it(axes, seeds, hardware, share):
    grid = read_grid({"task": "multifrequency", "seeds": seeds, "axes": axes})
    missing = np.random.default_rng(0).random(grid.n_runs) < share
    every = [(cell.id, seed) for cell in grid.cells for seed in cell.seeds]
    settings, planned = {cell.id: cell for cell in grid.cells}, []
    for job in make_plan(grid, missing, lambda: hardware).jobs:
        tile, spec = job.tile(), job.program.spec
        planned += zip(tile.names.cell_ids, tile.seeds.tolist(), strict=True)
        assert len(tile.seeds) <= job.program.runs and len(tile.sources) <= job.program.sources
        for cell in map(settings.get, set(tile.names.cell_ids)):
            least = StepSpec.of(cell, cell.data.shapes[0])
            assert spec.union(least) == spec and least.compile_key == spec.compile_key
            assert tile.timeline.epochs == cell.settings["epochs"]
    assert sorted(planned) == sorted(run for run, wanted in zip(every, missing, strict=True) if wanted)


def test_narrow_networks_get_lanes_and_wide_ones_train_one_by_one():
    plan = plan_of(
        {"task": "multifrequency", "seeds": 256, "epochs": 2000, "axes": {"hidden": ["3x3", "128x128"]}}
    )
    assert {program.spec.model.widths[1]: program.layout for program in plan.compiles} == {
        3: "lanes",
        128: "serial",
    }


def test_short_runs_share_a_program_and_long_ones_do_not():
    grid = {
        "task": "multifrequency",
        "seeds": 64,
        "axes": {"hidden": "range(2, 20)", "activation": ["relu", "tanh"]},
    }
    assert plan_of({**grid, "epochs": 1}).n_compiles == 1
    assert plan_of({**grid, "epochs": 100_000}).n_compiles >= 18


def test_options_that_are_off_are_not_in_the_program():
    [program] = plan_of({"task": "polynomial", "optimizer": "sgd"}).compiles
    assert program.spec.features == () and not program.spec.compile_key.is_clipped


@pytest.mark.parametrize("workers", [2, 8])
def test_every_core_gets_work(workers):
    plan = plan_of("hara", CPU._replace(workers=workers))
    backlog = Backlog(plan.jobs, plan.compile_seconds)
    assert plan.workers == workers
    assert all(backlog.take(worker) for worker in range(workers))


def test_workers_stay_with_their_programs():
    plan = plan_of("pomerat")
    backlog, taken, clocks = Backlog(plan.jobs, plan.compile_seconds), collections.Counter(), {0: 0, 1: 0}
    while clocks:
        worker = min(clocks, key=clocks.get)
        job = backlog.take(worker)
        if job:
            taken[worker, job.program] += 1
            clocks[worker] += job.seconds
        else:
            del clocks[worker]
    assert taken.total() == len(plan.jobs)
    assert len(taken) <= plan.n_compiles + 1


def test_accelerator_tiles_are_sized_by_memory_unless_the_host_has_much_to_do():
    grid = {"task": "multifrequency", "hidden": 64, "seeds": 20, "epochs": 10_000}
    grid["axes"] = {"learning_rate": "linspace(0.01, 0.1, 1000)"}
    large, small = plan_of(grid, GPU), plan_of(grid, GPU._replace(memory=1 << 29))
    assert len(large.jobs) <= 4 < len(small.jobs)
    assert 2 * small.tile_bytes < 1 << 29
    short = plan_of({**grid, "epochs": 10}, GPU)
    assert len(short.jobs) > 4 and short.tiles_at_once == 2


def test_a_run_too_large_for_memory_is_refused():
    with pytest.raises(InputError, match=r"needs about [\d,]+ GB"):
        plan_of({"task": "multifrequency", "n_train": 10**8, "samples": 1000})


@given(st.integers(1, 100_000), st.integers(1, 200))
def test_recorded_epochs(epochs, record):
    recorded = Timeline(epochs, record, True, False, None).recorded_epochs()
    gaps = np.diff([0, *recorded])
    assert len(recorded) == min(epochs, record) and recorded[-1] == epochs
    assert 1 <= gaps.min() <= gaps.max() <= 3 * epochs / len(recorded) + 1


def test_recorded_epochs_are_dense_early():
    assert Timeline(3000, 50, True, False, None).recorded_epochs()[:5] == [1, 2, 3, 5, 7]
    assert Timeline(0, 50, True, False, None).recorded_epochs() == [0]


def test_eta_moves_from_the_estimate_to_the_measured_pace():
    forecast = Forecast(100, startup=2)
    assert [forecast.seconds_left(elapsed, fraction=0) for elapsed in (0, 10)] == [100, 90]
    assert forecast.seconds_left(200, fraction=0.5) == pytest.approx(200, rel=0.1)
    assert forecast.seconds_left(1000, fraction=0.5) > 0
