import argparse
import os
import random
import subprocess
import sys

import jax
import loky

from benchmarks import accelerator, analysis, cliffs, cluster, commands, steady, studies, tables
from benchmarks.workloads import WORKLOADS
from sweep import InputError
from sweep.grid.source import SHIPPED
from sweep.runtime.workers import stop_workers, warm_pool

_MOST_TEST_PROCESSES = 12  # each takes about half a gigabyte of a GPU's memory


def _test_on(platform: str) -> int:
    """Runs all tests with this device as the default, and returns pytest's status."""
    n_processes = 1 if platform == "tpu" else min(loky.cpu_count(), _MOST_TEST_PROCESSES)
    command = [sys.executable, "-m", "pytest", f"-n{n_processes}", "--dist=worksteal"]
    return subprocess.run(command, env=os.environ | {"SWEEP_DEVICE": platform}).returncode


if __name__ == "__main__":
    every = [
        *WORKLOADS,
        "random",
        *cliffs.REPORTS,
        *commands.REPORTS,
        *SHIPPED,
        "analysis",
        *tables.SEARCHES,
        "large",
        "dask",
    ]
    parser = argparse.ArgumentParser("python -m benchmarks", description="Time sweep beside its peers.")
    parser.add_argument("--only", nargs="+", choices=every, help="default: all that suit the device")
    parser.add_argument(
        "--device", choices=["cpu", "gpu", "tpu", "virtual"], help="default: an accelerator if there is one"
    )
    parser.add_argument(
        "--runs", nargs="+", type=int, help="for steady speed; default on an accelerator: 1,000 to 1,000,000"
    )
    parser.add_argument("--seed", type=int, help="of the random workloads; default: a new one")
    parser.add_argument("--tests", action="store_true", help="first run the tests on the device")
    arguments = parser.parse_args()
    jax.config.update("jax_platforms", "cpu")  # an accelerator is for the workers and the peers
    try:
        hardware = warm_pool(arguments.device).hardware()
    except InputError as error:
        raise SystemExit(error) from None
    stop_workers()
    is_cpu = hardware.platform == "cpu"
    if "random" in (arguments.only or ()) and not is_cpu:
        parser.error("the random workloads are for --device cpu")
    status = _test_on(hardware.platform) if arguments.tests else 0
    chosen = arguments.only or (every if is_cpu else [*WORKLOADS, *SHIPPED])
    if names := [name for name in chosen if name in WORKLOADS]:
        (steady if is_cpu else accelerator).report(names, hardware, arguments.runs)
    if "random" in chosen:
        steady.report_drawn(random.randrange(10**6) if arguments.seed is None else arguments.seed, hardware)
    for name, report in (cliffs.REPORTS | commands.REPORTS).items():
        if name in chosen:
            report(hardware)
    if names := [name for name in chosen if name in SHIPPED]:
        studies.report(names, hardware)
    if "analysis" in chosen:
        analysis.report(hardware.platform)
    if names := [name for name in chosen if name in tables.SEARCHES]:
        tables.report_searches(names, hardware)
    if "large" in chosen:
        tables.report_large(hardware)
    if "dask" in chosen:
        cluster.report()
    if status:
        raise SystemExit("Some tests failed: see above.")
