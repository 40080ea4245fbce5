"""The kernel layout in whole sweeps. test_numerics.py also holds it to the references."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from engine.test_accelerators import BASE, KINDS, run, staged
from frames import assert_same_runs
from kernels import KERNEL_DEVICE
from planning.test_planning import GPU

from sweep.data.tasks.table import make_source_loader
from sweep.engine.compiling import steps_of_one_run
from sweep.engine.layouts.kernel.source import generate
from sweep.engine.layouts.kernel.training import trace
from sweep.engine.layouts.kernel.trial import agrees, count_differing
from sweep.grid import read_grid
from sweep.planning import jobs, planner
from sweep.planning.accelerators import Gpu
from sweep.planning.kernels import kernel_shapes
from sweep.runtime import scheduler
from sweep.runtime.workers import stop_workers, warm_pool
from sweep.runtime.workers.protocol import validate_plugin
from sweep.spec import program

ORDINARY = [kind for kind in KINDS if kind != "large table"]


@pytest.mark.parametrize("kind", ORDINARY)
def test_every_kind_of_program_agrees_with_vmap(kind, force_plan, tmp_path):
    grid = {**KINDS[kind], "seeds": 3, "epochs": 2}
    force_plan("kernel", threads=32, chunk=8, merged=True)
    found = run(grid, tmp_path / "kernel")
    force_plan("vmap", merged=True)
    assert_same_runs(found, run(grid, tmp_path / "vmap"), rtol=1e-4)


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_program_compiles_for_an_h100(kind, monkeypatch):
    cuda = pytest.importorskip(
        "sweep.engine.layouts.kernel.cuda", reason="NVRTC is for Linux", exc_type=ImportError
    )
    monkeypatch.setattr(program, "_MOST_VALUES_TWICE", 0 if kind == "large table" else 1 << 20)
    monkeypatch.setattr(
        Gpu, "compile_seconds", lambda _, candidate: 0 if candidate.layout == "kernel" else 1e6
    )
    grid = read_grid({**KINDS[kind], "seeds": 2}, validate=validate_plugin)
    plan = planner.make_plan(grid, np.ones(grid.n_runs, bool), lambda: GPU)
    for job in {job.program: job for job in plan.jobs}.values():
        assert job.program.layout == "kernel"
        _, arguments = staged(job.tile(), make_source_loader(grid.data))
        traced = trace(steps_of_one_run(job.program), *arguments["advance"])
        source = generate(*traced, job.program.config.threads)
        assert cuda.compile_cubin(source, "sm_90").startswith(b"\x7fELF")
        assert source.shared_bytes <= GPU.shared_bytes


def test_a_card_with_little_shared_memory_is_offered_fewer_kernels():
    [cell] = read_grid({**BASE, "n_train": 64, "hidden": "64x64", "batch_size": 32}).cells
    spec = program.StepSpec.of(cell, cell.data.shapes[0])
    large, small = (dict(kernel_shapes(spec, size)) for size in (227 << 10, 48 << 10))
    assert small != large and all(chunk <= large[threads] for threads, chunk in small.items())


def test_pausing_changes_nothing(force_plan, monkeypatch, tmp_path):
    force_plan("kernel")
    grid = {**KINDS["classes"], "seeds": 2, "epochs": 3, "keep": "best", "dropout": 0.1}
    whole = run(grid, tmp_path / "whole")
    monkeypatch.setattr(scheduler, "_SLICE_SECONDS", 0)
    monkeypatch.setattr(jobs, "_SPAN_SECONDS", 0)
    pd.testing.assert_frame_equal(run(grid, tmp_path), whole, check_exact=True)


def test_an_operation_without_a_rule_is_reported_once(force_plan, tmp_path, caplog):
    def log_gamma(x):
        return jax.lax.lgamma(jnp.abs(x) + 1)

    grid = {**BASE, "activation": log_gamma, "seeds": 6, "axes": {"optimizer": ["sgd", "adam"]}}
    force_plan("kernel", may_fall_back=True)
    found = run(grid, tmp_path / "kernel")
    assert caplog.text.count("kernel cannot be used") == 1 and 'gamma"' in caplog.text
    force_plan("vmap")
    assert_same_runs(found, run(grid, tmp_path / "vmap"), rtol=1e-4)


@pytest.mark.parametrize(
    ("expression", "reason"),
    [("1.1f * tanhf({})", "differ from those of vmap"), ("undeclared({})", "undeclared")],
    ids=["wrong", "does not compile"],
)
def test_a_faulty_kernel_trains_nothing(expression, reason, force_plan, tmp_path, caplog):
    def spoil():
        from sweep.engine.layouts.kernel import rules

        rules._ELEMENTWISE["tanh"] = expression

    grid = {**BASE, "activation": "tanh", "optimizer": "sgd", "seeds": 5}
    expected = run(grid, tmp_path / "expected", device="cpu")
    force_plan("kernel", may_fall_back=True)
    warm_pool(KERNEL_DEVICE).call(spoil)
    try:
        assert_same_runs(run(grid, tmp_path), expected, rtol=1e-4)
    finally:
        stop_workers()
    assert caplog.text.count("kernel cannot be used") == 1 and reason in caplog.text


def test_a_lack_of_memory_keeps_the_kernel_and_a_failed_launch_does_not(force_plan, tmp_path, caplog):
    def spoil():
        from sweep.engine.layouts.kernel.launching import Kernel

        launch = Kernel.__call__
        faults = iter(["RESOURCE_EXHAUSTED", None, "CUDA_ERROR_LAUNCH_TIMEOUT"])  # two trials, then training

        def failing(*arguments):
            fault = next(faults, None)
            if fault:
                raise jax.errors.JaxRuntimeError(fault)
            return launch(*arguments)

        Kernel.__call__ = failing

    grid = {**BASE, "activation": "tanh", "optimizer": "sgd", "seeds": 2}
    expected = run(grid, tmp_path / "expected", device="cpu")
    force_plan("kernel", may_fall_back=True)
    warm_pool(KERNEL_DEVICE).call(spoil)
    try:
        assert_same_runs(run(grid, tmp_path, workers=1), expected, rtol=1e-4)
    finally:
        stop_workers()
    assert "is halved" in caplog.text and "kernel cannot be used: CUDA_ERROR_LAUNCH_TIMEOUT" in caplog.text


def test_runs_differ_by_their_change_and_by_whether_they_diverge():
    before = np.full((6, 2), 100.0)
    expected = before + np.array([[1], [1], [1], [np.nan], [np.inf], [0]])
    found = before + np.array([[1.001], [1.1], [np.nan], [np.inf], [1], [0]])
    differs = [count_differing([before[[run]]], [found[[run]]], [expected[[run]]]) for run in range(6)]
    assert differs == [0, 1, 1, 0, 1, 0]


def test_a_trial_leaves_out_the_few_arrays_that_rounding_decides():
    def passes(found, nudged):
        before = [np.zeros((13, size)) for size in (1, 3, 6)]
        expected, found, nudged = (
            [array + change for array, change in zip(before, changes, strict=True)]
            for changes in ((1, 1, 1), found, nudged)
        )
        return agrees(before, found, expected, lambda: nudged)

    assert passes(found=(-1, 1, 1), nudged=(2, 1, 1))
    assert not passes(found=(-1, 1, 1), nudged=(1, 1, 1))
    assert not passes(found=(-1, 2, 1), nudged=(2, 1, 1))
    assert not passes(found=(1, 1, -1), nudged=(1, 1, 2))  # too much would be left out


def test_narrow_networks_get_kernels_and_very_wide_ones_do_not():
    def layouts(hidden):
        grid = read_grid({**BASE, "hidden": hidden, "epochs": 1000, "seeds": 1000})
        plan = planner.make_plan(grid, np.ones(grid.n_runs, bool), lambda: GPU)
        return {candidate.layout for candidate in plan.compiles}

    assert [*map(layouts, ["8x8", "64x64", "512x512"])] == [{"kernel"}, {"kernel"}, {"vmap"}]
