"""Finds the last finite step of a tile's diverged runs, to see whether a user's function is the cause.

Nothing is kept for this while a tile trains. Its own compiled step repeats the steps since it last paused.
"""

from __future__ import annotations

import itertools
import logging
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from sweep.engine.blame import cause_in_loss, cause_in_step
from sweep.engine.layouts import run_axis
from sweep.engine.pausing import LoopState
from sweep.engine.state import State
from sweep.spec.results import Paused

if TYPE_CHECKING:
    from jaxtyping import Bool, Int

    from sweep.engine.loop import Trainer

CAUSES = "causes"  # among a paused tile's arrays: each run's, in UTF-8

_SECTIONS = 16  # into which a range of steps is cut, again and again
_LEAST_SECONDS = 0.5  # for the runs after the first, which otherwise get as long as the tile has trained

_log = logging.getLogger("sweep")


def find_causes(trainer: Trainer, began_from: Paused | None, now: LoopState) -> dict[str, np.ndarray]:
    """Returns the array of the causes that are known so far, by its name in a paused tile, if any is."""
    causes = [b""] * len(trainer.tile.seeds)
    if began_from and CAUSES in began_from.arrays:
        causes = began_from.arrays[CAUSES].tolist()
    try:
        for run, cause in _new_causes(trainer, began_from, now):
            causes[run] = cause.encode(errors="replace")
    except Exception:  # a sweep must not fail for want of an explanation
        _log.debug("Diverged runs could not be examined.", exc_info=True)
    return {CAUSES: np.array(causes)} if any(causes) else {}


def _new_causes(trainer: Trainer, began_from: Paused | None, now: LoopState) -> Iterator[tuple[int, str]]:
    """Examines the first run of each cell to diverge, for as many cells as there is time."""
    tile = trainer.tile
    if not tile.program.spec.plugins:
        return
    is_finite = _are_finite(trainer, now)
    if is_finite.all():
        return
    seconds = max(time.perf_counter() - trainer.began, _LEAST_SECONDS)
    start = trainer.start(began_from)
    _, cells = np.unique(tile.names.cell_ids, return_inverse=True)
    is_new = ~is_finite & ~np.isin(cells, cells[~_are_finite(trainer, start)])
    _, first_of_cell = np.unique(cells[is_new], return_index=True)
    runs = np.flatnonzero(is_new)[first_of_cell]

    # A run whose weights stay finite has diverged by its loss, at a record.
    n_finite_records = sum((record.is_finite for record in now.records), np.zeros(len(cells), int))
    last_steps = np.minimum(np.array(trainer.recorded_steps).take(n_finite_records, mode="clip"), now.step)
    deadline = np.inf
    found = _search(trainer, _on_host(start.state), start.step, now.step + 1, runs, last_steps)
    for run, step, state in found:
        examine = _examine_loss if step == last_steps[run] else _examine_step
        cause = examine(trainer, state, step, run)
        if cause:
            yield run, cause
        deadline = min(deadline, time.perf_counter() + seconds)  # the first has compiled what all need
        if time.perf_counter() > deadline:
            return


def _are_finite(trainer: Trainer, loop: LoopState) -> Bool[np.ndarray, "run"]:
    """Tells which runs have not diverged so far. Between two records, only their weights can show it."""
    is_finite = loop.records[-1].is_finite if loop.records else True
    return is_finite & _have_finite_weights(trainer, loop.state)


def _have_finite_weights(trainer: Trainer, state: State) -> Bool[np.ndarray, "run"]:
    program = trainer.tile.program
    by_leaf = [
        np.moveaxis(np.isfinite(leaf), run_axis(program), 0).reshape(program.runs, -1).all(axis=1)
        for leaf in map(np.asarray, jax.tree.leaves(state.params))
    ]
    return np.all(by_leaf, axis=0)[: len(trainer.tile.seeds)]


def _search(
    trainer: Trainer,
    state: State,
    first: int,
    stop: int,
    runs: Int[np.ndarray, "some"],
    last_steps: Int[np.ndarray, "run"],
) -> Iterator[tuple[int, int, State]]:
    """Yields each run with the last step before `stop` at which it is finite, and the tile's state there."""
    if stop - first == 1:
        yield from ((run, first, state) for run in runs.tolist())
        return
    bounds = sorted({first + (stop - first) * section // _SECTIONS for section in range(_SECTIONS + 1)})
    for start, end in itertools.pairwise(bounds):
        if not len(runs):
            return
        later = state if end == stop else _advance(trainer, state, start, end)
        goes_on = _have_finite_weights(trainer, later)[runs] & (end <= last_steps[runs]) & (end < stop)
        if not goes_on.all():
            yield from _search(trainer, state, start, end, runs[~goes_on], last_steps)
        state, runs = later, runs[goes_on]


def _advance(trainer: Trainer, state: State, step: int, target: int) -> State:
    state = jax.device_put(_on_host(state))  # a copy, since the step overwrites it
    while step < target:
        state, step = trainer.advance(state, step, target)
    return _on_host(state)


def _on_host(state: State) -> State:
    return jax.tree.map(np.array, state)


def _examine_step(trainer: Trainer, state: State, step: int, run: int) -> str | None:
    rows = trainer.placed.training
    rows = _of_run(trainer, rows, run) if rows.is_per_run else rows
    state, settings = _of_run(trainer, (state, trainer.runs), run)
    spec = trainer.tile.program.spec
    return cause_in_step(spec, state, settings, rows, np.uint32(step % 2**32), trainer.batch(step))


def _examine_loss(trainer: Trainer, state: State, step: int, run: int) -> str | None:
    """Examines the training rows of the first chunk whose loss is not finite."""
    spec = trainer.tile.program.spec
    params = trainer.weights(jax.device_put(state))
    train_losses = np.asarray(trainer.evaluate(params).sums)[run, :, 0, 0]
    chunk = int(np.isfinite(train_losses).argmin())
    rows = trainer.placed.evaluation
    is_training = np.asarray(rows.split)[chunk] == 0
    arrays = (
        np.asarray(array[trainer.tile.source_of_run[run], chunk]) for array in (rows.inputs, rows.targets)
    )
    inputs, targets = ((array if spec.holds_one_copy else array.T)[is_training] for array in arrays)
    params, constants = _of_run(trainer, (params, trainer.runs.constants), run)
    return cause_in_loss(spec, params, constants, inputs, targets)


def _of_run(trainer: Trainer, tree: Any, run: int) -> Any:
    axis = run_axis(trainer.tile.program)
    return jax.tree.map(lambda leaf: np.asarray(leaf).take(run, axis) if leaf.ndim else leaf, tree)
