"""Times `sweep.run` beside its peers on a CPU, at steady speed: without starting up or compiling."""

import functools
import math
import statistics
import tempfile
import time
from typing import Any

import jax
import numpy as np

import sweep
from benchmarks.markdown import TIMES, format_step_time, print_header, print_row
from benchmarks.peers import PEERS, Peers, Problem, Timing, fastest, format_timing
from benchmarks.plain_jax import own_model
from benchmarks.random_workloads import draw_workloads
from benchmarks.workloads import WORKLOADS, Workload
from sweep.data.tasks.generated import Generated
from sweep.engine.batches import batch_rows, seed_order
from sweep.spec.hardware import Hardware

_LONG_OVER_SHORT = 3  # the ratio of two sweeps' epochs. A much shorter sweep would leave a core idle
_LOSS_TOLERANCE = 1e-3  # for the median relative difference after one epoch
_DEFAULT_SECONDS = 1.5
_PLANNED_EPOCHS = 1000  # of the plan that gives a first estimate of an epoch's time
_N_RANDOM_WORKLOADS = 30


def report(names: list[str], hardware: Hardware, run_counts: list[int] | None) -> None:
    """Times each named workload with each number of runs, or else with its own."""
    _print_header(f"on {hardware}")
    with Peers(hardware) as peers:
        for name in names:
            named = WORKLOADS[name]
            workloads = [named.with_runs(count) for count in run_counts] if run_counts else [named]
            for workload in workloads:
                _compare(f"`{name}`", workload, hardware, peers, seconds=2.5)


def report_random(seed: int, hardware: Hardware) -> None:
    """Times random workloads, and sums up sweep's ratios to the best peer."""
    _print_header(f"of random workloads (--seed {seed}) on {hardware}")
    workloads = draw_workloads(seed, _N_RANDOM_WORKLOADS)
    with Peers(hardware) as peers:
        ratios = [_compare(name, workload, hardware, peers) for name, workload in workloads.items()]
    print(f"\nGeometric mean {statistics.geometric_mean(ratios):.1f}{TIMES}, least {min(ratios):.2f}{TIMES}")


def measure_speed(workload: Workload, hardware: Hardware, seconds: float = _DEFAULT_SECONDS) -> float:
    """Measures sweep's run-steps per second.

    That is the slope between a short sweep and a long one, which trains for about `seconds`.
    """

    def time_once(epochs: int) -> float:
        with tempfile.TemporaryDirectory() as out:
            began = time.perf_counter()
            runs = _run(workload.grid(epochs), hardware, out)
            elapsed = time.perf_counter() - began
        if (runs["status"] != "ok").any():
            raise SystemExit("Runs diverged, and a tile stops early when all of its runs have.")
        return elapsed

    @functools.cache
    def best_time(epochs: int) -> float:
        return min(time_once(epochs) for _ in range(3))  # the first may compile

    plan = sweep.plan(workload.grid(_PLANNED_EPOCHS), device=hardware.platform, workers=hardware.workers)
    epoch_seconds = sum(job.seconds for job in plan.jobs) / plan.workers / _PLANNED_EPOCHS
    short_epochs = max(1, round(seconds / _LONG_OVER_SHORT / epoch_seconds))
    while True:
        long_epochs = short_epochs * _LONG_OVER_SHORT
        extra_seconds = best_time(long_epochs) - best_time(short_epochs)
        if extra_seconds >= seconds / 2:
            break
        # Aim a little past what is needed, but grow at most tenfold.
        short_epochs = math.ceil(short_epochs * seconds / max(extra_seconds * 1.4, seconds / 10))
    job = plan.jobs[0]
    extra_steps = (long_epochs - short_epochs) * job.program.spec.steps_per_epoch(job.timeline.data.n_train)
    return extra_steps * workload.runs / extra_seconds


def make_problem(workload: Workload, hardware: Hardware) -> tuple[Problem, np.ndarray]:
    """Returns what the peers train, and sweep's losses on it after one epoch, by seed and rate."""
    with tempfile.TemporaryDirectory() as out:
        untrained = workload._replace(rates=1).grid(0, save_weights=True)
        run_ids = _run(untrained, hardware, out)["run_id"]
        data = sweep.plan(untrained, out=out).grid.cells[0].data
        if "model" in workload.settings:  # calling it is far faster than loading each run
            sizes = data.shapes[0].n_inputs, data.shapes[0].n_outputs
            params = [own_model(workload.settings, seed, *sizes)[0] for seed in range(workload.seeds)]
        else:
            params = [sweep.model(out, run_id).params for run_id in run_ids]
        trained = _run(workload.grid(1), hardware, out)
    seeds = range(workload.seeds)
    n_train = data.shapes[0].n_train
    orders = batch_rows(n_train, n_train, 0, 1)
    if isinstance(data, Generated):
        sources = [data.reference(0, seed).source() for seed in seeds]
    else:
        sources = [data.source(0)]
        orders = np.stack([seed_order(n_train, seed)[orders[0]] for seed in seeds])
    problem = Problem(
        settings={name: value for name, value in workload.settings.items() if name != "data"},
        params=jax.tree.map(lambda *leaves: np.stack(leaves), *params),
        inputs=np.stack([source.inputs.T for source in sources]),
        targets=np.stack([source.targets.T for source in sources]),
        orders=orders,
        rates=workload.learning_rates,
    )
    return problem, trained.pivot(index="seed", columns="learning_rate", values="train_loss").to_numpy()


def check_losses(name: str, timings: list[Timing | None], losses: np.ndarray) -> float:
    """Returns how far the peers' losses are from sweep's. Ends the benchmark unless they trained the same."""
    medians = []
    for timing in filter(None, timings):
        in_both = tuple(map(slice, np.minimum(timing.first_losses.shape, losses.shape)))
        medians.append(np.median(np.abs(timing.first_losses[in_both] / losses[in_both] - 1)))
    difference = np.max(medians)
    if not difference < _LOSS_TOLERANCE:  # NaN fails too
        raise SystemExit(f"{name}: a peer and sweep differ in loss by {difference:.2g}.")
    return difference


def _print_header(subject: str) -> None:
    title = f"Nanoseconds per run-step {subject}, jax {jax.__version__}"
    columns = ("Workload", "Runs", "sweep", *PEERS, "Ratio", "The best peer's setup", "Loss differs by")
    print_header(title, *columns, text_columns=["The best peer's setup"])


def _compare(
    name: str, workload: Workload, hardware: Hardware, peers: Peers, seconds: float = _DEFAULT_SECONDS
) -> float:
    """Prints a workload's row, and returns sweep's speed over the best peer's."""
    speed = measure_speed(workload, hardware, seconds)
    problem, losses = make_problem(workload, hardware)
    timings = [peers.time_on_cpu(peer, problem) for peer in PEERS]
    difference = check_losses(name, timings, losses)
    best = fastest(timings)
    ratio = speed / best.run_steps_per_second
    print_row(
        name,
        f"{workload.runs:,}",
        format_step_time(speed),
        *map(format_timing, timings),
        f"{ratio:.1f}{TIMES}",
        best.setup,
        f"{difference:.0e}",
    )
    return ratio


def _run(grid: dict[str, Any], hardware: Hardware, out: str) -> Any:
    return sweep.run(grid, out=out, device=hardware.platform, workers=hardware.workers, progress=False)
