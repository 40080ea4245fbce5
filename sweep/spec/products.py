"""What a matrix product costs on a CPU, in vector operations, and the cheapest way to its two gradients.

XLA inlines a product at nearly the processor's peak, but only as (m, k) by (k, n) with vectors along n.
Any other needs a transposition, which moves one number at a time.
"""

import functools
import math
from typing import Literal, NamedTuple

VECTOR = 16  # numbers. Narrower processors lose little by what is arranged for these

# "flipped" is the transposed product of the transposes. "summed" multiplies rows and sums each.
Way = Literal["plain", "flipped", "summed"]

_OPERATIONS_PER_MOVE, _OPERATIONS_PER_SUM = 1.3, 10
_LEAST_VECTOR = 4
_LEAST_ROWS = 4  # fewer leave the processor waiting for each result


class Effort(NamedTuple):
    operations: float = 0
    moves: float = 0  # numbers transposed
    sums: float = 0  # across a vector

    @property
    def total(self) -> float:
        return self.operations + _OPERATIONS_PER_MOVE * self.moves + _OPERATIONS_PER_SUM * self.sums


def passes(length: int) -> int:
    """Whole vectors, and then a half, a quarter and single numbers."""
    return length // VECTOR + (length % VECTOR // _LEAST_VECTOR).bit_count() + length % _LEAST_VECTOR


def aligned(length: int, grain: int = VECTOR) -> int:
    """The next multiple of `grain`, or of a part of a vector if one is enough."""
    grain = next((each for each in (1, _LEAST_VECTOR, VECTOR // 2) if length <= each), grain)
    return -(-length // grain) * grain


def moves(*shapes: tuple[int, int]) -> int:
    return sum(math.prod(shape) for shape in shapes if min(shape) > 1)


def product(m: int, k: int, n: int, moved: int = 0) -> Effort:
    """A matrix times a vector has a kernel of its own, with no use for parts of vectors."""
    if n == 1 < k:
        return Effort(m * (2 * (k // VECTOR) + _LEAST_ROWS * (k % VECTOR)), moved, m)
    if m == 1 < k:
        return Effort(k * _LEAST_ROWS * (n // VECTOR + n % VECTOR), moved)
    return Effort((max(m, _LEAST_ROWS) if k > 1 else m) * k * passes(n), moved)


@functools.lru_cache(4096)
def gradients(m: int, k: int, n: int, has_transpose: bool) -> list[tuple[Way, Effort]]:
    """Of the left factor and of the right. `has_transpose` says that the right one's is at hand."""
    of_left: dict[Way, Effort] = {
        "plain": product(m, n, k, 0 if has_transpose else moves((k, n))),
        "flipped": product(k, n, m, moves((m, n), (m, k))),
    }
    if n >= 2 * VECTOR and not has_transpose:
        of_left["summed"] = Effort(2 * m * k * passes(n), 0, m * k)
    of_right: dict[Way, Effort] = {
        "plain": product(k, m, n, moves((m, k))),
        "flipped": product(n, m, k, moves((m, n), (k, n))),
    }
    return [min(ways.items(), key=lambda way: way[1].total) for ways in (of_left, of_right)]
