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
from sweep._util.signals import STOP_SIGNALS

_PARENT_POLL_SECONDS = 0.1


class Child:
    """A process that serves calls in turn, over a pipe whose far end it alone holds.

    A pool executor holds both ends of its queue, and so waits for ever if a worker dies in mid-reply.
    """

    def __init__(
        self, environment: dict[str, str], prepare: Callable[[], None], idle_seconds: float | None
    ) -> None:
        """Starts the process, which runs `prepare` first and exits after `idle_seconds` without a call."""
        # Starting flushes these, and a program without a console has none.
        sys.stdout = sys.stdout or io.StringIO()
        sys.stderr = sys.stderr or io.StringIO()
        self._connection, far_end = multiprocessing.Pipe()
        self._process = get_context("loky").Process(
            target=_main, args=(far_end, os.getpid(), prepare, idle_seconds), env=environment
        )
        # A daemon, such as a Dask worker, may have no children lest they outlive it. These do not.
        multiprocessing.current_process().daemon = False
        self._kill = multiprocessing.util.Finalize(self, _kill, (self._process,), exitpriority=0)
        with far_end, _block_stop_signals():
            self._process.start()
        # Or a process that the caller forks would try to wait for this one as it exits.
        multiprocessing.process._children.discard(self._process)  # type: ignore[attr-defined]
        threading.Thread(target=self._process.join, daemon=True).start()  # or it would stay as a zombie
        self._sender = ThreadPoolExecutor(1, "sweep-send")
        self._receiver = ThreadPoolExecutor(1, "sweep-receive")
        self._is_disconnected = False

    @property
    def has_ended(self) -> bool:
        """Whether the process has died or been ended, and so takes no more calls."""
        return self._is_disconnected or not self._process.is_alive()

    def submit(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Future[Any]:
        """Queues a call behind any that are under way, and returns at once."""
        request = calls.encode_request(function, arguments)
        self._sender.submit(calls.send, self._connection, request)
        return self._receiver.submit(lambda: calls.unwrap(self._read_reply()))

    def call(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        """Makes a call and waits for it, without the threads of `submit`. No other call may be under way."""
        request = calls.encode_request(function, arguments)
        try:
            calls.send(self._connection, request)
            reply = self._read_reply()
        except BaseException:  # after Ctrl-C, the next call would get this one's reply
            self.end()
            raise
        return calls.unwrap(reply)

    def end(self) -> None:
        """Kills the process and its descendants. Calls that are under way fail."""
        self._is_disconnected = True
        self._kill()
        self._receiver.shutdown()
        self._sender.shutdown()
        self._connection.close()

    def _read_reply(self) -> calls.Reply:
        try:
            # On Windows, the pipe stays open if the process dies before it has taken its end.
            ready = wait([self._connection, self._process.sentinel])
            if self._connection not in ready:
                raise calls.Disconnected
            return calls.read_message(self._connection)
        except calls.Disconnected:
            self._is_disconnected = True
            raise


def caller_state(environment: dict[str, str]) -> tuple[Path, dict[str, str]]:
    """Returns the arguments of `adopt_caller_state`, for a child that was started with these variables."""
    return Path.cwd(), dict(os.environ) | environment


@contextlib.contextmanager
def _block_stop_signals() -> Iterator[None]:
    """Holds back the stop signals, so that a process started in the block gets none before it is ready."""
    if sys.platform == "win32":
        yield
        return
    multiprocessing.resource_tracker.ensure_running()  # these two would unblock the signals as they start
    resource_tracker.ensure_running()
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


def _kill(process: Any) -> None:
    if process.is_alive():
        kill_process_tree(process)


# The rest runs in the child.

_inherited_variables: dict[str, str] = {}  # those that came from the caller, who may unset them later


def adopt_caller_state(folder: Path, environment: dict[str, str]) -> None:
    """Takes on the caller's folder and variables, so that a plug-in finds what the caller would find now."""
    os.chdir(folder)
    for name in _inherited_variables.keys() - environment.keys():
        os.environ.pop(name, None)
    os.environ.update(environment)
    _inherited_variables.update(environment)


def _main(
    connection: Connection, parent_pid: int, prepare: Callable[[], None], idle_seconds: float | None
) -> None:
    """Serves calls until the parent disconnects, or none has come for `idle_seconds`."""
    _inherited_variables.update(os.environ)
    previous_handlers = _ignore_stop_signals()
    _isolate_subprocesses(connection, previous_handlers)
    threading.Thread(target=_exit_with_parent, args=(parent_pid,), daemon=True).start()
    prepare()
    with connection, contextlib.suppress(calls.Disconnected):
        while connection.poll(idle_seconds):
            calls.serve(connection)


def _ignore_stop_signals() -> dict[int, Any]:
    """Gives the stop signals a handler that does nothing, and returns their previous handlers.

    They often reach a whole job, and are for the parent to act on. Unlike SIG_IGN, a handler is not
    inherited by the programs that this process starts.
    """
    previous_handlers = {}
    for number in STOP_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:
            previous_handlers[number] = signal.signal(number, lambda *_: None)
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
    return previous_handlers


def _isolate_subprocesses(connection: Connection, handlers: dict[int, Any]) -> None:
    """Makes any process that a plug-in starts drop the connection and take these signal handlers.

    Such a process must not hold the pipe open, and must end when the plug-in tells it to.
    """

    def restore() -> None:
        connection.close()
        for number, handler in handlers.items():
            signal.signal(number, handler)

    if sys.platform != "win32":
        os.set_inheritable(connection.fileno(), False)
        os.register_at_fork(after_in_child=restore)


def _exit_with_parent(parent_pid: int) -> None:
    """Waits for the parent to die, and then ends this process and its descendants.

    A parent that is killed cannot stop its workers itself.
    """
    with contextlib.suppress(psutil.Error):
        parent = psutil.Process(parent_pid)
        while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
            time.sleep(_PARENT_POLL_SECONDS)
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            child.kill()
    os._exit(1)
