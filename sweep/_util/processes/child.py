"""One child process, from its start to its end."""

import contextlib
import io
import multiprocessing.process
import multiprocessing.resource_tracker
import multiprocessing.util
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

import psutil
from loky.backend import get_context, resource_tracker
from loky.backend.utils import kill_process_tree

from sweep._util.processes import calls
from sweep._util.signals import STOPS


class Child:
    """A process that answers calls in turn, over a line whose far end it alone holds.

    A pool executor holds both ends of its queue, and so waits for ever if a worker dies in mid-answer.
    """

    def __init__(
        self, environment: dict[str, str], prepare: Callable[[], None], idle_seconds: float | None
    ) -> None:
        """Starts the process, which runs `prepare` first and exits after `idle_seconds` without a call."""
        # Starting flushes these, and a program without a console has none.
        sys.stdout, sys.stderr = (each or io.StringIO() for each in (sys.stdout, sys.stderr))
        self._line, far_end = multiprocessing.Pipe()
        self._process = get_context("loky").Process(
            target=_serve, args=(far_end, os.getpid(), prepare, idle_seconds), env=environment
        )
        # A daemon, such as a Dask worker, may have no children lest they outlive it. These do not.
        multiprocessing.current_process().daemon = False
        self._kill = multiprocessing.util.Finalize(self, _kill, (self._process,), exitpriority=0)
        with far_end, _stops_blocked():
            self._process.start()
        # Or a process that the caller forks would try to wait for this one as it exits.
        multiprocessing.process._children.discard(self._process)  # type: ignore[attr-defined]
        threading.Thread(target=self._process.join, daemon=True).start()  # or it would stay as a zombie
        self._sender, self._receiver = (ThreadPoolExecutor(1, "sweep-line") for _ in range(2))
        self._has_hung_up = False

    @property
    def is_over(self) -> bool:
        return self._has_hung_up or not self._process.is_alive()

    def submit(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Future[Any]:
        self._sender.submit(calls.send, self._line, calls.question(function, arguments))
        return self._receiver.submit(lambda: calls.result_of(self._receive()))

    def call(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        """Makes a call and waits for it, without the threads of `submit`. No other call may be under way."""
        question = calls.question(function, arguments)
        try:
            calls.send(self._line, question)
            reply = self._receive()
        except BaseException:  # after Ctrl-C, the next call would get this one's reply
            self.end()
            raise
        return calls.result_of(reply)

    def end(self) -> None:
        self._has_hung_up = True
        self._kill()
        self._receiver.shutdown()
        self._sender.shutdown()
        self._line.close()

    def _receive(self) -> calls.Reply:
        try:
            # On Windows, the line stays open if the process dies before it has taken its end.
            if self._line not in wait([self._line, self._process.sentinel]):
                raise calls.HungUp
            return calls.receive(self._line)
        except calls.HungUp:
            self._has_hung_up = True
            raise


def caller_state(environment: dict[str, str]) -> tuple[Path, dict[str, str]]:
    """Returns the arguments of `follow`, for a child that was started with these variables."""
    return Path.cwd(), dict(os.environ) | environment


@contextlib.contextmanager
def _stops_blocked() -> Iterator[None]:
    """A process that is started meanwhile gets no Ctrl-C before it can ignore it."""
    if sys.platform == "win32":
        yield
        return
    multiprocessing.resource_tracker.ensure_running()  # these two would lift the block as they start
    resource_tracker.ensure_running()
    before = signal.pthread_sigmask(signal.SIG_BLOCK, STOPS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _kill(process: Any) -> None:
    if process.is_alive():
        kill_process_tree(process)


# The rest runs in the process.

_inherited: dict[str, str] = {}


def follow(folder: Path, environment: dict[str, str]) -> None:
    """Takes on the caller's folder and variables, so that a plug-in finds what the caller would find now."""
    os.chdir(folder)
    for name in _inherited.keys() - environment.keys():
        os.environ.pop(name, None)
    os.environ.update(environment)
    _inherited.update(environment)


def _serve(line: Connection, parent: int, prepare: Callable[[], None], idle_seconds: float | None) -> None:
    _inherited.update(os.environ)
    _keep_from_children(line, _ignore_stops())
    threading.Thread(target=_exit_with, args=(parent,), daemon=True).start()
    prepare()
    with line, contextlib.suppress(calls.HungUp):
        while line.poll(idle_seconds):
            calls.answer(line)


def _ignore_stops() -> dict[int, Any]:
    """They often reach a whole job, and are the parent's. Unlike SIG_IGN, a handler is not inherited."""
    heeded = [number for number in STOPS if signal.getsignal(number) != signal.SIG_IGN]
    before = {number: signal.signal(number, lambda *_: None) for number in heeded}
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOPS)
    return before


def _keep_from_children(line: Connection, handlers: dict[int, Any]) -> None:
    """A plug-in's processes must not hold the line open, and must end when it tells them to."""

    def restore() -> None:
        line.close()
        for number, handler in handlers.items():
            signal.signal(number, handler)

    if sys.platform != "win32":
        os.set_inheritable(line.fileno(), False)
        os.register_at_fork(after_in_child=restore)


def _exit_with(pid: int) -> None:
    """A parent that is killed cannot stop its workers."""
    with contextlib.suppress(psutil.Error):
        parent = psutil.Process(pid)
        while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.1)
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            child.kill()
    os._exit(1)
