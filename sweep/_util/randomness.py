"""Random streams that depend on a number and a purpose, and on nothing else."""

import zlib

import numpy as np


def bit_stream(purpose: str, *numbers: int) -> np.random.PCG64:
    """Returns a bit generator that is seeded by `purpose` and `numbers`."""
    return np.random.PCG64([zlib.crc32(purpose.encode()), *numbers])


def stream(purpose: str, seed: int) -> np.random.RandomState:
    """Returns a source of random numbers that is seeded by `purpose` and `seed`.

    It is a `RandomState`, whose distributions NumPy has frozen; those of a `Generator` may change.
    """
    return np.random.RandomState(bit_stream(purpose, seed))
