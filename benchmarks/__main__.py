import argparse

from benchmarks import analysis, steady, studies
from benchmarks.workloads import WORKLOADS
from sweep.grid.source import SHIPPED
from sweep.workers import cpu_hardware, stop_workers, warm_pool

if __name__ == "__main__":
    every = [*WORKLOADS, *SHIPPED, "analysis"]
    parser = argparse.ArgumentParser("python -m benchmarks", description="Time sweep beside plain JAX.")
    parser.add_argument("--only", nargs="+", choices=every, default=every, help="default: all")
    parser.add_argument(
        "--device", choices=["cpu", "gpu", "tpu"], help="default: the one that JAX would choose"
    )
    arguments = parser.parse_args()
    hardware = warm_pool(arguments.device).accelerator() or cpu_hardware(None)
    stop_workers()
    if names := [name for name in arguments.only if name in WORKLOADS]:
        steady.report(names, hardware)
    if names := [name for name in arguments.only if name in SHIPPED]:
        studies.report(names, hardware)
    if "analysis" in arguments.only:
        analysis.report(hardware.platform)
