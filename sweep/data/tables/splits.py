"""Which rows of a table train, validate and test. Only `split_seed` draws them, never a run's seed."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from sweep._util.randomness import stream
from sweep._util.text import ROWS, counted
from sweep.data.scoring.blocks import N_BLOCKS
from sweep.data.tables.table import Table
from sweep.errors import InputError
from sweep.settings.values import Settings, shown

Rows = np.ndarray

_ORDERED_BLOCKS = 6
_MOST_UNSCORED = 0.03


class Units(NamedTuple):
    """Groups, or else single rows, in the order in which they were drawn."""

    ids: np.ndarray
    sizes: np.ndarray
    classes: np.ndarray  # the commonest in each; all 0 where nothing is stratified

    def take(self, which: np.ndarray | slice) -> Units:
        return Units(*(each[which] for each in self))

    def interleaved(self) -> Units:
        """Reordered so that every beginning has the classes in proportion, and each as early as can be."""
        order = np.argsort(self.classes, kind="stable")
        sizes, classes = self.sizes[order], self.classes[order]
        totals = np.bincount(classes, sizes)
        before = sizes.cumsum() - sizes - (totals.cumsum() - totals)[classes]
        position = np.empty(len(order))
        position[order] = np.where(before > 0, (before + sizes / 2) / totals[classes], 0)
        return self.take(np.argsort(position, kind="stable"))

    def divided(self, share: float, *, stratified: bool) -> tuple[Units, Units]:
        """Those with about this share of the rows, and the rest."""
        if not share or not len(self.ids):
            return self.take(slice(0)), self
        units = self.interleaved() if stratified else self
        count = 1 + abs(units.sizes.cumsum() - share * units.sizes.sum()).argmin()
        return units.take(slice(count)), units.take(slice(count, None))

    def dealt(self, folds: int) -> np.ndarray:
        """Each one's fold: dealt in turn, class by class, the largest first."""
        fold = np.empty(len(self.ids), int)
        fold[np.lexsort((-self.sizes, self.classes))] = np.arange(len(fold)) % folds
        return fold


def may_go_unscored(n_rare_rows: int, n_rows: int) -> bool:
    """Tells whether scores may leave out so many rows of rare classes. More would flatter every network."""
    return n_rare_rows <= max(1, _MOST_UNSCORED * n_rows)


def blocks_of(table: Table, splits: list[Rows], is_ordered: bool) -> list[np.ndarray]:
    """Assigns the rows of each split to blocks, for intervals over rows. A group stays in one block.

    At random, a row has the same block in every fold and for every `split_seed`. In order, each split is cut
    into a few long stretches, since neighbours resemble each other.
    """
    unit = table.units
    if not is_ordered:
        dealt = (stream("blocks", 0).permutation(unit.max() + 1) % N_BLOCKS).astype(np.int8)
        return [dealt[unit[rows]] for rows in splits]
    in_order = (pd.factorize(unit[rows])[0] for rows in splits)
    return [(places * _ORDERED_BLOCKS // (places.max() + 1)).astype(np.int8) for places in in_order]


class Splitter:
    def __init__(self, table: Table, settings: Settings) -> None:
        self._table, self._settings = table, settings
        self._is_random = settings["split"] == "random"
        self._classes = table.labels.codes if table.labels else np.zeros(len(table), np.int32)
        self._unit = table.units
        units = self._units()
        self.rare_classes: list[int] = []  # too small to reach every split, so all their rows train
        self._divide(units)
        while (rare := self._rarest_absent_class()) is not None:
            self.rare_classes.append(rare)
            self._divide(units)

    def _divide(self, units: Units) -> None:
        settings = self._settings
        is_rare = np.isin(units.ids, self._unit[np.isin(self._classes, self.rare_classes)])
        test, rest = units.take(~is_rare).divided(
            settings.get("test_fraction", 0), stratified=self._is_random
        )
        self._test, self._always_train = self._rows(test), units.take(is_rare)
        if "folds" in settings:
            self._rest, self._fold = rest, rest.dealt(settings["folds"])
        else:
            val, train = rest.divided(settings["val_fraction"], stratified=self._is_random)
            self._rest = Units(*map(np.concatenate, zip(val, train, strict=True)))
            self._fold = np.repeat([0, 1], [len(val.ids), len(train.ids)])

    def _rarest_absent_class(self) -> int | None:
        """Finds a class that misses some split, if two others and nearly all rows would be left to score."""
        n_classes = len(self._table.classes)
        if not self._is_random or n_classes - len(self.rare_classes) <= 2:
            return None
        splits = (
            rows for fold in range(self._settings.get("folds", 1)) for rows in self._splits(fold).values()
        )
        absent = {each for rows in splits for each in self._absent_classes(rows)}
        counts = np.bincount(self._classes)
        if not absent:
            return None
        rarest = min(sorted(absent), key=counts.__getitem__)
        n_rare_rows = int(counts[[*self.rare_classes, rarest]].sum())
        return rarest if may_go_unscored(n_rare_rows, len(self._classes)) else None

    def _absent_classes(self, rows: Rows) -> list[int]:
        counts = np.bincount(self._classes[rows], minlength=len(self._table.classes))
        return [each for each in np.flatnonzero(counts == 0).tolist() if each not in self.rare_classes]

    def rows(self, fold: int) -> dict[str, Rows]:
        """The rows of each split that was asked for, in the table's order. All the training rows."""
        splits = self._splits(fold)
        for split, rows in splits.items():
            self._require_every_class(rows, ROWS[split] + f" of fold {fold}" * ("folds" in self._settings))
        return splits

    def _splits(self, fold: int) -> dict[str, Rows]:
        settings, is_held = self._settings, self._fold == fold
        splits = {"train": self._rows(self._rest.take(~is_held), self._always_train)}
        if settings.get("folds") or settings["val_fraction"]:
            splits["val"] = self._rows(self._rest.take(is_held))
        if settings.get("test_fraction"):
            splits["test"] = self._test
        return splits

    def used_rows(self, fold: int) -> dict[str, Rows]:
        """The same, with only `n_train` of the training rows."""
        splits = self.rows(fold)
        return splits | {"train": self.subset(splits["train"])}

    def subset(self, train: Rows) -> Rows:
        """`n_train` of these rows, which a larger `n_train` extends. In an ordered split, the latest."""
        count = self._settings.get("n_train", len(train))
        if count > len(train):
            raise InputError(f"n_train: {self._table.name} has only {len(train):,} training rows.")
        if count == len(train):
            return train
        if self._is_random:
            drawn = train[self._draws("subset").random_sample(len(self._unit))[train].argsort(kind="stable")]
            train = Units(drawn, np.ones(len(drawn), int), self._classes[drawn]).interleaved().ids[::-1]
        self._require_every_class(rows := np.sort(train[-count:]), f"{count:,} rows of n_train")
        return rows

    def noisy_classes(self, train: Rows) -> np.ndarray:
        """The classes of these rows, `label_noise` of them changed to others. More noise changes more."""
        classes, n_classes = self._classes[train], len(self._table.classes)
        if count := round(self._settings.get("label_noise", 0) * len(train)):
            order, shift = self._draws("label noise").random_sample((2, len(self._unit)))[:, train]
            changed = order.argsort(kind="stable")[:count]
            classes[changed] += 1 + (shift[changed] * (n_classes - 1)).astype(classes.dtype)
        return classes % n_classes

    def _draws(self, purpose: str) -> np.random.RandomState:
        return stream(purpose, self._settings.get("split_seed", 0))

    def _units(self) -> Units:
        sizes = np.bincount(self._unit)
        if self._is_random:
            ids = self._draws("split").permutation(len(sizes))
        else:  # the latest come first, to be test rows
            ids = np.argsort(-np.unique(self._unit, return_index=True)[1])
        classes = self._classes
        if self._table.is_grouped:
            pairs, counts = np.unique(self._unit.astype(np.int64) << 32 | classes, return_counts=True)
            commonest = pairs[np.lexsort((-counts, pairs >> 32))]
            classes = commonest[np.unique(commonest >> 32, return_index=True)[1]] & 0xFFFFFFFF
        return Units(ids, sizes[ids], classes[ids])

    def _rows(self, *units: Units) -> Rows:
        is_chosen = np.zeros(len(self._unit), bool)
        is_chosen[np.concatenate([some.ids for some in units])] = True
        return np.flatnonzero(is_chosen[self._unit])

    def _require_every_class(self, rows: Rows, where: str) -> None:
        table = self._table
        if not len(rows):
            count = counted(self._unit.max() + 1, "group" if table.is_grouped else "row")
            raise InputError(f"{table.name}: its {count} leave no {where}. Lower folds or the fractions.")
        if not (lacking := self._absent_classes(rows)):
            return
        totals = np.bincount(self._classes).tolist()
        absent = min(lacking, key=totals.__getitem__)
        fix = "Add rows of it, merge it with another class or remove it, or change the sizes of the splits."
        if not self._is_random:
            fix = 'If the rows are sorted by class, use split = "random".'
        elif table.groups:
            fix = "Each class needs enough groups for all the splits. Lower folds, or try another split_seed."
        elif table.is_grouped:
            fix = "Repeated rows stay in one split, so each class needs enough different ones. Lower folds, "
            fix += "or set group_repeats = false."
        raise InputError(
            f"{table.name}: the class {shown(table.classes[absent])} has {counted(totals[absent], 'row')}, "
            f"and none is among the {where}. {fix}"
        )
