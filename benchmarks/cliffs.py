"""Steady speed in pairs: a small change to a sweep must not make a large one to its speed."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import jax.numpy as jnp
import numpy as np
import optax

from benchmarks.steady import TIMES, shown, sweep_speed
from benchmarks.workloads import WORKLOADS, Workload
from sweep.runtime.workers import stop_workers
from sweep.spec.hardware import Hardware

_SMALL, _WIDE = WORKLOADS["small"].but(n_train=2000), WORKLOADS["wide"]
_WIDTHS = (8, 10, 12, 14, 16, 17, 20, 24, 28, 32, 33)


def report_cores(hardware: Hardware) -> None:
    print(f"\nNanoseconds per run-step\n\n| Workload | 1 core | {hardware} | Ratio |\n|---|--:|--:|--:|")
    for name, workload in WORKLOADS.items():
        one, many = (sweep_speed(workload, each, 2) for each in (hardware._replace(workers=1), hardware))
        print(f"| `{name}` | {shown(one)} | {shown(many)} | {many / one:.2f}{TIMES} |", flush=True)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        unused = fresh.submit(_in_fresh_process, hardware).result()
    jnp.ones(3).sum().block_until_ready()
    used = sweep_speed(WORKLOADS["tiny"], hardware, 2)
    print(f"\n`tiny` from a fresh process: {shown(unused)}. From one that has used JAX: {shown(used)}.")


def _in_fresh_process(hardware: Hardware) -> float:
    speed = sweep_speed(WORKLOADS["tiny"], hardware, 2)
    stop_workers()
    return speed


def report_cliffs(hardware: Hardware) -> None:
    print(f"\nNanoseconds per run-step on {hardware}\n")
    print("| Change | Before | After | Time |\n|---|--:|--:|--:|")
    speeds: dict[int, float] = {}
    for name, pair in (pairs := _pairs()).items():
        for each in pair:
            speeds[id(each)] = speeds.get(id(each)) or sweep_speed(each, hardware)
        before, after = (speeds[id(each)] for each in pairs[name])
        print(f"| {name} | {shown(before)} | {shown(after)} | {before / after:.2f}{TIMES} |", flush=True)
    by_width = [sweep_speed(_SMALL.but(hidden=[width] * 2), hardware) for width in _WIDTHS]
    print("\n| `small` at the width |", *(f"{width} |" for width in _WIDTHS))
    print(f"|---|{'--:|' * len(_WIDTHS)}\n| Nanoseconds |", *(f"{shown(each)} |" for each in by_width))


def _pairs() -> dict[str, tuple[Workload, Workload]]:
    def own_tanh(x):
        return jnp.tanh(x)

    def own_sin(x):
        return jnp.sin(x)

    def own_mse(outputs, targets):
        return jnp.square(outputs - targets).mean(axis=1)

    def own_adam(learning_rate):
        return optax.adam(learning_rate)

    def table(n_rows: int) -> Workload:
        inputs = np.random.default_rng(0).normal(size=(n_rows, 20)).astype(np.float32)
        return Workload({"data": (inputs, np.sin(inputs).sum(1)), "hidden": 32}, 16, 4)

    def with_runs(workload: Workload, *counts: int) -> tuple[Workload, ...]:
        return tuple(workload._replace(seeds=count, rates=1) for count in counts)

    plugged = {"activation": own_tanh, "loss": own_mse, "optimizer": own_adam}
    dying = _SMALL.but(activation="relu", init_scale=0.01, bias_scale=1)  # so Adam's moments decay for ever
    evaluating = _SMALL.but(record="all", n_test=2000), _WIDE.but(record="all", n_test=1600)
    many_classes = [[1 + label / 30] for label in range(100)]
    pairs = {
        "`small`: 256 runs, then 257": with_runs(_SMALL, 256, 257),
        "`wide`: 64 runs, then 65": with_runs(_WIDE, 64, 65),
        "20-32-1, 64 runs: a table of 2,000 rows, then 500,000": (table(2000), table(500_000)),
        "`wide`: 100 classes, for 1.7 times the products": (_WIDE, _WIDE.but(frequencies=many_classes)),
        "`small`: ReLU, then with dead units": (_SMALL.but(activation="relu"), dying),
        "`small`: `sin`, then a plug-in with `jnp.sin`": tuple(
            _SMALL.but(activation=each) for each in ("sin", own_sin)
        ),
        "`wide`: plugged Adam": (_WIDE, _WIDE.but(optimizer=own_adam)),
        "`small`: plugged tanh, MSE and Adam": (_SMALL, _SMALL.but(**plugged)),
    }
    for (name, workload), after in zip({"small": _SMALL, "wide": _WIDE}.items(), evaluating, strict=True):
        pairs[f"`{name}`: dropout"] = workload, workload.but(dropout=0.2)
        pairs[f"`{name}`: evaluating twice the training rows every epoch"] = workload, after
    return pairs


REPORTS = {"cores": report_cores, "cliffs": report_cliffs}
