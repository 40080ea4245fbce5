"""One worker process, which is replaced when it dies."""

import gc
import threading
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Future
from typing import Any

from sweep._util.processes.child import Child, adopt_caller_state, caller_state
from sweep.runtime.workers.compile_cache import handle_cache_warnings
from sweep.runtime.workers.diagnosis import collect_backend_failures

_IDLE_SECONDS = 300  # a process stays warm this long, with its compiled programs


class Process:
    """A worker process, which starts at once and imports JAX in the background.

    If it dies its calls fail, and the next call starts another.
    """

    def __init__(self, environment: dict[str, str]) -> None:
        self._environment = environment
        self._lock = threading.Lock()
        self._child: Child | None = self._start()

    def submit(self, function: Callable[..., Any], /, *arguments: Any) -> Future[Any]:
        with self._lock:
            if self._child is None:
                raise BrokenExecutor("The worker was stopped.")
            if self._child.has_ended:
                self._child.end()
                self._child = self._start()
            return self._child.submit(function, arguments)

    def follow_caller(self) -> Future[None]:
        """Gives the process the caller's working directory and variables."""
        return self.submit(adopt_caller_state, *caller_state(self._environment))

    def stop(self) -> None:
        """Kills the process for good, whatever it is doing."""
        with self._lock:
            child = self._child
            self._child = None
        if child:
            child.end()

    def _start(self) -> Child:
        return Child(self._environment, _import_engine, _IDLE_SECONDS)


def _import_engine() -> None:
    """Prepares a new process for training."""
    import jax

    import sweep.engine.loop  # noqa: F401

    jax.config.update("jax_cpu_enable_async_dispatch", False)
    handle_cache_warnings()
    collect_backend_failures()
    gc.freeze()  # collections need not walk through JAX's modules again and again
