"""Where a sweep trains, and in which of the layouts that it has timed."""

import math
import os
import threading

import numpy as np
import psutil
import pytest
from engine.test_accelerators import BASE, run
from frames import assert_same_runs
from kernels import KERNEL_DEVICE
from test_planning import CPU, GPU

import sweep
from sweep import InputError
from sweep.engine.timing import _Turns
from sweep.grid import read_grid
from sweep.planning import timings
from sweep.planning.planner import make_plan
from sweep.planning.shards import Shard
from sweep.runtime import scheduler
from sweep.runtime.workers import pool
from sweep.runtime.workers.environment import environment_for
from sweep.store import Folder

NARROW = {"task": "polynomial", "hidden": "8x8", "batch_size": 5, "seeds": 1000}
LONG = {**NARROW, "epochs": 100_000}


def plan_of(source, find_hardware=lambda: GPU, n_done=0, **options):
    grid = read_grid(source)
    return make_plan(grid, np.arange(grid.n_runs) >= n_done, find_hardware, **options)


def test_a_short_sweep_does_not_start_the_accelerator():
    assert plan_of({**NARROW, "epochs": 1}, pytest.fail, cores=CPU).hardware == CPU


def test_a_long_sweep_goes_to_the_gpu_unless_the_cores_are_faster():
    assert plan_of(LONG, cores=CPU).hardware == GPU
    assert plan_of({**LONG, "seeds": 1}, cores=CPU).hardware == CPU  # a core takes one step sooner
    assert plan_of(LONG, lambda: CPU._replace(workers=9), cores=CPU).hardware == CPU  # none was found


def test_a_resumed_sweep_stays_where_it_was():
    plan = plan_of(LONG, n_done=999, cores=CPU)
    assert plan.hardware == GPU and sum(len(job.runs) for job in plan.jobs) == 1


def test_a_network_goes_where_it_fits():
    grid = {**NARROW, "hidden": "6000x6000", "seeds": 1}
    small_cpu, small_gpu = (hardware._replace(memory=1 << 28) for hardware in (CPU, GPU))
    assert plan_of(grid, cores=small_cpu).hardware == GPU
    assert plan_of(grid, lambda: small_gpu, cores=CPU).hardware == CPU
    with pytest.raises(InputError, match="needs about"):
        plan_of(grid, lambda: small_gpu, cores=small_cpu)


def test_a_short_sweep_and_its_plug_in_use_only_cores(monkeypatch, tmp_path):
    for name in ("SWEEP_DEVICE", "JAX_PLATFORMS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(pool, "may_have_accelerator", lambda environment: "JAX_PLATFORMS" not in environment)
    monkeypatch.setattr(pool, "_pool", None)
    runs = run({**BASE, "activation": lambda x: x * x, "seeds": 2}, tmp_path)
    used = pool.warm_pool(None)
    assert (runs["status"] == "ok").all() and used.cores._processes and not used._processes
    used.stop()
    assert not used.cores._processes


def test_the_cpu_stays_available_to_a_worker(monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cuda")
    assert environment_for(None)["JAX_PLATFORMS"] == "cuda,cpu" and not pool.Pool(None).has_choice


def test_only_long_sweeps_on_an_accelerator_are_timed():
    assert not plan_of(NARROW).to_time and not plan_of(LONG, lambda: CPU).to_time
    plan = plan_of(LONG)
    programs = [job.program for job in plan.to_time]
    assert programs[0] in plan.compiles and len({*programs}) == len(programs) > 1
    assert {program.runs for program in programs} == {programs[0].runs}


def test_the_fastest_time_overrules_the_estimate_and_never_the_share():
    shard = Shard.parse("1/3")
    estimated = plan_of(LONG, shard=shard)
    first, second, third, *_ = (job.program for job in estimated.to_time)
    key = timings.Timings({}, GPU, shard).key
    times = {key(first): math.inf, key(second): 3e-5, key(third): 2e-5}
    timed = plan_of(LONG, shard=shard, timings=times)
    assert [*timed.compiles] == [third] and not timed.to_time
    steps = LONG["epochs"] * third.spec.steps_per_epoch(third.spec.n_train)
    assert timed.seconds == pytest.approx(steps * 2e-5, rel=0.05)
    assert [job.tile().seeds.tolist() for job in timed.jobs] == [
        job.tile().seeds.tolist() for job in estimated.jobs
    ]
    assert plan_of(LONG, lambda: GPU._replace(kind="another"), shard=shard, timings=times).to_time


def test_a_sweep_times_its_layouts_once_and_resumes_in_the_same_one(monkeypatch, tmp_path, capsys):
    grid, device = {**BASE, "hidden": 3, "seeds": 4}, {"device": KERNEL_DEVICE}
    expected = run(grid, tmp_path / "untimed", **device)
    assert not Folder(tmp_path / "untimed").timings()
    monkeypatch.setattr(timings, "_LEAST_PAYBACK", 0)
    candidates = [job.program for job in sweep.plan(grid, out=tmp_path, **device).to_time]

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(scheduler, "train", interrupt)
        sweep.run(grid, out=tmp_path, **device)
    assert f"Timing {len(candidates)} layouts on" in capsys.readouterr().err

    plan, stored = sweep.plan(grid, out=tmp_path, **device), Folder(tmp_path).timings()
    seconds = timings.Timings(stored, plan.hardware, None).of
    assert all(0 < seconds(program) < math.inf for program in candidates)
    assert [*plan.compiles] == [min(candidates, key=seconds)] and not plan.to_time
    assert_same_runs(run(grid, tmp_path, **device), expected, rtol=1e-4)
    assert Folder(tmp_path).timings() == stored


def test_a_worker_that_dies_with_all_candidates_counts_once(monkeypatch, tmp_path, caplog):
    monkeypatch.setattr(timings, "_LEAST_PAYBACK", 0)
    worker, send = psutil.Process(pool.warm_pool(KERNEL_DEVICE).call(os.getpid)), scheduler._Scheduler._send

    def send_and_kill(self, *bundle):
        send(self, *bundle)
        if len(self._pending) == scheduler._MOST_LOSSES and worker.is_running():
            worker.kill()

    monkeypatch.setattr(scheduler._Scheduler, "_send", send_and_kill)
    runs = run({**BASE, "hidden": 3, "seeds": 4}, tmp_path, device=KERNEL_DEVICE, workers=1)
    assert len(runs) == 4 and caplog.text.count("A worker was lost") == 1


def test_runs_that_are_finished_elsewhere_during_the_timing(monkeypatch, tmp_path):
    grid = {**BASE, "hidden": 3, "seeds": 4}

    def train_on_cores(plan, *_):
        run(grid, tmp_path, device="cpu")
        return {job.program: 1e-6 for job in plan.to_time}

    monkeypatch.setattr(timings, "_LEAST_PAYBACK", 0)
    monkeypatch.setattr(scheduler, "time_layouts", train_on_cores)
    assert len(run(grid, tmp_path, device=KERNEL_DEVICE)) == 4 and Folder(tmp_path).timings()


def test_no_candidate_is_timed_while_another_is_prepared():
    turns, events = _Turns(), []

    def time_one():
        with turns.alone():
            events.append("timed")

    with turns.preparing():
        other = threading.Thread(target=time_one)
        other.start()
        other.join(0.2)
        events.append("prepared")
    other.join()
    assert events == ["prepared", "timed"]
