"""The signals that stop a sweep: Ctrl-C, a cloud taking its machine back, and a terminal closing."""

import contextlib
import signal
import threading
import time
from collections.abc import Iterator
from typing import Any

STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]

_GRACE_SECONDS = 2.0  # in which another Ctrl-C does not cut the saving short


class Terminated(KeyboardInterrupt):
    """Raised on SIGTERM or SIGHUP, with the signal's number, so that these stop a sweep as Ctrl-C does."""


@contextlib.contextmanager
def stopping_cleanly() -> Iterator[None]:
    """Turns the stop signals into exceptions, so that the block can clean up.

    If the block lets `Terminated` out, the signal then ends the process as it would have.
    A signal that the caller handles or ignores, as `nohup` does, is left alone.
    """
    default_handlers = _default_handlers()
    first_signal_time: float | None = None

    def stop(number: int, _frame: object) -> None:
        nonlocal first_signal_time
        if first_signal_time is None:
            first_signal_time = time.monotonic()
            raise KeyboardInterrupt if number == signal.SIGINT else Terminated(number)
        if number == signal.SIGINT and time.monotonic() - first_signal_time > _GRACE_SECONDS:
            raise KeyboardInterrupt

    for number in default_handlers:
        signal.signal(number, stop)
    try:
        yield
    except Terminated as cause:
        number = cause.args[0]
        if number in default_handlers:
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
        raise
    finally:
        for number, handler in default_handlers.items():
            signal.signal(number, handler)


def _default_handlers() -> dict[int, Any]:
    """Maps each stop signal that still has its default handler to that handler."""
    if threading.current_thread() is not threading.main_thread():  # no other thread may set a handler
        return {}
    handlers = {number: signal.getsignal(number) for number in STOP_SIGNALS}
    defaults = (signal.SIG_DFL, signal.default_int_handler)
    return {number: handler for number, handler in handlers.items() if handler in defaults}
