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
from sweep.planning.groups import RunSet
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

    def share(self, run_sets: Sequence[RunSet]) -> list[RunSet]:
        """Selects this shard's runs, in the grid's order.

        Runs are sorted by program and split into blocks of equal cost, and each shard gets as many blocks.
        """
        specs = [StepSpec.of(run_set.cell, run_set.shape) for run_set in run_sets]
        order = _order_by_program(run_sets, specs)
        run_sets = [run_sets[index] for index in order]
        specs = [specs[index] for index in order]

        run_seconds = functools.cache(least_run_seconds)
        counts = np.array([len(run_set.seeds) for run_set in run_sets])
        costs = [run_seconds(spec, run_set.timeline) for spec, run_set in zip(specs, run_sets, strict=True)]
        is_ours = _assign_shards(np.repeat(costs, counts), self.total) == self.number
        is_ours_by_run_set = np.split(is_ours, counts.cumsum()[:-1])

        ours = [
            run_set.with_seeds(start, stop)
            for run_set, mask in zip(run_sets, is_ours_by_run_set, strict=True)
            if mask.any()
            for start, stop in _true_ranges(mask)
        ]
        return sorted(ours, key=lambda run_set: run_set.first_run)


def _order_by_program(run_sets: Sequence[RunSet], specs: Sequence[StepSpec]) -> list[int]:
    """Returns an order of the run sets in which those that can share a program are adjacent.

    Compile keys, specs and timelines are ranked by their first appearance.
    """
    compile_ranks: dict[CompileKey, int] = {}
    spec_ranks: dict[Any, int] = {}
    sort_keys = []
    for run_set, spec in zip(run_sets, specs, strict=True):
        compile_rank = compile_ranks.setdefault(spec.compile_key, len(compile_ranks))
        spec_rank = spec_ranks.setdefault((spec, run_set.timeline), len(spec_ranks))
        sort_keys.append((compile_rank, spec.model.widths, spec_rank))
    return sorted(range(len(run_sets)), key=sort_keys.__getitem__)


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
