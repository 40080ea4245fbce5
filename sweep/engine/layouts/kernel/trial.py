"""Tries a kernel out: a few runs take a few steps in it, and under `vmap` on the CPU."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jax.extend.core import jaxpr_as_fun

from sweep._util.randomness import stream
from sweep.engine.cpu_device import on_cpu
from sweep.engine.layouts.kernel.launching import Kernel
from sweep.engine.state import Batches, Runs, Span, State
from sweep.engine.training_rows import TrainingRows
from sweep.engine.xla_options import known

_UNOPTIMISED = [("xla_backend_optimization_level", 0)]  # which compiles soonest
_TRIAL_RUNS = 13
_TRIAL_STEPS = 2
_JITTER = 0.1  # of the trial's weights. From equal weights, gradients cancel and leave only their rounding
_OF_CHANGE, _OF_VALUE = 1e-2, 1e-6  # the difference allowed in an array, as shares of these norms
_MOST_DIFFERING = 3  # runs. Rounding can flip a sign or cross a kink in a few
_MOST_NOISY = 0.5  # of a state's numbers. With more left out, a trial would show too little


def build_and_try(
    build: Callable[[], Kernel], traced: Any, is_per_run: list[bool], arguments: tuple[Any, ...]
) -> Kernel | None:
    """Builds the kernel of a jaxpr, and returns it if it agrees with `vmap` on some of a tile's runs."""
    state, *others = _trial_arguments(*arguments)
    mapped = jax.vmap(jaxpr_as_fun(traced), [0 if has_runs else None for has_runs in is_per_run])
    reference = jax.jit(mapped, compiler_options=known(_UNOPTIMISED))

    def under_vmap(state: State) -> list[Any]:
        with on_cpu():
            return jax.device_get(reference(*jax.device_get(jax.tree.leaves((state, others)))))

    before = jax.tree.leaves(state)
    with ThreadPoolExecutor(1) as beside:  # the two compilers work at once
        expected = beside.submit(under_vmap, state)
        kernel = build()
        found = kernel(jax.tree.leaves((state, others)), before)

    nudged = state._replace(params=jax.tree.map(lambda leaf: np.nextafter(leaf, 2 * leaf), state.params))
    return kernel if agrees(before, found, expected.result(), lambda: under_vmap(nudged)) else None


def agrees(
    before: Sequence[Any], found: Sequence[Any], expected: Sequence[Any], nudged: Callable[[], Sequence[Any]]
) -> bool:
    """Says whether enough runs' states changed as expected.

    `nudged` gives what to expect of weights that are one rounding error away. An array that then changes in
    another way holds only noise, and is left out. So it is with the bias of attention's keys: its gradient
    is 0 but for rounding, which Adam scales up.
    """
    if count_differing(before, found, expected) <= _MOST_DIFFERING:
        return True
    kept = [
        (start, ours, theirs)
        for start, ours, theirs, other in zip(before, found, expected, nudged(), strict=True)
        if count_differing([start], [other], [theirs]) <= _MOST_DIFFERING
    ]
    if sum(start.size for start, _, _ in kept) < (1 - _MOST_NOISY) * sum(start.size for start in before):
        return False
    return count_differing(*zip(*kept, strict=True)) <= _MOST_DIFFERING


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
) -> tuple[Any, ...]:
    """Picks a few steps of runs from all over the tile, each with its weights moved a little."""
    block_start, first, _, n_runs = Span(*span.tolist())
    stop = min(first + _TRIAL_STEPS, len(block.sizes))
    some = np.linspace(0, n_runs - 1, _TRIAL_RUNS).astype(int)
    draw = stream("trial", 0).standard_normal
    state, runs = jax.tree.map(lambda leaf: leaf[some] if leaf.ndim else leaf, jax.device_get((state, runs)))
    params = jax.tree.map(lambda leaf: leaf + _JITTER * draw(leaf.shape).astype(leaf.dtype), state.params)
    span = np.array(Span(block_start, first, stop, _TRIAL_RUNS), np.uint32)
    return state._replace(params=params), runs, rows, block, span
