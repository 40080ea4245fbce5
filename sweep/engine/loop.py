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

from sweep._util.integers import ceil_div
from sweep.data.scoring.measures import TargetFacts, late_loss_ratio, measure
from sweep.data.tasks.source import CacheMiss
from sweep.engine.batches import Blocks
from sweep.engine.compiling import compiled
from sweep.engine.evaluation import Evaluated
from sweep.engine.layouts import LAYOUTS
from sweep.engine.measuring import measure_extras
from sweep.engine.pausing import Best, LoopState, Record, pause, resume
from sweep.engine.replay import CAUSES, find_causes
from sweep.engine.rows import Evaluate, RowResults, score_rows
from sweep.engine.sources import Placed, place
from sweep.engine.staging import filled, stage, starting_params, stored_weights
from sweep.engine.state import Batches, Span, State
from sweep.nn.model import Params
from sweep.settings.columns import curve_measures
from sweep.spec.hardware import MOST_TILES_AT_ONCE
from sweep.spec.results import NEVER, ExtraResults, Paused, Ragged, Results
from sweep.spec.tile import Tile

_SETUP_SECONDS = 0.1  # a tile that takes longer than this to resume pauses that much less often
_LONGEST_SLICE = 30.0  # seconds
_TRAIN, _VAL = 0, 1  # places among the splits
_LOSS = 0  # its place among the sums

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
    step, state, records, bests = trainer.start(paused)
    if not paused and not LAYOUTS[tile.program.layout].is_for_xla:  # XLA's compiler would be idle
        trainer.compile_evaluation_meanwhile(state.params)
    setup_seconds = time.perf_counter() - trainer.began if paused else 0
    deadline = time.perf_counter() + _slice_seconds(seconds, setup_seconds)

    recorded_steps = trainer.recorded_steps
    while len(records) < len(recorded_steps):
        target = recorded_steps[len(records)]
        if step < target:
            state, step = trainer.advance(state, step, target)
        if step == target:
            params = trainer.weights(state)
            evaluated = trainer.evaluate(params)
            record = trainer.record(evaluated, params, was_finite=records[-1].is_finite if records else True)
            if tile.timeline.keeps_best:
                bests = trainer.update_bests(bests, len(records), evaluated, params)
            records.append(record)
            if not record.is_finite.any():  # all runs have diverged, so the tile stops here
                records += [record] * (len(recorded_steps) - len(records))
        if len(records) < len(recorded_steps) and time.perf_counter() >= deadline:
            loop = LoopState(step, state, records, bests)
            now = pause(tile, loop, step / recorded_steps[-1])
            return now._replace(arrays=now.arrays | find_causes(trainer, paused, loop))
    results = trainer.results(params, records, bests)
    causes = find_causes(trainer, paused, LoopState(step, state, records, bests))
    return results._replace(causes=causes.get(CAUSES))


def _slice_seconds(seconds: float, setup_seconds: float) -> float:
    """Stretches the time until the next pause, for a tile that is slow to resume."""
    stretched = seconds * max(1, setup_seconds / _SETUP_SECONDS)
    return min(stretched, max(seconds, _LONGEST_SLICE))


def prepare(tile: Tile, supplied: dict[str, Any], foreign: Collection[str]) -> Trainer | CacheMiss:
    """Puts a tile's data and settings on this thread's default device."""
    device = jax.default_device.value
    with _preparing[device]:
        began = time.perf_counter()
        placed = place(tile, supplied, foreign, device)
        return placed if isinstance(placed, CacheMiss) else Trainer(tile, placed, device, began)


class Trainer:
    """Calls a tile's compiled functions, and holds what stays the same while it trains."""

    def __init__(self, tile: Tile, placed: Placed, device: Any, began: float) -> None:
        self.began = began
        self.tile = tile
        self.placed = placed
        self._device = device
        self._data = tile.timeline.data
        self._n_runs = len(tile.seeds)
        self._facts = TargetFacts(*(by_source[tile.source_of_run] for by_source in placed.facts))
        self._blocks = Blocks(tile, device)
        self._functions = compiled(tile.program)
        self.runs = stage(tile, self._facts)
        steps_per_epoch = tile.program.spec.steps_per_epoch(self._data.n_train)
        self.recorded_steps = [epoch * steps_per_epoch for epoch in tile.timeline.recorded_epochs()]

    def start(self, paused: Paused | None) -> LoopState:
        """Resumes from a paused state if it can, or else starts from the initial weights."""

        def initial_state(*, blank: bool) -> State:
            return self._functions.start(starting_params(self.tile, blank=blank), self.runs)

        resumed = resume(self.tile, paused, initial_state(blank=True)) if paused else None
        return resumed or LoopState(0, initial_state(blank=False), [], [])

    def advance(self, state: State, step: int, target: int) -> tuple[State, int]:
        """Takes one span of the steps up to `target`, and returns the new state and step."""
        block, first = divmod(step, self._blocks.steps)
        count = min(target - step, self._blocks.steps - first, self.tile.max_span)
        span = Span((step - first) % 2**32, first, first + count, self._n_runs)
        batches = self._blocks.get(block)
        state = jax.block_until_ready(state)
        as_array: Any = np.array(span, np.uint32)
        state = self._functions.advance(state, self.runs, self.placed.training, batches, as_array)
        return state, step + count

    def batch(self, step: int) -> Batches:
        """Returns one step's batch, on the host."""
        block, index = divmod(step, self._blocks.steps)
        return jax.tree.map(lambda leaf: np.asarray(leaf)[index], self._blocks.get(block))

    def compile_evaluation_meanwhile(self, params: Params) -> None:
        """Evaluates no run, in another thread. The caller must not donate `params` to a jitted function."""

        def evaluate_none() -> None:
            with jax.default_device(self._device):
                self._evaluate(params, 0, 0)

        _compilers.submit(evaluate_none)  # any fault recurs in the true evaluation

    def weights(self, state: State) -> Params:
        return self._functions.weights(state, self.runs)

    def evaluate(self, params: Params) -> Evaluated:
        return self._evaluate(params, 0, self._n_runs)

    def record(self, evaluated: Evaluated, params: Params, was_finite: np.ndarray | bool) -> Record:
        """Sums an evaluation up. A run has diverged once its weights or its training loss are not finite."""
        sums = self._sum_chunks(evaluated.sums)[:, : len(self._data.splits)]
        has_finite_weights = np.asarray(evaluated.is_finite)[: self._n_runs]
        is_finite = has_finite_weights & np.isfinite(sums[:, _TRAIN, _LOSS]) & was_finite
        extras = measure_extras(self.tile, params, self.runs, self.placed.evaluation, is_finite)
        return Record(sums, is_finite, extras)

    def update_bests(self, bests: list[Best], index: int, evaluated: Evaluated, params: Params) -> list[Best]:
        """Updates the best records on all validation rows, and on each half of them."""
        val_losses = self._sum_chunks(evaluated.sums)[:, _VAL, _LOSS]
        losses = np.vstack([val_losses, self._sum_chunks(evaluated.half_losses).T])
        losses = np.nan_to_num(losses, nan=np.inf, posinf=np.inf)
        if not bests:
            bests = [Best(np.full(self._n_runs, index), np.full(self._n_runs, np.inf), params)] * len(losses)
        best_losses = np.stack([best.loss for best in bests])
        are_better = (losses < best_losses) | (best_losses == np.inf)
        are_better[1:] |= losses[1:] == 0  # a half without rows picks the last epoch

        updated = []
        for best, loss, is_better in zip(bests, losses, are_better, strict=True):
            if is_better.any():
                kept = self._functions.keep_better(
                    best.params, params, filled(is_better, self.tile.program.runs)
                )
                best = Best(
                    np.where(is_better, index, best.record), np.where(is_better, loss, best.loss), kept
                )
            updated.append(best)
        return updated

    def results(self, last_params: Params, records: list[Record], bests: list[Best]) -> Results:
        """Computes a finished tile's metrics and curves. A run that has diverged has no metrics."""
        epochs = np.array(self.tile.timeline.recorded_epochs())
        is_finite = np.stack([record.is_finite for record in records])
        is_ok = is_finite[-1]
        by_epoch = measure(self._data, self._facts, np.stack([record.sums for record in records]))

        if bests:
            params, kept_record = bests[0].params, bests[0].record
            best_epoch = np.where(is_ok, epochs[kept_record], NEVER)
        else:
            params, kept_record = last_params, np.full(self._n_runs, -1)
            best_epoch = np.full(self._n_runs, NEVER)
        by_rows = self._score_rows(params, bests[1:])
        metrics = {name: values[kept_record, np.arange(self._n_runs)] for name, values in by_epoch.items()}
        metrics |= by_rows.metrics
        metrics["late_loss_ratio"] = late_loss_ratio(by_epoch.get("val_loss", by_epoch["train_loss"]), epochs)

        curves = [
            f"{split}_{name}" for split, _ in self._data.splits for name in curve_measures(self._data.problem)
        ]
        return Results(
            self.tile.names,
            layout=self.tile.program.rounding,
            diverged_epoch=np.where(is_ok, NEVER, epochs[is_finite.argmin(axis=0)]),
            best_epoch=best_epoch,
            metrics={name: np.where(is_ok, values, np.nan) for name, values in metrics.items()},
            blocks=by_rows.blocks,
            epochs=epochs.tolist(),
            curves={name: np.where(is_finite, by_epoch[name], np.nan).T for name in curves},
            model=self._stored_model(params) if self.tile.timeline.save_weights else {},
            extras=self._extra_results(records, kept_record),
        )

    def _extra_results(self, records: list[Record], kept_record: np.ndarray) -> ExtraResults:
        values, curves = {}, {}
        for column in self.tile.extra_columns:
            curves[column] = np.stack([record.extras[column] for record in records], axis=1)
            of_kept = curves[column][np.arange(self._n_runs), kept_record]
            values[column] = np.where(records[-1].is_finite, of_kept, np.nan)
        return ExtraResults(self.tile.metrics.versions, values, curves)

    def _sum_chunks(self, sums: Any) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            return np.asarray(sums)[: self._n_runs].sum(axis=1, dtype=np.float64)

    def _evaluate(self, params: Params, start: int, stop: int) -> Evaluated:
        n_chunks = ceil_div(self._data.n_rows, self.tile.program.eval_rows)
        bounds = np.array([start, stop, n_chunks], np.int32)
        return self._functions.evaluate(
            params, self.runs.constants, self.runs.source, self.placed.evaluation, bounds
        )

    def _score_rows(self, params: Params, best_on_halves: list[Best]) -> RowResults:
        if not self.placed.tables:
            return RowResults({}, {})
        halves = [self._row_evaluator(best.params) for best in best_on_halves]
        return score_rows(self.tile, self.placed.tables, self._row_evaluator(params), halves)

    def _row_evaluator(self, params: Params) -> Evaluate:
        """Returns a function that gives the terms of every row, for some runs from a given one on."""
        program = self.tile.program
        params = jax.device_put(params)

        def evaluate(first_run: int) -> np.ndarray:
            start = min(first_run, program.runs - program.eval_runs)
            terms = np.asarray(self._evaluate(params, start, start + 1).row_terms)[first_run - start :]
            n_runs, _, n_terms, _ = terms.shape
            return terms.swapaxes(1, 2).reshape(n_runs, n_terms, -1)

        return evaluate

    def _stored_model(self, params: Params) -> dict[str, Ragged]:
        """Returns each run's weights and scalers, without padding."""
        source = self.tile.source_of_run
        model = {"weights": stored_weights(self.tile, params)}
        for name, values in self.placed.scalers.items():
            is_padded = name.startswith("input")
            lengths = self.placed.n_inputs[source] if is_padded else np.full(len(source), values.shape[1])
            model[name] = Ragged.of(values[source], lengths)
        return model
