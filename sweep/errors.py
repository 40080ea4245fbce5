"""The errors that users are meant to read."""

import difflib
from collections.abc import Iterable


class SweepError(Exception):
    """Something went wrong, and the message says what to do. The command prints it without a traceback."""


class InputError(SweepError, ValueError):
    """A grid, an option or a folder cannot be used as given. The command exits with status 2."""


def suggest(word: str, known: Iterable[str]) -> str:
    """The fix for an unknown word: its nearest known one, or else all of them."""
    names = list(known)
    nearest = difflib.get_close_matches(word.lower(), names, n=1)
    return f'Did you mean "{nearest[0]}"?' if nearest else f"Choose from: {', '.join(names)}."
