"""The `kernel` layout: advances a tile with one GPU kernel, once that has been seen to agree with `vmap`."""

import threading
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jax.extend.core import jaxpr_as_fun

from sweep._util.memory import is_out_of_memory
from sweep._util.randomness import stream
from sweep.engine.cpu_device import on_cpu
from sweep.engine.layouts.kernel.launching import Kernel
from sweep.engine.state import Batches, Runs, Span, State, TakeSteps
from sweep.engine.training_rows import TrainingRows
from sweep.engine.xla_options import known
from sweep.spec.program import Program

_UNOPTIMISED = [("xla_backend_optimization_level", 0)]
_TRIAL_RUNS = 13
_TRIAL_STEPS = 2
_JITTER = 0.1  # of the trial's weights. From equal weights, gradients cancel and leave only their rounding
_OF_CHANGE, _OF_VALUE = 1e-2, 1e-6  # the difference allowed in an array, as shares of these norms
_MOST_DIFFERING = 3  # runs. Rounding can flip a sign or cross a kink in a few


class KernelError(Exception):
    """A kernel could not be built or launched, or cannot be trusted. The text says why."""


def transform(take_steps: TakeSteps, program: Program) -> TakeSteps:
    return KernelTraining(take_steps, program.config.threads)


class KernelTraining:
    """Advances a tile, as a jitted function would. Like one, it builds a kernel on its first call."""

    def __init__(self, take_steps: Callable[..., State], threads: int) -> None:
        self._take_steps = take_steps
        self._threads = threads
        self._kernels: dict[Hashable, Kernel | str] = {}  # or why there is none
        self._building = threading.Lock()

    def __call__(self, state: State, runs: Runs, rows: TrainingRows, block: Batches, span: Any) -> State:
        arguments = state, runs, rows, block, span
        leaves, structure = jax.tree.flatten(arguments)
        device = rows.inputs.device
        with self._building:
            key = device, structure, tuple((leaf.shape, leaf.dtype) for leaf in leaves)
            if key not in self._kernels:
                self._kernels[key] = self._build(arguments, device)
        kernel = self._kernels[key]
        if isinstance(kernel, str):
            raise KernelError(kernel)
        before, structure = jax.tree.flatten(state)
        try:
            return jax.tree.unflatten(structure, kernel(leaves, before))
        except RuntimeError as error:
            raise KernelError(_reason(error)) from error

    def _build(self, arguments: tuple[Any, ...], device: Any) -> Kernel | str:
        """Builds a kernel and tries it out. Returns the reason if it cannot be used."""
        traced, is_per_run = trace(self._take_steps, *arguments)
        trial = _trial_arguments(*arguments)
        before = trial[: len(traced.out_avals)]
        with ThreadPoolExecutor(1) as beside:  # the two compilers work at once
            expected = beside.submit(_under_vmap, traced, is_per_run, trial)
            try:
                kernel = Kernel(traced, is_per_run, self._threads, device)
                n_differing = count_differing(before, kernel(trial, before), expected.result())
            except Exception as error:  # another layout can do without whatever failed
                return _reason(error)
        return kernel if n_differing <= _MOST_DIFFERING else "its first steps differ from those of vmap"


def _reason(error: Exception) -> str:
    """Says why a kernel failed. A lack of memory is raised again, since a smaller tile may cure it."""
    if is_out_of_memory(error):
        raise error
    return str(error).partition("\n")[0]


def trace(take_steps: Callable[..., State], state: State, runs: Runs, *shared: Any) -> tuple[Any, list[bool]]:
    """Returns the jaxpr of one run, and which of its arguments have a value for each run."""

    def of_one_run(leaf: Any) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(leaf.shape[1:], leaf.dtype)

    traced = jax.make_jaxpr(take_steps)(*jax.tree.map(of_one_run, (state, runs)), *shared)
    is_per_run = [leaf.ndim > 0 for leaf in jax.tree.leaves((state, runs))]
    return traced, is_per_run + [False] * len(jax.tree.leaves(shared))


def count_differing(before: Sequence[Any], these: Sequence[Any], expected: Sequence[Any]) -> int:
    """Counts the runs whose states changed otherwise than expected. One that diverges must do so in both."""
    old, ours, theirs = (
        [np.asarray(array, np.float64).reshape(len(array), -1) for array in arrays]
        for arrays in (before, these, expected)
    )
    with np.errstate(all="ignore"):
        is_close = [
            _norm(a - b) <= _OF_CHANGE * _norm(b - start) + _OF_VALUE * _norm(b)
            for start, a, b in zip(old, ours, theirs, strict=True)
        ]
    ours_finite, theirs_finite = (np.isfinite(np.hstack(arrays)).all(1) for arrays in (ours, theirs))
    return int(np.where(theirs_finite, ~np.all(is_close, 0), ours_finite).sum())


def _norm(values: np.ndarray) -> np.ndarray:
    return np.linalg.norm(values, axis=1)


def _trial_arguments(
    state: State, runs: Runs, rows: TrainingRows, block: Batches, span: np.ndarray
) -> list[Any]:
    """Picks a few steps of runs from all over the tile, each with its weights moved a little."""
    block_start, first, _, n_runs = Span(*span.tolist())
    stop = min(first + _TRIAL_STEPS, len(block.sizes))
    some = np.linspace(0, n_runs - 1, _TRIAL_RUNS).astype(int)
    draw = stream("trial", 0).standard_normal
    state, runs = jax.tree.map(lambda leaf: leaf[some] if leaf.ndim else leaf, jax.device_get((state, runs)))
    params = jax.tree.map(lambda leaf: leaf + _JITTER * draw(leaf.shape).astype(leaf.dtype), state.params)
    span = np.array(Span(block_start, first, stop, _TRIAL_RUNS), np.uint32)
    return jax.tree.leaves((state._replace(params=params), runs, rows, block, span))


def _under_vmap(traced: Any, is_per_run: list[bool], arguments: list[Any]) -> list[Any]:
    """Computes the expected results, on the CPU and unoptimised, since that compiles soonest."""
    mapped = jax.vmap(jaxpr_as_fun(traced), [0 if has_runs else None for has_runs in is_per_run])
    with on_cpu():
        return jax.device_get(
            jax.jit(mapped, compiler_options=known(_UNOPTIMISED))(*jax.device_get(arguments))
        )
