"""The `vmap` layout: `jax.vmap` itself, with runs on the first axis and a library's matrix products.

It is the reference that the other layouts are tested against, and suits wide layers on an accelerator.
"""

from typing import Any

import jax

from sweep.engine.state import Runs, State, TakeSteps, run_axes
from sweep.engine.training_rows import TrainingRows
from sweep.spec.program import Program


def transform(take_steps: TakeSteps, program: Program) -> TakeSteps:
    return over_runs(take_steps, axis=0)


def over_runs(take_steps: TakeSteps, axis: int) -> TakeSteps:
    """Maps a function of one run over a tile whose arrays have their runs on `axis`."""

    def advance(state: State, runs: Runs, rows: TrainingRows, *shared: Any) -> State:
        state_axes = run_axes(state, axis)
        rows_axis = axis if rows.is_per_run else None
        in_axes = (state_axes, run_axes(runs, axis), rows_axis, *(None for _ in shared))
        return jax.vmap(take_steps, in_axes, state_axes)(state, runs, rows, *shared)

    return advance
