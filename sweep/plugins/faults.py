"""A plug-in's failure, told by the user's own line."""

import contextlib
import functools
import inspect
import linecache
import traceback
from collections.abc import Iterator
from typing import Any

from sweep.errors import InputError
from sweep.plugins.modules import is_users_file

Place = tuple[str, int]  # a file and a line


class PluginError(InputError):
    """The line is looked up on display: a worker raises this, but only the caller has a notebook's cells."""

    def __str__(self) -> str:
        name, problem, places = self.args
        lines = [f"{name}: {problem}"]
        for file, line in places:
            linecache.checkcache(file)
            lines += [f'  File "{file}", line {line}', f"    {linecache.getline(file, line).strip()}"]
        return "\n".join(line for line in lines if line.strip())


class ContractError(Exception):
    """A function ran, but is not what its role needs."""


class Changed(ContractError):
    """A function no longer computes what the ids of its runs say."""

    def __init__(self, what: str) -> None:
        super().__init__(
            f"{what} has changed since the sweep began, so it has stopped. The finished runs are stored. "
            "Undo the change and run again to go on, or keep it and run again to retrain."
        )


@contextlib.contextmanager
def blaming(name: str, definition: Place | None) -> Iterator[None]:
    """Where no line of the user's is in the traceback, the function's first is named."""
    try:
        yield
    except PluginError:
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        places = [(each.filename, each.lineno or 0) for each in frames if is_users_file(each.filename)]
        if isinstance(error, SyntaxError) and error.filename:
            places.append((error.filename, error.lineno or 0))
        summary = str(error).strip().partition("\n")[0]
        problem = summary if isinstance(error, ContractError) else f"{type(error).__name__}: {summary}"
        if type(error).__name__.startswith(("Tracer", "Concretization")):
            problem += " Use jax.numpy instead of numpy or math, and jnp.where instead of `if`."
        raise PluginError(
            name, problem, [*dict.fromkeys(places)][-3:] or [*filter(None, [definition])]
        ) from None


def without_partials(function: Any) -> Any:
    while isinstance(function, functools.partial):
        function = function.func
    return function


def definition_of(function: Any) -> Place | None:
    function = inspect.unwrap(without_partials(function))
    code = getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
    return (code.co_filename, code.co_firstlineno) if code else None
