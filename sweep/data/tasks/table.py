"""A user's table as a task. The parent process makes each fold's source, and sends it to workers."""

import functools
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any

import cachetools
import numpy as np
import pandas as pd

from sweep.data.dataset import DataShape, Scaler
from sweep.data.scoring.measures import trivial_metrics
from sweep.data.tables.encoding import ALL, Input, features
from sweep.data.tables.labels import Labels
from sweep.data.tables.numbers import Numbers
from sweep.data.tables.splits import Rows, Splitter, blocks_of
from sweep.data.tables.strays import input_limits, target_bounds
from sweep.data.tables.table import Table
from sweep.data.tables.threads import map_columns
from sweep.data.tasks.source import Data, Source, facts_of
from sweep.errors import InputError
from sweep.settings.identity import cell_id, digest
from sweep.settings.registry import HOW_TO_READ
from sweep.settings.values import Settings, column_list

_SAME_ROWS_SCORED = ("data", "split_seed", "n_train", "scale", "rounded")
_KEPT = 64 << 20  # bytes


class TableData:
    def __init__(self, table: Table, test: Table | None, settings: Settings) -> None:
        self.table, self.test, self.classes = table, test, tuple(table.classes)
        self.settings = {**settings, "target": column_list([*table.targets]), "problem": table.problem}
        if not table.classes:
            self.settings.pop("label_noise", None)
        splitter = Splitter(table, self.settings)
        self.rare_classes = [self.classes[index] for index in splitter.rare_classes]
        self.target_bounds = self._bounds_of_targets(splitter.rows(0))
        self.encodings: list[list[Input]] = []
        shapes, trivial, is_rounded = [], [], False
        for fold in range(settings.get("folds", 1)):
            rows = splitter.rows(fold)
            trivial.append(trivial_metrics(self._targets(rows), self._shape(rows, 0)))
            rows["train"] = splitter.subset(rows["train"])
            self.encodings.append(inputs := self._fit_inputs(rows["train"]))
            shapes.append(self._shape(rows, sum(each.width for each in inputs)))
            is_rounded |= self._varies_by_rounding(inputs, rows["train"])
        self.content = self._content(is_rounded)
        self.key = cell_id(self.content)
        self.id = self._scored_id()
        self.shapes = tuple(shapes)
        # Groups make the count depend on `split_seed`, whose cells must agree in every other setting.
        self.facts = facts_of(
            shapes[0], len(table) if table.is_grouped else max(each.n_train for each in shapes)
        )
        self.trivial: dict[str, float] = pd.DataFrame(trivial).mean().to_dict()

    def reference(self, fold: int, seed: int) -> Hashable:
        return f"{self.key}-{fold}"

    def source(self, fold: int) -> Source:
        """Input by input, so that no float64 copy of the whole is made."""
        splitter, shape = Splitter(self.table, self.settings), self.shapes[fold]
        scale = self.settings["scale"]
        rows = splitter.used_rows(fold)
        inputs, scalers = np.empty((shape.n_inputs, shape.n_rows), np.float32), []
        for unit, values in enumerate(self._features(fold, rows)):
            its_scale = "none" if values.dtype == bool else scale
            scalers.append(Scaler.fit(its_scale, values[: shape.n_train, None]))
            inputs[unit] = scalers[-1].apply(values)
        targets = self._targets(rows)
        if self.classes:
            targets[:, : shape.n_train] = self._one_hot(splitter.noisy_classes(rows["train"]))
        target_scaler = Scaler.fit("none" if self.classes else scale, targets[:, : shape.n_train].T)
        input_scaler = Scaler(*map(np.concatenate, zip(*scalers, strict=True)))
        source = Source.of(inputs, input_scaler, targets, target_scaler, shape)
        return source._replace(blocks=self._blocks(rows))

    def record(self) -> dict[str, Any]:
        """All that a model needs of the table besides its scalers."""
        return {
            "digest": self.table.digest,
            "columns": self.table.columns,
            "has_names": self.table.has_names,
            "separator": self.table.separator,
            "decimal": self.table.decimal,
            "file": self.table.form._asdict(),
            "values": self.table.roles.rules._asdict(),
            "groups_repeats": self.table.copies is not None,
            "classes": self.classes,
            "folds": [[each._asdict() for each in inputs] for inputs in self.encodings],
        }

    def _content(self, is_rounded: bool) -> dict[str, Any]:
        content = {name: value for name, value in self.settings.items() if name not in HOW_TO_READ}
        content["data"] = self.table.digest
        if self.test:
            columns = self.test.inputs | self.test.targets
            content["test_data"] = digest([column.digest for column in columns.values()])
        return content | {"rounded": True} if is_rounded else content

    def _scored_id(self) -> str:
        """Hashes what decides the rows and the targets that are scored."""
        scored = {name: value for name, value in self.content.items() if name not in _SAME_ROWS_SCORED}
        scored |= {"data": self.table.scored_digest, "test_data": self.test and self.test.scored_digest}
        if self.target_bounds and has_clipped_targets(self.table):
            scored["scale"] = self.settings["scale"]  # it clips validation targets
        return cell_id(scored)

    def _fit_inputs(self, train: Rows) -> list[Input]:
        robust = functools.partial(input_limits, is_drifting=self.settings["split"] == "ordered")
        limits = robust if self.settings["scale"] == "robust" else None
        columns = self.table.inputs
        inputs = map_columns(lambda name: Input.fit(name, columns[name], train, limits), columns, len(train))
        if not any(each.width for each in inputs):
            raise InputError(f"{self.table.name}: no input varies among the {len(train):,} training rows.")
        return inputs

    def _varies_by_rounding(self, inputs: list[Input], train: Rows) -> bool:
        """Tells whether an input counts as constant only up to rounding, which the table's digest misses."""
        used = self.table.used
        flat = (used.get(each.name) for each in inputs if not each.varies)
        values = (column.values[train] for column in flat if isinstance(column, Numbers))
        return any(np.fmin.reduce(some) < np.fmax.reduce(some) for some in values)

    def _bounds_of_targets(self, rows: dict[str, Rows]) -> list[tuple[float, float]]:
        """Finds the usual range of each target in the rows that are not test rows, if it is to be clipped."""
        if self.classes or self.settings["scale"] != "robust":
            return []
        fitted = np.concatenate([some for split, some in rows.items() if split != "test"])
        columns = self.table.targets.values()
        return [target_bounds(column.values[fitted]) for column in columns if isinstance(column, Numbers)]

    def _blocks(self, rows: dict[str, Rows]) -> np.ndarray:
        is_ordered = self.settings["split"] == "ordered"
        blocks = blocks_of(self.table, [*rows.values()], is_ordered)
        if self.test:
            blocks += blocks_of(self.test, [np.arange(len(self.test))], is_ordered)
        return np.concatenate(blocks)

    def _parts(self, rows: dict[str, Rows]) -> list[tuple[Table, Rows | slice]]:
        own = (self.table, np.concatenate([*rows.values()]))
        return [own, (self.test, ALL)] if self.test else [own]

    def _features(self, fold: int, rows: dict[str, Rows]) -> Iterator[np.ndarray]:
        parts = (features(self.encodings[fold], table.inputs, some) for table, some in self._parts(rows))
        return map(np.concatenate, zip(*parts, strict=True))

    def _targets(self, rows: dict[str, Rows]) -> np.ndarray:
        keys = self.table.labels.keys if self.table.labels else []
        parts = [
            np.stack(
                [
                    (column.codes_in(keys) if isinstance(column, Labels) else column.values)[some]
                    for column in table.targets.values()
                ]
            )
            for table, some in self._parts(rows)
        ]
        targets = np.hstack(parts)
        fitted = targets[:, : len(rows["train"]) + len(rows.get("val", ()))]
        for values, bounds in zip(fitted, self.target_bounds, strict=False):
            values.clip(*bounds, out=values)
        return self._one_hot(targets[0]) if self.classes else targets

    def _one_hot(self, codes: np.ndarray) -> np.ndarray:
        return codes == np.arange(len(self.classes))[:, None]

    def _shape(self, rows: dict[str, Rows], n_inputs: int) -> DataShape:
        splits = [(split, len(some)) for split, some in rows.items()]
        splits += [("test", len(self.test))] if self.test else []
        keys = tuple(self.table.labels.stored_names) if self.table.labels else ()
        return DataShape(n_inputs, len(keys) or len(self.table.targets), tuple(splits), keys, is_table=True)


def has_clipped_targets(table: Table) -> bool:
    """Tells whether a table has targets so far out and so few that robust scaling clips them."""
    targets = (column.values for column in table.targets.values() if isinstance(column, Numbers))
    return any(target_bounds(values) != (values.min(), values.max()) for values in targets)


def supplier(data: Iterable[Data]) -> Callable[[Hashable], Source]:
    """Makes a table's source from its reference, and keeps some small ones, or one large, for others."""
    folds = {
        each.reference(fold, 0): functools.partial(each.source, fold)
        for each in data
        if isinstance(each, TableData)
        for fold in range(len(each.shapes))
    }
    kept = cachetools.cached(cachetools.LRUCache(_KEPT, getsizeof=lambda source: min(source.nbytes, _KEPT)))
    return kept(lambda reference: folds[reference]())
