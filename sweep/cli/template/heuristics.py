"""What the searches for subjects and for time order both look at: names, and how alike neighbours are."""

import re

import numpy as np
import pandas as pd

from sweep.data.tables.encoding import ALL, comparable_arrays
from sweep.data.tables.table import Table

# Bounds on `roughness`.
SMOOTH = 0.25
ROUGH = 0.5

_WORD = r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+"


def split_words(name: str) -> list[str]:
    """Splits "patientId" and "Patient ID" alike, into words in lower case."""
    words = re.findall(_WORD, name) or [name]
    return [word.lower() for word in words]


def first_target(table: Table) -> np.ndarray:
    """Returns the first target column as numbers: its values, or the indexes of its classes."""
    return comparable_arrays(table.targets, table.targets)[0]


def to_ranks(values: np.ndarray) -> np.ndarray:
    """Ranks values, with missing ones first."""
    return pd.Series(values).rank(na_option="top").to_numpy()


def roughness(ranks: np.ndarray, pairs: np.ndarray | slice = ALL) -> float:
    """Measures how far these pairs of neighbours differ: about 1 for rows in random order.

    It is half of von Neumann's ratio.
    """
    variance = ranks.var()
    if not variance:
        return 1.0
    mean_squared_step = np.mean(np.diff(ranks)[pairs] ** 2)
    return float(mean_squared_step / (2 * variance))
