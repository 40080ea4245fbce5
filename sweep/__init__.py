"""Train thousands of small neural networks at once from one grid file."""

import importlib
from typing import TYPE_CHECKING, Any

from sweep.errors import InputError, SweepError

if TYPE_CHECKING:
    from sweep.api import load, plan, run
    from sweep.stats import summarize
    from sweep.trained import Model, model

__all__ = ["InputError", "Model", "SweepError", "load", "model", "plan", "run", "summarize"]

# Imported on first use, so that `sweep --help` needs no pandas, and only `model` needs JAX.
_MODULES = {
    "run": "api",
    "plan": "api",
    "load": "api",
    "summarize": "stats",
    "model": "trained",
    "Model": "trained",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'sweep' has no attribute '{name}'")
    return getattr(importlib.import_module(f"sweep.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
