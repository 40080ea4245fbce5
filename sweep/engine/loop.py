"""The host loop of one tile: it owns the curves, divergence, the best epoch and pausing."""

import math
import threading
import time
from collections import defaultdict
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from sweep.data.scoring.measures import TargetFacts, late_loss_ratio, measure
from sweep.data.tasks.source import CacheMiss
from sweep.engine.batches import Blocks
from sweep.engine.compiling import compiled
from sweep.engine.evaluation import Evaluated
from sweep.engine.pausing import Best, LoopState, Record, pause, resume
from sweep.engine.rows import Evaluate, RowResults, score_rows
from sweep.engine.sources import Placed, place
from sweep.engine.staging import filled, stage, starting_params, unpadded_weights
from sweep.engine.state import State
from sweep.settings.columns import curve_measures
from sweep.spec.hardware import MOST_TILES_AT_ONCE
from sweep.spec.results import NEVER, Paused, Ragged, Results
from sweep.spec.tile import Tile

_SETUP_SECONDS = 0.1  # a tile that takes longer than this to resume pauses that much less often
_LONGEST_SLICE = 30.0  # seconds

_compilers = ThreadPoolExecutor(MOST_TILES_AT_ONCE)
# A device's tiles are prepared in turn, so the first trains meanwhile.
_preparing: defaultdict[Any, threading.Lock] = defaultdict(threading.Lock)


def train(
    tile: Tile,
    supplied: dict[str, Any],
    foreign: Collection[str] = (),
    paused: Paused | None = None,
    seconds: float = math.inf,
) -> Results | Paused | CacheMiss:
    """Trains a tile to its end, or for about `seconds`, on this thread's default device."""
    trainer = prepare(tile, supplied, foreign)
    if isinstance(trainer, CacheMiss):
        return trainer
    step, state, records, bests = trainer.standing(paused)
    if tile.program.layout == "kernel" and not paused:
        trainer.compile_evaluation_meanwhile(state.params)
    setup = time.perf_counter() - trainer.began if paused else 0
    deadline = time.perf_counter() + min(
        seconds * max(1, setup / _SETUP_SECONDS), max(seconds, _LONGEST_SLICE)
    )
    per_epoch = tile.program.spec.steps_per_epoch(tile.timeline.data.n_train)
    targets = [epoch * per_epoch for epoch in tile.timeline.recorded_epochs()]
    while len(records) < len(targets):
        if step < targets[len(records)]:
            state, step = trainer.advance(state, step, targets[len(records)])
        if step == targets[len(records)]:
            params = trainer.weights(state)
            found = trainer.evaluate(params)
            record = trainer.record(found, records[-1].is_finite if records else True)
            if tile.timeline.keeps_best:
                bests = trainer.better(bests, len(records), found, params)
            records += [record] * (1 if record.is_finite.any() else len(targets) - len(records))
        if len(records) < len(targets) and time.perf_counter() >= deadline:
            return pause(tile, LoopState(step, state, records, bests), step / targets[-1])
    return trainer.results(params, records, bests)


def prepare(tile: Tile, supplied: dict[str, Any], foreign: Collection[str]) -> Trainer | CacheMiss:
    """Puts a tile's data and settings on this thread's default device."""
    device = jax.default_device.value
    with _preparing[device]:
        began = time.perf_counter()
        placed = place(tile, supplied, foreign, device)
        return placed if isinstance(placed, CacheMiss) else Trainer(tile, placed, device, began)


class Trainer:
    """What stays the same while a tile trains."""

    def __init__(self, tile: Tile, placed: Placed, device: Any, began: float) -> None:
        self._device, self.began = device, began
        self._tile, self._placed, self._data = tile, placed, tile.timeline.data
        self._facts = TargetFacts(*(each[tile.source_of_run] for each in placed.facts))
        self._n_runs, self._blocks = len(tile.seeds), Blocks(tile, device)
        self._functions, self._runs = compiled(tile.program), stage(tile, self._facts)

    def standing(self, paused: Paused | None) -> LoopState:
        def start(*, blank: bool) -> State:
            return self._functions.start(starting_params(self._tile, blank=blank), self._runs)

        resumed = resume(self._tile, paused, start(blank=True)) if paused else None
        return resumed or LoopState(0, start(blank=False), [], [])

    def advance(self, state: Any, step: int, target: int) -> tuple[Any, int]:
        """Takes some of the steps up to `target`."""
        block, first = divmod(step, self._blocks.steps)
        count = min(target - step, self._blocks.steps - first, self._tile.span)
        span = np.array([(step - first) % 2**32, first, first + count, self._n_runs], np.uint32)
        batches = self._blocks.get(block)
        state = jax.block_until_ready(state)
        return self._functions.advance(state, self._runs, self._placed.training, batches, span), step + count

    def compile_evaluation_meanwhile(self, params: Any) -> None:
        """Evaluates no run, in another thread. The caller must not donate `params` to a jitted function."""

        def evaluate_none() -> None:
            with jax.default_device(self._device):
                self._evaluate(params, 0, 0)

        _compilers.submit(evaluate_none)  # any fault recurs in the true evaluation

    def weights(self, state: State) -> Any:
        return self._functions.weights(state, self._runs)

    def evaluate(self, params: Any) -> Evaluated:
        return self._evaluate(params, 0, self._n_runs)

    def record(self, found: Evaluated, was_finite: np.ndarray | bool) -> Record:
        sums = self._over_chunks(found.sums)[:, : len(self._data.splits)]
        return Record(
            sums, np.asarray(found.is_finite)[: self._n_runs] & np.isfinite(sums[:, 0, 0]) & was_finite
        )

    def better(self, bests: list[Best], index: int, found: Evaluated, params: Any) -> list[Best]:
        """Updates the best records on all validation rows, and on each half of them."""
        losses = np.vstack([self._over_chunks(found.sums)[:, 1, 0], self._over_chunks(found.half_losses).T])
        losses = np.nan_to_num(losses, nan=np.inf, posinf=np.inf)
        first = Best(np.full(self._n_runs, index), np.full(self._n_runs, np.inf), params)
        bests = bests or [first] * len(losses)
        are_better = (losses < [best.loss for best in bests]) | [best.loss == np.inf for best in bests]
        are_better[1:] |= losses[1:] == 0  # a half without rows picks the last epoch
        return [self._updated(index, params, *each) for each in zip(bests, losses, are_better, strict=True)]

    def _updated(self, index: int, params: Any, best: Best, loss: np.ndarray, is_better: np.ndarray) -> Best:
        if not is_better.any():
            return best
        return Best(
            np.where(is_better, index, best.record),
            np.where(is_better, loss, best.loss),
            self._functions.keep_better(best.params, params, filled(is_better, self._tile.program.runs)),
        )

    def results(self, params: Any, records: list[Record], bests: list[Best]) -> Results:
        best = bests[0] if bests else None
        params = best.params if best else params
        tile, data, epochs = self._tile, self._data, np.array(self._tile.timeline.recorded_epochs())
        sums, finite = map(np.stack, zip(*records, strict=True))
        measured, ok = measure(data, self._facts, sums), finite[-1]
        kept = (best.record, np.arange(self._n_runs)) if best else -1
        by_rows = self._score_rows(params, bests[1:])
        metrics = {name: values[kept] for name, values in measured.items()} | by_rows.metrics
        metrics["late_loss_ratio"] = late_loss_ratio(measured.get("val_loss", measured["train_loss"]), epochs)
        curves = [f"{split}_{name}" for split, _ in data.splits for name in curve_measures(data.problem)]
        return Results(
            tile.names,
            np.where(ok, NEVER, epochs[finite.argmin(axis=0)]),
            np.where(ok, epochs[best.record], NEVER) if best else np.full(self._n_runs, NEVER),
            {name: np.where(ok, values, np.nan) for name, values in metrics.items()},
            by_rows.blocks,
            epochs.tolist(),
            {name: np.where(finite, measured[name], np.nan).T for name in curves},
            self._model(params) if tile.timeline.save_weights else {},
        )

    def _over_chunks(self, sums: Any) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            return np.asarray(sums)[: self._n_runs].sum(1, dtype=np.float64)

    def _evaluate(self, params: Any, start: int, stop: int) -> Evaluated:
        span = np.array([start, stop, -(-self._data.n_rows // self._tile.program.eval_rows)], np.int32)
        return self._functions.evaluate(
            params, self._runs.wiring, self._runs.source, self._placed.evaluation, span
        )

    def _score_rows(self, params: Any, best_on_halves: list[Best]) -> RowResults:
        if not self._placed.tables:
            return RowResults({}, {})
        halves = [self._row_terms_of(best.params) for best in best_on_halves]
        return score_rows(self._tile, self._placed.tables, self._row_terms_of(params), halves)

    def _row_terms_of(self, params: Any) -> Evaluate:
        program, params = self._tile.program, jax.device_put(params)

        def evaluate(first_run: int) -> np.ndarray:
            start = min(first_run, program.runs - program.eval_runs)
            terms = np.asarray(self._evaluate(params, start, start + 1).row_terms)[first_run - start :]
            return terms.swapaxes(1, 2).reshape(len(terms), terms.shape[2], -1)

        return evaluate

    def _model(self, params: Any) -> dict[str, Ragged]:
        source, model = self._tile.source_of_run, {"weights": unpadded_weights(self._tile, params)}
        for name, values in self._placed.scalers.items():
            lengths = (
                self._placed.n_inputs if name.startswith("input") else np.full(len(values), values.shape[1])
            )
            model[name] = Ragged.of(values[source], lengths[source])
        return model
