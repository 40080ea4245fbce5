"""Decides which rows train, validate and test. Only `split_seed` draws them, never a run's seed."""

import numpy as np
import pandas as pd

from sweep._util.randomness import stream
from sweep._util.text import ROWS, counted
from sweep.data.scoring.blocks import N_BLOCKS
from sweep.data.tables.sampling import SamplingUnits, commonest_classes
from sweep.data.tables.table import Table
from sweep.errors import InputError
from sweep.settings.values import Settings, format_value

RowIndexes = np.ndarray

_N_ORDERED_BLOCKS = 6
_MAX_UNSCORED_SHARE = 0.03


def may_go_unscored(n_rare_rows: int, n_rows: int) -> bool:
    """Tells whether scores may leave out so many rows of rare classes. More would flatter every network."""
    return n_rare_rows <= max(1, _MAX_UNSCORED_SHARE * n_rows)


def assign_blocks(table: Table, splits: list[RowIndexes], is_ordered: bool) -> list[np.ndarray]:
    """Assigns the rows of each split to blocks, for intervals over rows. A group stays in one block.

    At random, a row has the same block in every fold and for every `split_seed`. In order, each split is cut
    into a few long stretches, since neighbours resemble each other.
    """
    unit_of_row = table.sampling_units
    if not is_ordered:
        shuffled_units = stream("blocks", 0).permutation(unit_of_row.max() + 1)
        block_of_unit = (shuffled_units % N_BLOCKS).astype(np.int8)
        return [block_of_unit[unit_of_row[rows]] for rows in splits]
    blocks = []
    for rows in splits:
        positions = pd.factorize(unit_of_row[rows])[0]  # of the units, by their first rows
        blocks.append((positions * _N_ORDERED_BLOCKS // (positions.max() + 1)).astype(np.int8))
    return blocks


class Splitter:
    """Splits a table's rows as the settings ask.

    The test rows are set aside first. The others form a pool that is divided into folds. Without `folds`,
    fold 0 is the validation rows and is the only one that is ever held out.
    """

    def __init__(self, table: Table, settings: Settings) -> None:
        self._table = table
        self._settings = settings
        self._is_random = settings["split"] == "random"
        self._class_of_row = table.labels.codes if table.labels else np.zeros(len(table), np.int32)
        self._unit_of_row = table.sampling_units
        self.rare_classes: list[int] = []  # too small to reach every split, so all their rows train
        units = self._draw_units()
        while True:
            self._assign(units)
            rare_class = self._rarest_absent_class()
            if rare_class is None:
                break
            self.rare_classes.append(rare_class)

    def rows(self, fold: int) -> dict[str, RowIndexes]:
        """Returns the rows of each split that was asked for, in the table's order. It ignores `n_train`."""
        splits = self._unchecked_rows(fold)
        of_fold = f" of fold {fold}" if "folds" in self._settings else ""
        for split, rows in splits.items():
            self._require_every_class(rows, ROWS[split] + of_fold)
        return splits

    def used_rows(self, fold: int) -> dict[str, RowIndexes]:
        """Returns the rows of each split, with only `n_train` of the training rows."""
        splits = self.rows(fold)
        return splits | {"train": self.subsample(splits["train"])}

    def subsample(self, train: RowIndexes) -> RowIndexes:
        """Picks `n_train` of these rows, which a larger `n_train` extends. If ordered, the latest."""
        count = self._settings.get("n_train", len(train))
        if count > len(train):
            raise InputError(f"n_train: {self._table.name} has only {len(train):,} training rows.")
        if count == len(train):
            return train
        if self._is_random:
            sort_keys = self._stream("subset").random_sample(len(self._table))
            shuffled = train[sort_keys[train].argsort(kind="stable")]
            single_rows = SamplingUnits(shuffled, np.ones(len(shuffled), int), self._class_of_row[shuffled])
            chosen = single_rows.stratify().ids[:count]
        else:
            chosen = train[-count:]
        rows = np.sort(chosen)
        self._require_every_class(rows, f"{count:,} rows of n_train")
        return rows

    def noisy_classes(self, train: RowIndexes) -> np.ndarray:
        """Returns the classes of these rows, with the share `label_noise` changed to other classes.

        More noise changes the same rows and further ones.
        """
        classes = self._class_of_row[train]
        n_classes = len(self._table.classes)
        n_changed = round(self._settings.get("label_noise", 0) * len(train))
        if n_changed:
            sort_keys, shifts = self._stream("label noise").random_sample((2, len(self._table)))[:, train]
            changed = sort_keys.argsort(kind="stable")[:n_changed]
            classes[changed] += 1 + (shifts[changed] * (n_classes - 1)).astype(classes.dtype)
        return classes % n_classes

    def _stream(self, purpose: str) -> np.random.RandomState:
        return stream(purpose, self._settings.get("split_seed", 0))

    def _draw_units(self) -> SamplingUnits:
        """Lists the sampling units in the order in which splits take them."""
        sizes = np.bincount(self._unit_of_row)
        if self._is_random:
            ids = self._stream("split").permutation(len(sizes))
        else:  # the latest come first, to be test rows
            first_rows = np.unique(self._unit_of_row, return_index=True)[1]
            ids = np.argsort(-first_rows)
        classes = self._class_of_row
        if self._table.is_grouped:
            classes = commonest_classes(self._unit_of_row, self._class_of_row)
        return SamplingUnits(ids, sizes[ids], classes[ids])

    def _assign(self, units: SamplingUnits) -> None:
        """Assigns each unit to the test rows, to a fold, or to training if it has a row of a rare class."""
        settings = self._settings
        is_rare_row = np.isin(self._class_of_row, self.rare_classes)
        is_rare = np.isin(units.ids, self._unit_of_row[is_rare_row])
        self._always_train = units.take(is_rare)
        scorable = units.take(~is_rare)
        test, pool = scorable.split_off(settings.get("test_fraction", 0), stratified=self._is_random)
        self._test_rows = self._rows_in(test)
        if "folds" in settings:
            self._pool = pool
            self._fold_of_unit = pool.assign_folds(settings["folds"])
        else:
            val, train = pool.split_off(settings["val_fraction"], stratified=self._is_random)
            self._pool = val.followed_by(train)
            self._fold_of_unit = np.repeat([0, 1], [len(val.ids), len(train.ids)])

    def _unchecked_rows(self, fold: int) -> dict[str, RowIndexes]:
        settings = self._settings
        is_held_out = self._fold_of_unit == fold
        splits = {"train": self._rows_in(self._pool.take(~is_held_out), self._always_train)}
        if settings.get("folds") or settings["val_fraction"]:
            splits["val"] = self._rows_in(self._pool.take(is_held_out))
        if settings.get("test_fraction"):
            splits["test"] = self._test_rows
        return splits

    def _rows_in(self, *parts: SamplingUnits) -> RowIndexes:
        is_chosen = np.zeros(len(self._table), bool)  # by unit; there are no more units than rows
        is_chosen[np.concatenate([units.ids for units in parts])] = True
        return np.flatnonzero(is_chosen[self._unit_of_row])

    def _rarest_absent_class(self) -> int | None:
        """Finds a class that misses some split, if two others and nearly all rows would be left to score."""
        n_scored_classes = len(self._table.classes) - len(self.rare_classes)
        if not self._is_random or n_scored_classes <= 2:
            return None
        absent: set[int] = set()
        for fold in range(self._settings.get("folds", 1)):
            for rows in self._unchecked_rows(fold).values():
                absent.update(self._absent_classes(rows))
        if not absent:
            return None
        class_sizes = np.bincount(self._class_of_row)
        rarest = min(sorted(absent), key=lambda code: class_sizes[code])
        n_rare_rows = int(class_sizes[[*self.rare_classes, rarest]].sum())
        return rarest if may_go_unscored(n_rare_rows, len(self._table)) else None

    def _absent_classes(self, rows: RowIndexes) -> list[int]:
        """Lists the classes that these rows lack, other than the rare ones."""
        counts = np.bincount(self._class_of_row[rows], minlength=len(self._table.classes))
        return [code for code in np.flatnonzero(counts == 0).tolist() if code not in self.rare_classes]

    def _require_every_class(self, rows: RowIndexes, where: str) -> None:
        """Refuses a split that is empty or lacks a class. `where` names the split in the message."""
        table = self._table
        if not len(rows):
            count = counted(self._unit_of_row.max() + 1, "group" if table.is_grouped else "row")
            raise InputError(f"{table.name}: its {count} leave no {where}. Lower folds or the fractions.")
        absent = self._absent_classes(rows)
        if not absent:
            return
        class_sizes = np.bincount(self._class_of_row).tolist()
        rarest = min(absent, key=lambda code: class_sizes[code])
        size = counted(class_sizes[rarest], "row")
        raise InputError(
            f"{table.name}: the class {format_value(table.classes[rarest])} has {size}, "
            f"and none is among the {where}. {self._absent_class_fix()}"
        )

    def _absent_class_fix(self) -> str:
        if not self._is_random:
            return 'If the rows are sorted by class, use split = "random".'
        if self._table.groups:
            return (
                "Each class needs enough groups for all the splits. Lower folds, or try another split_seed."
            )
        if self._table.is_grouped:
            return (
                "Repeated rows stay in one split, so each class needs enough different ones. Lower folds, "
                "or set group_repeats = false."
            )
        return "Add rows of it, merge it with another class or remove it, or change the sizes of the splits."
