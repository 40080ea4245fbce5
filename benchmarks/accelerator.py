"""Times one accelerator: the speed of a step beside the peers', and how much of it a whole sweep keeps."""

import dataclasses
import tempfile
import time
from typing import NamedTuple

import jax
import numpy as np

import sweep
from benchmarks.markdown import TIMES, format_step_time, print_header, print_row
from benchmarks.peers import Peers, Timing, fastest, format_timing
from benchmarks.steady import check_losses, make_problem
from benchmarks.workloads import WORKLOADS, Workload
from sweep.runtime import scheduler
from sweep.runtime.launch import RunOptions, open_launch
from sweep.runtime.workers import stop_workers
from sweep.spec.hardware import Hardware
from sweep.spec.program import Program
from sweep.store import Writer, origin_here

_RUN_COUNTS = (10**3, 10**4, 10**5, 10**6)
_PEERS = ("plain JAX", "PyTorch")
_MANY_EPOCHS = 10**5  # so many that compiling plays no part in the plan
_MAX_PEER_WORK = 4e10  # weights times the steps of an epoch. A larger batch takes seconds for each timing
# A workload, its number of runs, and the seconds that its steps should take.
_WHOLE_SWEEPS = [*((name, 10**4, 5) for name in WORKLOADS), ("tiny", 10**6, 15)]


class StepTiming(NamedTuple):
    """The speed of sweep's training step, in the fastest layout."""

    run_steps_per_second: float  # 0 if every layout failed
    program: Program
    steps_per_epoch: int


def report(names: list[str], hardware: Hardware, run_counts: list[int] | None) -> None:
    """Times each named workload with each number of runs."""
    hardware = hardware._replace(workers=1)
    steps = {
        (name, runs): time_step(WORKLOADS[name].with_runs(runs), hardware)
        for name in names
        for runs in sorted(run_counts or _RUN_COUNTS)
    }
    working = {key: step for key, step in steps.items() if step.run_steps_per_second}
    if working:
        _report_whole_sweeps(working, hardware)
        _report_steps(working, hardware)
    failed = [key for key in steps if key not in working]
    if failed:
        raise SystemExit(f"Every layout that was timed failed for these workloads and runs: {failed}")


def time_step(workload: Workload, hardware: Hardware) -> StepTiming:
    """Times the layouts that a long sweep would time, in the same way, and returns the fastest."""
    with (
        tempfile.TemporaryDirectory() as out,
        open_launch(
            workload.grid(_MANY_EPOCHS), None, RunOptions(out, hardware.platform, 1, None, None)
        ) as launch,
    ):
        plan = launch.plan
        job = plan.jobs[0]
        plan = dataclasses.replace(plan, to_time=plan.to_time or [job.for_timing(job.program.config)])
        seconds = scheduler.time_layouts(plan, launch.backend, Writer(launch.folder, origin_here("")))
    best = min(seconds, key=seconds.__getitem__)
    runs_per_tile = workload.runs / len(plan.jobs)
    return StepTiming(runs_per_tile / seconds[best], best, round(job.steps_left / _MANY_EPOCHS))


def _report_whole_sweeps(steps: dict[tuple[str, int], StepTiming], hardware: Hardware) -> None:
    title = f"Whole sweeps on {hardware}, with test rows, curves and weights"
    print_header(title, "Workload", "Runs", "Epochs", "Its steps alone", "`sweep.run`")
    for name, runs, seconds in _WHOLE_SWEEPS:
        if (name, runs) not in steps:
            continue
        step = steps[name, runs]
        epoch_seconds = runs * step.steps_per_epoch / step.run_steps_per_second
        epochs = max(1, round(seconds / epoch_seconds))
        grid = WORKLOADS[name].with_runs(runs).grid(epochs, n_test=1000, record=10, save_weights=True)
        with tempfile.TemporaryDirectory() as out:
            began = time.perf_counter()
            sweep.run(grid, out=out, device=hardware.platform, workers=1, progress=False)
            elapsed = time.perf_counter() - began
        print_row(
            f"`{name}`", f"{runs:,}", f"{epochs:,}", f"{epochs * epoch_seconds:.1f} s", f"{elapsed:.1f} s"
        )


def _report_steps(steps: dict[tuple[str, int], StepTiming], hardware: Hardware) -> None:
    """Compares sweep's steps with the peers'.

    A peer is credited with its best batch of up to so many runs, since it could train such batches in turn.
    """
    fewest_runs = min(runs for _, runs in steps)
    names = dict.fromkeys(name for name, _ in steps)
    problems = {name: make_problem(WORKLOADS[name].with_runs(fewest_runs), hardware) for name in names}
    stop_workers()  # the peers need the device's memory

    title = f"Nanoseconds per run-step on {hardware}, jax {jax.__version__}"
    columns = ("Workload", "Runs", "sweep", "Its layout", *_PEERS, "Ratio", "The best peer's setup")
    print_header(title, *columns, text_columns=("Its layout", "The best peer's setup"))
    timings: dict[tuple[str, str], list[Timing]] = {(name, peer): [] for name in names for peer in _PEERS}
    with Peers(hardware) as peers:
        for (name, runs), step in steps.items():
            problem, losses = problems[name]
            problem = problem._replace(rates=np.resize(problem.rates, runs // problem.seeds))
            work = runs * step.program.spec.model.n_params * step.steps_per_epoch
            if work <= _MAX_PEER_WORK or runs == fewest_runs:
                for peer in _PEERS:
                    timings[name, peer] += peers.time_on_accelerator(peer, problem)
            by_peer = [fastest(timings[name, peer]) if timings[name, peer] else None for peer in _PEERS]
            check_losses(name, by_peer, losses)
            best = fastest(by_peer)
            print_row(
                f"`{name}`",
                f"{runs:,}",
                format_step_time(step.run_steps_per_second),
                _describe_layout(step.program),
                *map(format_timing, by_peer),
                f"{step.run_steps_per_second / best.run_steps_per_second:.1f}{TIMES}",
                best.setup,
            )


def _describe_layout(program: Program) -> str:
    return f"kernel, {program.config.threads} a run" if program.layout == "kernel" else program.layout
