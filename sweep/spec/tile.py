"""What the parent sends a worker: a tile of runs."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from sweep.data.dataset import DataShape
from sweep.grid.cells import ExtraMetric
from sweep.settings.model import CellModel
from sweep.settings.resolve import count_records
from sweep.spec.model import RunModels, RunSettings
from sweep.spec.program import Program
from sweep.spec.results import RunNames

if TYPE_CHECKING:
    import numpy as np
    from jaxtyping import Float, Int, Shaped

_BUILT_IN_VERSION = (
    "1"  # raise it when a built-in extra metric changes, so that stored runs get the new values
)


class Timeline(NamedTuple):
    """What the runs of a tile share although no program depends on it."""

    epochs: int
    record: int
    save_weights: bool
    keeps_best: bool
    data: DataShape  # but for its inputs, in which runs may differ

    @property
    def n_recorded(self) -> int:
        return max(1, count_records(self.record, self.epochs))

    def recorded_epochs(self) -> list[int]:
        """Lists the epochs at which runs are evaluated.

        They are consecutive at first, and then further apart, up to about three times the mean gap.
        """
        count = self.n_recorded
        n_skipped = self.epochs - count  # by record k, the share (k / count)³ of them has been skipped
        return [k + n_skipped * k**3 // count**3 for k in range(1, count + 1)]


def version_of(metric: ExtraMetric) -> str:
    """Returns what is stored with a metric's values, to tell whether they are still those asked for."""
    return metric.plugin.fingerprint if metric.plugin else _BUILT_IN_VERSION


def extra_columns(metric: ExtraMetric, splits: Iterable[str]) -> list[str]:
    """Names a metric's columns, in the runs and the curves alike."""
    return [f"{split}_{metric.name}" for split in splits] if metric.needs_rows else [metric.name]


class MetricSet(NamedTuple):
    """The extra metrics of some runs whose models have one shape."""

    model: CellModel  # of one of them
    metrics: tuple[ExtraMetric, ...]


class RunMetrics(NamedTuple):
    """The extra metrics of each run of a tile. No program depends on them."""

    sets: list[MetricSet]
    set_of_run: Int[np.ndarray, "run"]
    versions: dict[str, Shaped[np.ndarray, "run"]]  # by name, as bytes. Empty where a run does not ask for it

    @property
    def all(self) -> list[ExtraMetric]:
        return [metric for metric_set in self.sets for metric in metric_set.metrics]


@dataclass(frozen=True)
class Tile:
    """Runs that train in lockstep."""

    program: Program
    timeline: Timeline
    names: RunNames
    hyperparams: dict[str, Float[np.ndarray, "*run"]]  # a scalar holds for every run
    options: dict[str, Float[np.ndarray, "run"]]  # those of plug-ins
    models: RunModels
    sources: tuple[Hashable, ...]  # references, never the rows
    source_of_run: Int[np.ndarray, "run"]
    max_span: int  # the most steps to take between two looks at the clock
    metrics: RunMetrics

    @property
    def run_settings(self) -> RunSettings:
        return RunSettings(self.models, self.seeds, self.hyperparams, self.options)

    @functools.cached_property
    def extra_columns(self) -> list[str]:
        """The columns of its extra metrics."""
        splits = self.timeline.data.slices()
        columns = (column for metric in self.metrics.all for column in extra_columns(metric, splits))
        return list(dict.fromkeys(columns))

    @property
    def seeds(self) -> Int[np.ndarray, "run"]:
        return self.names.seeds
