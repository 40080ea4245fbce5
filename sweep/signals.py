"""How a cloud or a job scheduler takes a machine back, and how a terminal says that it has closed."""

import contextlib
import signal
import threading
from collections.abc import Iterator

STOPS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


class Terminated(KeyboardInterrupt):
    """Stops a sweep as Ctrl-C does."""


@contextlib.contextmanager
def stopping_cleanly() -> Iterator[None]:
    """These signals let the block clean up. If it lets `Terminated` out, the process ends as it would have.

    A signal that the caller handles or ignores, as `nohup` does, is left alone.
    """
    is_main = threading.current_thread() is threading.main_thread()
    ours, received = [each for each in STOPS if is_main and signal.getsignal(each) == signal.SIG_DFL], []

    def stop(number: int, _: object) -> None:
        received.append(number)
        if len(received) == 1:  # a second must not cut the saving short
            raise Terminated

    for number in ours:
        signal.signal(number, stop)
    try:
        yield
    except Terminated:
        if received:
            signal.signal(received[0], signal.SIG_DFL)
            signal.raise_signal(received[0])
        raise
    finally:
        for number in ours:
            signal.signal(number, signal.SIG_DFL)
