"""Times the peers: other libraries that train the same networks as sweep.

A peer is a module with two functions. `variants(problem, device)` names the ways in which it can train a
problem, and `prepare(problem, variant, device)` returns a `Training`. Peers run in processes of their own,
without sweep's compiler flags.
"""

import contextlib
import importlib
import importlib.util
import math
import multiprocessing
import os
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from threading import Barrier, BrokenBarrierError
from types import ModuleType
from typing import Any, NamedTuple

import jax
import numpy as np

from benchmarks.markdown import format_step_time
from sweep.spec.hardware import Hardware

PEERS = {"plain JAX": "plain_jax", "PyTorch": "batched_torch", "scikit-learn": "sklearn_mlp"}

_SECONDS_PER_TIMING = 0.08
_SEEDS_PER_BATCH = (1, 4, 16, 64, 256)
# Past this many seeds, the search ends at a batch that has less than this share of a smaller one's speed.
_SEEDS_ALWAYS_TRIED = 4
_MIN_SHARE_OF_BEST = 0.8
_ALL_CORES = None  # in place of a core's number, for a process that is not pinned


class Problem(NamedTuple):
    """The very data, initial weights and row order that sweep uses.

    The first axis of an array is over seeds, or has length 1 if all seeds share the array.
    """

    settings: dict[str, Any]
    params: Any  # the MLP's layers, or the pytree of the function `settings["model"]`
    inputs: np.ndarray
    targets: np.ndarray
    orders: np.ndarray  # of the rows in the first epoch
    rates: np.ndarray  # each seed is trained at all of these learning rates

    @property
    def seeds(self) -> int:
        return len(jax.tree.leaves(self.params)[0])

    @property
    def batch_size(self) -> int:
        return min(self.settings["batch_size"], self.orders.shape[1])

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(self.orders.shape[1] / self.batch_size)

    def first_seeds(self, count: int) -> Problem:
        return self._replace(
            params=jax.tree.map(lambda array: array[:count], self.params),
            inputs=self.inputs[:count],
            targets=self.targets[:count],
            orders=self.orders[:count],
        )


class Training(NamedTuple):
    """What a peer's `prepare` returns, after one epoch."""

    losses: np.ndarray  # by seed and rate: of the first seeds and the first rates
    take_steps: Callable[[], int]  # trains for a while, waits for the device, and returns its run-steps
    setup: str  # a description, for the table


class Timing(NamedTuple):
    run_steps_per_second: float
    setup: str
    first_losses: np.ndarray  # after one epoch


def fastest(timings: Iterable[Timing | None]) -> Timing:
    return max(filter(None, timings), key=lambda timing: timing.run_steps_per_second)


def format_timing(timing: Timing | None) -> str:
    return format_step_time(timing.run_steps_per_second) if timing else "not run"


class Peers(contextlib.ExitStack):
    """The peers' processes. Each peer has one with all cores, and on a CPU one more for each core."""

    def __init__(self, hardware: Hardware) -> None:
        super().__init__()
        self._hardware = hardware
        self._context = multiprocessing.get_context("spawn")
        self._pools: dict[tuple[str, int | None], ProcessPoolExecutor] = {}
        self._manager = self.enter_context(self._context.Manager())

    def time_on_cpu(self, peer: str, problem: Problem) -> Timing | None:
        """Returns a peer's best timing, or None if it cannot train the problem.

        It tries each variant on ever larger batches with a process per core, and then the best of those in
        one process with all cores.
        """
        if not self._is_available(peer):
            return None
        n_cores = min(self._hardware.workers, problem.seeds)
        seeds_per_core = math.ceil(problem.seeds / n_cores)
        utilization = problem.seeds / seeds_per_core / n_cores

        best: Timing | None = None
        for n_seeds in sorted({min(count, seeds_per_core) for count in _SEEDS_PER_BATCH}):
            batch = problem.first_seeds(n_seeds)
            batch_speed = 0.0
            for variant in self._pool(peer, 0).submit(_list_variants, peer, batch, "cpu").result():
                timing = self._time(peer, batch, variant, range(n_cores), utilization)
                if timing is None:
                    continue
                batch_speed = max(batch_speed, timing.run_steps_per_second)
                if best is None or timing.run_steps_per_second > best.run_steps_per_second:
                    best = timing
                    best_n_seeds = n_seeds
                    best_variant = variant
            if best is None or not batch_speed:
                break
            if n_seeds > _SEEDS_ALWAYS_TRIED and batch_speed < _MIN_SHARE_OF_BEST * best.run_steps_per_second:
                break
        if best is None:
            return None
        batch = problem.first_seeds(best_n_seeds * n_cores)
        return fastest([best, self._time(peer, batch, best_variant, [_ALL_CORES])])

    def time_on_accelerator(self, peer: str, problem: Problem) -> list[Timing]:
        """Times each variant that can run, with all runs in one batch."""
        if not self._is_available(peer):
            return []
        pool = self._pool(peer, _ALL_CORES)
        variants = pool.submit(_list_variants, peer, problem, self._hardware.platform).result()
        timings = [self._time(peer, problem, variant, [_ALL_CORES]) for variant in variants]
        return [timing for timing in timings if timing]

    def _is_available(self, peer: str) -> bool:
        if peer != "PyTorch":
            return True
        return self._hardware.platform != "tpu" and importlib.util.find_spec("torch") is not None

    def _time(
        self, peer: str, problem: Problem, variant: str, cores: Sequence[int | None], utilization: float = 1
    ) -> Timing | None:
        """Times a process on each of `cores` at once, and adds up their speeds.

        `utilization` is the share of the time for which cores have runs, if those do not divide evenly.
        """
        barrier = self._manager.Barrier(len(cores), timeout=600)
        arguments = (peer, problem, variant, self._hardware.platform, barrier)
        futures = [self._pool(peer, core).submit(_time_variant, *arguments) for core in cores]
        results = [future.result() for future in futures]
        timings = [timing for timing in results if timing]
        if len(timings) < len(cores):
            return None
        speed = utilization * sum(timing.run_steps_per_second for timing in timings)
        setup = timings[0].setup
        if len(cores) > 1:
            setup += ", a process per core"
        return Timing(speed, setup, timings[0].first_losses)

    def _pool(self, peer: str, core: int | None) -> ProcessPoolExecutor:
        if (peer, core) not in self._pools:
            pool = ProcessPoolExecutor(1, self._context, _pin_to_core, (core,))
            self._pools[peer, core] = self.enter_context(pool)
        return self._pools[peer, core]


# The rest runs in a peer's process.


def _pin_to_core(core: int | None) -> None:
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # peers share an accelerator
    if core is not None and hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {sorted(os.sched_getaffinity(0))[core]})
        import threadpoolctl

        threadpoolctl.threadpool_limits(1)  # NumPy has counted the cores by now


def _import_peer(peer: str) -> ModuleType:
    return importlib.import_module(f"benchmarks.{PEERS[peer]}")


def _list_variants(peer: str, problem: Problem, device: str) -> list[str]:
    return _import_peer(peer).variants(problem, device)


def _time_variant(peer: str, problem: Problem, variant: str, device: str, barrier: Barrier) -> Timing | None:
    """Returns the best of three timings, or None if this process or another runs out of memory."""
    try:
        training: Training = _import_peer(peer).prepare(problem, variant, device)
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
        run_steps = 0
        elapsed = 0.0
        began = time.perf_counter()
        while elapsed < _SECONDS_PER_TIMING:
            run_steps += training.take_steps()
            elapsed = time.perf_counter() - began
        speeds.append(run_steps / elapsed)
    return Timing(max(speeds), training.setup, training.losses)
