"""The short names under which users' functions are shown: `telu` for `mine:telu`.

Whatever prints or draws passes its runs through `with_short_names` first. Whatever looks up a typed value
compares it with `shorten`'s spelling too.
"""

import re
from collections import Counter
from collections.abc import Mapping

import pandas as pd

from sweep.settings.declared import ROLES
from sweep.settings.registry import PLUGIN_NAME
from sweep.stats.design import is_setting

_ATTRIBUTE = "short_names"
_ANY_NAME = re.compile(rf"{PLUGIN_NAME.pattern}|[\w.]+")  # of a plug-in or a built-in


def function_columns(runs: pd.DataFrame) -> list[str]:
    """Lists the columns that can name a user's function."""
    return [name for name in ROLES if name in runs and is_setting(runs, name)]


def short_names(runs: pd.DataFrame) -> dict[str, dict[str, str]]:
    """Maps each column that has functions to how each is shown. One whose name is taken keeps its module."""
    if _ATTRIBUTE in runs.attrs:
        return runs.attrs[_ATTRIBUTE]
    by_column = {column: _short_names_in(runs[column]) for column in function_columns(runs)}
    return {column: names for column, names in by_column.items() if names}


def remember_short_names(runs: pd.DataFrame, among: pd.DataFrame) -> pd.DataFrame:
    """Makes these runs, and any part of them, show functions as the runs of `among` do."""
    names = short_names(among)
    if not names:
        return runs
    runs = runs.copy(deep=False)
    runs.attrs[_ATTRIBUTE] = names
    return runs


def with_short_names(runs: pd.DataFrame) -> pd.DataFrame:
    """Returns the runs with functions named as they are shown."""
    runs = remember_short_names(runs, runs)
    shortened = {}
    for column, names in short_names(runs).items():
        spellings = {value: shorten(str(value), names) for value in runs[column].dropna().unique()}
        shortened[column] = runs[column].map(spellings)
    return runs.assign(**shortened) if shortened else runs


def shorten(text: str, names: Mapping[str, str]) -> str:
    """Replaces these functions' names in a text, such as the mix "relu+mine:f"."""
    return PLUGIN_NAME.sub(lambda match: names.get(match[0], match[0]), text)


def shorten_sentence(text: str, runs: pd.DataFrame) -> str:
    """Replaces the names of those functions that are short in every column that has them."""
    pairs = [pair for names in short_names(runs).values() for pair in names.items()]
    ambiguous = {full for full, short in pairs if full == short}
    return shorten(text, {full: short for full, short in pairs if full not in ambiguous})


def _short_names_in(values: pd.Series) -> dict[str, str]:
    names = {name for value in values.dropna().unique() for name in _ANY_NAME.findall(str(value))}
    bare = {name: name.rpartition(":")[2] for name in sorted(names)}
    n_uses = Counter(bare.values())
    return {name: short if n_uses[short] == 1 else name for name, short in bare.items() if ":" in name}
