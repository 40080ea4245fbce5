"""What can be checked of GPUs and TPUs without having one."""

import dataclasses
import importlib.util
import re
import threading
import time

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from frames import assert_same_runs
from planning.test_planning import GPU, plan_of
from tables import amounts, customers

import sweep
from sweep.data.scoring.measures import TargetFacts
from sweep.data.tasks.table import make_source_loader
from sweep.engine.batches import batch_block
from sweep.engine.compiling import compiled
from sweep.engine.sources import place
from sweep.engine.staging import stage, starting_params
from sweep.grid import read_grid
from sweep.planning import planner
from sweep.planning.accelerators import Accelerator
from sweep.runtime import scheduler
from sweep.runtime.workers import warm_pool
from sweep.runtime.workers.protocol import OutOfMemory, validate_plugin
from sweep.settings.registry import ACTIVATIONS, LOSSES, OPTIMIZERS
from sweep.spec import program
from sweep.spec.hardware import Hardware

BASE = {"task": "multifrequency", "n_train": 50, "n_test": 60, "noise": 0.2, "batch_size": 8, "epochs": 5}
EVERY_OPTION = {"dropout": 0.1, "clip_norm": 1, "weight_decay": 0.01, "schedule": "cosine"}


def run(grid, out, **options):
    return sweep.run(grid, out=out, progress=False, **options)


def snake(x, frequency=1.0):
    return x + jnp.sin(frequency * x) ** 2


def quartic(outputs, targets):
    return ((outputs - targets) ** 4).mean(axis=1)


# Between them: every activation, loss and optimizer, each option, and each way of reading rows.
KINDS = {
    "activations": {**BASE, "activation": "+".join(ACTIVATIONS), "axes": {"hidden": [16, 20]}},
    "optimizers": {**BASE, "hidden": 0, "batch_size": "full", "axes": {"optimizer": [*OPTIMIZERS]}},
    "losses": {**BASE, "hidden": "3x3", "optimizer": "sgd", "axes": {"loss": [*LOSSES]}},
    "options": {**BASE, **EVERY_OPTION, "optimizer": "sgd", "momentum": 0.9, "nesterov": True},
    "classes": {"data": customers(), "target": "churn", "folds": 3, "class_weight": "balanced"},
    "amounts": {"data": amounts(), "target": ["spend", "visits"], "batch_size": "full"},
    "large table": {"data": amounts(), "target": "spend"},
    "plug-ins": {**BASE, "activation": snake, "loss": quartic, "optimizer": optax.lamb},
}


def staged(tile, supply):
    """A tile's compiled functions, and the arguments of three of them by name."""
    tables = {source: supply(source) for source in tile.sources if isinstance(source, str)}
    placed, functions = place(tile, tables, (), None), compiled(tile.program)
    runs = stage(tile, TargetFacts(*(by_source[tile.source_of_run] for by_source in placed.facts)))
    params, span = starting_params(tile), np.zeros(4, np.uint32)
    state = jax.eval_shape(functions.start, params, runs)
    order = tile.timeline.data.n_train, tile.program.spec.compile_key.batch_size
    block = batch_block(*order, tile.program.batch_capacity, None, 0)
    return functions, {
        "start": (params, runs),
        "advance": (state, runs, placed.training, block, span),
        "evaluate": (params, runs.constants, runs.source, placed.evaluation, np.zeros(3, np.int32)),
    }


def exported(tile, platform, supply):
    """The StableHLO of a tile's three functions."""
    functions, arguments = staged(tile, supply)
    for name in arguments:
        yield jax.export.export(getattr(functions, name), platforms=[platform])(
            *arguments[name]
        ).mlir_module()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("layout", ["lanes", "vmap"])
@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_every_kind_of_program_lowers_at_full_precision(platform, layout, kind, force_plan, monkeypatch):
    force_plan(layout, 128, merged=True, unroll=2 if (platform, layout) == ("cuda", "lanes") else 1)
    monkeypatch.setattr(program, "_MOST_VALUES_TWICE", 0 if kind == "large table" else 1 << 20)
    grid = read_grid({**KINDS[kind], "seeds": 2}, validate=validate_plugin)
    hardware = GPU._replace(platform="gpu" if platform == "cuda" else "tpu")
    plan = planner.make_plan(grid, np.ones(grid.n_runs, bool), lambda: hardware)
    for job in {job.program: job for job in plan.jobs}.values():
        code = "".join(exported(job.tile(), platform, make_source_loader(grid.data)))
        products = re.findall(r"stablehlo\.dot_general.*", code)
        assert products and all("precision = [HIGHEST, HIGHEST]" in product for product in products)
        assert not re.search(r"custom_call|callback|[x<]b?f(16|64)>", code)


def test_each_platform_gets_its_own_arrangement():
    grid = {"task": "multifrequency", "hidden": 3, "batch_size": 1, "epochs": 5000, "seeds": 1000}
    [on_gpu], [on_tpu] = (plan_of(grid, GPU._replace(platform=name)).compiles for name in ("gpu", "tpu"))
    assert on_gpu.layout == "kernel" and on_gpu.runs >= 1000
    assert (on_tpu.layout, on_tpu.config.unroll, on_tpu.runs % 128) == ("lanes", 1, 0)


@pytest.mark.parametrize("devices", [2, 3, 8])
def test_a_large_sweep_is_spread_evenly_over_the_devices(devices):
    grid = {**BASE, "hidden": "64x64", "epochs": 5000, "seeds": 240}
    plan = plan_of(
        {**grid, "axes": {"learning_rate": "linspace(0.01, 0.1, 100)"}}, GPU._replace(workers=devices)
    )
    plan = dataclasses.replace(plan, to_time=[])  # as it is once its layouts are timed
    rounds = len(plan.jobs) / devices
    assert plan.workers == devices and plan.tiles_at_once == 2 and rounds / np.ceil(rounds) > 0.9


def test_large_tiles_on_all_devices_give_the_same_runs(monkeypatch, tmp_path):
    grid = {
        **BASE,
        "seeds": 31,
        "axes": {"hidden": [3, 5], "activation": ["tanh", "elu"], "epochs": [*range(9)]},
    }
    ordinary = run(grid, tmp_path / "ordinary", device="cpu")
    model = Accelerator(Hardware("virtual", "", 4, 1 << 30))
    model.eval_bytes = 400_000
    monkeypatch.setattr(planner, "cost_model", lambda _: model)
    [program] = sweep.plan(grid, out=tmp_path, device="virtual").compiles
    assert (
        1 < program.eval_runs < program.runs and program.runs % program.eval_runs
    )  # the last piece overlaps
    monkeypatch.setattr(scheduler, "_SLICE_SECONDS", 0)
    monkeypatch.setattr(planner.Plan, "compile_seconds", 0)  # or one device would do all
    assert_same_runs(run(grid, tmp_path, device="virtual"), ordinary, rtol=1e-5)

    def holders():
        return sorted(device.id for array in jax.live_arrays() for device in array.devices())

    assert {*warm_pool("virtual").call(holders)} == {0, 1, 2, 3}


def test_kernels_on_all_devices_give_the_same_runs(force_plan, monkeypatch, tmp_path, caplog):
    grid = {**BASE, "hidden": 3, "optimizer": "sgd", "seeds": 16}
    ordinary = run(grid, tmp_path / "ordinary")
    force_plan("kernel", 2, may_fall_back=True)  # which keeps all devices
    monkeypatch.setattr(planner.Plan, "compile_seconds", 0)  # or one device would do all
    assert sweep.plan(grid, out=tmp_path, device="virtual").workers == 4
    assert_same_runs(run(grid, tmp_path, device="virtual"), ordinary, rtol=1e-4)
    assert "kernel cannot be used" not in caplog.text


def test_every_device_takes_two_calls_at_once(tmp_path):
    def meet():
        """Returns its device once all eight calls are in progress."""
        (tmp_path / str(threading.get_ident())).touch()
        deadline = time.monotonic() + 60
        while len([*tmp_path.iterdir()]) < 8:
            assert time.monotonic() < deadline
            time.sleep(0.01)
        return jnp.zeros(1).device.id

    futures = [worker.submit(meet) for worker in warm_pool("virtual").workers(4) * 2]
    assert [future.result() for future in futures] == [0, 1, 2, 3] * 2


def test_tiles_that_do_not_fit_are_halved_even_midway(force_plan, monkeypatch, tmp_path, caplog):
    force_plan("lanes", 8)
    grid, receive, sizes = {**BASE, "seeds": 19, "dropout": 0.1}, scheduler._Scheduler._receive, set()
    whole = run(grid, tmp_path / "whole")

    def cramped(self, sent, outcome):
        if sent.job.program.runs > (2 if sent.job.progress > 0.5 else 4):
            outcome = OutOfMemory("")
        sizes.add(sent.job.program.runs)
        receive(self, sent, outcome)

    monkeypatch.setattr(scheduler._Scheduler, "_receive", cramped)
    monkeypatch.setattr(scheduler, "_SLICE_SECONDS", 0)
    assert_same_runs(run(grid, tmp_path), whole, rtol=1e-5)
    assert sizes == {8, 4, 2} and "is halved" in caplog.text


def greedy(learning_rate):
    """Its state is larger than any machine's address space."""
    return optax.GradientTransformation(
        lambda _: jnp.zeros((1 << 24, 1 << 24)), lambda g, state, _: (g, state)
    )


def test_a_single_run_that_does_not_fit_is_an_error(force_plan, tmp_path, caplog):
    force_plan("vmap", 2)
    with pytest.raises(sweep.SweepError, match=r"(?i)widths 10-32-2 does not fit in memory.*out of memory"):
        run({**BASE, "seeds": 2, "optimizer": greedy}, tmp_path, device="virtual")
    assert "A tile of 2 runs did not fit" in caplog.text


@pytest.mark.parametrize(("device", "extra"), [("gpu", "cuda"), ("tpu", "tpu")])
def test_an_absent_device_is_an_error_that_says_what_to_install(device, extra, command, tmp_path):
    if device == "tpu" and importlib.util.find_spec("libtpu"):
        pytest.skip("this machine may have one")
    errors = command("run", "hara", "--device", device, status=2, CUDA_VISIBLE_DEVICES="-1").stderr
    assert f'pip install ".[{extra}]"' in errors and not [*tmp_path.iterdir()]
