"""A user's table as a task. The parent process makes each fold's source, and sends it to workers."""

import functools
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any

import cachetools
import numpy as np
import pandas as pd

from sweep.data.dataset import DataShape, Scaler
from sweep.data.scoring.measures import trivial_metrics
from sweep.data.tables.encoding import ALL, Column, Input, features
from sweep.data.tables.labels import Labels
from sweep.data.tables.numbers import Numbers
from sweep.data.tables.splits import RowIndexes, Splitter, assign_blocks
from sweep.data.tables.strays import Range, input_limits, target_bounds
from sweep.data.tables.table import Table
from sweep.data.tables.threads import map_columns
from sweep.data.tasks.source import Data, Source, data_facts
from sweep.errors import InputError
from sweep.settings.identity import cell_id, digest
from sweep.settings.registry import READING_SETTINGS
from sweep.settings.values import Settings, column_list

_Splits = dict[str, RowIndexes]  # the rows of each split, training first

_NOT_IN_SCORED_ID = ("data", "split_seed", "n_train", "scale", "rounded")
_CACHE_BYTES = 64 << 20


class TableData:
    """A table and its optional test table, as `Data`.

    Creating it checks every fold's splits and fits its encoding. `source` encodes the rows on demand.
    """

    def __init__(self, table: Table, test: Table | None, settings: Settings) -> None:
        self.table = table
        self.test = test
        self.classes = tuple(table.classes)
        self.settings = {**settings, "target": column_list(list(table.targets)), "problem": table.problem}
        if not table.classes:
            self.settings.pop("label_noise", None)
        splitter = Splitter(table, self.settings)
        self.rare_classes = [self.classes[code] for code in splitter.rare_classes]
        self.target_bounds = self._fit_target_bounds(splitter.rows(0))

        self.encodings: list[list[Input]] = []  # of each fold
        shapes = []
        trivial_by_fold = []
        is_rounded = False
        for fold in range(settings.get("folds", 1)):
            splits = splitter.rows(fold)
            trivial_by_fold.append(trivial_metrics(self._targets(splits), self._shape(splits, n_inputs=0)))
            splits["train"] = splitter.subsample(splits["train"])
            inputs = self._fit_inputs(splits["train"])
            self.encodings.append(inputs)
            shapes.append(self._shape(splits, n_inputs=sum(encoding.width for encoding in inputs)))
            is_rounded |= self._varies_by_rounding(inputs, splits["train"])

        self.content = self._content(is_rounded)
        self.key = cell_id(self.content)
        self.id = self._scored_id()
        self.shapes = tuple(shapes)
        # Groups make the count depend on `split_seed`, whose cells must agree in every other setting.
        full_batch = len(table) if table.is_grouped else max(shape.n_train for shape in shapes)
        self.facts = data_facts(shapes[0], full_batch)
        self.trivial: dict[str, float] = pd.DataFrame(trivial_by_fold).mean().to_dict()

    def reference(self, fold: int, seed: int) -> Hashable:
        return f"{self.key}-{fold}"

    def source(self, fold: int) -> Source:
        """Encodes and scales the rows of one fold."""
        splitter = Splitter(self.table, self.settings)
        splits = splitter.used_rows(fold)
        shape = self.shapes[fold]
        inputs, input_scaler = self._scaled_inputs(fold, splits)
        targets = self._targets(splits)
        if self.classes:
            targets[:, : shape.n_train] = self._one_hot(splitter.noisy_classes(splits["train"]))
        target_scale = "none" if self.classes else self.settings["scale"]
        target_scaler = Scaler.fit(target_scale, targets[:, : shape.n_train].T)
        source = Source.of(inputs, input_scaler, targets, target_scaler, shape)
        return source._replace(blocks=self._blocks(splits))

    def record(self) -> dict[str, Any]:
        """Returns what is stored of the table: all that a model needs of it besides its scalers."""
        return {
            "digest": self.table.digest,
            "columns": self.table.columns,
            "has_names": self.table.has_names,
            "separator": self.table.separator,
            "decimal": self.table.decimal,
            "file": self.table.file_format._asdict(),
            "values": self.table.roles.rules._asdict(),
            "groups_repeats": self.table.copies is not None,
            "classes": self.classes,
            "folds": [[encoding._asdict() for encoding in inputs] for inputs in self.encodings],
        }

    def _content(self, is_rounded: bool) -> dict[str, Any]:
        """Builds `Data.content`: the settings, with digests in place of the tables and how they are read."""
        content = {name: value for name, value in self.settings.items() if name not in READING_SETTINGS}
        content["data"] = self.table.digest
        if self.test:
            columns = self.test.inputs | self.test.targets
            content["test_data"] = digest([column.digest for column in columns.values()])
        if is_rounded:
            content["rounded"] = True
        return content

    def _scored_id(self) -> str:
        """Hashes what decides the rows and the targets that are scored."""
        scored = {name: value for name, value in self.content.items() if name not in _NOT_IN_SCORED_ID}
        scored["data"] = self.table.scored_digest
        scored["test_data"] = self.test.scored_digest if self.test else None
        if self.target_bounds and has_clipped_targets(self.table):
            scored["scale"] = self.settings["scale"]  # it clips validation targets
        return cell_id(scored)

    def _fit_inputs(self, train: RowIndexes) -> list[Input]:
        """Fits the encoding of each input column on these training rows."""
        find_limits = None
        if self.settings["scale"] == "robust":
            find_limits = functools.partial(input_limits, is_drifting=self.settings["split"] == "ordered")

        def fit(name: str) -> Input:
            return Input.fit(name, self.table.inputs[name], train, find_limits)

        inputs = map_columns(fit, self.table.inputs, len(train))
        if not any(encoding.width for encoding in inputs):
            raise InputError(f"{self.table.name}: no input varies among the {len(train):,} training rows.")
        return inputs

    def _varies_by_rounding(self, inputs: list[Input], train: RowIndexes) -> bool:
        """Tells whether an input counts as constant only up to rounding, which the table's digest misses."""
        used = self.table.used
        for encoding in inputs:
            column = used.get(encoding.name)
            if not encoding.varies and isinstance(column, Numbers):
                values = column.values[train]
                if np.fmin.reduce(values) < np.fmax.reduce(values):  # these ignore NaN
                    return True
        return False

    def _fit_target_bounds(self, splits: _Splits) -> list[Range]:
        """Finds the usual range of each target in the rows that are not test rows, if it is to be clipped."""
        if self.classes or self.settings["scale"] != "robust":
            return []
        fitted_rows = np.concatenate([rows for split, rows in splits.items() if split != "test"])
        return [target_bounds(values[fitted_rows]) for values in _numeric_targets(self.table)]

    def _blocks(self, splits: _Splits) -> np.ndarray:
        """Returns each row's block, for intervals over rows."""
        is_ordered = self.settings["split"] == "ordered"
        blocks = assign_blocks(self.table, list(splits.values()), is_ordered)
        if self.test:
            blocks += assign_blocks(self.test, [np.arange(len(self.test))], is_ordered)
        return np.concatenate(blocks)

    def _rows_by_table(self, splits: _Splits) -> list[tuple[Table, RowIndexes | slice]]:
        """Lists where a source's rows come from: the table's splits end to end, and then the test table."""
        own = (self.table, np.concatenate(list(splits.values())))
        return [own, (self.test, ALL)] if self.test else [own]

    def _features(self, fold: int, splits: _Splits) -> Iterator[np.ndarray]:
        """Yields each unscaled feature, in all of a source's rows."""
        encodings = self.encodings[fold]
        by_table = [features(encodings, table.inputs, rows) for table, rows in self._rows_by_table(splits)]
        return map(np.concatenate, zip(*by_table, strict=True))

    def _scaled_inputs(self, fold: int, splits: _Splits) -> tuple[np.ndarray, Scaler]:
        """Scales the features one at a time, so that no float64 copy of the whole is made."""
        shape = self.shapes[fold]
        inputs = np.empty((shape.n_inputs, shape.n_rows), np.float32)
        scalers = []
        for index, values in enumerate(self._features(fold, splits)):
            scale = "none" if values.dtype == bool else self.settings["scale"]
            scaler = Scaler.fit(scale, values[: shape.n_train, None])
            inputs[index] = scaler.apply(values)
            scalers.append(scaler)
        center = np.concatenate([scaler.center for scaler in scalers])
        spread = np.concatenate([scaler.spread for scaler in scalers])
        return inputs, Scaler(center, spread)

    def _targets(self, splits: _Splits) -> np.ndarray:
        """Gathers the unscaled targets, with rows on the last axis.

        Classes are one-hot. Numbers are clipped to `target_bounds`, except in test rows.
        """
        class_keys = self.table.labels.keys if self.table.labels else []

        def values_of(column: Column) -> np.ndarray:
            return column.codes_in(class_keys) if isinstance(column, Labels) else column.values

        by_table = []
        for table, rows in self._rows_by_table(splits):
            by_table.append(np.stack([values_of(column)[rows] for column in table.targets.values()]))
        targets = np.hstack(by_table)
        if self.classes:
            return self._one_hot(targets[0])
        n_fitted_rows = len(splits["train"]) + len(splits.get("val", ()))
        for values, (low, high) in zip(targets[:, :n_fitted_rows], self.target_bounds, strict=False):
            values.clip(low, high, out=values)
        return targets

    def _one_hot(self, codes: np.ndarray) -> np.ndarray:
        return codes == np.arange(len(self.classes))[:, None]

    def _shape(self, splits: _Splits, n_inputs: int) -> DataShape:
        counts = [(split, len(rows)) for split, rows in splits.items()]
        if self.test:
            counts.append(("test", len(self.test)))
        class_names = tuple(self.table.labels.stored_names) if self.table.labels else ()
        n_outputs = len(class_names) or len(self.table.targets)
        return DataShape(n_inputs, n_outputs, tuple(counts), class_names, is_table=True)


def has_clipped_targets(table: Table) -> bool:
    """Tells whether a table has targets so far out and so few that robust scaling clips them."""
    return any(target_bounds(values) != (values.min(), values.max()) for values in _numeric_targets(table))


def make_source_loader(data: Iterable[Data]) -> Callable[[Hashable], Source]:
    """Returns a function that makes a table's source from its reference.

    It caches several small sources, or one large one, for the tiles that follow.
    """
    builders: dict[Hashable, Callable[[], Source]] = {}
    for task in data:
        if isinstance(task, TableData):
            for fold in range(len(task.shapes)):
                builders[task.reference(fold, seed=0)] = functools.partial(task.source, fold)
    cache: cachetools.LRUCache[Any, Source] = cachetools.LRUCache(
        _CACHE_BYTES, getsizeof=lambda source: min(source.nbytes, _CACHE_BYTES)
    )

    @cachetools.cached(cache)
    def load_source(reference: Hashable) -> Source:
        return builders[reference]()

    return load_source


def _numeric_targets(table: Table) -> list[np.ndarray]:
    return [column.values for column in table.targets.values() if isinstance(column, Numbers)]
