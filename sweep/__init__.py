"""Train thousands of small neural networks at once from one grid file."""

import importlib
from typing import TYPE_CHECKING, Any

from sweep.errors import DataWarning, InputError, SweepError

if TYPE_CHECKING:
    from sweep import plot
    from sweep.api import load, plan, run
    from sweep.report_builder import Report, report
    from sweep.stats import compare, summarize, variance_shares
    from sweep.studies import verdicts
    from sweep.trained import Ensemble, Model, model
    from sweep.trained.exporting import export

__all__ = [
    "DataWarning",
    "Ensemble",
    "InputError",
    "Model",
    "Report",
    "SweepError",
    "compare",
    "export",
    "load",
    "model",
    "plan",
    "plot",
    "report",
    "run",
    "summarize",
    "variance_shares",
    "verdicts",
]

# Imported on first use, so that `sweep --help` needs no pandas, and only `model` needs JAX.
_MODULES = {
    "run": "api",
    "plan": "api",
    "load": "api",
    "summarize": "stats",
    "compare": "stats",
    "variance_shares": "stats",
    "report": "report_builder",
    "Report": "report_builder",
    "verdicts": "studies",
    "model": "trained",
    "Model": "trained",
    "Ensemble": "trained",
    "export": "trained.exporting",
}


def __getattr__(name: str) -> Any:
    if name in ("plot", "sklearn"):
        return importlib.import_module(f"sweep.{name}")
    if name not in _MODULES:
        raise AttributeError(f"module 'sweep' has no attribute '{name}'")
    return getattr(importlib.import_module(f"sweep.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
