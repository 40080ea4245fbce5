"""Splits a grid into N shards of about equal cost.

A shard's runs depend on the grid and N alone: not on the hardware, nor on what has finished. So processes
that know nothing of each other train each run once between them.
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
from sweep.settings.values import format_value
from sweep.spec.program import CompileKey, StepSpec

_MAX_SHARDS = 1_000_000
_MAX_BLOCKS_PER_SHARD = 8
_MIN_BLOCK_RUNS = 512  # smaller blocks would leave tiles half empty
# A run belongs to the block that holds one point of its cost: this share of it before its end. The share is
# irrational, so no boundary falls exactly on the point, where rounding would decide.
_DECIDING_POINT = 1 / math.e


class Shard(NamedTuple):
    """One of `total` parts of a grid."""

    number: int  # from 0
    total: int

    @classmethod
    def parse(cls, given: Any) -> Shard:
        """Reads "I/N" or (I, N)."""
        text = "/".join(map(str, given)) if isinstance(given, tuple | list) else str(given)
        match = re.fullmatch(r"\s*([0-9]{1,9})\s*/\s*([0-9]{1,9})\s*", text)
        if not match or not 0 < int(match[2]) <= _MAX_SHARDS:
            raise InputError(
                f"shard: expected I/N, such as 0/4, with N from 1 to {_MAX_SHARDS:,}, "
                f"got {format_value(text)}."
            )
        number, total = map(int, match.groups())
        if number >= total:
            raise InputError(f"shard: I counts from 0, so the last of {total} is {total - 1}/{total}.")
        return cls(number, total)

    def __str__(self) -> str:
        return f"{self.number}/{self.total}"

    def share(self, lots: Sequence[Lot]) -> list[Lot]:
        """Selects this shard's runs, in the grid's order.

        Runs are sorted by program and split into blocks of equal cost, and each shard gets as many blocks.
        """
        specs = [StepSpec.of(lot.cell, lot.shape) for lot in lots]
        order = _order_by_program(lots, specs)
        lots = [lots[index] for index in order]
        specs = [specs[index] for index in order]

        run_seconds = functools.cache(least_run_seconds)
        counts = np.array([len(lot.seeds) for lot in lots])
        costs = [run_seconds(spec, lot.timeline) for spec, lot in zip(specs, lots, strict=True)]
        is_ours = _assign_shards(np.repeat(costs, counts), self.total) == self.number
        is_ours_by_lot = np.split(is_ours, counts.cumsum()[:-1])

        ours = [
            lot.some(start, stop)
            for lot, mask in zip(lots, is_ours_by_lot, strict=True)
            if mask.any()
            for start, stop in _true_ranges(mask)
        ]
        return sorted(ours, key=lambda lot: lot.first_run)


def _order_by_program(lots: Sequence[Lot], specs: Sequence[StepSpec]) -> list[int]:
    """Returns an order of the lots in which those that can share a program are adjacent.

    Compile keys, specs and timelines are ranked by their first appearance.
    """
    compile_ranks: dict[CompileKey, int] = {}
    spec_ranks: dict[Any, int] = {}
    sort_keys = []
    for lot, spec in zip(lots, specs, strict=True):
        compile_rank = compile_ranks.setdefault(spec.compile_key, len(compile_ranks))
        spec_rank = spec_ranks.setdefault((spec, lot.timeline), len(spec_ranks))
        sort_keys.append((compile_rank, spec.model.widths, spec_rank))
    return sorted(range(len(lots)), key=sort_keys.__getitem__)


def _assign_shards(costs: np.ndarray, n_shards: int) -> np.ndarray:
    """Splits runs into consecutive blocks of equal cost, and returns the number of each run's shard.

    Blocks go to shards 0 to N - 1, then N - 1 to 0, and so on, which evens out the errors of the estimates.
    """
    blocks_per_shard = len(costs) // (n_shards * _MIN_BLOCK_RUNS)
    blocks_per_shard = min(max(blocks_per_shard, 1), _MAX_BLOCKS_PER_SHARD)
    cumulative = costs.cumsum()
    share_of_total = (cumulative - _DECIDING_POINT * costs) / cumulative[-1]
    block = (share_of_total * n_shards * blocks_per_shard).astype(int)
    round_number, position = np.divmod(block, n_shards)
    return np.where(round_number % 2, n_shards - 1 - position, position)


def _true_ranges(mask: np.ndarray) -> list[list[int]]:
    """Returns the start and the stop of each stretch of true values."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False))
    return edges.reshape(-1, 2).tolist()
