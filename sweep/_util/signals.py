"""Ctrl-C, and how a cloud takes a machine back or a terminal says that it has closed."""

import contextlib
import signal
import threading
import time
from collections.abc import Iterator

STOPS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]

_GRACE_SECONDS = 2.0  # in which another Ctrl-C does not cut the saving short


class Terminated(KeyboardInterrupt):
    """Stops a sweep as Ctrl-C does."""


@contextlib.contextmanager
def stopping_cleanly() -> Iterator[None]:
    """These signals let the block clean up. If it lets `Terminated` out, the process ends as it would have.

    A signal that the caller handles or ignores, as `nohup` does, is left alone.
    """
    is_main = threading.current_thread() is threading.main_thread()
    handlers = {number: signal.getsignal(number) for number in STOPS if is_main}
    usual = {
        key: each for key, each in handlers.items() if each in (signal.SIG_DFL, signal.default_int_handler)
    }
    first: float | None = None

    def stop(number: int, _: object) -> None:
        nonlocal first
        if first is None:
            first = time.monotonic()
            raise KeyboardInterrupt if number == signal.SIGINT else Terminated(number)
        if number == signal.SIGINT and time.monotonic() - first > _GRACE_SECONDS:
            raise KeyboardInterrupt

    for number in usual:
        signal.signal(number, stop)
    try:
        yield
    except Terminated as cause:
        if (number := cause.args[0]) in usual:
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
        raise
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)
