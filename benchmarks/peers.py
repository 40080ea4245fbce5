"""What every peer is given, and how it is timed: in processes of its own, without sweep's compiler flags."""

import contextlib
import importlib
import importlib.util
import multiprocessing
import os
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.synchronize import Barrier
from threading import BrokenBarrierError
from typing import Any, NamedTuple

import numpy as np

from sweep.spec.hardware import Hardware

PEERS = {"plain JAX": "plain_jax", "PyTorch": "batched_torch", "scikit-learn": "mlp"}

_SECONDS_PER_TIMING = 0.08
_SEEDS_AT_ONCE = (1, 4, 16, 64, 256)
_PAST_ITS_BEST = 0.8  # from 16 seeds on, a batch so much slower than a smaller one ends the search


class Problem(NamedTuple):
    """The very data, initial weights and row order that sweep uses. Arrays have seeds first, or else 1."""

    settings: dict[str, Any]
    params: list[dict[str, np.ndarray]]
    inputs: np.ndarray
    targets: np.ndarray
    orders: np.ndarray  # of the rows in the first epoch
    rates: np.ndarray

    @property
    def seeds(self) -> int:
        return len(self.params[0]["w"])

    @property
    def batch_size(self) -> int:
        return min(self.settings["batch_size"], self.orders.shape[1])

    @property
    def steps_per_epoch(self) -> int:
        return -(-self.orders.shape[1] // self.batch_size)

    def first(self, seeds: int) -> Problem:
        params = [{name: part[:seeds] for name, part in layer.items()} for layer in self.params]
        return Problem(self.settings, params, *(each[:seeds] for each in self[2:5]), self.rates)


class Training(NamedTuple):
    """What a peer's `prepare` returns, after one epoch."""

    losses: np.ndarray  # by seed and rate: of the first seeds and the first rates
    steps: Callable[[], int]  # trains for a while, waits for the device, and returns its run-steps
    setup: str


class Timing(NamedTuple):
    run_steps_per_second: float
    setup: str
    first_losses: np.ndarray


class Peers(contextlib.ExitStack):
    """Each has one process with all cores, and on a CPU one more for each core."""

    def __init__(self, hardware: Hardware) -> None:
        super().__init__()
        self._hardware, self._context = hardware, multiprocessing.get_context("spawn")
        self._pools: dict[tuple[str, int | None], ProcessPoolExecutor] = {}
        self._manager = self.enter_context(self._context.Manager())

    def best(self, peer: str, problem: Problem) -> Timing | None:
        """On a CPU: over batches, variants, and one process or one per core. None if it cannot run."""
        if not self._can_run(peer):
            return None
        cores = min(self._hardware.workers, problem.seeds)
        share = -(-problem.seeds // cores)
        found: list[tuple[Timing, int, str]] = []
        for seeds in sorted({min(each, share) for each in _SEEDS_AT_ONCE}):
            some, places = problem.first(seeds), [*range(cores)]
            variants = self._pool(peer, places[0]).submit(_variants, peer, some, "cpu").result()
            timings = [
                (timing, seeds, variant)
                for variant in variants
                if (timing := self._time(peer, some, variant, places, problem.seeds / share / cores))
            ]
            found += timings
            if not timings or (
                seeds > 4 and _fastest(timings)[0][0] < _PAST_ITS_BEST * _fastest(found)[0][0]
            ):
                break
        if found:
            _, seeds, variant = _fastest(found)
            if timing := self._time(peer, problem.first(seeds * cores), variant, [None], 1):
                found.append((timing, seeds, variant))
        return _fastest(found)[0] if found else None

    def on_accelerator(self, peer: str, problem: Problem) -> list[Timing]:
        """Times each variant that can run, with all runs in one batch."""
        if not self._can_run(peer):
            return []
        variants = self._pool(peer, None).submit(_variants, peer, problem, self._hardware.platform).result()
        return [*filter(None, (self._time(peer, problem, variant, [None], 1) for variant in variants))]

    def _can_run(self, peer: str) -> bool:
        has_torch = self._hardware.platform != "tpu" and importlib.util.find_spec("torch") is not None
        return peer != "PyTorch" or has_torch

    def _time(
        self, peer: str, problem: Problem, variant: str, places: list[Any], busy: float
    ) -> Timing | None:
        """`busy` is the share of the time for which cores have runs, if those do not divide evenly."""
        barrier, device = self._manager.Barrier(len(places), timeout=600), self._hardware.platform
        futures = [
            self._pool(peer, at).submit(_time, peer, problem, variant, device, barrier) for at in places
        ]
        timings = [future.result() for future in futures]
        if not all(timings):
            return None
        speed, setup = busy * sum(each.run_steps_per_second for each in timings), timings[0].setup
        return Timing(speed, setup + ", a process per core" * (len(places) > 1), timings[0].first_losses)

    def _pool(self, peer: str, core: int | None) -> ProcessPoolExecutor:
        if (peer, core) not in self._pools:
            self._pools[peer, core] = self.enter_context(ProcessPoolExecutor(1, self._context, _pin, (core,)))
        return self._pools[peer, core]


def _fastest(found: list[tuple[Timing, int, str]]) -> tuple[Timing, int, str]:
    return max(found, key=lambda each: each[0].run_steps_per_second)


# The rest runs in a peer's process.


def _pin(core: int | None) -> None:
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # peers share an accelerator
    if core is not None and hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {sorted(os.sched_getaffinity(0))[core]})
        import threadpoolctl

        threadpoolctl.threadpool_limits(1)  # NumPy has counted the cores by now


def _variants(peer: str, problem: Problem, device: str) -> list[str]:
    return importlib.import_module(f"benchmarks.{PEERS[peer]}").variants(problem, device)


def _time(peer: str, problem: Problem, variant: str, device: str, barrier: Barrier) -> Timing | None:
    """The best of three. None if it runs out of memory."""
    try:
        training = importlib.import_module(f"benchmarks.{PEERS[peer]}").prepare(problem, variant, device)
    except (RuntimeError, ValueError) as error:
        if "out of memory" not in str(error).lower():
            raise
        barrier.abort()
        return None
    speeds = []
    for _ in range(3):
        try:
            barrier.wait()
        except BrokenBarrierError:
            return None
        began, done = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - began) < _SECONDS_PER_TIMING:
            done += training.steps()
        speeds.append(done / elapsed)
    return Timing(max(speeds), training.setup, training.losses)
