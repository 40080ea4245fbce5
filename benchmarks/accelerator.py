"""One accelerator: the speed of a step beside the peers', and how much of it a whole sweep keeps."""

import dataclasses
import tempfile
import time
from typing import NamedTuple

import jax
import numpy as np

import sweep
from benchmarks.peers import Peers, Timing
from benchmarks.steady import TIMES, loss_difference, problem_of, shown
from benchmarks.workloads import WORKLOADS, Workload
from sweep.runtime import scheduler
from sweep.runtime.launch import Where, launched
from sweep.runtime.workers import stop_workers
from sweep.settings.model import count_params
from sweep.spec.hardware import Hardware
from sweep.spec.program import Program
from sweep.store import Writer, origin_here

_RUNS = (10**3, 10**4, 10**5, 10**6)
_PEERS = ("plain JAX", "PyTorch")
_LONG = 10**5  # epochs: so many that compiling plays no part in the plan
_MOST_PEER_WORK = 4e10  # weights times the steps of an epoch. A larger batch takes seconds for each timing
_WHOLE_SWEEPS = [*((name, 10**4, 5) for name in WORKLOADS), ("tiny", 10**6, 15)]  # runs, and seconds of steps


class Step(NamedTuple):
    run_steps_per_second: float
    program: Program
    steps_per_epoch: int


def report(names: list[str], hardware: Hardware, counts: list[int] | None) -> None:
    """`counts` are numbers of runs."""
    hardware, counts = hardware._replace(workers=1), sorted(counts or _RUNS)
    steps = {
        (name, runs): _step(WORKLOADS[name].with_runs(runs), hardware) for name in names for runs in counts
    }
    working = {key: step for key, step in steps.items() if step.run_steps_per_second}
    if working:
        _report_whole_sweeps(working, hardware)
        _report_steps(working, hardware)
    if failed := [*steps.keys() - working.keys()]:
        raise SystemExit(f"Every layout that was timed failed for these workloads and runs: {failed}")


def _step(workload: Workload, hardware: Hardware) -> Step:
    """The fastest of the layouts that a long sweep would time, timed as it would time them."""
    with (
        tempfile.TemporaryDirectory() as out,
        launched(workload.grid(_LONG), None, Where(out, hardware.platform, 1, None, None)) as launch,
    ):
        plan, job = launch.plan, launch.plan.jobs[0]
        plan = dataclasses.replace(plan, to_time=plan.to_time or [job.for_timing(job.program.config)])
        seconds = scheduler.time_layouts(plan, launch.backend, Writer(launch.folder, origin_here("")))
    best = min(seconds, key=seconds.__getitem__)
    return Step(workload.runs / len(plan.jobs) / seconds[best], best, round(job.steps_left / _LONG))


def _report_whole_sweeps(steps: dict[tuple[str, int], Step], hardware: Hardware) -> None:
    print(f"\nWhole sweeps on {hardware}, with test rows, curves and weights\n")
    print("| Workload | Runs | Epochs | Its steps alone | `sweep.run` |\n|---|--:|--:|--:|--:|")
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
        print(
            f"| `{name}` | {runs:,} | {epochs:,} | {epochs * epoch_seconds:.1f} s | {elapsed:.1f} s |",
            flush=True,
        )


def _report_steps(steps: dict[tuple[str, int], Step], hardware: Hardware) -> None:
    """A peer is credited with its best batch of up to so many runs, since it could train those in turn."""
    fewest = min(runs for _, runs in steps)
    problems = {name: problem_of(WORKLOADS[name].with_runs(fewest), hardware) for name in dict(steps.keys())}
    stop_workers()  # the peers need its memory
    print(f"\nNanoseconds per run-step on {hardware}, jax {jax.__version__}\n")
    print(f"| Workload | Runs | sweep | Its layout | {' | '.join(_PEERS)} | Ratio | The best peer's setup |")
    print("|---|--:|--:|---|--:|--:|--:|---|", flush=True)
    found: dict[tuple[str, str], list[Timing]] = {(name, peer): [] for name in problems for peer in _PEERS}
    with Peers(hardware) as peers:
        for (name, runs), step in steps.items():
            problem, losses = problems[name]
            problem = problem._replace(rates=np.resize(problem.rates, runs // problem.seeds))
            work = runs * count_params(step.program.spec.widths) * step.steps_per_epoch
            for peer in _PEERS if work <= _MOST_PEER_WORK or runs == fewest else ():
                found[name, peer] += peers.on_accelerator(peer, problem)
            best = [max(found[name, peer], key=_speed, default=None) for peer in _PEERS]
            loss_difference(name, best, losses)
            theirs = max(filter(None, best), key=_speed)
            cells = [
                f"`{name}`",
                f"{runs:,}",
                shown(step.run_steps_per_second),
                _layout(step.program),
                *(shown(_speed(each)) if each else "not run" for each in best),
                f"{step.run_steps_per_second / _speed(theirs):.1f}{TIMES}",
                theirs.setup,
            ]
            print(f"| {' | '.join(cells)} |", flush=True)


def _speed(timing: Timing) -> float:
    return timing.run_steps_per_second


def _layout(program: Program) -> str:
    threads = program.config.threads
    return f"kernel, {threads} a run" if program.layout == "kernel" else program.layout
