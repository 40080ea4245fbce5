"""Progress on standard error: a bar on a terminal, plain lines elsewhere."""

import contextlib
import time
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from sweep._util.text import counted
from sweep.errors import print_stderr
from sweep.planning.planner import Plan

# Takes the number of finished runs, and the estimated fraction of the work that is done.
type ProgressCallback = Callable[[int, float], None]

_MIN_SECONDS_BETWEEN_LINES = 5.0
_MAX_SECONDS_BETWEEN_LINES = 60.0
_PRIOR_SECONDS = 2.0  # the plan's pace weighs as much as this long a measurement


def duration(seconds: float) -> str:
    """Formats a time in seconds, minutes or hours, as suits its size."""
    if seconds < 9.95:
        return f"{seconds:.1f} s"
    if seconds < 100:
        return f"{seconds:.0f} s"
    if seconds < 100 * 60:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:,.1f} h"


class Forecast:
    """The time left: the plan's estimate, corrected by the pace so far."""

    def __init__(self, seconds: float, startup: float) -> None:
        self._planned = seconds
        self._startup = startup
        self._predicted_total = seconds
        self._last_fraction = 0.0

    def seconds_left(self, elapsed: float, fraction: float) -> float:
        """Predicts the time left, given that `fraction` of the work took `elapsed` seconds."""
        if fraction > self._last_fraction:  # between reports, nothing is known of the tiles in training
            expected = self._startup + fraction * (self._planned - self._startup)
            pace = (elapsed + _PRIOR_SECONDS) / (expected + _PRIOR_SECONDS)
            self._predicted_total = elapsed + pace * (self._planned - expected)
            self._last_fraction = fraction
        lower_bound = (1 - fraction) * elapsed / 4  # for a sweep that has overrun its prediction
        return max(self._predicted_total - elapsed, lower_bound)


@contextlib.contextmanager
def show_progress(plan: Plan) -> Iterator[ProgressCallback]:
    """Announces a sweep, and yields the function that displays its progress."""
    status = _Status(plan)
    console = Console(stderr=True)
    print_stderr(_announcement(plan))
    if console.is_terminal or console.is_jupyter:
        with _progress_bar(status, console) as update:
            yield update
    else:
        yield _line_printer(status)


class _Status:
    """The clock of a sweep in training, and the text that says how far it has got."""

    def __init__(self, plan: Plan) -> None:
        self._start = time.monotonic()
        self._forecast = Forecast(plan.seconds, plan.startup_seconds)
        self._n_runs = plan.n_missing

    def elapsed(self) -> float:
        return time.monotonic() - self._start

    def text(self, n_finished: int, fraction: float) -> str:
        elapsed = self.elapsed()
        left = duration(self._forecast.seconds_left(elapsed, fraction))
        runs = f"{n_finished:,}/{self._n_runs:,} runs"
        return f"{fraction:4.0%}  {runs}  {duration(elapsed)} elapsed, ETA {left}"


def _announcement(plan: Plan) -> str:
    stored = f", {plan.n_done:,} of them stored already" if plan.n_done else ""
    sentences = [
        f"{plan.grid.name}: {counted(plan.n_runs, 'run')} in {counted(plan.n_cells, 'cell')}{stored}."
    ]
    if plan.shard:
        sentences.append(f"Shard {plan.shard} has {plan.n_share:,}, and {plan.n_missing:,} to train.")
    if plan.n_resumed:
        sentences.append(f"Resuming {plan.n_resumed:,} from checkpoints.")
    sentences.append(f"Training on {plan.used}, about {duration(plan.seconds)}.")
    return " ".join(sentences)


@contextlib.contextmanager
def _progress_bar(status: _Status, console: Console) -> Iterator[ProgressCallback]:
    bar = Progress(BarColumn(), TextColumn("{task.description}"), console=console, transient=True)
    task = bar.add_task(status.text(0, 0), total=1)

    def update(n_finished: int, fraction: float) -> None:
        bar.update(task, completed=fraction, description=status.text(n_finished, fraction))

    try:
        bar.start()
        yield update
    finally:
        with contextlib.suppress(OSError):  # the terminal may have closed
            bar.stop()


def _line_printer(status: _Status) -> ProgressCallback:
    """Returns a callback that prints the status at growing intervals, so that a log stays short."""
    due = _MIN_SECONDS_BETWEEN_LINES

    def print_line(n_finished: int, fraction: float) -> None:
        nonlocal due
        elapsed = status.elapsed()
        if elapsed >= due:
            due = elapsed + min(max(_MIN_SECONDS_BETWEEN_LINES, elapsed / 4), _MAX_SECONDS_BETWEEN_LINES)
            print_stderr(status.text(n_finished, fraction))

    return print_line
