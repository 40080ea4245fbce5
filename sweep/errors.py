"""The errors that users are meant to read."""

import contextlib
import difflib
import os
import sys
import warnings
from collections.abc import Iterable, Iterator

_MOST_NAMES = 80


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
    try:
        yield
    except ModuleNotFoundError as error:
        fix = f'In a checkout of sweep, run: pip install ".[{name}]"'
        raise MissingExtra(f"This needs {error.name}, which is not installed. {fix}") from None


def tell(text: str) -> None:
    """A line on standard error. A sweep goes on if that is closed, or is a log on a full disk."""
    with contextlib.suppress(OSError):
        print(text, file=sys.stderr, flush=True)


def warn_of_data(text: str) -> None:
    """Issues a `DataWarning` from the line that called sweep."""
    warnings.warn(text, DataWarning, skip_file_prefixes=(os.path.dirname(__file__) + os.sep,))  # noqa: PTH120


def suggest(word: str, known: Iterable[str]) -> str:
    """The fix for an unknown word: its nearest known one, or else all of them."""
    names = list(known)
    spelt = {str(name).lower(): name for name in names}
    for nearest in difflib.get_close_matches(word.lower(), spelt, n=1):
        return f'Did you mean "{spelt[nearest]}"?'
    return f"Choose from: {', '.join(names[:_MOST_NAMES])}{', ...' if len(names) > _MOST_NAMES else '.'}"
