"""Raw rows, from memory or a file, matched to the columns that a network was trained on."""

import os
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from sweep.dataset import Scaler
from sweep.locations import locate
from sweep.tables import cells
from sweep.tables.cells import Column
from sweep.tables.encoding import Input, features
from sweep.tables.opening import from_memory, read_file
from sweep.tables.sheet import Sheet, is_number, may_be_index
from sweep.text import listed


@dataclass(frozen=True, eq=False)
class Intake:
    """The stored preprocessing of one data set or fold."""

    inputs: list[Input]
    columns: list[str]  # all of the table's, or of X
    targets: tuple[str, ...]
    has_names: bool
    header: bool  # whether its files have one
    decimal: str
    scaler: Scaler

    @classmethod
    def of_numbers(cls, scaler: Scaler) -> Intake:
        """For a generated task, whose rows are complete."""
        names = [str(place) for place in range(len(scaler.center))]
        return cls([*map(Input, names)], names, (), False, True, ".", scaler)

    def sheet(self, X: Any) -> Sheet:
        """The rows, with their columns under the names that they had in training."""
        if isinstance(X, Sheet):
            return X
        sheet = self._read(X).like(self.decimal) if isinstance(X, str | os.PathLike) else from_memory(X, "X")
        has_all = {each.name for each in self.inputs if each.width} <= {*sheet.names}
        is_named = sheet.has_names or (self.has_names and has_all and isinstance(X, pd.DataFrame))
        return sheet if is_named and (self.has_names or has_all) else self._by_place(sheet)

    def _by_place(self, sheet: Sheet) -> Sheet:
        others = [name for name in self.columns if name not in self.targets]
        # A table without names may come again whole. Beside one with names, that width would be a mistake.
        layouts = [others, [each.name for each in self.inputs], *[self.columns] * (not self.has_names)]
        kept = [
            place for place, name in enumerate(sheet.names) if not (name in sheet.index or may_be_index(name))
        ]
        for names in layouts:
            if len(names) == len(kept):
                return replace(sheet, names=names, columns=[sheet.columns[place] for place in kept])
        order = f", in the order {listed(others)}" if self.has_names else ""
        raise sheet.error(f"expected the shape (rows, {len(others)}){order}, not {len(sheet), len(kept)}.")

    def scaled(self, sheet: Sheet) -> np.ndarray:
        """The network's inputs, a row for each row."""
        columns = {each.name: column_for(sheet, each) for each in self.inputs if each.width}
        scaled = np.empty((len(self.scaler.center), len(sheet)), np.float32)
        for unit, values in enumerate(features(self.inputs, columns)):
            scaled[unit] = Scaler(*(part[unit] for part in self.scaler)).apply(values)
        return scaled.T

    def _read(self, file: str | os.PathLike[str]) -> Sheet:
        """After training on arrays, a first row of numbers is data, unless it counts the columns."""
        path, name = locate(file), os.fspath(file)
        sheet = read_file(path, name, self.header)
        is_data = sheet.separator and all(map(is_number, sheet.names)) and not self.has_names
        if not (self.header and is_data):
            return sheet
        if sheet.names != [*map(str, range(len(sheet.names)))]:
            return read_file(path, name, False)
        if len(sheet.names) <= 2:
            raise sheet.error("its first row may be data or names. Begin it with names that are no numbers.")
        return sheet


def column_for(sheet: Sheet, wanted: Input) -> Column:
    """The column of this input, read as it was in training."""
    name = sheet.find(wanted.name, "the network needs an input")
    if wanted.is_text:
        return cells.labels(sheet, name)
    column = cells.numbers(sheet, name)
    if np.isnan(wanted.median) and column.is_missing.any():
        raise sheet.cell_error(name, column.is_missing.argmax(), "is missing, and this task has no stand-in.")
    return column
