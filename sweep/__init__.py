"""Train thousands of small neural networks at once from one grid file."""

import importlib
from typing import TYPE_CHECKING, Any

from sweep.errors import DataWarning, InputError, SweepError

if TYPE_CHECKING:
    from sweep import plot
    from sweep.api.report import Report, report
    from sweep.api.sweeps import load, plan, run
    from sweep.plugins.learned import learned
    from sweep.predict import Ensemble, Model, model
    from sweep.predict.exporting import export
    from sweep.stats import compare, first_epoch, summarize, variance_shares
    from sweep.studies import verdicts

__all__ = [
    "DataWarning",
    "Ensemble",
    "InputError",
    "Model",
    "Report",
    "SweepError",
    "compare",
    "export",
    "first_epoch",
    "learned",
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
    "run": "api.sweeps",
    "plan": "api.sweeps",
    "load": "api.sweeps",
    "learned": "plugins.learned",
    "summarize": "stats",
    "compare": "stats",
    "variance_shares": "stats",
    "first_epoch": "stats",
    "report": "api.report",
    "Report": "api.report",
    "verdicts": "studies",
    "model": "predict",
    "Model": "predict",
    "Ensemble": "predict",
    "export": "predict.exporting",
}


def __getattr__(name: str) -> Any:
    if name in ("plot", "sklearn"):
        return importlib.import_module(f"sweep.{name}")
    if name not in _MODULES:
        raise AttributeError(f"module 'sweep' has no attribute '{name}'")
    module = importlib.import_module(f"sweep.{_MODULES[name]}")
    return getattr(module, name)


def __dir__() -> list[str]:
    return __all__
