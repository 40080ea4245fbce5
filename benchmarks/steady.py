"""Steady speed on a CPU: sweep.run beside its peers."""

import functools
import math
import statistics
import tempfile
import time
from typing import Any

import jax
import numpy as np

import sweep
from benchmarks.drawing import draw_workloads
from benchmarks.peers import PEERS, Peers, Problem, Timing
from benchmarks.workloads import WORKLOADS, Workload
from sweep.data.tasks.generated import Generated
from sweep.engine.batches import batch_rows, seed_order
from sweep.spec.hardware import Hardware

TIMES = "\N{MULTIPLICATION SIGN}"

_SHORT = 3  # times fewer epochs than the long sweep. A much shorter one would leave a core idle
_SAME_LOSS = 1e-3  # the median relative difference after one epoch
_SECONDS = 1.5
_N_DRAWN = 30


def report(names: list[str], hardware: Hardware, counts: list[int] | None) -> None:
    """`counts` are numbers of runs."""
    _heading(f"on {hardware}")
    with Peers(hardware) as peers:
        for name in names:
            workload = WORKLOADS[name]
            for each in map(workload.with_runs, counts) if counts else [workload]:
                _compare(f"`{name}`", each, hardware, peers, seconds=2.5)


def report_drawn(seed: int, hardware: Hardware) -> None:
    _heading(f"of random workloads (--seed {seed}) on {hardware}")
    with Peers(hardware) as peers:
        ratios = [_compare(*each, hardware, peers) for each in draw_workloads(seed, _N_DRAWN).items()]
    print(f"\nGeometric mean {statistics.geometric_mean(ratios):.1f}{TIMES}, least {min(ratios):.2f}{TIMES}")


def sweep_speed(workload: Workload, hardware: Hardware, seconds: float = _SECONDS) -> float:
    """Run-steps per second, from the slope between a short sweep and one that trains about so long."""

    def once(epochs: int) -> float:
        with tempfile.TemporaryDirectory() as out:
            began = time.perf_counter()
            runs = _run(workload.grid(epochs), hardware, out)
            elapsed = time.perf_counter() - began
        if (runs["status"] != "ok").any():
            raise SystemExit("Runs diverged, and a tile stops early when all of its runs have.")
        return elapsed

    @functools.cache
    def best(epochs: int) -> float:
        return min(once(epochs) for _ in range(3))  # the first may compile

    probe = sweep.plan(workload.grid(1000), device=hardware.platform, workers=hardware.workers)
    estimate = sum(job.seconds for job in probe.jobs) / probe.workers / 1000  # per epoch
    short = max(1, round(seconds / _SHORT / estimate))
    while (gap := best(short * _SHORT) - best(short)) < seconds / 2:
        short = math.ceil(short * seconds / max(gap * 1.4, seconds / 10))
    job = probe.jobs[0]
    steps = (_SHORT - 1) * short * job.program.spec.steps_per_epoch(job.timeline.data.n_train)
    return steps * workload.runs / (best(short * _SHORT) - best(short))


def shown(per_second: float) -> str:
    return f"{1e9 / per_second:,.0f}" if per_second <= 1e7 else f"{1e9 / per_second:.3g}"


def _heading(subject: str) -> None:
    print(f"\nNanoseconds per run-step {subject}, jax {jax.__version__}\n")
    print(
        f"| Workload | Runs | sweep | {' | '.join(PEERS)} | Ratio | The best peer's setup | Loss differs by |"
    )
    print(f"|---|--:|--:|{'--:|' * len(PEERS)}--:|---|--:|", flush=True)


def _compare(
    name: str, workload: Workload, hardware: Hardware, peers: Peers, seconds: float = _SECONDS
) -> float:
    """Prints a row, and returns its ratio."""
    ours = sweep_speed(workload, hardware, seconds)
    problem, losses = problem_of(workload, hardware)
    timings = [peers.best(peer, problem) for peer in PEERS]
    difference = loss_difference(name, timings, losses)
    speeds = " | ".join(shown(each.run_steps_per_second) if each else "not run" for each in timings)
    theirs, setup, _ = max(filter(None, timings), key=lambda each: each.run_steps_per_second)
    figures = f"{shown(ours)} | {speeds} | {ours / theirs:.1f}{TIMES} | {setup} | {difference:.0e}"
    print(f"| {name} | {workload.runs:,} | {figures} |", flush=True)
    return ours / theirs


def loss_difference(name: str, timings: list[Timing | None], losses: np.ndarray) -> float:
    """How far the peers' losses are from sweep's. It ends the benchmark unless they trained the same."""
    medians = []
    for _, _, theirs in filter(None, timings):
        corner = tuple(map(slice, np.minimum(theirs.shape, losses.shape)))
        medians.append(np.median(np.abs(theirs[corner] / losses[corner] - 1)))
    if not (difference := np.max(medians)) < _SAME_LOSS:
        raise SystemExit(f"{name}: a peer and sweep differ in loss by {difference:.2g}.")
    return difference


def _run(grid: dict[str, Any], hardware: Hardware, out: str) -> Any:
    return sweep.run(grid, out=out, device=hardware.platform, workers=hardware.workers, progress=False)


def problem_of(workload: Workload, hardware: Hardware) -> tuple[Problem, np.ndarray]:
    """What the peers train, and sweep's losses on it after one epoch."""
    with tempfile.TemporaryDirectory() as out:
        grid, seeds = workload._replace(rates=1).grid(0, save_weights=True), range(workload.seeds)
        params = [sweep.model(out, run_id).params for run_id in _run(grid, hardware, out)["run_id"]]
        data = sweep.plan(grid, out=out).grid.cells[0].data
        trained = _run(workload.grid(1), hardware, out)
    n_train = data.shapes[0].n_train
    order = batch_rows(n_train, n_train, 0, 1)
    if isinstance(data, Generated):
        sources = [data.reference(0, seed).source() for seed in seeds]
    else:
        sources, order = [data.source(0)], np.stack([seed_order(n_train, seed)[order[0]] for seed in seeds])
    problem = Problem(
        {name: value for name, value in workload.settings.items() if name != "data"},
        jax.tree.map(lambda *leaves: np.stack(leaves), *params),
        np.stack([each.inputs.T for each in sources]),
        np.stack([each.targets.T for each in sources]),
        order,
        workload.learning_rates,
    )
    return problem, trained.pivot(index="seed", columns="learning_rate", values="train_loss").to_numpy()
