"""What needs a table's single rows and not only their sums: the AUC, blocks, and held-out scores."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sweep.data.dataset import DataShape
from sweep.data.scoring.blocks import SplitScorer, halves_of
from sweep.data.scoring.measures import auc
from sweep.data.tasks.source import Source
from sweep.settings.columns import held_out_column
from sweep.spec.tile import Tile

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int

_ROWS_AT_ONCE = 1 << 17  # of all runs that are scored together: few enough to stay in the cache

type Evaluate = Callable[[int], Float[np.ndarray, "run term row"]]  # some runs, from the given one on


class TableRows(NamedTuple):
    """What scoring needs of one source."""

    scorers: dict[str, SplitScorer]  # for the validation and test rows
    is_positive: Bool[np.ndarray, "row"] | None  # each training row, for the AUC
    halves: Int[np.ndarray, "row"]  # 0 or 1 for a validation row, and -1 for the others

    @classmethod
    def of(cls, source: Source, data: DataShape) -> TableRows:
        assert source.blocks is not None
        (_, train), *others = data.slices().items()
        scorers, halves = {}, np.full(data.n_rows, -1, np.int8)
        for split, rows in others:
            targets, blocks = source.targets[:, rows], source.blocks[rows]
            scorers[split] = SplitScorer(data, blocks, targets, source.target_scaler.spread)
            if split == "val":
                halves[rows] = halves_of(blocks)
        return cls(scorers, source.targets[1, train] > 0 if data.has_auc else None, halves)


class RowResults(NamedTuple):
    metrics: dict[str, Float[np.ndarray, "run"]]
    blocks: dict[str, Float[np.ndarray, "run entry"]]


def score_rows(
    tile: Tile, tables: Sequence[TableRows], kept: Evaluate, best_on_halves: Sequence[Evaluate]
) -> RowResults:
    """Scores a tile's runs row by row.

    With `best_on_halves`, the validation rows have picked the epoch and would flatter it. So each half of
    them is scored with the weights that were best on the other half.
    """
    data, slices = tile.timeline.data, tile.timeline.data.slices()
    metrics, blocks = defaultdict[str, list[np.ndarray]](list), defaultdict[str, list[np.ndarray]](list)
    streams = [_in_batches(tile, evaluate) for evaluate in (kept, *best_on_halves)]
    for runs, terms, *terms_of_halves in zip(_batches(tile), *streams, strict=True):
        table = tables[tile.source_of_run[runs.start]]
        if table.is_positive is not None:
            metrics["train_auc"].append(auc(terms[:, 2, slices["train"]], table.is_positive))
        for split, scorer in table.scorers.items():
            rows = slices[split]
            is_held_out = split == "val" and bool(best_on_halves)
            if is_held_out:
                first, second = (each[..., rows] for each in terms_of_halves)
                scored = scorer.score(np.where(table.halves[rows] == 1, first, second))
                for measure, found in scored.items():
                    metrics[held_out_column(f"val_{measure}")].append(found.values)
            else:
                scored = scorer.score(terms[..., rows])
            for measure, found in scored.items():
                blocks[f"{split}_{measure}"].append(found.stored())
            if data.has_auc:
                own = scorer.auc(terms[:, 2, rows]) if is_held_out else scored["auc"].values
                metrics[f"{split}_auc"].append(own)
    return RowResults(
        *({name: np.concatenate(parts) for name, parts in each.items()} for each in (metrics, blocks))
    )


def _batches(tile: Tile) -> Iterator[range]:
    """Yields the runs in order, a few of one source at a time."""
    size = max(1, _ROWS_AT_ONCE // tile.timeline.data.n_rows)
    ends = [*(np.flatnonzero(np.diff(tile.source_of_run)) + 1), len(tile.seeds)]
    for start, end in zip([0, *ends], ends, strict=False):
        yield from (range(first, min(first + size, end)) for first in range(start, end, size))


def _in_batches(tile: Tile, evaluate: Evaluate) -> Iterator[Float[np.ndarray, "run term row"]]:
    """Regroups the runs from as many as the device evaluates at once to those of `_batches`."""

    def each_run() -> Iterator[np.ndarray]:
        done = 0
        while True:
            terms = evaluate(done)
            done += len(terms)
            yield from terms

    stream = each_run()
    return (np.stack([next(stream) for _ in runs]) for runs in _batches(tile))
