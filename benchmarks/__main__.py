"""Runs the benchmarks that the command line selects."""

import argparse
import os
import random
import subprocess
import sys

import jax
import loky

from benchmarks import accelerator, analysis, cliffs, cluster, commands, models, steady, studies, tables
from benchmarks.workloads import WORKLOADS
from sweep import InputError
from sweep.grid.source import SHIPPED
from sweep.runtime.workers import stop_workers, warm_pool
from sweep.spec.hardware import Hardware

_MAX_TEST_PROCESSES = 12  # each takes about half a gigabyte of a GPU's memory
_BENCHMARKS = [
    *WORKLOADS,
    "random",
    "models",
    *cliffs.REPORTS,
    *commands.REPORTS,
    *SHIPPED,
    "analysis",
    *tables.SEARCHES,
    "large",
    "dask",
]
_ACCELERATOR_BENCHMARKS = [*WORKLOADS, "models", *SHIPPED]


def main() -> None:
    parser = _make_parser()
    arguments = parser.parse_args()
    jax.config.update("jax_platforms", "cpu")  # an accelerator is for the workers and the peers
    try:
        hardware = warm_pool(arguments.device).hardware()
    except InputError as error:
        raise SystemExit(error) from None
    stop_workers()

    is_cpu = hardware.platform == "cpu"
    chosen = arguments.only or (_BENCHMARKS if is_cpu else _ACCELERATOR_BENCHMARKS)
    if "random" in chosen and not is_cpu:
        parser.error("the random workloads are for --device cpu")
    test_status = _run_tests(hardware.platform) if arguments.tests else 0
    _run_benchmarks(chosen, hardware, arguments.runs, arguments.seed, arguments.models)
    if test_status:
        raise SystemExit("Some tests failed: see above.")


def _make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m benchmarks", description="Time sweep beside its peers.")
    parser.add_argument("--only", nargs="+", choices=_BENCHMARKS, help="default: all that suit the device")
    parser.add_argument(
        "--device", choices=["cpu", "gpu", "tpu", "virtual"], help="default: an accelerator if there is one"
    )
    parser.add_argument(
        "--runs", nargs="+", type=int, help="for steady speed; default on an accelerator: 1,000 to 1,000,000"
    )
    parser.add_argument(
        "--models", nargs="+", choices=models.NAMES, default=models.NAMES, help="default: all"
    )
    parser.add_argument("--seed", type=int, help="of the random workloads; default: a new one")
    parser.add_argument("--tests", action="store_true", help="first run the tests on the device")
    return parser


def _run_tests(platform: str) -> int:
    """Runs all tests with this device as the default, and returns pytest's status."""
    n_processes = 1 if platform == "tpu" else min(loky.cpu_count(), _MAX_TEST_PROCESSES)
    command = [sys.executable, "-m", "pytest", f"-n{n_processes}", "--dist=worksteal"]
    return subprocess.run(command, env=os.environ | {"SWEEP_DEVICE": platform}).returncode


def _run_benchmarks(
    chosen: list[str],
    hardware: Hardware,
    run_counts: list[int] | None,
    seed: int | None,
    model_names: list[str],
) -> None:
    workloads = [name for name in chosen if name in WORKLOADS]
    shipped = [name for name in chosen if name in SHIPPED]
    searches = [name for name in chosen if name in tables.SEARCHES]
    if workloads:
        report_workloads = steady.report if hardware.platform == "cpu" else accelerator.report
        report_workloads(workloads, hardware, run_counts)
    if "random" in chosen:
        steady.report_random(random.randrange(10**6) if seed is None else seed, hardware)
    if "models" in chosen:
        models.report(model_names, hardware, run_counts)
    for name, report in (cliffs.REPORTS | commands.REPORTS).items():
        if name in chosen:
            report(hardware)
    if shipped:
        studies.report(shipped, hardware)
    if "analysis" in chosen:
        analysis.report(hardware.platform)
    if searches:
        tables.report_searches(searches, hardware)
    if "large" in chosen:
        tables.report_large(hardware)
    if "dask" in chosen:
        cluster.report()


if __name__ == "__main__":
    main()
