"""Steady speed: sweep.run beside plain JAX."""

import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import jax
import numpy as np

import sweep
from benchmarks.plain_jax import Problem, time_batches
from benchmarks.workloads import WORKLOADS, Size, Workload, learning_rates
from sweep.engine.batches import batch_rows
from sweep.planning.hardware import Hardware
from sweep.tasks.generated import generate
from sweep.workers import stop_workers

_SHORT = 0.2  # of the long sweep's epochs
_SAME_LOSS = 1e-3  # the median relative difference after one epoch


def report(names: list[str], hardware: Hardware) -> None:
    print(f"Nanoseconds per run-step on {hardware}, jax {jax.__version__}\n")
    print("| Workload | Runs | sweep | plain JAX | Ratio | Plain JAX's best setup | Loss differs by |")
    print("|---|--:|--:|--:|--:|---|--:|", flush=True)
    for name in names:
        workload = WORKLOADS[name]
        size = workload.on_cpu if hardware.platform == "cpu" else workload.on_accelerator
        ours = _sweep_speed(workload, size, hardware)
        problem, losses = _problem(workload, size, hardware)
        stop_workers()
        theirs, setup, their_losses = _peer_speed(problem, size, hardware)
        difference = np.median(np.abs(their_losses / losses[: len(their_losses)] - 1))
        if not difference < _SAME_LOSS:
            raise SystemExit(f"{name}: plain JAX and sweep differ in loss by {difference:.2g}.")
        print(
            f"| `{name}` | {size.seeds * size.rates:,} | {_shown(1e9 / ours)} | {_shown(1e9 / theirs)} | "
            f"{ours / theirs:.1f}\N{MULTIPLICATION SIGN} | {setup} | {difference:.0e} |",
            flush=True,
        )


def _shown(nanoseconds: float) -> str:
    return f"{nanoseconds:,.0f}" if nanoseconds >= 100 else f"{nanoseconds:.3g}"


def _run(grid: dict[str, Any], hardware: Hardware, out: str) -> Any:
    return sweep.run(grid, out=out, device=hardware.platform, workers=hardware.workers, progress=False)


def _sweep_speed(workload: Workload, size: Size, hardware: Hardware) -> float:
    """Run-steps per second, from the slope between a short and a long sweep. The first of each compiles."""

    def seconds(epochs: int) -> float:
        with tempfile.TemporaryDirectory() as out:
            began = time.perf_counter()
            runs = _run(workload.grid(size.seeds, size.rates, epochs), hardware, out)
            elapsed = time.perf_counter() - began
        if (runs["status"] != "ok").any():
            raise SystemExit("Runs diverged, and a tile stops early when all of its runs have.")
        return elapsed

    short, long = round(_SHORT * size.epochs), size.epochs
    quick, slow = np.min([(seconds(short), seconds(long)) for _ in range(3)], axis=0)
    return (long - short) * workload.steps_per_epoch * size.seeds * size.rates / (slow - quick)


def _problem(workload: Workload, size: Size, hardware: Hardware) -> tuple[Problem, np.ndarray]:
    """What the peer trains, and sweep's losses on it after one epoch."""
    with tempfile.TemporaryDirectory() as out:
        initial = _run(workload.grid(size.seeds, 1, epochs=0), hardware, out)
        models = [sweep.model(out, run_id) for run_id in initial["run_id"]]
        trained = _run(workload.grid(size.seeds, size.rates, epochs=1), hardware, out)
    datasets = [generate(model.settings, model.seed) for model in models]
    problem = Problem(
        workload.settings,
        jax.tree.map(lambda *leaves: np.stack(leaves), *(model.params for model in models)),
        np.stack([data.input_scaler.apply(data.inputs) for data in datasets]),
        np.stack([data.target_scaler.apply(data.targets) for data in datasets]),
        learning_rates(size.rates),
        batch_rows(
            workload.settings["n_train"], workload.settings["batch_size"], 0, workload.steps_per_epoch
        ),
    )
    return problem, trained.pivot(index="seed", columns="learning_rate", values="train_loss").to_numpy()


def _peer_speed(problem: Problem, size: Size, hardware: Hardware) -> tuple[float, str, np.ndarray]:
    """The best over batches of runs, both ways to map, and one process or one per core."""
    context, found = multiprocessing.get_context("spawn"), []
    for cores in [[None], list(range(hardware.workers))] if hardware.platform == "cpu" else [[None]]:
        with context.Manager() as manager, ProcessPoolExecutor(len(cores), context) as pool:
            barrier = manager.Barrier(len(cores), timeout=300)
            futures = [
                pool.submit(time_batches, problem, size.peer_seeds, hardware.platform, core, barrier)
                for core in cores
            ]
            timings = [future.result() for future in futures]
        for (seeds, nested), first in timings[0].items():
            speed = sum(each[seeds, nested].run_steps_per_second for each in timings)
            setup = f"{seeds * size.rates:,} runs, {'nested' if nested else 'flat'}"
            found.append((speed, setup + ", a process per core" * (len(cores) > 1), first.first_losses))
    return max(found, key=lambda each: each[0])
