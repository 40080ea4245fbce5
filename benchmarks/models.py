"""Times models of a user's own in sweep, beside plain JAX or beside the built-in MLP."""

import statistics
from collections.abc import Callable
from typing import Any

import jax

import sweep
from benchmarks import own_models
from benchmarks.accelerator import time_step
from benchmarks.markdown import TIMES, format_step_time, print_header, print_row
from benchmarks.peers import Peers, Timing, fastest
from benchmarks.steady import check_losses, make_problem, measure_speed
from benchmarks.workloads import WORKLOADS, Workload
from sweep.runtime.workers import stop_workers
from sweep.spec.hardware import Hardware

_PEER = "plain JAX"
_SECONDS = 1.0  # of a timed sweep
_ACCELERATOR_RUNS = 1000


def _workload(
    model: Callable[..., Any], n_inputs: int, n_outputs: int, seeds: int, **settings: Any
) -> Workload:
    frequencies = [[1 + label / 3] for label in range(n_outputs)]
    data = {"task": "multifrequency", "samples": n_inputs, "frequencies": frequencies, "noise": 1}
    training = {"model": model, "loss": "mse", "optimizer": "adam", "n_train": 640}
    return Workload(data | training | settings, seeds, rates=4)


def _narrow(model: Callable[..., Any], n_inputs: int, n_outputs: int = 2, batch_size: int = 8) -> Workload:
    return _workload(model, n_inputs, n_outputs, seeds=160, batch_size=batch_size)


def _wide(model: Callable[..., Any], n_inputs: int, n_outputs: int = 10, **options: int) -> Workload:
    return _workload(model, n_inputs, n_outputs, seeds=4, batch_size=32, **options)


def _rewritten(name: str, model: Callable[..., Any], **options: int) -> Workload:
    """Returns a named workload with its MLP written as a user's model."""
    workload = WORKLOADS[name]
    settings = {key: value for key, value in workload.settings.items() if key not in ("hidden", "activation")}
    return workload._replace(settings=settings | {"model": model} | options)


_BESIDE_PLAIN_JAX = {
    "Narrow models": {
        "residual": _narrow(own_models.residual, 4),
        "gated": _narrow(own_models.gated, 4),
        "tied": _narrow(own_models.tied, 20, 20),
        "kan": _narrow(own_models.kan, 2),
        "rnn": _narrow(own_models.rnn, 8),
        "convolution": _narrow(own_models.convolution, 36),
        "attention": _narrow(own_models.attention, 16, batch_size=4),
    },
    "Further narrow models": {
        "siren": _narrow(own_models.siren, 2),
        "convolution-1d": _narrow(own_models.convolution_1d, 16),
        "gru": _narrow(own_models.gru, 12),
        "experts": _narrow(own_models.experts, 6),
        "mixer": _narrow(own_models.mixer, 12),
    },
    "Wide models": {
        "wide-residual": _wide(own_models.residual, 32, width=64),
        "wide-gated": _wide(own_models.gated, 32, width=64),
        "wide-tied": _wide(own_models.tied, 64, 64, width=32),
        "wide-kan": _wide(own_models.kan, 16, width=32, centres=8),
        "wide-rnn": _wide(own_models.rnn, 16, width=64),
        "wide-convolution": _wide(own_models.convolution, 64, width=32),
        "wide-attention": _wide(own_models.attention, 64, width=64, tokens=8),
    },
}
_BESIDE_BUILT_IN = {
    "tiny": _rewritten("tiny", own_models.three_units),
    "small": _rewritten("small", own_models.tanh_mlp, width=8),
    "medium": _rewritten("medium", own_models.tanh_mlp, width=32),
    "wide": _rewritten("wide", own_models.relu_mlp, width=64),
}
NAMES = [name for group in (*_BESIDE_PLAIN_JAX.values(), _BESIDE_BUILT_IN) for name in group]


def report(names: list[str], hardware: Hardware, run_counts: list[int] | None) -> None:
    """Times each named model with each number of runs, or else with its own."""
    if hardware.platform != "cpu":
        hardware = hardware._replace(workers=1)
        run_counts = run_counts or [_ACCELERATOR_RUNS]

    def chosen(group: dict[str, Workload]) -> list[tuple[str, Workload]]:
        return [
            (name, group[name].with_runs(count) if count else group[name])
            for name in group
            if name in names
            for count in run_counts or [0]
        ]

    unit = f"nanoseconds per run-step on {hardware}, jax {jax.__version__}"
    for title, group in _BESIDE_PLAIN_JAX.items():
        if chosen(group):
            _report_beside_plain_jax(f"{title}: {unit}", chosen(group), hardware)
    if chosen(_BESIDE_BUILT_IN):
        _report_beside_built_in(f"The MLP as a user's model: {unit}", chosen(_BESIDE_BUILT_IN), hardware)


def _report_beside_plain_jax(title: str, workloads: list[tuple[str, Workload]], hardware: Hardware) -> None:
    columns = ("Model", "Runs", "sweep", "Its layout", _PEER, "Ratio", "The peer's setup", "Loss differs by")
    print_header(title, *columns, text_columns=("Its layout", "The peer's setup"))
    measured = [
        (*_time_sweep(workload, hardware), *make_problem(workload, hardware)) for _, workload in workloads
    ]
    stop_workers()  # the peer needs an accelerator's memory

    ratios = []
    with Peers(hardware) as peers:
        for (name, workload), (speed, layout, problem, losses) in zip(workloads, measured, strict=True):
            timings: list[Timing | None] = (
                [peers.time_on_cpu(_PEER, problem)]
                if hardware.platform == "cpu"
                else [*peers.time_on_accelerator(_PEER, problem)]
            )
            difference = check_losses(name, timings, losses)
            best = fastest(timings)
            ratios.append(speed / best.run_steps_per_second)
            print_row(
                f"`{name}`",
                f"{workload.runs:,}",
                format_step_time(speed),
                layout,
                format_step_time(best.run_steps_per_second),
                f"{ratios[-1]:.2f}{TIMES}",
                best.setup,
                f"{difference:.0e}",
            )
    print(f"\nGeometric mean {statistics.geometric_mean(ratios):.1f}{TIMES}, least {min(ratios):.2f}{TIMES}")


def _report_beside_built_in(title: str, workloads: list[tuple[str, Workload]], hardware: Hardware) -> None:
    columns = ("Workload", "Runs", "Built in", "The user's", "Its layout", "Time")
    print_header(title, *columns, text_columns=["Its layout"])
    for name, workload in workloads:
        built_in, _ = _time_sweep(workload._replace(settings=WORKLOADS[name].settings), hardware)
        speed, layout = _time_sweep(workload, hardware)
        times = map(format_step_time, (built_in, speed))
        print_row(f"`{name}`", f"{workload.runs:,}", *times, layout, f"{built_in / speed:.2f}{TIMES}")


def _time_sweep(workload: Workload, hardware: Hardware) -> tuple[float, str]:
    """Returns sweep's run-steps per second, and its layout."""
    if hardware.platform != "cpu":
        step = time_step(workload, hardware)
        if not step.run_steps_per_second:
            raise SystemExit(f"Every layout that was timed failed for {workload.settings}.")
        return step.run_steps_per_second, step.program.layout
    plan = sweep.plan(workload.grid(epochs=1000), device="cpu", workers=hardware.workers)
    return measure_speed(workload, hardware, _SECONDS), plan.jobs[0].program.layout
