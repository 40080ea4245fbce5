"""Layouts: transformations that turn a function of one run into a function of a tile, as `jax.vmap` does."""

from collections.abc import Callable
from typing import NamedTuple

from sweep.engine.layouts import lanes, serial, vmap
from sweep.engine.layouts.kernel import training as kernel
from sweep.engine.state import TakeSteps
from sweep.spec.program import LayoutName, Program


class Layout(NamedTuple):
    transform: Callable[[TakeSteps, Program], TakeSteps]
    run_axis: int = 0  # of a tile's arrays
    shares_counters: bool = False  # whether the optimizer's step count can be one scalar for all runs
    is_for_xla: bool = True  # or else it compiles the function itself


LAYOUTS: dict[LayoutName, Layout] = {
    "vmap": Layout(vmap.transform, shares_counters=True),
    "lanes": Layout(lanes.transform, lanes.RUN_AXIS, shares_counters=True),
    "serial": Layout(serial.transform),
    "kernel": Layout(kernel.transform, is_for_xla=False),
}


def run_axis(program: Program) -> int:
    """Returns the axis on which a program's arrays have their runs."""
    return LAYOUTS[program.layout].run_axis
