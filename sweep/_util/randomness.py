"""Random streams that depend on a number and a purpose, and on nothing else."""

import zlib

import numpy as np


def bit_stream(purpose: str, *numbers: int) -> np.random.PCG64:
    return np.random.PCG64([zlib.crc32(purpose.encode()), *numbers])


def stream(purpose: str, seed: int) -> np.random.RandomState:
    """A RandomState, whose distributions NumPy has frozen; those of a Generator may change."""
    return np.random.RandomState(bit_stream(purpose, seed))
