"""Progress on standard error: a bar on a terminal, plain lines elsewhere."""

import contextlib
import time
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from sweep._util.text import counted
from sweep.errors import tell
from sweep.planning.planner import Plan

_FIRST_GAP, _LONGEST_GAP = 5.0, 60.0  # seconds between plain lines
_PRIOR_SECONDS = 2.0  # the plan's pace weighs as much as this long a measurement


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s" if seconds >= 9.95 else f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:,.1f} h"


class Forecast:
    """The time left: the plan's estimate, corrected by the pace so far."""

    def __init__(self, seconds: float, startup: float) -> None:
        self._planned, self._startup = seconds, startup
        self._total, self._share = seconds, 0.0

    def seconds_left(self, elapsed: float, share: float) -> float:
        if share > self._share:  # between reports, nothing is known of the tiles in training
            expected = self._startup + share * (self._planned - self._startup)
            pace = (elapsed + _PRIOR_SECONDS) / (expected + _PRIOR_SECONDS)
            self._total, self._share = elapsed + pace * (self._planned - expected), share
        return max(self._total - elapsed, (1 - share) * elapsed / 4)


@contextlib.contextmanager
def reporter(plan: Plan) -> Iterator[Callable[[int, float], None]]:
    """Gives a function of the runs finished and the share of the work done."""
    began, estimate, console = time.monotonic(), plan.seconds, Console(stderr=True)
    forecast = Forecast(estimate, plan.startup_seconds)
    stored = f", {plan.n_done:,} of them stored already" if plan.n_done else ""
    shard = (
        f"Shard {plan.shard} has {plan.n_share:,}, and {plan.n_missing:,} to train. " if plan.shard else ""
    )
    resumed = f"Resuming {plan.n_resumed:,} from checkpoints. " if plan.n_resumed else ""
    tell(
        f"{plan.grid.name}: {counted(plan.n_runs, 'run')} in {counted(plan.n_cells, 'cell')}{stored}. "
        f"{shard}{resumed}Training on {plan.used}, about {duration(estimate)}."
    )

    def status(finished: int, share: float) -> str:
        elapsed = time.monotonic() - began
        left = duration(forecast.seconds_left(elapsed, share))
        return f"{share:4.0%}  {finished:,}/{plan.n_missing:,} runs  {duration(elapsed)} elapsed, ETA {left}"

    if console.is_terminal or console.is_jupyter:
        bar = Progress(BarColumn(), TextColumn("{task.description}"), console=console, transient=True)
        task = bar.add_task(status(0, 0), total=1)
        try:
            bar.start()
            yield lambda finished, share: bar.update(
                task, completed=share, description=status(finished, share)
            )
        finally:
            with contextlib.suppress(OSError):  # the terminal may have closed
                bar.stop()
        return
    due = _FIRST_GAP

    def print_line(finished: int, share: float) -> None:
        nonlocal due
        if (elapsed := time.monotonic() - began) >= due:
            due = elapsed + min(max(_FIRST_GAP, elapsed / 4), _LONGEST_GAP)
            tell(status(finished, share))

    yield print_line
