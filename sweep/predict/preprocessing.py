"""Raw rows, from memory or a file, matched to the columns that a network was trained on."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from sweep._util.locations import locate
from sweep._util.text import listed
from sweep.data.dataset import Scaler
from sweep.data.tables.encoding import Column, Input, features
from sweep.data.tables.files import read_file
from sweep.data.tables.frames import from_memory
from sweep.data.tables.labels import labels_like
from sweep.data.tables.notation import with_rules
from sweep.data.tables.numbers import like_training, numbers
from sweep.data.tables.opening import in_any_format
from sweep.data.tables.reading import FileFormat, ValueRules
from sweep.data.tables.sheet import Sheet, is_number, may_be_index
from sweep.settings.values import Settings, columns_in


@dataclass(frozen=True, eq=False)
class Preprocessing:
    """The stored preprocessing of one data set or fold."""

    inputs: list[Input]
    scaler: Scaler
    columns: list[str]  # all of the table's, or of X
    targets: tuple[str, ...] = ()
    has_names: bool = False
    separator: str = ""
    decimal: str = "."
    form: FileFormat = field(default_factory=FileFormat)
    rules: ValueRules = field(default_factory=ValueRules)
    groups_repeats: bool = False

    @classmethod
    def of_numbers(cls, scaler: Scaler) -> Preprocessing:
        """For a generated task, whose rows are complete."""
        names = [str(place) for place in range(len(scaler.center))]
        return cls([*map(Input, names)], scaler, names)

    @classmethod
    def of_table(
        cls, record: Mapping[str, Any], settings: Settings, fold: int, scaler: Scaler
    ) -> Preprocessing:
        """From a table's stored record. The defaults are how format version 1 read every table."""
        form = FileFormat(**record.get("file", {"header": settings["header"]}))
        rules = {"categorical": columns_in(settings.get("categorical")), "ignore_case": True}
        return cls(
            [Input(**stored) for stored in record["folds"][fold]],
            scaler,
            record["columns"],
            columns_in(settings["target"]),
            record["has_names"],
            record.get("separator", ""),
            record["decimal"],
            form._replace(skip_rows=tuple(form.skip_rows)),
            ValueRules(**record.get("values", rules)),
            record.get("groups_repeats", False),
        )

    def sheet(self, X: Any, settings: Settings | None = None) -> Sheet:
        """The rows, with their columns under the names that they had in training.

        `settings` overrule the guesses about a file.
        """
        if isinstance(X, Sheet):
            return X
        if not isinstance(X, str | os.PathLike):
            return self._named(from_memory(X, "X"), {}, isinstance(X, pd.DataFrame))
        settings = settings or {}

        def read(form: FileFormat) -> Sheet:
            sheet = self._named(self._read(X, form), settings, is_frame=False)
            self.columns_of(sheet)  # this refuses a file that was read in the wrong format
            return sheet

        if settings.keys() & FileFormat._fields:
            return read(FileFormat.of({"header": self.form.header, **settings}))
        return in_any_format(self.form, read)

    def columns_of(self, sheet: Sheet) -> dict[str, Column]:
        """Reads the columns that the network needs."""
        return {wanted.name: column_for(sheet, wanted) for wanted in self.inputs if wanted.width}

    def _named(self, sheet: Sheet, settings: Settings, is_frame: bool) -> Sheet:
        has_all = {each.name for each in self.inputs if each.width} <= {*sheet.names}
        is_named = sheet.has_names or (self.has_names and has_all and is_frame)
        sheet = sheet if is_named and (self.has_names or has_all) else self._by_place(sheet)
        given = ValueRules.of(settings)
        rules = self.rules._replace(
            missing=(*self.rules.missing, *given.missing),
            numeric=(*self.rules.numeric, *given.numeric),
        )
        if given.decimal:
            return with_rules(sheet, rules._replace(decimal=given.decimal))
        amounts = [each.name for each in self.inputs if each.width and not each.is_text]
        return like_training(sheet, rules, amounts, self.separator, self.decimal)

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
        scaled = np.empty((len(self.scaler.center), len(sheet)), np.float32)
        for unit, values in enumerate(features(self.inputs, self.columns_of(sheet))):
            scaled[unit] = Scaler(*(part[unit] for part in self.scaler)).apply(values)
        return scaled.T

    def _read(self, file: str | os.PathLike[str], form: FileFormat) -> Sheet:
        """After training on arrays, a first row of numbers is data, unless it counts the columns."""
        path, name = locate(file), os.fspath(file)
        sheet = read_file(path, name, form)
        is_data = sheet.separator and all(map(is_number, sheet.names)) and not self.has_names
        if not (form.header and is_data):
            return sheet
        if sheet.names != [*map(str, range(len(sheet.names)))]:
            return read_file(path, name, form._replace(header=False))
        if len(sheet.names) <= 2:
            raise sheet.error("its first row may be data or names. Begin it with names that are no numbers.")
        return sheet


def column_for(sheet: Sheet, wanted: Input) -> Column:
    """The column of this input, read as it was in training."""
    name = sheet.find(wanted.name, "the network needs an input")
    if wanted.is_text:
        return labels_like(sheet, name, wanted.categories, wanted.spellings, wanted.apart)
    column = numbers(sheet, name)
    if np.isnan(wanted.median) and column.is_missing.any():
        raise sheet.cell_error(name, column.is_missing.argmax(), "is missing, and this task has no stand-in.")
    return column
