"""The runs that share a program, held as arrays so that cutting a tile needs no Python work per run."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sweep.data.dataset import DataShape
from sweep.grid import Cell
from sweep.grid.order import RunOrder
from sweep.settings.hyperparams import hyperparams_of, numbers_of
from sweep.spec.model import RunModels
from sweep.spec.program import Program, StepSpec
from sweep.spec.results import NEVER, RunNames
from sweep.spec.tile import MetricSet, RunMetrics, Tile, Timeline, version_of

if TYPE_CHECKING:
    from jaxtyping import Int


_SEED_BITS = 32  # a source is a number: an index of some data and fold, and below that a seed


class RunSet(NamedTuple):
    """A cell's runs on one fold: all of them, or a shard's."""

    cell: Cell
    fold: int  # 0 where there are no folds
    seeds: tuple[int, ...]
    positions: Int[np.ndarray, "seed"]  # of its runs in the whole grid

    @property
    def first_run(self) -> int:
        return int(self.positions[0])

    def with_seeds(self, start: int, stop: int) -> RunSet:
        """Returns the run set of a range of its seeds."""
        return self._replace(seeds=self.seeds[start:stop], positions=self.positions[start:stop])

    @property
    def shape(self) -> DataShape:
        return self.cell.data.shapes[self.fold]

    @property
    def timeline(self) -> Timeline:
        settings = self.cell.training
        return Timeline(
            settings["epochs"],
            settings["record"],
            settings["save_weights"],
            settings["keep"] == "best",
            DataShape(0, *self.shape[1:]),
        )


def run_sets_of(cells: Sequence[Cell]) -> list[RunSet]:
    """Splits each cell into its folds."""
    n_seeds = np.array([len(cell.seeds) for cell in cells], np.int64)
    n_folds = np.array([len(cell.data.shapes) for cell in cells], np.int64)
    order = RunOrder.of(n_seeds, n_folds)
    positions_by_run_set = np.lexsort((order.fold, order.cell))
    run_sets = []
    start = 0
    for cell in cells:
        for fold in range(len(cell.data.shapes)):
            stop = start + len(cell.seeds)
            run_sets.append(RunSet(cell, fold, cell.seeds, positions_by_run_set[start:stop]))
            start = stop
    return run_sets


class Group:
    """The runs of one program, ordered by timeline and then by data set, so that a tile needs few."""

    def __init__(self, spec: StepSpec, run_sets: Sequence[RunSet]) -> None:
        # These have an entry for each run set.
        settings = [run_set.cell.training for run_set in run_sets]
        traced_options = sorted({name for plugin in spec.plugins for name in plugin.traced})
        self._ids = np.array([run_set.cell.id for run_set in run_sets], object)
        self._folds = np.array(
            [run_set.fold if "folds" in run_set.cell.settings else NEVER for run_set in run_sets]
        )
        self._hyperparams = hyperparams_of(settings)
        self._options = {name: numbers_of(settings, name) for name in traced_options}
        self._models, self._model_of_run_set = _factorize(
            run_set.cell.models[run_set.fold] for run_set in run_sets
        )
        self._data, data_of_run_set = _factorize((run_set.cell.data, run_set.fold) for run_set in run_sets)
        self._metrics = _metrics_of(run_sets)
        timelines, timeline_of_run_set = _factorize(run_set.timeline for run_set in run_sets)

        # These have an entry for each run.
        self._run_set = np.repeat(np.arange(len(run_sets)), [len(run_set.seeds) for run_set in run_sets])
        self._seed = np.concatenate([np.array(run_set.seeds, np.int64) for run_set in run_sets])
        data_seed = 0 if spec.compile_key.is_table else self._seed
        self.source = data_of_run_set[self._run_set] << _SEED_BITS | data_seed
        self.position = np.concatenate([run_set.positions for run_set in run_sets])

        timeline_of_run = timeline_of_run_set[self._run_set]
        order = np.lexsort((self.source, timeline_of_run))
        ends = np.bincount(timeline_of_run).cumsum()
        self.runs = dict(zip(timelines, np.split(order, ends[:-1]), strict=True))

    def tile(self, program: Program, timeline: Timeline, runs: Int[np.ndarray, "run"], max_span: int) -> Tile:
        """Cuts a tile from some of the runs of one timeline."""
        run_sets = self._run_set[runs]
        models, model_of_run = np.unique(self._model_of_run_set[run_sets], return_inverse=True)
        sources, source_of_run = np.unique(self.source[runs], return_inverse=True)
        return Tile(
            program,
            timeline,
            RunNames(self._ids[run_sets].tolist(), self._seed[runs], self._folds[run_sets]),
            hyperparams={
                name: values[run_sets] if values.ndim else values
                for name, values in self._hyperparams.items()
            },
            options={name: values[run_sets] for name, values in self._options.items()},
            models=RunModels([self._models[index] for index in models], model_of_run),
            sources=tuple(map(self._reference, sources.tolist())),
            source_of_run=source_of_run,
            max_span=max_span,
            metrics=self._metrics_of_runs(run_sets),
        )

    def _metrics_of_runs(self, run_sets: Int[np.ndarray, "run"]) -> RunMetrics:
        used, set_of_run = np.unique(self._metrics.set_of_run[run_sets], return_inverse=True)
        sets = [self._metrics.sets[index] for index in used]
        names = [metric.name for metric_set in sets for metric in metric_set.metrics]
        return RunMetrics(sets, set_of_run, {name: self._metrics.versions[name][run_sets] for name in names})

    def _reference(self, source: int) -> Hashable:
        data_index, seed = divmod(source, 1 << _SEED_BITS)
        data, fold = self._data[data_index]
        return data.reference(fold, seed)


def _metrics_of(run_sets: Sequence[RunSet]) -> RunMetrics:
    """Gathers the extra metrics, with an entry for each run set.

    Cells of one shape share a set, and so a compile, although a metric's version depends on the activations.
    """
    sets: dict[Hashable, MetricSet] = {}
    keys = []
    versions: dict[str, list[str]] = {}
    for index, run_set in enumerate(run_sets):
        model, metrics = run_set.cell.models[run_set.fold], run_set.cell.metrics
        key = (model.widths, *(metric.name for metric in metrics)) if metrics else ()
        sets.setdefault(key, MetricSet(model, metrics))
        keys.append(key)
        for metric in metrics:
            if metric.name not in versions:
                versions[metric.name] = [""] * len(run_sets)
            versions[metric.name][index] = version_of(metric)
    as_bytes = {name: np.array(of_run_sets, np.bytes_) for name, of_run_sets in versions.items()}
    return RunMetrics(list(sets.values()), _factorize(keys)[1], as_bytes)


def _factorize[Key: Hashable](keys: Iterable[Key]) -> tuple[list[Key], Int[np.ndarray, "run_set"]]:
    """Returns the distinct keys, and each key's index among them."""
    index: dict[Key, int] = {}
    codes = [index.setdefault(key, len(index)) for key in keys]
    return list(index), np.array(codes, np.int64)
