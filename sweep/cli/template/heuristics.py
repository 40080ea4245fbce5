"""What the searches for subjects and for time order both look at: names, and how alike neighbours are."""

import re

import numpy as np
import pandas as pd

from sweep.data.tables.encoding import ALL


def words_of(name: str) -> list[str]:
    """Splits "patientId" and "Patient ID" alike, into words in lower case."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name) or [name]]


def ranks_of(values: np.ndarray) -> np.ndarray:
    return pd.Series(values).rank(na_option="top").to_numpy()


def roughness(ranks: np.ndarray, pairs: np.ndarray | slice = ALL) -> float:
    """Measures how far these pairs of neighbours differ: about 1 for rows in random order."""
    variance = ranks.var()
    return float(np.mean(np.diff(ranks)[pairs] ** 2) / (2 * variance)) if variance else 1.0
