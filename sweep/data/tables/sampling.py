"""Divides sampling units into shares and folds, with the classes in proportion."""

from typing import NamedTuple

import numpy as np


class SamplingUnits(NamedTuple):
    """What a split keeps whole (groups, or else single rows), in the order in which they were drawn."""

    ids: np.ndarray
    sizes: np.ndarray  # in rows
    classes: np.ndarray  # the commonest in each; all 0 where nothing is stratified

    def take(self, which: np.ndarray | slice) -> SamplingUnits:
        return SamplingUnits(self.ids[which], self.sizes[which], self.classes[which])

    def followed_by(self, other: SamplingUnits) -> SamplingUnits:
        return SamplingUnits(*map(np.concatenate, zip(self, other, strict=True)))

    def stratify(self) -> SamplingUnits:
        """Reorders the units so that every prefix has the classes in proportion.

        The first unit of each class comes at the very start, so that a short prefix misses none.
        """
        by_class = np.argsort(self.classes, kind="stable")
        sizes = self.sizes[by_class]
        classes = self.classes[by_class]
        class_sizes = np.bincount(classes, sizes)
        class_starts = class_sizes.cumsum() - class_sizes
        rows_before = sizes.cumsum() - sizes - class_starts[classes]  # within the unit's class
        midpoints = (rows_before + sizes / 2) / class_sizes[classes]
        position = np.empty(len(by_class))
        position[by_class] = np.where(rows_before > 0, midpoints, 0)
        return self.take(np.argsort(position, kind="stable"))

    def split_off(self, share: float, *, stratified: bool) -> tuple[SamplingUnits, SamplingUnits]:
        """Returns the first units, which hold about this share of the rows, and the rest."""
        if not share or not len(self.ids):
            return self.take(slice(0)), self
        units = self.stratify() if stratified else self
        wanted_rows = share * units.sizes.sum()
        count = 1 + abs(units.sizes.cumsum() - wanted_rows).argmin()
        return units.take(slice(count)), units.take(slice(count, None))

    def assign_folds(self, n_folds: int) -> np.ndarray:
        """Returns each unit's fold. They are dealt in turn, class by class, the largest first."""
        order = np.lexsort((-self.sizes, self.classes))
        folds = np.empty(len(order), int)
        folds[order] = np.arange(len(order)) % n_folds
        return folds


def commonest_classes(unit_of_row: np.ndarray, class_of_row: np.ndarray) -> np.ndarray:
    """Finds the commonest class in each unit, by the unit's id. In a tie it is the lowest."""
    # A unit and a class are packed into one integer, in its upper and lower 32 bits.
    pairs, counts = np.unique(unit_of_row.astype(np.int64) << 32 | class_of_row, return_counts=True)
    commonest_first = pairs[np.lexsort((-counts, pairs >> 32))]
    unit_starts = np.unique(commonest_first >> 32, return_index=True)[1]
    return commonest_first[unit_starts] & 0xFFFFFFFF
