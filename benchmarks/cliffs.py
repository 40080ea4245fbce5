"""Times pairs of similar sweeps: a small change to a sweep must not make a large one to its speed."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from benchmarks.markdown import TIMES, format_step_time, print_header, print_row
from benchmarks.steady import measure_speed
from benchmarks.workloads import WORKLOADS, Workload
from sweep.runtime.workers import stop_workers
from sweep.spec.hardware import Hardware

_SMALL = WORKLOADS["small"].with_settings(n_train=2000)
_WIDE = WORKLOADS["wide"]
_WIDTHS = (8, 10, 12, 14, 16, 17, 20, 24, 28, 32, 33)


def report_cores(hardware: Hardware) -> None:
    """Compares one core with all, and a caller that has not used JAX with one that has."""
    print_header("Nanoseconds per run-step", "Workload", "1 core", str(hardware), "Ratio")
    for name, workload in WORKLOADS.items():
        one = measure_speed(workload, hardware._replace(workers=1), seconds=2)
        many = measure_speed(workload, hardware, seconds=2)
        print_row(f"`{name}`", format_step_time(one), format_step_time(many), f"{many / one:.2f}{TIMES}")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        fresh = format_step_time(pool.submit(_measure_in_fresh_process, hardware).result())
    jnp.ones(3).sum().block_until_ready()
    used = format_step_time(measure_speed(WORKLOADS["tiny"], hardware, seconds=2))
    print(f"\n`tiny` from a fresh process: {fresh}. From one that has used JAX: {used}.")


def _measure_in_fresh_process(hardware: Hardware) -> float:
    speed = measure_speed(WORKLOADS["tiny"], hardware, seconds=2)
    stop_workers()
    return speed


def report_cliffs(hardware: Hardware) -> None:
    """Times each pair of workloads, and then one workload at a range of widths."""
    print_header(f"Nanoseconds per run-step on {hardware}", "Change", "Before", "After", "Time")
    pairs = _make_pairs()
    speeds: dict[int, float] = {}  # by identity: pairs share workloads, which cannot be hashed
    for name, pair in pairs.items():
        for workload in pair:
            if id(workload) not in speeds:
                speeds[id(workload)] = measure_speed(workload, hardware)
        before, after = (speeds[id(workload)] for workload in pair)
        print_row(name, format_step_time(before), format_step_time(after), f"{before / after:.2f}{TIMES}")

    by_width = [measure_speed(_SMALL.with_settings(hidden=[width] * 2), hardware) for width in _WIDTHS]
    print()
    print_row("`small` at the width", *map(str, _WIDTHS))
    print(f"|---|{'--:|' * len(_WIDTHS)}")
    print_row("Nanoseconds", *map(format_step_time, by_width))


def _make_pairs() -> dict[str, tuple[Workload, Workload]]:
    """Returns a workload before and after each change, by the change's description."""

    def own_tanh(x: Array) -> Array:
        return jnp.tanh(x)

    def own_sin(x: Array) -> Array:
        return jnp.sin(x)

    def own_mse(outputs: Array, targets: Array) -> Array:
        return jnp.square(outputs - targets).mean(axis=1)

    def own_adam(learning_rate: float) -> optax.GradientTransformation:
        return optax.adam(learning_rate)

    def table(n_rows: int) -> Workload:
        inputs = np.random.default_rng(0).normal(size=(n_rows, 20)).astype(np.float32)
        return Workload({"data": (inputs, np.sin(inputs).sum(1)), "hidden": 32}, seeds=16, rates=4)

    def one_more_run(workload: Workload, count: int) -> tuple[Workload, Workload]:
        return workload._replace(seeds=count, rates=1), workload._replace(seeds=count + 1, rates=1)

    relu = _SMALL.with_settings(activation="relu")
    dead_relu = relu.with_settings(init_scale=0.01, bias_scale=1)  # so Adam's moments decay for ever
    many_classes = _WIDE.with_settings(frequencies=[[1 + label / 30] for label in range(100)])
    plugged = _SMALL.with_settings(activation=own_tanh, loss=own_mse, optimizer=own_adam)
    pairs = {
        "`small`: 256 runs, then 257": one_more_run(_SMALL, 256),
        "`wide`: 64 runs, then 65": one_more_run(_WIDE, 64),
        "20-32-1, 64 runs: a table of 2,000 rows, then 500,000": (table(2000), table(500_000)),
        "`wide`: 100 classes, for 1.7 times the products": (_WIDE, many_classes),
        "`small`: ReLU, then with dead units": (relu, dead_relu),
        "`small`: `sin`, then a plug-in with `jnp.sin`": (
            _SMALL.with_settings(activation="sin"),
            _SMALL.with_settings(activation=own_sin),
        ),
        "`wide`: plugged Adam": (_WIDE, _WIDE.with_settings(optimizer=own_adam)),
        "`small`: plugged tanh, MSE and Adam": (_SMALL, plugged),
    }
    for name, workload in {"small": _SMALL, "wide": _WIDE}.items():
        evaluating = workload.with_settings(record="all", n_test=workload.settings["n_train"])
        pairs[f"`{name}`: dropout"] = workload, workload.with_settings(dropout=0.2)
        pairs[f"`{name}`: evaluating twice the training rows every epoch"] = workload, evaluating
    return pairs


REPORTS = {"cores": report_cores, "cliffs": report_cliffs}
