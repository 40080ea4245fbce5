"""One of N shares of a grid, of about equal cost.

A share depends on the grid and N alone: not on the hardware, nor on what has finished. So processes that
know nothing of each other train each run once between them.
"""

import functools
import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from sweep.errors import InputError
from sweep.planning.costs import least_run_seconds
from sweep.planning.groups import Lot
from sweep.settings.values import shown
from sweep.spec.program import CompileKey, StepSpec

_MOST_SHARDS = 1_000_000
_MOST_ROUNDS, _LEAST_PIECE = 8, 512  # runs. Smaller pieces would leave tiles half empty
# The point of a run that decides its piece. No cut can fall exactly on it, where rounding would decide.
_POINT = 1 / math.e


class Shard(NamedTuple):
    number: int  # from 0
    total: int

    @classmethod
    def parse(cls, given: Any) -> Shard:
        """From "I/N" or (I, N)."""
        text = "/".join(map(str, given)) if isinstance(given, tuple | list) else str(given)
        found = re.fullmatch(r"\s*([0-9]{1,9})\s*/\s*([0-9]{1,9})\s*", text)
        if not found or not 0 < int(found[2]) <= _MOST_SHARDS:
            raise InputError(
                f"shard: expected I/N, such as 0/4, with N from 1 to {_MOST_SHARDS:,}, got {shown(text)}."
            )
        if (shard := cls(*map(int, found.groups()))).number >= shard.total:
            raise InputError(
                f"shard: I counts from 0, so the last of {shard.total} is {shard.total - 1}/{shard.total}."
            )
        return shard

    def __str__(self) -> str:
        return f"{self.number}/{self.total}"

    def share(self, lots: Sequence[Lot]) -> list[Lot]:
        """Runs that can share a program are lined up, and the line is cut into pieces of equal cost.

        Pieces are dealt out in rounds, back and forth, which evens out the errors of the estimates.
        """
        families: dict[CompileKey, int] = {}
        specs = [StepSpec.of(lot.cell, lot.shape) for lot in lots]
        ranks = [(families.setdefault(each.compile_key, len(families)), each.widths) for each in specs]
        kinds: dict[Any, int] = {}
        keys = [
            (rank, kinds.setdefault((spec, lot.timeline), len(kinds)))
            for rank, spec, lot in zip(ranks, specs, lots, strict=True)
        ]
        line = sorted(range(len(lots)), key=keys.__getitem__)
        seconds = functools.cache(least_run_seconds)
        counts = np.array([len(lots[index].seeds) for index in line])
        costs = np.repeat([seconds(specs[index], lots[index].timeline) for index in line], counts)
        rounds = min(max(len(costs) // (self.total * _LEAST_PIECE), 1), _MOST_ROUNDS)
        ends = costs.cumsum()
        turn, seat = np.divmod(
            ((ends - _POINT * costs) / ends[-1] * self.total * rounds).astype(int), self.total
        )
        is_ours = np.where(turn % 2, self.total - 1 - seat, seat) == self.number
        shares = (
            lots[index].some(start, stop)
            for index, ours in zip(line, np.split(is_ours, counts.cumsum()[:-1]), strict=True)
            if ours.any()
            for start, stop in np.flatnonzero(np.diff(ours, prepend=False, append=False))
            .reshape(-1, 2)
            .tolist()
        )
        return sorted(shares, key=lambda lot: lot.first_run)
