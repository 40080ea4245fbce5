"""Reports a plug-in's failure with the lines of the user's own code that led to it."""

import contextlib
import functools
import inspect
import linecache
import traceback
from collections.abc import Iterator
from typing import Any

from sweep.errors import InputError
from sweep.plugins.modules import is_users_file

SourceLine = tuple[str, int]  # a file and a line number

_MAX_LINES_SHOWN = 3


class PluginError(InputError):
    """A plug-in has failed. The arguments are its name, the problem, and the source lines to show.

    The lines' text is looked up on display: a worker raises this, but only the caller has a notebook's code.
    """

    def __str__(self) -> str:
        name, problem, source_lines = self.args
        lines = [f"{name}: {problem}"]
        for file, number in source_lines:
            linecache.checkcache(file)
            code = linecache.getline(file, number).strip()
            lines += [f'  File "{file}", line {number}', f"    {code}"]
        return "\n".join(line for line in lines if line.strip())


class ContractError(Exception):
    """A function ran, but is not what its role needs."""


class PluginChanged(ContractError):
    """A function no longer computes what the ids of its runs say."""

    def __init__(self, what: str) -> None:
        super().__init__(
            f"{what} has changed since the sweep began, so it has stopped. The finished runs are stored. "
            "Undo the change and run again to go on, or keep it and run again to retrain."
        )


@contextlib.contextmanager
def blaming(name: str, definition: SourceLine | None) -> Iterator[None]:
    """Turns any failure in the block into a `PluginError` of the plug-in `name`.

    If no line of the user's is in the traceback, the error shows `definition`, the function's first line.
    """
    try:
        yield
    except PluginError:
        raise
    except (Exception, SystemExit) as error:
        source_lines = _users_lines(error)
        if not source_lines and definition:
            source_lines = [definition]
        raise PluginError(name, _summarize(error), source_lines) from None


def without_partials(function: Any) -> Any:
    """Returns the function within any number of `functools.partial`s."""
    while isinstance(function, functools.partial):
        function = function.func
    return function


def definition_of(function: Any) -> SourceLine | None:
    """Returns the first line of a function or of an object's `__call__`, unless it is not Python code."""
    function = inspect.unwrap(without_partials(function))
    code = getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
    return (code.co_filename, code.co_firstlineno) if code else None


def _users_lines(error: BaseException) -> list[SourceLine]:
    """Returns the last few lines of an error's traceback that are in the user's files."""
    frames = traceback.extract_tb(error.__traceback__)
    lines = [(frame.filename, frame.lineno or 0) for frame in frames if is_users_file(frame.filename)]
    if isinstance(error, SyntaxError) and error.filename:
        lines.append((error.filename, error.lineno or 0))
    return list(dict.fromkeys(lines))[-_MAX_LINES_SHOWN:]


def _summarize(error: BaseException) -> str:
    """Describes an error in one line, with advice if JAX could not trace the function."""
    error_type = type(error).__name__
    summary = str(error).strip().partition("\n")[0]
    if not isinstance(error, ContractError):
        summary = f"{error_type}: {summary}"
    if error_type.startswith(("Tracer", "Concretization")):
        summary += " Use jax.numpy instead of numpy or math, and jnp.where instead of `if`."
    return summary
