"""The errors that users are meant to read."""

import contextlib
import difflib
import os
import sys
import warnings
from collections.abc import Iterable, Iterator

_MAX_NAMES_LISTED = 80


class SweepError(Exception):
    """Something went wrong, and the message says what to do. The command prints it without a traceback."""


class InputError(SweepError, ValueError):
    """A grid, an option or a folder cannot be used as given. The command exits with status 2."""


class DataWarning(UserWarning):
    """Something in a table that its user should check, such as a stray value or an unseen category."""


class MissingExtra(SweepError, ImportError):
    """An optional library is not installed."""


@contextlib.contextmanager
def missing_extra(name: str) -> Iterator[None]:
    """Turns a failed import in the block into advice to install the extra `name`."""
    try:
        yield
    except ModuleNotFoundError as error:
        fix = f'In a checkout of sweep, run: pip install ".[{name}]"'
        raise MissingExtra(f"This needs {error.name}, which is not installed. {fix}") from None


def print_stderr(text: str) -> None:
    """Prints a line on standard error. A sweep goes on if that is closed, or is a log on a full disk."""
    with contextlib.suppress(OSError):
        print(text, file=sys.stderr, flush=True)


def warn_of_data(text: str) -> None:
    """Issues a `DataWarning` from the line that called sweep."""
    package_folder = os.path.dirname(__file__) + os.sep  # noqa: PTH120
    warnings.warn(text, DataWarning, skip_file_prefixes=(package_folder,))


def suggest(word: str, known: Iterable[str]) -> str:
    """Returns a sentence that suggests the nearest known word for an unknown one, or else lists them."""
    names = list(known)
    by_lower_case = {str(name).lower(): name for name in names}
    matches = difflib.get_close_matches(word.lower(), by_lower_case, n=1)
    if matches:
        return f'Did you mean "{by_lower_case[matches[0]]}"?'
    ending = ", ..." if len(names) > _MAX_NAMES_LISTED else "."
    return f"Choose from: {', '.join(names[:_MAX_NAMES_LISTED])}{ending}"
