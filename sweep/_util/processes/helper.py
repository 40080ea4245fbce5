"""The helper process, which does on the CPU whatever would start JAX in the caller.

Starting JAX takes most of a GPU's memory or the whole TPU, fixes its platform for good, and makes it hang in
any process that is forked later. So predictions, exports and imports of plug-ins all run here instead.
The helper starts on first use and stays for as long as its caller, so that no later prediction waits for it.
"""

import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from sweep._util.processes import calls
from sweep._util.processes.child import Child, adopt_caller_state, caller_state
from sweep.errors import SweepError

_ENVIRONMENT = {"JAX_PLATFORMS": "cpu", "PYTHONUNBUFFERED": "1"}

_helper: Child | None = None
_lock = threading.Lock()
_is_helper = False


def in_helper[Result](function: Callable[..., Result], *arguments: Any) -> Result:
    """Calls a function in the helper process, and returns its result or raises its error.

    Neither the arguments nor the result may hold a JAX array, since unpickling one starts JAX.
    """
    global _helper
    if _is_helper:
        return function(*arguments)
    with _lock:
        if _helper is None or _helper.has_ended:
            _helper = Child(_ENVIRONMENT, _become_helper, idle_seconds=None)
        folder, environment = caller_state(_ENVIRONMENT)
        try:
            return _helper.call(_call_as_caller, (folder, environment, function, arguments))
        except calls.Disconnected:
            raise SweepError(
                "The process that imports plug-ins and predicts has died. A plug-in may have crashed it, "
                "or memory may have run out."
            ) from None


def _become_helper() -> None:
    global _is_helper
    _is_helper = True


def _call_as_caller[Result](
    folder: Path, environment: dict[str, str], function: Callable[..., Result], arguments: tuple[Any, ...]
) -> Result:
    """Calls a function in the caller's working directory, with the caller's environment variables."""
    adopt_caller_state(folder, environment)
    return function(*arguments)


def _forget_helper() -> None:
    """Leaves the helper to the parent. A forked process starts its own."""
    global _helper, _lock
    _helper = None
    _lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_helper)
