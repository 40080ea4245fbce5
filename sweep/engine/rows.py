"""Computes what needs a table's single rows and not only their sums: the AUC, blocks and held-out scores."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sweep.data.dataset import DataShape
from sweep.data.scoring.auc import auc
from sweep.data.scoring.blocks import AUC_TERM, SplitScorer, split_in_halves
from sweep.data.tasks.source import Source
from sweep.settings.columns import held_out_column
from sweep.settings.metrics import AUC
from sweep.spec.tile import Tile

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int

_ROWS_AT_ONCE = 1 << 17  # of all runs that are scored together: few enough to stay in the cache

type Evaluate = Callable[[int], Float[np.ndarray, "run term row"]]  # some runs, from the given one on


class TableRows(NamedTuple):
    """What scoring needs to know of one source's rows."""

    scorers: dict[str, SplitScorer]  # for the validation and test rows
    is_positive: Bool[np.ndarray, "row"] | None  # each training row, for the AUC
    halves: Int[np.ndarray, "row"]  # 0 or 1 for a validation row, and -1 for the others

    @classmethod
    def of(cls, source: Source, data: DataShape) -> TableRows:
        assert source.blocks is not None
        slices = data.slices()
        training_rows = slices.pop("train")
        scorers = {}
        halves = np.full(data.n_rows, -1, np.int8)
        for split, rows in slices.items():
            blocks = source.blocks[rows]
            scorers[split] = SplitScorer(data, blocks, source.targets[:, rows], source.target_scaler.spread)
            if split == "val":
                halves[rows] = split_in_halves(blocks)
        is_positive = source.targets[1, training_rows] > 0 if data.has_auc else None
        return cls(scorers, is_positive, halves)


class RowResults(NamedTuple):
    """The metrics that needed single rows, and the blocks of every validation and test metric."""

    metrics: dict[str, Float[np.ndarray, "run"]]
    blocks: dict[str, Float[np.ndarray, "run entry"]]


def score_rows(
    tile: Tile, tables: Sequence[TableRows], kept: Evaluate, best_on_halves: Sequence[Evaluate]
) -> RowResults:
    """Scores a tile's runs row by row.

    With `best_on_halves`, the validation rows have picked the epoch and would flatter it. So each half of
    them is scored with the weights that were best on the other half.
    """
    metrics = defaultdict[str, list[np.ndarray]](list)
    blocks = defaultdict[str, list[np.ndarray]](list)
    streams = [_evaluate_batches(tile, evaluate) for evaluate in (kept, *best_on_halves)]
    for runs, terms, *terms_of_halves in zip(_run_batches(tile), *streams, strict=True):
        table = tables[tile.source_of_run[runs.start]]
        results = _score_batch(tile.timeline.data, table, terms, terms_of_halves)
        for name, values in results.metrics.items():
            metrics[name].append(values)
        for name, values in results.blocks.items():
            blocks[name].append(values)
    return RowResults(_concatenate(metrics), _concatenate(blocks))


def _score_batch(
    data: DataShape,
    table: TableRows,
    terms: Float[np.ndarray, "run term row"],
    terms_of_halves: Sequence[Float[np.ndarray, "run term row"]],
) -> RowResults:
    """Scores some runs of one source."""
    slices = data.slices()
    metrics = {}
    blocks = {}
    if table.is_positive is not None:
        metrics[f"train_{AUC}"] = auc(terms[:, AUC_TERM, slices["train"]], table.is_positive)
    for split, scorer in table.scorers.items():
        rows = slices[split]
        is_held_out = split == "val" and bool(terms_of_halves)
        if is_held_out:
            best_on_first, best_on_second = (half_terms[..., rows] for half_terms in terms_of_halves)
            results = scorer.score(np.where(table.halves[rows] == 1, best_on_first, best_on_second))
            for measure, result in results.items():
                metrics[held_out_column(f"val_{measure}")] = result.values
        else:
            results = scorer.score(terms[..., rows])
        for measure, result in results.items():
            blocks[f"{split}_{measure}"] = result.to_stored()
        if data.has_auc:
            auc_of_kept = scorer.auc(terms[:, AUC_TERM, rows]) if is_held_out else results[AUC].values
            metrics[f"{split}_{AUC}"] = auc_of_kept
    return RowResults(metrics, blocks)


def _concatenate(batches: Mapping[str, list[np.ndarray]]) -> dict[str, np.ndarray]:
    return {name: np.concatenate(arrays) for name, arrays in batches.items()}


def _run_batches(tile: Tile) -> Iterator[range]:
    """Yields the runs in order, a few of one source at a time."""
    batch_size = max(1, _ROWS_AT_ONCE // tile.timeline.data.n_rows)
    changes_of_source = np.flatnonzero(np.diff(tile.source_of_run)) + 1
    start = 0
    for end in [*changes_of_source, len(tile.seeds)]:
        for first in range(start, end, batch_size):
            yield range(first, min(first + batch_size, end))
        start = end


def _evaluate_batches(tile: Tile, evaluate: Evaluate) -> Iterator[Float[np.ndarray, "run term row"]]:
    """Yields the terms of each of `_run_batches`, however many runs the device evaluates at once."""

    def run_by_run() -> Iterator[np.ndarray]:
        n_done = 0
        while True:
            terms = evaluate(n_done)
            n_done += len(terms)
            yield from terms

    stream = run_by_run()
    for runs in _run_batches(tile):
        yield np.stack([next(stream) for _ in runs])
