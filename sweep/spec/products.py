"""What a matrix product costs on a CPU, in vector operations, and the cheapest way to compute it.

XLA inlines a product at nearly the processor's peak, but only as (m, k) by (k, n) with vectors along n.
Any other form needs a transposition, which moves one number at a time.
The planner estimates with this module, and the serial layout follows it.
"""

import functools
from typing import Literal, NamedTuple

from sweep._util.integers import ceil_div

VECTOR = 16  # numbers. Narrower processors lose little by what is arranged for these
MOST_TERMS = 32  # of a sum that is written out term by term

# How a factor lies in memory. "either" is for one whose transpose is at hand too, and for a vector.
Form = Literal["plain", "transposed", "either"]
# "flipped" is the transposed product of the transposes. "summed" multiplies rows elementwise and sums each.
Way = Literal["plain", "flipped", "summed"]

_OPERATIONS_PER_MOVE = 1.3
_OPERATIONS_PER_SUM = 10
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
    """Counts the operations that cover an axis: whole vectors, then a half, a quarter and single numbers."""
    whole, rest = divmod(length, VECTOR)
    quarters, singles = divmod(rest, _LEAST_VECTOR)
    return whole + quarters.bit_count() + singles


def aligned(length: int, grain: int = VECTOR) -> int:
    """Rounds up to a multiple of `grain`, or to a part of a vector if one is enough."""
    for part in (1, _LEAST_VECTOR, VECTOR // 2):
        if length <= part:
            return ceil_div(length, part) * part
    return ceil_div(length, grain) * grain


def moves(n_rows: int, n_columns: int) -> int:
    """Counts the numbers that transposing a matrix moves."""
    return n_rows * n_columns if min(n_rows, n_columns) > 1 else 0


def product(m: int, k: int, n: int, moved: int = 0) -> Effort:
    """Estimates (m, k) by (k, n). A product with a vector has a kernel of its own, for whole vectors only."""
    if k == 1:
        return Effort(m * passes(n), moved)
    if n == 1:
        return Effort(m * (2 * (k // VECTOR) + _LEAST_ROWS * (k % VECTOR)), moved, sums=m)
    if m == 1:
        return Effort(k * _LEAST_ROWS * (n // VECTOR + n % VECTOR), moved)
    return Effort(max(m, _LEAST_ROWS) * k * passes(n), moved)


@functools.lru_cache(4096)
def cheapest_way(m: int, k: int, n: int, left: Form, right: Form) -> tuple[Way, Effort]:
    """Finds the cheapest way to an (m, n) result, from factors that lie in memory in these forms."""

    def factor_moves(wrong_form: Form) -> int:
        return (moves(m, k) if left == wrong_form else 0) + (moves(k, n) if right == wrong_form else 0)

    efforts: dict[Way, Effort] = {
        "plain": product(m, k, n, factor_moves(wrong_form="transposed")),
        "flipped": product(n, k, m, factor_moves(wrong_form="plain") + moves(m, n)),
    }
    if k >= 2 * VECTOR and left != "transposed" and right == "transposed":
        efforts["summed"] = Effort(2 * m * n * passes(k), sums=m * n)
    way = min(efforts, key=lambda way: efforts[way].total)
    return way, efforts[way]
